/* Min/max of a whole tensor. The range is kept as keys (see kerni_key) until the end. */
#include "cpu/quantize/drivers.h"
#include "runtime/status.h"

/* A share writes its range once, so the shares' ranges need no lines of their own. */
typedef struct range {
    kerni_key lowest, highest;
} range;

typedef struct min_max_work {
    const kerni_min_max_job *job;
    int32_t shares;
    range *ranges;
} min_max_work;

static range range_of(const kerni_min_max_job *job, kerni_span own)
{
    range r = {KERNI_PLUS_INFINITY_KEY, KERNI_MINUS_INFINITY_KEY};
    if (own.begin < own.end) {
        const char *x = (const char *)job->x + own.begin * kerni_dtype_size(job->type);
        KERNI_BEST(min_max_run)(job->type, x, own.end - own.begin, &r.lowest, &r.highest);
    }
    return r;
}

static void scan_share(void *state, int32_t index)
{
    const min_max_work *work = state;
    work->ranges[index] =
        range_of(work->job, kerni_share(work->job->shape.inner, KERNI_LINE, index, work->shares));
}

KERNI_NOINLINE kern_status scan_in_shares(kern_context *ctx, const kerni_min_max_job *job, int32_t shares,
                                          range *all)
{
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, shares * (int64_t)sizeof(range), &scratch));
    min_max_work work = {.job = job, .shares = shares, .ranges = scratch};
    kerni_run_shares(ctx, shares, scan_share, &work);
    *all = work.ranges[0];
    for (int32_t i = 1; i < shares; i++) {
        all->lowest = (int32_t)kerni_min(all->lowest, work.ranges[i].lowest);
        all->highest = (int32_t)kerni_max(all->highest, work.ranges[i].highest);
    }
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}

kern_status kerni_cpu_min_max_of_tensor(kern_context *ctx, const kerni_min_max_job *job)
{
    const int32_t shares = kerni_share_count(ctx, job->shape.inner * kerni_dtype_size(job->type));
    range all;
    if (shares > 1)
        KERNI_TRY(scan_in_shares(ctx, job, shares, &all));
    else
        all = range_of(job, (kerni_span){0, job->shape.inner});
    kerni_keys_to_floats(&all.lowest, &all.highest);
    memcpy(job->min, &all.lowest, sizeof *job->min);
    memcpy(job->max, &all.highest, sizeof *job->max);
    return KERN_OK;
}
