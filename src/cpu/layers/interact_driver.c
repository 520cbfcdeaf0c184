#include "cpu/layers/drivers.h"
#include "cpu/layers/kernels.h"
#include "runtime/status.h"

typedef struct interact_work {
    const kerni_interact_job *job;
    kerni_interact_kernel *kernel;
    float *scratch;
    int64_t floats_per_share;
    int32_t shares;
} interact_work;

static void interact_share(void *state, int32_t share)
{
    const interact_work *work = state;
    float *scratch = work->scratch + share * work->floats_per_share;
    memset(scratch, 0, (size_t)work->floats_per_share * sizeof *scratch);
    work->kernel(work->job, kerni_share(work->job->src.count, 1, share, work->shares), scratch);
}

static kern_status run(kern_context *ctx, const kerni_interact_job *job, kerni_interact_kernel *kernel,
                       int64_t scratch_rows)
{
    const int64_t samples = job->src.count, bytes = 8 * samples * (job->src.dim + job->dst.dim);
    interact_work work = {.job = job,
                          .kernel = kernel,
                          .floats_per_share = (kerni_padded(scratch_rows) + 1) * kerni_padded(job->features),
                          .shares = (int32_t)kerni_min(kerni_share_count(ctx, bytes), samples)};
    void *scratch;
    KERNI_TRY(
        kerni_scratch_borrow(ctx, kerni_capped_product(work.floats_per_share, 4 * work.shares), &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, work.shares, interact_share, &work);
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}

kern_status kerni_cpu_interact(kern_context *ctx, const kerni_interact_job *job)
{
    return run(ctx, job, KERNI_BEST(interact), job->dim);
}

kern_status kerni_cpu_interact_backward(kern_context *ctx, const kerni_interact_job *job)
{
    return run(ctx, job, KERNI_BEST(interact_backward), job->features);
}
