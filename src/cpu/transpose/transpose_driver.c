#include "cpu/transpose/drivers.h"
#include "cpu/transpose/kernels.h"

typedef struct transpose_work {
    const kerni_transpose_job *job;
    kerni_transpose_kernel *kernel;
    int32_t shares;
} transpose_work;

/* Splits the longer side, at whole tiles. */
static void transpose_share(void *state, int32_t index)
{
    const transpose_work *work = state;
    const kerni_transpose_job *job = work->job;
    bool by_rows = job->rows > job->cols;
    kerni_span own = kerni_share(by_rows ? job->rows : job->cols, KERNI_LINE / job->element_size, index, work->shares);
    int64_t length = own.end - own.begin;
    if (length == 0)
        return;
    kerni_transpose_job part = by_rows ? kerni_transpose_part(job, own.begin, 0, length, job->cols)
                                       : kerni_transpose_part(job, 0, own.begin, job->rows, length);
    work->kernel(&part);
}

kern_status kerni_cpu_transpose(kern_context *ctx, const kerni_transpose_job *job)
{
    int64_t traffic = 2 * job->rows * job->cols * job->element_size;
    transpose_work work = {job, kerni_exceeds_cache(traffic) ? KERNI_BEST(transpose_streamed) : KERNI_BEST(transpose_cached),
                           kerni_share_count(ctx, traffic)};
    if (work.shares == 1)
        work.kernel(job);
    else
        kerni_run_shares(ctx, work.shares, transpose_share, &work);
    return KERN_OK;
}
