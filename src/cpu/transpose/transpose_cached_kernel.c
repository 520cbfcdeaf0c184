/* Covers a matrix with the largest register transposes that fit it. Where a side of the matrix is not a
 * multiple of their size, the last one moves back to overlap its neighbour. Throughout, `size` is the bytes
 * of an element, and a compile-time constant. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/transposes.h"

typedef kerni_transpose_job matrix;

enum { PATCH_BYTES = 16, L1_MATRIX_BYTES = 16 << 10 }; /* a patch's row; a matrix that fits L1 twice */
enum { BAND_ROWS = 128, L2_BYTES = 1 << 20 };

VEC_INLINE matrix part(int64_t size, matrix m, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    m.element_size = size;
    return kerni_transpose_part(&m, row, col, rows, cols);
}

/* ---- Matrices that are at least a tile high and a patch wide ---- */

/* The widest slice that leaves enough registers free. */
VEC_INLINE int64_t slice_bytes(int64_t size)
{
    return SEGMENTS == 4 || (SEGMENTS == 2 && size >= 4) ? 32 : 16;
}

/* Transposes `bytes` of each row, from byte `at` on. The slices go across first, so that a line of `src` is
 * used up while it is in L1. */
VEC_INLINE void transpose_panel(int64_t size, int64_t bytes, matrix m, int64_t at, bool prefetch)
{
    const int64_t side = TILE_BYTES / size, patch = PATCH_BYTES / size;
    const int64_t width = kerni_min(slice_bytes(size), bytes);
    /* Wide strips take the last rows if they fill at most half a tile. */
    const int64_t to_strips = bytes >= TILE_BYTES && SEGMENTS > 1 ? side / 2 : 0;
    const char *src = m.src + at;
    char *dst = m.dst + (int64_t)((uint64_t)at / size) * m.dst_stride_bytes;
    int64_t left = m.rows;
    for (;;) {
        UNROLL
        for (int64_t across = 0; across < bytes; across += width) {
            const char *from = src + across;
            char *to = dst + across / size * m.dst_stride_bytes;
            VEC_OPAQUE(from);
            VEC_OPAQUE(to);
            transpose_slice(size, width, from, m.src_stride_bytes, to, m.dst_stride_bytes, prefetch);
        }
        left -= side;
        if (__builtin_expect(left >= side, 1)) {
            src += side * m.src_stride_bytes;
            dst += TILE_BYTES;
        } else if (left > to_strips) {
            src += left * m.src_stride_bytes;
            dst += left * size;
            left = side;
        } else {
            break;
        }
    }
    for (; to_strips > 0 && left > 0; left -= patch) {
        const int64_t r = side + left - patch;
        for (int64_t across = 0; across < bytes; across += TILE_BYTES)
            transpose_wide_strip(size, patch, src + r * m.src_stride_bytes + across, m.src_stride_bytes,
                                 dst + across / size * m.dst_stride_bytes + r * size, m.dst_stride_bytes);
    }
}

/* Goes through the matrix from left to right, in panels that are a line wide and then in narrower ones. */
VEC_INLINE void by_panels(int64_t size, matrix m, bool prefetch)
{
    const int64_t bytes = m.cols * size;
    int64_t at = 0;
    for (; bytes >= KERNI_LINE && bytes - at > KERNI_LINE - PATCH_BYTES; at += KERNI_LINE)
        transpose_panel(size, KERNI_LINE, m, kerni_min(at, bytes - KERNI_LINE), prefetch);
    for (; SEGMENTS > 1 && bytes >= 32 && bytes - at > PATCH_BYTES; at += 32)
        transpose_panel(size, 32, m, kerni_min(at, bytes - 32), false);
    for (; at < bytes; at += PATCH_BYTES)
        transpose_panel(size, PATCH_BYTES, m, kerni_min(at, bytes - PATCH_BYTES), false);
}

/* Each size has a function of its own, since the slices of small elements need a large stack frame. */
KERNI_NOINLINE void by_panels_1(const matrix *m) { by_panels(1, *m, false); }
KERNI_NOINLINE void by_panels_2(const matrix *m) { by_panels(2, *m, false); }
KERNI_NOINLINE void by_panels_4(const matrix *m) { by_panels(4, *m, false); }
KERNI_NOINLINE void by_panels_8(const matrix *m) { by_panels(8, *m, false); }

KERNI_INLINE void by_panels_of_any_size(const matrix *m)
{
    if (m->element_size <= 2)
        (m->element_size == 1 ? by_panels_1 : by_panels_2)(m);
    else
        (m->element_size == 4 ? by_panels_4 : by_panels_8)(m);
}

/* Cuts the matrix into bands of `height` rows, so that the lines which two panels share stay in L1. */
VEC_INLINE void by_bands(int64_t size, matrix m, int64_t height, bool prefetch)
{
    for (int64_t r = 0, rows; r < m.rows; r += rows) {
        rows = m.rows - r < height + TILE_BYTES / size ? m.rows - r : height;
        const matrix band = part(size, m, r, 0, rows, m.cols);
        if (prefetch)
            by_panels(size, band, true);
        else
            by_panels_of_any_size(&band);
    }
}

/* Goes through the matrix a row of tiles at a time. That suits short rows, where the narrower panels would
 * leave the memory idle, and a single row of tiles, where each panel would be one step. */
VEC_INLINE void by_rows(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, width = slice_bytes(size), bytes = m.cols * size;
    const int64_t slice_stride = width / size * m.dst_stride_bytes;
    for (int64_t r = 0; r < m.rows; r += side) {
        const matrix t = part(size, m, kerni_min(r, m.rows - side), 0, side, m.cols);
        const char *from = t.src, *const end = t.src + bytes;
        for (char *to = t.dst; end - from >= width; from += width, to += slice_stride) {
            VEC_OPAQUE(from);
            VEC_OPAQUE(to);
            transpose_slice(size, width, from, t.src_stride_bytes, to, t.dst_stride_bytes, false);
        }
        for (int64_t at = from - t.src; at < bytes; at += PATCH_BYTES) {
            const matrix strip = part(size, t, 0, kerni_min(at, bytes - PATCH_BYTES) / size, side, 0);
            transpose_slice(size, PATCH_BYTES, strip.src, t.src_stride_bytes, strip.dst, t.dst_stride_bytes,
                            false);
        }
    }
}

/* For strides at which a column of tiles crowds into a few cache sets. Whole tiles then touch each line the
 * fewest times. The matrix's sides must be multiples of a tile's. */
VEC_INLINE void by_tiles(int64_t size, matrix m, bool prefetch)
{
    const int64_t side = TILE_BYTES / size, skew = kerni_min(KERNI_LINE / size, m.cols);
    const bool on_intel = kerni_on_intel(), dst_crowds = m.dst_stride_bytes % 2048 == 0;
    /* If only `src` crowds, AMD's cores do best on one row of tiles at a time. */
    const int64_t band = on_intel || dst_crowds ? 8 * KERNI_LINE / size : side;
    /* A band's tiles go along diagonals, unless that would leave crowded lines of `dst` half written. */
    const bool diagonal = dst_crowds ? side * size == KERNI_LINE : m.src_stride_bytes % 2048 == 0;
    /* AMD's prefetcher cannot follow all of a band's rows from L3. Elements of 4 or 8 bytes need few enough
     * shuffles to leave time for prefetches. */
    const bool reads_ahead = !on_intel && dst_crowds && size >= 4 && m.rows * m.cols * size >= L2_BYTES;
    for (int64_t first = 0; first < m.rows; first += band) {
        for (int64_t c = 0; c < m.cols; c += side) {
            for (int64_t r = first, col = c; r < kerni_min(first + band, m.rows); r += side) {
                matrix t = part(size, m, r, col, side, side);
                if (reads_ahead) {
                    UNROLL
                    for (int64_t i = 0; i < side; i++)
                        vec_prefetch(t.src, i * t.src_stride_bytes + 2 * KERNI_LINE);
                }
                if (diagonal)
                    col += col + skew < m.cols ? skew : skew - m.cols;
                if (prefetch)
                    transpose_tile(size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes, true);
                else
                    transpose_tile(size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes, false);
            }
        }
    }
}

/* by_tiles(), and then the edges that the tiles leave. */
VEC_INLINE void transpose_crowded(int64_t size, matrix m, bool prefetch)
{
    const int64_t side = TILE_BYTES / size, rows = m.rows & -side, cols = m.cols & -side;
    by_tiles(size, part(size, m, 0, 0, rows, cols), prefetch);
    if (cols < m.cols) {
        const int64_t width = kerni_round_up(m.cols - cols, PATCH_BYTES / size);
        by_bands(size, part(size, m, 0, m.cols - width, m.rows, width), BAND_ROWS, false);
    }
    if (rows < m.rows) {
        const matrix edge = part(size, m, m.rows - side, 0, side, cols);
        by_panels_of_any_size(&edge);
    }
}

VEC_INLINE void transpose_beyond_l1(int64_t size, matrix m)
{
    const bool on_intel = kerni_on_intel();
    /* Prefetching `dst` does not pay for short rows, or where its lines evict each other. */
    const bool prefetch = on_intel && m.rows * size > KERNI_LINE && m.dst_stride_bytes % 1024 != 0;
    const bool src_crowds = m.src_stride_bytes % (size <= 2 ? 1024 : 2048) == 0;
    const bool dst_crowds = m.dst_stride_bytes % 2048 == 0;
    /* Tiles of half a line would read crowded lines of `src` twice, which a low band avoids. */
    const bool low_bands = SEGMENTS == 2 && !on_intel && src_crowds && !dst_crowds;
    if ((src_crowds || dst_crowds) && !low_bands && m.cols * size >= TILE_BYTES)
        transpose_crowded(size, m, prefetch);
    else if (!prefetch &&
             (m.cols * size == 32 || m.cols * size == KERNI_LINE)) /* a single panel needs no bands */
        by_panels_of_any_size(&m);
    else if (!on_intel && (m.cols * size < 2 * KERNI_LINE || m.rows * size == TILE_BYTES))
        by_rows(size, m);
    else
        by_bands(size, m,
                 on_intel    ? 8 * KERNI_LINE / size
                 : low_bands ? KERNI_LINE / size
                             : BAND_ROWS,
                 prefetch);
}

KERNI_NOINLINE void transpose_any_beyond_l1(const matrix *m)
{
    switch (m->element_size) {
    case 1: transpose_beyond_l1(1, *m); break;
    case 2: transpose_beyond_l1(2, *m); break;
    case 4: transpose_beyond_l1(4, *m); break;
    default: transpose_beyond_l1(8, *m); break;
    }
}

/* ---- Thinner matrices, which the widest tier leaves to the next ---- */

#ifndef VEC_HALF_WIDTH_KERNEL
/* The matrix must be at least `patches` high. Reads PATCH_BYTES of each row even if the row is shorter. */
VEC_INLINE void by_tall_strips(int64_t size, int64_t patches, matrix m)
{
    const int64_t height = patches * PATCH_BYTES / size, width = kerni_min(PATCH_BYTES / size, m.cols);
    for (int64_t r = 0; r < m.rows; r += height) {
        for (int64_t c = 0; c < m.cols; c += width) {
            matrix t =
                part(size, m, kerni_min(r, m.rows - height), kerni_min(c, m.cols - width), height, width);
            if (width == PATCH_BYTES / size)
                transpose_tall_strip(size, patches, PATCH_BYTES / size, t.src, t.src_stride_bytes, t.dst,
                                     t.dst_stride_bytes);
            else
                transpose_tall_strip(size, patches, width, t.src, t.src_stride_bytes, t.dst,
                                     t.dst_stride_bytes);
        }
    }
}

/* The matrix must be at least a tile wide. Writes PATCH_BYTES to each row of `dst` even if the row is
 * shorter. */
VEC_INLINE void by_wide_strips(int64_t size, matrix m)
{
    const int64_t height = kerni_min(PATCH_BYTES / size, m.rows), width = TILE_BYTES / size;
    for (int64_t c = 0; c < m.cols; c += width) {
        for (int64_t r = 0; r < m.rows; r += height) {
            matrix t =
                part(size, m, kerni_min(r, m.rows - height), kerni_min(c, m.cols - width), height, width);
            transpose_wide_strip(size, height, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes);
        }
    }
}

VEC_INLINE void transpose_thin(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, patch = PATCH_BYTES / size;
    const bool dense_src = m.src_stride_bytes == m.cols * size,
               dense_dst = m.dst_stride_bytes == m.rows * size;
    /* A strip overruns rows that are shorter than a patch. In a dense matrix the overrun falls on the next
     * rows, so only the last few must be spared and transposed element by element. */
    const int64_t spare_rows = m.cols >= patch ? 0 : dense_src ? patch : m.rows;
    const int64_t spare_cols = m.rows >= patch ? 0 : dense_dst ? patch : m.cols;
    if ((m.cols == 1 && dense_src) || (m.rows == 1 && dense_dst)) {
        memcpy(m.dst, m.src, (size_t)(m.rows * m.cols * size));
        return;
    }
    if (m.rows - spare_rows >= side) {
        by_tall_strips(size, SEGMENTS, part(size, m, 0, 0, m.rows - spare_rows, m.cols));
        m = part(size, m, spare_rows ? m.rows - spare_rows : 0, 0, spare_rows, m.cols);
    } else if (m.cols - spare_cols >= side) {
        by_wide_strips(size, part(size, m, 0, 0, m.rows, m.cols - spare_cols));
        m = part(size, m, 0, spare_cols ? m.cols - spare_cols : 0, m.rows, spare_cols);
    } else if (m.rows >= patch && m.cols >= patch) {
        by_tall_strips(size, 1, m);
        return;
    }
    transpose_plain(size, m.rows, m.cols, m.src, m.src_stride_bytes, m.dst, m.dst_stride_bytes);
}

KERNI_NOINLINE void transpose_any_thin(const matrix *m)
{
    switch (m->element_size) {
    case 1: transpose_thin(1, *m); break;
    case 2: transpose_thin(2, *m); break;
    case 4: transpose_thin(4, *m); break;
    default: transpose_thin(8, *m); break;
    }
}
#else
/* A side shorter than two tiles leaves too much to the edges, which smaller tiles do in fewer shuffles. */
static bool suits_widest_tiles(int64_t bytes) { return bytes == TILE_BYTES || bytes >= 2 * TILE_BYTES; }
#endif

void VEC_KERNEL(transpose_cached)(const kerni_transpose_job *job)
{
    const int64_t height = job->rows * job->element_size, width = job->cols * job->element_size;
    if (kerni_transpose_is_narrow(job))
        VEC_KERNEL(transpose_narrow)(job);
#ifdef VEC_HALF_WIDTH_KERNEL
    else if (!suits_widest_tiles(height) || !suits_widest_tiles(width))
        VEC_HALF_WIDTH_KERNEL(transpose_cached)(job);
#else
    else if (height < TILE_BYTES || width < PATCH_BYTES)
        transpose_any_thin(job);
#endif
    else if (job->rows * width <= L1_MATRIX_BYTES)
        by_panels_of_any_size(job);
    else
        transpose_any_beyond_l1(job);
}
