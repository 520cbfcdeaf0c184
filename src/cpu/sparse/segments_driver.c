/* Shares the segments of a jagged array among threads, to number or to sum their values. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/choices.h"
#include "cpu/sparse/drivers.h"

typedef struct segment_work {
    const kerni_ranges_job *ranges; /* one of the two jobs is NULL */
    const kerni_segment_sum_job *sum;
    const int64_t *offsets;
    int64_t segments;
    int32_t shares;
    atomic_bool overflows;
} segment_work;

static bool run_span(const segment_work *work, kerni_span segments)
{
    return work->ranges ? KERNI_BEST(jagged_ranges)(work->ranges, work->offsets, segments)
                        : KERNI_BEST(jagged_sum)(work->sum, work->offsets, segments);
}

static void run_share(void *state, int32_t share)
{
    segment_work *work = state;
    if (!run_span(work, kerni_segment_share(work->offsets, work->segments, share, work->shares)))
        work->overflows = true;
}

static kern_status run_segments(kern_context *ctx, const kern_jagged *j, segment_work *work)
{
    work->segments = kerni_segment_count(j);
    work->shares = kerni_share_count(ctx, j->count * kerni_value_bytes(j) + 8 * work->segments);
    kerni_run_shares(ctx, work->shares, run_share, work);
    for (int64_t s = 0; work->overflows && s < work->segments; s++)
        if (!run_span(work, (kerni_span){s, s + 1}))
            return kerni_report(kerni_overflow_fault(s));
    return KERN_OK;
}

kern_status kerni_cpu_jagged_ranges(kern_context *ctx, const kerni_ranges_job *job)
{
    const kern_jagged *j = &job->jagged.array;
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->jagged, 0, &offsets));
    const kerni_choices picks = {
        .type = j->type, .indices = job->picks, .count = kerni_segment_count(j), .limit = job->first_count};
    kern_status status = job->picks ? kerni_check_choices(picks, KERNI_IN_PICKS) : KERN_OK;
    if (status == KERN_OK) {
        kerni_fill_outside(j, offsets, j->values, 0);
        status = run_segments(ctx, j, &(segment_work){.ranges = job, .offsets = offsets});
    }
    kerni_scratch_return(ctx, offsets);
    return status;
}

kern_status kerni_cpu_jagged_sum(kern_context *ctx, const kerni_segment_sum_job *job)
{
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->jagged, 0, &offsets));
    const kern_status status =
        run_segments(ctx, &job->jagged.array, &(segment_work){.sum = job, .offsets = offsets});
    kerni_scratch_return(ctx, offsets);
    return status;
}
