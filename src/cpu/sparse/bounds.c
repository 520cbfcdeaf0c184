#include "cpu/sparse/bounds.h"

enum { MOST_SHARES = 64 };

/* A parallel prefix sum. The first pass finds each share's total. In the second, each share writes its
 * bounds, starting from the sum of the shares before it. */
typedef struct recode_work {
    kerni_bounds from, to;
    int64_t n;
    int32_t shares;
    kerni_total totals[MOST_SHARES];
} recode_work;

static void recode_share(void *state, int32_t share)
{
    recode_work *work = state;
    const kerni_span own = kerni_share(work->n, KERNI_LINE, share, work->shares);
    kerni_total total = work->totals[share];
    KERNI_BEST(recode)
    (kerni_advance(work->from, own.begin), own.end - own.begin, kerni_advance(work->to, own.begin), &total);
    work->totals[share] = total;
}

KERNI_NOINLINE void recode_in_shares(kern_context *ctx, int32_t shares, kerni_bounds from, int64_t n,
                                     kerni_bounds to, kerni_total *total)
{
    recode_work work = {.from = from, .to = KERNI_NO_BOUNDS, .n = n, .shares = shares};
    kerni_run_shares(ctx, shares, recode_share, &work);
    for (int32_t share = 0; share < shares; share++) {
        const kerni_total own = work.totals[share];
        work.totals[share] = *total;
        total->sum += own.sum;
        total->is_suspect |= own.is_suspect;
    }
    work.to = to;
    if (to.data)
        kerni_run_shares(ctx, shares, recode_share, &work);
}

void kerni_recode(kern_context *ctx, const kern_jagged *j, kerni_span segments, kerni_bounds to,
                  kerni_total *total)
{
    if (segments.begin == segments.end)
        return;
    const bool lacks_end = j->form == KERN_BOUNDS_STARTS && segments.end == kerni_segment_count(j);
    const int64_t n = segments.end - segments.begin - lacks_end;
    const int32_t shares = (int32_t)kerni_min(kerni_share_count(ctx, 4 * n), MOST_SHARES);
    to.streams = to.data && kerni_exceeds_cache(8 * n);
    if (shares > (to.data ? 2 : 1)) /* two threads do not repay a second pass */
        recode_in_shares(ctx, shares, kerni_bounds_at(j, segments.begin), n, to, total);
    else
        KERNI_BEST(recode)(kerni_bounds_at(j, segments.begin), n, to, total);
    if (lacks_end) {
        int64_t last[] = {kerni_bound(j, segments.end - 1), j->count};
        KERNI_BEST(recode)
        ((kerni_bounds){.data = (char *)last, .type = KERN_I64}, 1, kerni_advance(to, n), total);
    }
}

kern_status kerni_check_bounds(const kerni_source *src, kerni_total total)
{
    const kern_jagged *j = &src->array;
    if (!total.is_suspect && (uint64_t)kerni_first_value(j) + total.sum <= (uint64_t)j->count)
        return KERN_OK;
    for (int64_t i = 0, sum = 0; i < kerni_segment_count(j) + (j->form == KERN_BOUNDS_OFFSETS); i++) {
        const kerni_fault fault = kerni_bound_fault(src, i, sum);
        if (fault.kind != KERNI_NO_FAULT)
            return kerni_report(fault);
        sum += j->form == KERN_BOUNDS_LENGTHS ? kerni_bound(j, i) : 0;
    }
    return KERN_OK;
}

kern_status kerni_finish_bounds(const kern_jagged *dst, int64_t total)
{
    const kerni_fault fault = kerni_output_fault(dst, total);
    if (fault.kind != KERNI_NO_FAULT)
        return kerni_report(fault);
    if (dst->form == KERN_BOUNDS_OFFSETS)
        kerni_set_index(dst->bounds_type, dst->bounds, kerni_segment_count(dst), total);
    return KERN_OK;
}

kern_status kerni_borrow_offsets(kern_context *ctx, const kerni_source *src, int64_t extra, int64_t **offsets)
{
    const int64_t n = kerni_segment_count(&src->array);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, kerni_min(8 * (n + 1) + extra, KERNI_MAX_LENGTH), &scratch));
    const uint64_t first = (uint64_t)kerni_first_value(&src->array);
    kerni_total total = {.sum = first};
    kerni_recode(ctx, &src->array, (kerni_span){0, n}, (kerni_bounds){.data = scratch, .type = KERN_I64},
                 &total);
    *offsets = scratch;
    (*offsets)[n] = (int64_t)total.sum;
    total.sum -= first;
    const kern_status status = kerni_check_bounds(src, total);
    if (status != KERN_OK)
        kerni_scratch_return(ctx, scratch);
    return status;
}

void kerni_fill_outside(const kern_jagged *j, const int64_t *offsets, void *array, int byte)
{
    const int64_t size = kerni_value_bytes(j), end = offsets[kerni_segment_count(j)];
    if (array) {
        memset(array, byte, (size_t)(offsets[0] * size));
        memset((char *)array + end * size, byte, (size_t)((j->count - end) * size));
    }
}

/* The first segment that has at least `work` before it, where each segment and each value counts as 1. */
static int64_t segment_after(const int64_t *offsets, int64_t n, int64_t work)
{
    int64_t low = 0;
    for (int64_t high = n; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (offsets[middle] - offsets[0] + middle < work)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

kerni_span kerni_segment_share(const int64_t *offsets, int64_t n, int32_t share, int32_t shares)
{
    const kerni_span work = kerni_share(offsets[n] - offsets[0] + n, 1, share, shares);
    return shares == 1
               ? (kerni_span){0, n}
               : (kerni_span){segment_after(offsets, n, work.begin), segment_after(offsets, n, work.end)};
}
