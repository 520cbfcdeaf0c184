#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"

typedef struct product_work {
    const kerni_product_job *job;
    const int64_t *offsets;
    int32_t shares;
} product_work;

static void multiply_share(void *state, int32_t share)
{
    const product_work *work = state;
    const int64_t segments = kerni_segment_count(&work->job->jagged.array);
    KERNI_BEST(jagged_product)
    (work->job, work->offsets, kerni_segment_share(work->offsets, segments, share, work->shares));
}

kern_status kerni_cpu_jagged_product(kern_context *ctx, const kerni_product_job *job)
{
    const kern_jagged *j = &job->jagged.array;
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->jagged, 0, &offsets));
    kerni_fill_outside(j, offsets, job->value_gradient, 0);
    product_work work = {
        .job = job,
        .offsets = offsets,
        .shares = kerni_share_count(ctx, (j->count + kerni_segment_count(j)) * kerni_value_bytes(j))};
    kerni_run_shares(ctx, work.shares, multiply_share, &work);
    kerni_scratch_return(ctx, offsets);
    return KERN_OK;
}
