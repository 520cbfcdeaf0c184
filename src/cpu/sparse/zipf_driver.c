#include "cpu/sparse/drivers.h"
#include "cpu/sparse/kernels.h"

enum { BYTES_AS_SLOW_AS_A_VALUE = 64 };

typedef struct zipf_work {
    const kerni_zipf_job *job;
    int32_t shares;
} zipf_work;

static void draw_share(void *state, int32_t share)
{
    const zipf_work *work = state;
    KERNI_BEST(zipf)(work->job, kerni_share(work->job->n, KERNI_LINE, share, work->shares));
}

kern_status kerni_cpu_zipf(kern_context *ctx, const kerni_zipf_job *job)
{
    zipf_work work = {.job = job, .shares = kerni_share_count(ctx, job->n * BYTES_AS_SLOW_AS_A_VALUE)};
    kerni_run_shares(ctx, work.shares, draw_share, &work);
    return KERN_OK;
}
