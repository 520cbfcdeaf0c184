/* Shares the rows among threads, to sum the blocks of columns that several moves write. */
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/select_kernels.h"

typedef struct sums_work {
    const kerni_columns_job *job;
    int32_t shares;
} sums_work;

static void sum_share(void *state, int32_t share)
{
    const sums_work *work = state;
    KERNI_BEST(sum_columns)(work->job, kerni_share(work->job->dst.count, 1, share, work->shares));
}

kern_status kerni_cpu_columns_sum(kern_context *ctx, const kerni_columns_job *job)
{
    sums_work work = {.job = job, .shares = kerni_share_count(ctx, 3 * job->dst.count * job->row_bytes)};
    kerni_run_shares(ctx, work.shares, sum_share, &work);
    return KERN_OK;
}
