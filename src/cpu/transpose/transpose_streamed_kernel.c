/* Transposes that outgrow the cache. Writing straight to `dst` would first read each of its lines from memory.
 * So small blocks go to a staging buffer in L1, and from there in whole lines around the cache. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/vec.h"

enum {
    RUN_BYTES = 4 * KERNI_LINE, /* what a block adds to each row of `dst` */
    STAGING_BYTES = KERNI_LINE * (RUN_BYTES + KERNI_LINE),
    FLAT_BYTES = 4096,               /* a block of a thin matrix */
    AHEAD_BYTES = 4 * KERNI_LINE /* of prefetching, along each row of `src` */
};

/* Streams the whole lines of `to`, and stores the rest. */
VEC_INLINE void stream_out(char *to, const char *from, int64_t bytes)
{
    int64_t at = kerni_min(kerni_bytes_to_align(to, KERNI_LINE), bytes);
    if (at > 0)
        memcpy(to, from, (size_t)at);
    for (; at + KERNI_LINE <= bytes; at += KERNI_LINE) {
        UNROLL
        for (int64_t i = 0; i < KERNI_LINE; i += VEC_BYTES)
            vint_stream(to + at + i, vint_load(from + at + i));
    }
    if (at < bytes)
        memcpy(to + at, from + at, (size_t)(bytes - at));
}

/* Transposes `block` to `staging`. The CPU cannot follow so many rows at once, so with `prefetch` each group
 * of them asks for its later lines. */
static void stage(kerni_transpose_job block, char *staging, int64_t staging_stride, bool prefetch)
{
    block.dst = staging;
    block.dst_stride_bytes = staging_stride;
    const int64_t group = prefetch ? KERNI_LINE / block.element_size : block.rows;
    for (int64_t r = 0; r < block.rows; r += group) {
        kerni_transpose_job part = kerni_transpose_part(&block, r, 0, kerni_min(group, block.rows - r), block.cols);
        for (int64_t i = 0; prefetch && i < part.rows; i++)
            vec_prefetch(part.src, i * part.src_stride_bytes + AHEAD_BYTES);
        VEC_KERNEL(transpose_cached)(&part);
    }
}

/* Where the output that the blocks before byte `at` of `row` have written ends: on a line, so that no line is
 * written in two parts. A block therefore stages up to a line more than its own. */
static int64_t written_up_to(const char *row, int64_t at, int64_t bytes)
{
    return at == 0 ? 0 : at >= bytes ? bytes : kerni_min(at + kerni_bytes_to_align(row + at, KERNI_LINE), bytes);
}

/* For a dense `dst` with short rows, which is one long run. */
static void stream_as_one_run(const kerni_transpose_job *job, char *staging)
{
    const int64_t size = job->element_size, row_bytes = job->rows * size, line = KERNI_LINE / size;
    const int64_t width = kerni_max(1, FLAT_BYTES / (row_bytes * line)) * line;
    int64_t held = 0; /* bytes of an unfinished line, at the start of `staging` */
    for (int64_t c = 0; c < job->cols; c += width) {
        kerni_transpose_job block = kerni_transpose_part(job, 0, c, job->rows, kerni_min(width, job->cols - c));
        stage(block, staging + KERNI_LINE, row_bytes, width == line);
        int64_t bytes = block.cols * row_bytes;
        int64_t to_hold = c + width < job->cols ? (int64_t)((uintptr_t)(block.dst + bytes) % KERNI_LINE) : 0;
        stream_out(block.dst - held, staging + KERNI_LINE - held, held + bytes - to_hold);
        if (to_hold > 0)
            memcpy(staging, staging + bytes, KERNI_LINE);
        held = to_hold;
    }
}

static void stream_in_runs(const kerni_transpose_job *job, char *staging)
{
    const int64_t size = job->element_size, row_bytes = job->rows * size, line = KERNI_LINE / size;
    const int64_t width = kerni_min(line, job->cols);
    const int64_t run = width == line ? RUN_BYTES : kerni_max(RUN_BYTES, FLAT_BYTES / width & -KERNI_LINE);
    const int64_t extra = ((uintptr_t)job->dst | (uintptr_t)job->dst_stride_bytes) % KERNI_LINE ? line : 0;
    for (int64_t at = 0; at < row_bytes; at += run) {
        int64_t r = at / size, rows = kerni_min(run / size + extra, job->rows - r);
        for (int64_t c = 0; c < job->cols; c += width) {
            kerni_transpose_job block = kerni_transpose_part(job, r, c, rows, kerni_min(width, job->cols - c));
            stage(block, staging, run + KERNI_LINE, width == line);
            for (int64_t i = 0; i < block.cols; i++) {
                char *row = job->dst + (c + i) * job->dst_stride_bytes;
                int64_t begin = written_up_to(row, at, row_bytes), end = written_up_to(row, at + run, row_bytes);
                stream_out(row + begin, staging + i * (run + KERNI_LINE) + begin - at, end - begin);
            }
        }
    }
}

void VEC_KERNEL(transpose_streamed)(const kerni_transpose_job *job)
{
    _Alignas(KERNI_LINE) char staging[STAGING_BYTES];
    int64_t row_bytes = job->rows * job->element_size;
    if (row_bytes == job->dst_stride_bytes && row_bytes <= RUN_BYTES)
        stream_as_one_run(job, staging);
    else
        stream_in_runs(job, staging);
    vec_finish_streams();
}
