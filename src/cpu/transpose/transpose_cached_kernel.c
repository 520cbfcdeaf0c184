/* Covers a matrix with the largest register transposes that fit it. Where a side of the matrix is not a
 * multiple of their size, the last one moves back to overlap its neighbour. Throughout, `size` is the bytes
 * of an element, and a compile-time constant. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/transposes.h"

typedef kerni_transpose_job matrix;

enum { PATCH_BYTES = 16, L1_MATRIX_BYTES = 16 << 10 }; /* a patch's row; a matrix that fits L1 twice */

VEC_INLINE matrix part(int64_t size, matrix m, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    m.element_size = size;
    return kerni_transpose_part(&m, row, col, rows, cols);
}

/* The matrix's sides must be multiples of a tile's. The work goes band by band, where a band is a few cache
 * lines of each row of `dst`. */
VEC_INLINE void by_tiles(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, skew = kerni_min(KERNI_LINE / size, m.cols);
    const bool in_l1 = m.rows * m.cols * size <= L1_MATRIX_BYTES;
    const bool halves = HALVES_PAY(size, m.src_stride_bytes) && (!in_l1 || kerni_on_intel());
    /* At a stride that is a multiple of 2 KiB, a column of tiles crowds into a few cache sets. A band's tiles
     * then go along diagonals, unless that would leave crowded lines of `dst` half written. */
    const bool src_crowds = m.src_stride_bytes % 2048 == 0, dst_crowds = m.dst_stride_bytes % 2048 == 0;
    const bool diagonal = dst_crowds ? side * size == KERNI_LINE : src_crowds;
    const int64_t band = (src_crowds || dst_crowds || in_l1 || kerni_on_intel() ? 8 : 2) * KERNI_LINE / size;
    /* Prefetching `dst` does not pay for short rows, or where its lines evict each other. */
    const bool prefetch =
        kerni_on_intel() && !in_l1 && m.rows * size > KERNI_LINE && m.dst_stride_bytes % 1024 != 0;
    for (int64_t first = 0; first < m.rows; first += band) {
        for (int64_t c = 0; c < m.cols; c += side) {
            for (int64_t r = first, col = c; r < kerni_min(first + band, m.rows); r += side) {
                matrix t = part(size, m, r, col, side, side);
                if (__builtin_expect(diagonal, 0))
                    col += col + skew < m.cols ? skew : skew - m.cols;
                if (halves)
                    transpose_tile_by_halves(size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes,
                                             prefetch);
                else
                    transpose_tile(size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes, prefetch);
            }
        }
    }
}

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

/* For a matrix that is thinner than a tile. */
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

/* Transposes the whole tiles, and then the edges that they leave, widened to whole patches. An edge that
 * thereby becomes as thick as a tile comes back to this function once, and then leaves at most a corner. */
VEC_INLINE void transpose_thick(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, patch = PATCH_BYTES / size;
    const int64_t rows = m.rows & -side, cols = m.cols & -side;
    by_tiles(size, part(size, m, 0, 0, rows, cols));
    if (cols < m.cols) {
        int64_t width = (m.cols - cols + patch - 1) & -patch;
        matrix edge = part(size, m, 0, m.cols - width, m.rows, width);
        VEC_KERNEL(transpose_cached)(&edge);
    }
    if (rows < m.rows) {
        int64_t height = (m.rows - rows + patch - 1) & -patch;
        matrix edge = part(size, m, m.rows - height, 0, height, cols);
        VEC_KERNEL(transpose_cached)(&edge);
    }
}

/* Each size has a function of its own, since the tiles of small elements need a large stack frame. */
KERNI_NOINLINE void transpose_thick_1(const matrix *m) { transpose_thick(1, *m); }
KERNI_NOINLINE void transpose_thick_2(const matrix *m) { transpose_thick(2, *m); }
KERNI_NOINLINE void transpose_thick_4(const matrix *m) { transpose_thick(4, *m); }
KERNI_NOINLINE void transpose_thick_8(const matrix *m) { transpose_thick(8, *m); }

void VEC_KERNEL(transpose_cached)(const kerni_transpose_job *job)
{
    int64_t size = job->element_size, bytes = kerni_min(job->rows, job->cols) * size;
#ifdef VEC_HALF_WIDTH_KERNEL
    if (bytes >= TILE_BYTES / 2 && bytes < 2 * TILE_BYTES) { /* smaller tiles leave less to the edges */
        VEC_HALF_WIDTH_KERNEL(transpose_cached)(job);
        return;
    }
#endif
    if (bytes < TILE_BYTES)
        transpose_any_thin(job);
    else if (size <= 2)
        (size == 1 ? transpose_thick_1 : transpose_thick_2)(job);
    else
        (size == 4 ? transpose_thick_4 : transpose_thick_8)(job);
}
