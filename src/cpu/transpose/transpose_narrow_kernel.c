/* Transposes of the jobs that pass kerni_transpose_is_narrow(). split() deinterleaves one array into its
 * `ways`, and merge() interleaves them. Each loop covers the part where its stores are aligned, and
 * overlapping tiles cover the ends. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/transposes.h"

/* How many items of `bytes` each take `dst` to a multiple of TILE_BYTES, if any number does. `bytes` is a
 * power of two, or three times one. */
VEC_INLINE int64_t items_to_align(const char *dst, int64_t bytes)
{
    enum { INVERSE_OF_3 = 43 }; /* modulo 64 */
    const int64_t gap = kerni_bytes_to_align(dst, TILE_BYTES);
    return bytes % 3 == 0 ? gap * INVERSE_OF_3 % TILE_BYTES / (bytes / 3) : gap / bytes;
}

/* Splits with stores that bypass the cache. Each row of `dst` has its own alignment, so each is picked from
 * its own window of `src`. Returns the row of `src` up to which all ways are done, apart from the first
 * tile. */
VEC_INLINE int64_t stream_columns(int64_t size, int64_t ways, kerni_transpose_job m)
{
    /* Each way gets two lines at a time, since memory takes a run of lines faster than single lines. */
    enum { TILES = 2 * KERNI_LINE / TILE_BYTES, INPUT_AHEAD = 4096 };
    const int64_t side = TILE_BYTES / size;
    int64_t r = 0;
    for (; r + (TILES + 1) * side <= m.rows; r += TILES * side) {
        UNROLL
        for (int64_t way = 0; way < ways; way++) {
            char *row = m.dst + way * m.dst_stride_bytes;
            int64_t first = r + items_to_align(row, size);
            for (int64_t tile = 0; tile < TILES; tile++, first += side) {
                vec_prefetch_near(m.src + r * ways * size, INPUT_AHEAD + (way * TILES + tile) * TILE_BYTES);
                stream_column(size, ways, m.src + (first * ways + way) * size, row + first * size);
            }
        }
    }
    return r;
}

VEC_INLINE void split(int64_t size, int64_t ways, kerni_transpose_job m, bool stream)
{
    const int64_t side = TILE_BYTES / size, last = m.rows - side;
    int64_t r = items_to_align(m.dst, size);
    if (r > 0 || stream)
        split_tile(size, ways, m.src, m.dst, m.dst_stride_bytes, false);
    if (stream && kerni_bytes_to_align(m.dst, size) == 0)
        r = stream_columns(size, ways, m);
    if (kerni_on_intel()) {
        for (; r < last; r += side) {
            UNROLL
            for (int64_t way = 0; way < ways; way++)
                vec_prefetch_output(m.dst + r * size, way * m.dst_stride_bytes + OUTPUT_AHEAD / 2,
                                    KERNI_LINE);
            split_tile(size, ways, m.src + r * ways * size, m.dst + r * size, m.dst_stride_bytes, true);
        }
    }
    for (; r < last; r += side)
        split_tile(size, ways, m.src + r * ways * size, m.dst + r * size, m.dst_stride_bytes, false);
    split_tile(size, ways, m.src + last * ways * size, m.dst + last * size, m.dst_stride_bytes, false);
}

VEC_INLINE void merge(int64_t size, int64_t ways, kerni_transpose_job m, bool stream)
{
    const int64_t side = TILE_BYTES / size, last = m.cols - side;
    int64_t c = items_to_align(m.dst, ways * size);
    if (c > 0)
        merge_tile(size, ways, m.src, m.src_stride_bytes, m.dst, false, false);
    if (stream && kerni_bytes_to_align(m.dst + c * ways * size, TILE_BYTES) == 0)
        for (; c < last; c += side)
            merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, true,
                       false);
    if (kerni_on_intel()) {
        for (; c < last; c += side) {
            vec_prefetch_output(m.dst + c * ways * size, OUTPUT_AHEAD, ways * TILE_BYTES);
            merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, false,
                       true);
        }
    }
    for (; c < last; c += side)
        merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, false, false);
    merge_tile(size, ways, m.src + last * size, m.src_stride_bytes, m.dst + last * ways * size, false, false);
}

VEC_INLINE void split_or_merge(int64_t size, int64_t ways, const kerni_transpose_job *job, bool stream)
{
    if (job->cols == ways)
        split(size, ways, *job, stream);
    else
        merge(size, ways, *job, stream);
}

VEC_INLINE void transpose_narrow(int64_t size, const kerni_transpose_job *job, bool stream)
{
    const int64_t ways = kerni_min(job->rows, job->cols);
    if (ways == 2)
        split_or_merge(size, 2, job, stream);
    else if (ways == 4 || stream)
        split_or_merge(size, 4, job, stream);
    else if (ways == 8 && size <= 2)
        split_or_merge(size, 8, job, false);
    else
#ifdef VEC_HALF_WIDTH_KERNEL
        VEC_HALF_WIDTH_KERNEL(transpose_narrow)(job);
#else
        split_or_merge(size, 3, job, false);
#endif
}

void VEC_KERNEL(transpose_narrow)(const kerni_transpose_job *job)
{
    switch (job->element_size) {
    case 1: transpose_narrow(1, job, false); break;
    case 2: transpose_narrow(2, job, false); break;
    case 4: transpose_narrow(4, job, false); break;
    default: transpose_narrow(8, job, false); break;
    }
}

void VEC_KERNEL(transpose_narrow_streamed)(const kerni_transpose_job *job)
{
    switch (job->element_size) {
    case 1: transpose_narrow(1, job, true); break;
    case 2: transpose_narrow(2, job, true); break;
    case 4: transpose_narrow(4, job, true); break;
    default: transpose_narrow(8, job, true); break;
    }
    vec_finish_streams();
}
