/* The transposes of transposes.h in vector registers.
 *
 * They are built from these shuffles of each tier. A segment is 16 bytes of a vector.
 *   vint_zip_low, vint_zip_high  alternate the elements in the low, or high, half of each segment of a and b
 *   vint_transpose_segments      transposes a square of segments
 *   vint_load_segments           loads each segment from its own place, `stride` bytes after the one before
 *   vint_store_segment           stores one segment
 */
#ifndef KERNI_CPU_VEC_TRANSPOSES_SIMD_H
#define KERNI_CPU_VEC_TRANSPOSES_SIMD_H

enum { TILE_BYTES = VEC_BYTES, SEGMENTS = VEC_BYTES / 16 };

/* Applies perfect shuffles to the elements in the same segment of v[0 .. count), until neighbours are
 * `spread` elements apart. Both `count` and `spread` are powers of two up to 16. */
VEC_INLINE void zip_within_segments(int64_t size, vint *v, int64_t count, int64_t spread)
{
    UNROLL
    for (int64_t round = 0; round < 4; round++) {
        vint zipped[16];
        if (1 << round >= spread)
            continue;
        UNROLL
        for (int64_t i = 0; i < count / 2; i++) {
            zipped[2 * i] = vint_zip_low(size, v[i], v[i + count / 2]);
            zipped[2 * i + 1] = vint_zip_high(size, v[i], v[i + count / 2]);
        }
        UNROLL
        for (int64_t i = 0; i < count; i++)
            v[i] = zipped[i];
    }
}

/* Transposes the squares that the segments of v[0 .. 16 / size) form. */
VEC_INLINE void transpose_within_segments(int64_t size, vint *v)
{
    zip_within_segments(size, v, 16 / size, 16 / size);
}

/* Where row `i` is, when rows are visited in order from 0. `*base` moves once for `step` rows, 1 or 2. A step
 * of 2 halves the additions, which can fill the CPU's front end. A step of 1 keeps the accesses in order,
 * which measures faster where the rows crowd a cache set. */
VEC_INLINE char *next_row(char **base, int64_t stride, int64_t step, int64_t i)
{
    if (i > 0 && i % step == 0) {
        int64_t distance = step * stride;
        if (step > 1) /* or gcc would add the stride twice */
            VEC_OPAQUE(distance);
        *base += distance;
        VEC_OPAQUE(*base);
    }
    return *base + i % step * stride;
}

/* With `prefetch`, asks for the row's next line. */
VEC_INLINE void store_row(char *row, vint v, bool prefetch)
{
    if (prefetch)
        vec_prefetch_near(row, KERNI_LINE);
    vint_store(row, v);
}

VEC_INLINE void store_rows(const vint *rows, int64_t count, char *dst, int64_t dst_stride, int64_t step,
                           bool prefetch)
{
    UNROLL
    for (int64_t i = 0; i < count; i++)
        store_row(next_row(&dst, dst_stride, step, i), rows[i], prefetch);
}

/* `step` is that of next_row(). */
VEC_INLINE void transpose_tile_in_steps(int64_t size, const char *src, int64_t src_stride, char *dst,
                                        int64_t dst_stride, int64_t step, bool prefetch)
{
    const int64_t side = 16 / size;
    const bool fits_registers = SEGMENTS * side <= 16;
    char *from = (char *)src;
    vint v[SEGMENTS * 16];
    UNROLL
    for (int64_t band = 0; band < SEGMENTS; band++) {
        UNROLL
        for (int64_t i = 0; i < side; i++)
            v[band * side + i] = vint_load_once(next_row(&from, src_stride, step, band * side + i));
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
        if (!fits_registers) {
            store_rows(rows, SEGMENTS, dst, side * dst_stride, step, prefetch);
            dst += dst_stride;
            VEC_OPAQUE(dst);
        }
    }
    if (fits_registers)
        store_rows(v, SEGMENTS * side, dst, dst_stride, step, prefetch);
}

/* Reads each row once and writes each row once, so that strides which crowd a cache set cost little. */
VEC_INLINE void transpose_tile(int64_t size, const char *src, int64_t src_stride, char *dst,
                               int64_t dst_stride, bool prefetch)
{
    transpose_tile_in_steps(size, src, src_stride, dst, dst_stride, 1, prefetch);
}

/* Loads the patches of a tall strip, each into its segment of v[0 .. 16 / size), and transposes them. */
VEC_INLINE void load_tall_strip(int64_t size, int64_t patches, const char *src, int64_t src_stride, vint *v)
{
    const int64_t side = 16 / size;
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        v[i] = vint_load_segments(src, patches == 1 ? 0 : side * src_stride);
        src += src_stride;
        VEC_OPAQUE(src);
    }
    transpose_within_segments(size, v);
}

#if VEC_BYTES == 64
/* Transposes the left half of a tile. */
VEC_INLINE void transpose_half_tile(int64_t size, const char *src, int64_t src_stride, char *dst,
                                    int64_t dst_stride, bool prefetch)
{
    const int64_t side = 16 / size;
    vint v[2][16];
    UNROLL
    for (int64_t band = 0; band < 2; band++) {
        UNROLL
        for (int64_t i = 0; i < side; i++) {
            v[band][i] = vint_load_halves(src, src + side * src_stride);
            src += i + 1 < side ? src_stride : (side + 1) * src_stride;
            VEC_OPAQUE(src);
        }
        transpose_within_segments(size, v[band]);
    }
    char *lower = dst + side * dst_stride;
    VEC_OPAQUE(lower);
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        vint_deinterleave_segments(v[0][i], v[1][i], &v[0][i], &v[1][i]);
        store_row(next_row(&dst, dst_stride, 2, i), v[0][i], prefetch);
        store_row(next_row(&lower, dst_stride, 2, i), v[1][i], prefetch);
    }
}
#endif

/* Transposes a slice of 16 or 32 bytes from each row. A narrower slice needs fewer registers and lets its
 * loads do more of the shuffling, but comes to each line more often. */
VEC_INLINE void transpose_slice(int64_t size, int64_t width_bytes, const char *src, int64_t src_stride,
                                char *dst, int64_t dst_stride, bool prefetch)
{
    if (width_bytes == 16) {
        vint v[16];
        load_tall_strip(size, SEGMENTS, src, src_stride, v);
        store_rows(v, 16 / size, dst, dst_stride, 2, prefetch);
        return;
    }
#if VEC_BYTES == 64
    transpose_half_tile(size, src, src_stride, dst, dst_stride, prefetch);
#else
    transpose_tile_in_steps(size, src, src_stride, dst, dst_stride, 2, prefetch);
#endif
}

/* Transposes a column of `patches` patches, 1 or SEGMENTS. Reads all 16 bytes of each row, but stores only
 * the first `cols` columns. */
VEC_INLINE void transpose_tall_strip(int64_t size, int64_t patches, int64_t cols, const char *src,
                                     int64_t src_stride, char *dst, int64_t dst_stride)
{
    const int64_t side = 16 / size;
    vint v[16];
    load_tall_strip(size, patches, src, src_stride, v);
    UNROLL
    for (int64_t i = 0; i < side; i++) {
        if (i >= cols)
            continue;
        if (patches == 1)
            vint_store_segment(next_row(&dst, dst_stride, 2, i), v[i], 0);
        else
            vint_store(next_row(&dst, dst_stride, 2, i), v[i]);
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
        for (int64_t i = 0; i < side; i++)
            vint_store_segment(next_row(&dst, dst_stride, 2, segment * side + i), v[i], segment);
    }
}

#endif
