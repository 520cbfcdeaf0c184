/* Covers a matrix with the largest register transposes that fit it. Where a side is no multiple of theirs,
 * the last one moves back to overlap its neighbour. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/transposes.h"

typedef kerni_transpose_job matrix;

VEC_INLINE matrix part(int64_t size, matrix m, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    m.element_size = size;
    return kerni_transpose_part(&m, row, col, rows, cols);
}

/* Mx2 and Mx4 with a dense source. Aligning the stores is worth one overlapping tile. */
VEC_INLINE void split(int64_t size, int64_t ways, matrix m)
{
    const int64_t side = TILE_BYTES / size, last = m.rows - side;
    split_tile(size, ways, m.src, m.dst, m.dst_stride_bytes);
    for (int64_t r = side - (int64_t)((uintptr_t)m.dst % TILE_BYTES) / size; r < last; r += side)
        split_tile(size, ways, m.src + r * ways * size, m.dst + r * size, m.dst_stride_bytes);
    split_tile(size, ways, m.src + last * ways * size, m.dst + last * size, m.dst_stride_bytes);
}

/* 2xN and 4xN with a dense destination. */
VEC_INLINE void merge(int64_t size, int64_t ways, matrix m)
{
    const int64_t side = TILE_BYTES / size, last = m.cols - side;
    merge_tile(size, ways, m.src, m.src_stride_bytes, m.dst);
    for (int64_t c = side - (int64_t)((uintptr_t)m.dst % TILE_BYTES) / (ways * size); c < last; c += side)
        merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size);
    merge_tile(size, ways, m.src + last * size, m.src_stride_bytes, m.dst + last * ways * size);
}

/* Sides are multiples of a tile's. A band is two lines of each row of `dst`, finished before moving on. */
VEC_INLINE void by_tiles(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, band = 2 * KERNI_LINE / size;
    for (int64_t first = 0; first < m.rows; first += band) {
        for (int64_t c = 0; c < m.cols; c += side) {
            for (int64_t r = first; r < kerni_min(first + band, m.rows); r += side) {
                matrix t = part(size, m, r, c, side, side);
                transpose_tile(size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes);
            }
        }
    }
}

/* At least `patches` high. With fewer columns than a patch, it reads 16 bytes of each row regardless. */
VEC_INLINE void by_tall_strips(int64_t size, int64_t patches, matrix m)
{
    const int64_t height = patches * 16 / size, width = kerni_min(16 / size, m.cols);
    for (int64_t r = 0; r < m.rows; r += height) {
        for (int64_t c = 0; c < m.cols; c += width) {
            matrix t = part(size, m, kerni_min(r, m.rows - height), kerni_min(c, m.cols - width), height, width);
            if (width == 16 / size)
                transpose_tall_strip(size, patches, 16 / size, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes);
            else
                transpose_tall_strip(size, patches, width, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes);
        }
    }
}

/* At least a tile wide. With fewer rows than a patch, it writes 16 bytes to each row of `dst` regardless. */
VEC_INLINE void by_wide_strips(int64_t size, matrix m)
{
    const int64_t height = kerni_min(16 / size, m.rows), width = TILE_BYTES / size;
    for (int64_t c = 0; c < m.cols; c += width) {
        for (int64_t r = 0; r < m.rows; r += height) {
            matrix t = part(size, m, kerni_min(r, m.rows - height), kerni_min(c, m.cols - width), height, width);
            transpose_wide_strip(size, height, t.src, t.src_stride_bytes, t.dst, t.dst_stride_bytes);
        }
    }
}

/* For a matrix that is thinner than a tile. */
VEC_INLINE void transpose_thin(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, patch = 16 / size;
    const bool dense_src = m.src_stride_bytes == m.cols * size, dense_dst = m.dst_stride_bytes == m.rows * size;
    /* In a dense matrix, strips may spill from a row into the next ones, if enough are left for later. */
    const int64_t spare_rows = m.cols >= patch ? 0 : dense_src ? patch : m.rows;
    const int64_t spare_cols = m.rows >= patch ? 0 : dense_dst ? patch : m.cols;
    if ((m.cols == 1 && dense_src) || (m.rows == 1 && dense_dst)) {
        memcpy(m.dst, m.src, (size_t)(m.rows * m.cols * size));
    } else if (m.cols == 2 && dense_src && m.rows >= side) {
        split(size, 2, m);
    } else if (m.cols == 4 && dense_src && m.rows >= side) {
        split(size, 4, m);
    } else if (m.rows == 2 && dense_dst && m.cols >= side) {
        merge(size, 2, m);
    } else if (m.rows == 4 && dense_dst && m.cols >= side) {
        merge(size, 4, m);
    } else {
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

/* Whole tiles, then the edges that they leave, widened to whole patches. */
VEC_INLINE void transpose_thick(int64_t size, matrix m)
{
    const int64_t side = TILE_BYTES / size, patch = 16 / size;
    const int64_t rows = m.rows & -side, cols = m.cols & -side;
    by_tiles(size, part(size, m, 0, 0, rows, cols));
    if (cols < m.cols) {
        int64_t width = (m.cols - cols + patch - 1) & -patch;
        matrix edge = part(size, m, 0, m.cols - width, m.rows, width);
        transpose_any_thin(&edge);
    }
    if (rows < m.rows) {
        int64_t height = (m.rows - rows + patch - 1) & -patch;
        matrix edge = part(size, m, m.rows - height, 0, height, cols);
        transpose_any_thin(&edge);
    }
}

KERNI_NOINLINE void transpose_any_thick(const matrix *m)
{
    switch (m->element_size) {
    case 1: transpose_thick(1, *m); break;
    case 2: transpose_thick(2, *m); break;
    case 4: transpose_thick(4, *m); break;
    default: transpose_thick(8, *m); break;
    }
}

void VEC_KERNEL(transpose_cached)(const kerni_transpose_job *job)
{
    int64_t shorter = kerni_min(job->rows, job->cols);
    if (shorter > 4 && shorter * job->element_size >= TILE_BYTES)
        transpose_any_thick(job);
    else
        transpose_any_thin(job);
}
