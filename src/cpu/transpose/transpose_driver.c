#include "cpu/transpose/drivers.h"
#include "cpu/transpose/kernels.h"

typedef struct transpose_work {
    const kerni_transpose_job *job;
    bool stream;
    int32_t shares;
} transpose_work;

/* Splits the longer side, at whole tiles. */
static void transpose_share(void *state, int32_t index)
{
    const transpose_work *work = state;
    const kerni_transpose_job *job = work->job;
    bool by_rows = job->rows > job->cols;
    kerni_span own =
        kerni_share(by_rows ? job->rows : job->cols, KERNI_LINE / job->element_size, index, work->shares);
    int64_t length = own.end - own.begin;
    if (length == 0)
        return;
    kerni_transpose_job part = by_rows ? kerni_transpose_part(job, own.begin, 0, length, job->cols)
                                       : kerni_transpose_part(job, 0, own.begin, job->rows, length);
    (work->stream ? KERNI_BEST(transpose_streamed) : KERNI_BEST(transpose_cached))(&part);
}

KERNI_NOINLINE void transpose_in_shares(kern_context *ctx, const kerni_transpose_job *job, int64_t traffic)
{
    transpose_work work = {
        .job = job, .stream = kerni_exceeds_cache(traffic), .shares = kerni_share_count(ctx, traffic)};
    kerni_run_shares(ctx, work.shares, transpose_share, &work);
}

kern_status kerni_cpu_transpose(kern_context *ctx, const kerni_transpose_job *job)
{
    const int64_t traffic = 2 * job->rows * job->cols * job->element_size;
    if (traffic <= KERNI_BYTES_PER_SHARE)
        KERNI_BEST(transpose_cached)(job);
    else
        transpose_in_shares(ctx, job, traffic);
    return KERN_OK;
}
