/* The transposes of transposes.h in vector registers.
 *
 * They are built from these shuffles of each tier. A segment is 16 bytes of a vector.
 *   vint_zip_low, vint_zip_high  alternate the elements in the low, or high, half of each segment of a and b
 *   vint_transpose_segments      transposes a square of segments
 *   vint_load_segments           loads each segment from its own place, `stride` bytes after the one before
 *   vint_store_segment           stores one segment
 *   vint_interleave              alternates all elements of a and b; vint_deinterleave undoes it
 */
#ifndef KERNI_CPU_VEC_TRANSPOSES_SIMD_H
#define KERNI_CPU_VEC_TRANSPOSES_SIMD_H

enum { TILE_BYTES = VEC_BYTES, SEGMENTS = VEC_BYTES / 16 };

/* Transposes the squares that the segments of v[0 .. 16 / size) form: a perfect shuffle for each bit of an
 * element's index. */
VEC_INLINE void transpose_within_segments(int64_t size, vint *v)
{
    const int64_t side = 16 / size;
    UNROLL
    for (int64_t round = 0; round < 4; round++) {
        vint zipped[16];
        if (1 << round >= side)
            continue;
        UNROLL
        for (int64_t i = 0; i < side / 2; i++) {
            zipped[2 * i] = vint_zip_low(size, v[i], v[i + side / 2]);
            zipped[2 * i + 1] = vint_zip_high(size, v[i], v[i + side / 2]);
        }
        UNROLL
        for (int64_t i = 0; i < side; i++)
            v[i] = zipped[i];
    }
}

VEC_INLINE void store_in_order(const vint *rows, int64_t count, char *dst, int64_t dst_stride, bool prefetch)
{
    UNROLL
    for (int64_t i = 0; i < count; i++) {
        if (prefetch)
            vec_prefetch_output(dst, KERNI_LINE, KERNI_LINE);
        vint_store(dst, rows[i]);
        dst += dst_stride;
        VEC_OPAQUE(dst);
    }
}

/* With `prefetch`, asks for each row's next line. `prefetch` is tested outside the loop, and only where there
 * are enough rows to repay the test. */
VEC_INLINE void store_rows(const vint *rows, int64_t count, char *dst, int64_t dst_stride, bool prefetch)
{
    if (prefetch && count > 2)
        store_in_order(rows, count, dst, dst_stride, true);
    else
        store_in_order(rows, count, dst, dst_stride, false);
}

/* Reads each row once and writes each row once, so that strides which crowd a cache set cost little. */
VEC_INLINE void transpose_tile(int64_t size, const char *src, int64_t src_stride, char *dst,
                               int64_t dst_stride, bool prefetch)
{
    const int64_t side = 16 / size;
    const bool fits_registers = SEGMENTS * side <= 16;
    vint v[SEGMENTS * 16];
    UNROLL
    for (int64_t band = 0; band < SEGMENTS; band++) {
        UNROLL
        for (int64_t i = 0; i < side; i++) {
            v[band * side + i] = vint_load_once(src);
            src += src_stride;
            VEC_OPAQUE(src);
        }
        transpose_within_segments(size, v + band * side);
    }
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        vint rows[SEGMENTS];
        UNROLL
        for (int64_t band = 0; band < SEGMENTS; band++)
            rows[band] = v[band * side + i];
        vint_transpose_segments(rows);
        UNROLL
        for (int64_t band = 0; band < SEGMENTS; band++)
            v[band * side + i] = rows[band];
        if (!fits_registers)
            store_rows(rows, SEGMENTS, dst + i * dst_stride, side * dst_stride, prefetch);
    }
    if (fits_registers)
        store_rows(v, SEGMENTS * side, dst, dst_stride, prefetch);
}

#if VEC_BYTES == 64
/* transpose_tile() with half a vector from each row at a time. Its loads do one round of shuffles for free,
 * but come to each line twice. */
VEC_INLINE void transpose_tile_by_halves(int64_t size, const char *src, int64_t src_stride, char *dst,
                                         int64_t dst_stride, bool prefetch)
{
    const int64_t side = 16 / size;
    for (int64_t half = 0; half < 2; half++) {
        const char *from = src + half * VEC_BYTES / 2;
        vint v[16];
        UNROLL
        for (int64_t i = 0; i < 2 * side; i++) {
            v[i] = vint_load_halves(from, from + 2 * side * src_stride);
            from += src_stride;
            VEC_OPAQUE(from);
        }
        transpose_within_segments(size, v);
        transpose_within_segments(size, v + side);
        UNROLL
        for (int64_t i = 0; i < side; i++)
            vint_transpose_segments_of_halves(&v[i], &v[side + i]);
        store_rows(v, 2 * side, dst + half * 2 * side * dst_stride, dst_stride, prefetch);
    }
}

/* Halves need all their rows in registers, and lines that survive in L1 between the two visits. */
#define HALVES_PAY(size, src_stride) ((size) > 1 && (src_stride) % (512 * (size)) != 0)
#endif

/* Transposes a column of `patches` patches, 1 or SEGMENTS. Reads all 16 bytes of each row, but stores only
 * the first `cols` columns. */
VEC_INLINE void transpose_tall_strip(int64_t size, int64_t patches, int64_t cols, const char *src,
                                     int64_t src_stride, char *dst, int64_t dst_stride)
{
    const int64_t side = 16 / size;
    vint v[16];
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        v[i] = vint_load_segments(src, patches == 1 ? 0 : side * src_stride);
        src += src_stride;
        VEC_OPAQUE(src);
    }
    transpose_within_segments(size, v);
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        if (i >= cols)
            continue;
        if (patches == 1)
            vint_store_segment(dst, v[i], 0);
        else
            vint_store(dst, v[i]);
        dst += dst_stride;
        VEC_OPAQUE(dst);
    }
}

/* Transposes a row of SEGMENTS patches, and reads only its first `rows` rows. Each row of `dst` still gets 16
 * bytes. The rows are written in order, so where they overlap, each overwrites the excess of the row before.
 */
VEC_INLINE void transpose_wide_strip(int64_t size, int64_t rows, const char *src, int64_t src_stride,
                                     char *dst, int64_t dst_stride)
{
    const int64_t side = 16 / size;
    vint v[16];
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        v[i] = vint_load_once(src);
        src += i + 1 < rows ? src_stride : 0;
        VEC_OPAQUE(src);
    }
    transpose_within_segments(size, v);
    UNROLL
    for (int segment = 0; segment < SEGMENTS; segment++) {
        UNROLL
        for (int64_t i = 0; i < side; i++) {
            vint_store_segment(dst, v[i], segment);
            dst += dst_stride;
            VEC_OPAQUE(dst);
        }
    }
}

/* deal() with four ways, for AVX2, whose shuffles are slow to cross segments. The loads do the crossing. */
VEC_INLINE void deal_within_segments(int64_t size, const char *src, vint v[4])
{
    UNROLL
    for (int64_t i = 0; i < 4; i++)
        v[i] = vint_load_segments(src + 16 * i, 64);
    UNROLL
    for (int64_t round = 0; round < 4; round++) {
        if (size << round >= 16)
            continue;
        const vint a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = vint_zip_low(size, a, c);
        v[1] = vint_zip_high(size, a, c);
        v[2] = vint_zip_low(size, b, d);
        v[3] = vint_zip_high(size, b, d);
    }
}

/* Loads `ways` (2 or 4) vectors of interleaved elements, and deals element i to v[i % ways]. */
VEC_INLINE void deal(int64_t size, int64_t ways, const char *src, vint v[4])
{
    if (SEGMENTS == 2 && ways == 4) {
        deal_within_segments(size, src, v);
        return;
    }
    const int64_t pair = ways == 4 && size == 2 ? 4 : size; /* 2-byte elements move faster in pairs */
    vint_deinterleave(pair, vint_load_once(src), vint_load_once(src + VEC_BYTES), &v[0], &v[1]);
    if (ways == 2)
        return;
    vint halves[4] = {v[0], v[1]};
    vint_deinterleave(pair, vint_load_once(src + 2 * VEC_BYTES), vint_load_once(src + 3 * VEC_BYTES),
                      &halves[2], &halves[3]);
    vint_deinterleave(size, halves[0], halves[2], &v[0], &v[pair > size ? 1 : 2]);
    vint_deinterleave(size, halves[1], halves[3], &v[pair > size ? 2 : 1], &v[3]);
}

/* Transposes a dense matrix of `ways` columns that is a tile high. */
VEC_INLINE void split_tile(int64_t size, int64_t ways, const char *src, char *dst, int64_t dst_stride)
{
    vint v[4];
    deal(size, ways, src, v);
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        vint_store(dst + i * dst_stride, v[i]);
}

/* Like split_tile(), but streams out the first column alone. */
VEC_INLINE void stream_column(int64_t size, int64_t ways, const char *src, char *dst)
{
    vint v[4];
    deal(size, ways, src, v);
    vint_stream(dst, v[0]);
}

/* The reverse of split_tile(). */
VEC_INLINE void merge_tile(int64_t size, int64_t ways, const char *src, int64_t src_stride, char *dst,
                           bool stream)
{
    vint v[4];
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        v[i] = vint_load_once(src + i * src_stride);
    if (ways == 4) {
        vint_interleave(size, v[0], v[2], &v[0], &v[2]);
        vint_interleave(size, v[1], v[3], &v[1], &v[3]);
        vint_interleave(size, v[2], v[3], &v[2], &v[3]);
    }
    vint_interleave(size, v[0], v[1], &v[0], &v[1]);
    UNROLL
    for (int64_t i = 0; i < ways; i++) {
        if (stream)
            vint_stream(dst + i * VEC_BYTES, v[i]);
        else
            vint_store(dst + i * VEC_BYTES, v[i]);
    }
}

#endif
