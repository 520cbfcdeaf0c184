/* The logistic loss. A block takes a group of logits. */
#include "gpu/faults.cuh"
#include "gpu/memory.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{
static_assert(BLOCK == KERNI_LOSS_GROUP);

/* Writes the outputs of logit `i`, and returns its loss. */
__device__ double score_logit(const kerni_loss_job &job, int64_t i)
{
    const double logit = job.logits[i], odds = kerni_lesser_odds(logit);
    if (job.probabilities)
        job.probabilities[i] = kerni_logit_probability(logit, odds);
    if (!job.labels)
        return 0;
    if (job.gradient)
        job.gradient[i] = kerni_logit_gradient(logit, job.labels[i], odds, static_cast<double>(job.n));
    return job.loss ? kerni_logit_loss(logit, job.labels[i], odds) : 0;
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    score_kernel(const __grid_constant__ kerni_loss_job job, double *group_sums, fault_record *faults)
{
    __shared__ double losses[BLOCK];
    for (int64_t group = blockIdx.x; group * BLOCK < job.n; group += gridDim.x) {
        const int64_t i = group * BLOCK + threadIdx.x;
        if (i < job.n && job.labels && !kerni_is_label(job.labels[i]))
            note_bad(faults, ONLY_KIND, i);
        losses[threadIdx.x] = i < job.n ? score_logit(job, i) : 0;
        for (unsigned half = BLOCK / 2; job.loss && half > 0; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half)
                losses[threadIdx.x] += losses[threadIdx.x + half];
        }
        if (job.loss && threadIdx.x == 0)
            group_sums[group] = losses[0];
        __syncthreads();
    }
}

__global__ void LAUNCH_BOUNDS(1, 1) mean_loss_kernel(const double *group_sums, int64_t n, float *loss)
{
    *loss = kerni_mean_loss(group_sums, n);
}

struct label_diagnosis {
    const float *labels;

    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        return {.kind = KERNI_FAULT_LABEL, .element = {.position = where, .value = labels[where]}};
    }
};

} // namespace

kern_status logistic_loss(context *ctx, const kerni_loss_job *job)
{
    double *group_sums;
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take(a, job->loss ? kerni_divide_up(job->n, BLOCK) : 0, &group_sums);
    }));
    KERNI_TRY(launch(ctx, job->n, score_kernel, *job, group_sums, ctx->faults));
    if (job->labels)
        KERNI_TRY(conclude(ctx, label_diagnosis{job->labels}));
    return job->loss ? launch(ctx, ONE_THREAD, mean_loss_kernel, group_sums, job->n, job->loss) : KERN_OK;
}

} // namespace kerni
