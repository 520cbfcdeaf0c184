/* Transposes of Mx2, Mx4, 2xN and 4xN matrices whose short rows have no gaps. split() deinterleaves one array
 * into 2 or 4 `ways`, and merge() interleaves them. Each loop covers the part where its stores are aligned,
 * and overlapping tiles cover the ends. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/transposes.h"

/* How many items of `bytes` each take `dst` to a multiple of TILE_BYTES, if any number does. */
VEC_INLINE int64_t items_to_align(const char *dst, int64_t bytes)
{
    return kerni_bytes_to_align(dst, TILE_BYTES) / bytes;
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
        split_tile(size, ways, m.src, m.dst, m.dst_stride_bytes);
    if (stream && kerni_bytes_to_align(m.dst, size) == 0)
        r = stream_columns(size, ways, m);
    if (kerni_on_intel()) {
        for (; r < last; r += side) {
            UNROLL
            for (int64_t way = 0; way < ways; way++)
                vec_prefetch_output(m.dst + r * size, way * m.dst_stride_bytes + OUTPUT_AHEAD / 2,
                                    KERNI_LINE);
            split_tile(size, ways, m.src + r * ways * size, m.dst + r * size, m.dst_stride_bytes);
        }
    }
    for (; r < last; r += side)
        split_tile(size, ways, m.src + r * ways * size, m.dst + r * size, m.dst_stride_bytes);
    split_tile(size, ways, m.src + last * ways * size, m.dst + last * size, m.dst_stride_bytes);
}

VEC_INLINE void merge(int64_t size, int64_t ways, kerni_transpose_job m, bool stream)
{
    const int64_t side = TILE_BYTES / size, last = m.cols - side;
    int64_t c = items_to_align(m.dst, ways * size);
    if (c > 0)
        merge_tile(size, ways, m.src, m.src_stride_bytes, m.dst, false);
    if (stream && kerni_bytes_to_align(m.dst + c * ways * size, TILE_BYTES) == 0)
        for (; c < last; c += side)
            merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, true);
    if (kerni_on_intel()) {
        for (; c < last; c += side) {
            vec_prefetch_output(m.dst + c * ways * size, OUTPUT_AHEAD, ways * TILE_BYTES);
            merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, false);
        }
    }
    for (; c < last; c += side)
        merge_tile(size, ways, m.src + c * size, m.src_stride_bytes, m.dst + c * ways * size, false);
    merge_tile(size, ways, m.src + last * size, m.src_stride_bytes, m.dst + last * ways * size, false);
}

VEC_INLINE void transpose_narrow(int64_t size, const kerni_transpose_job *job, bool stream)
{
    if (job->cols == 2)
        split(size, 2, *job, stream);
    else if (job->cols == 4)
        split(size, 4, *job, stream);
    else if (job->rows == 2)
        merge(size, 2, *job, stream);
    else
        merge(size, 4, *job, stream);
}

void VEC_KERNEL(transpose_narrow)(const kerni_transpose_job *job, bool stream)
{
    switch (job->element_size) {
    case 1: transpose_narrow(1, job, stream); break;
    case 2: transpose_narrow(2, job, stream); break;
    case 4: transpose_narrow(4, job, stream); break;
    default: transpose_narrow(8, job, stream); break;
    }
    if (stream)
        vec_finish_streams();
}
