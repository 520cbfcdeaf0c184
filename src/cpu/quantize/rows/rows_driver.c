/* Chooses the kernel for a conversion of rows, and shares the rows among threads. */
#include "cpu/quantize/rows/drivers.h"
#include "cpu/quantize/rows/kernels.h"

/* The least-squares search takes this many times as long as moving its bytes. */
enum { SEARCH_COST = 64 };

typedef struct rows_work {
    const kerni_rows_job *job;
    kerni_rows_kernel *kernel;
    int32_t shares;
    bool cold, staged;
    atomic_bool failed;
} rows_work;

static void choose_kernel(rows_work *work)
{
    const kern_rows *dst = &work->job->dst;
    const int64_t row_bytes = kerni_layout(dst->format, dst->dim).bytes;
    bool whole_lines = ((uintptr_t)dst->data | (uintptr_t)(dst->stride_bytes | row_bytes)) % KERNI_LINE == 0;
    work->staged = work->cold && dst->stride_bytes == row_bytes && row_bytes <= KERNI_STAGED_BYTES;
    if (kerni_keeps_elements(work->job)) {
        work->kernel = kerni_move_rows;
    } else if (work->cold && dst->format == KERN_ROW_F32 && whole_lines) {
        work->kernel = KERNI_BEST(unpack_streamed);
        work->staged = false;
    } else {
        const bool unpacks = kerni_traits(dst->format)->coding == KERNI_PLAIN;
        work->kernel = unpacks ? KERNI_BEST(unpack) : KERNI_BEST(pack);
        if (kerni_on_zen4()) { /* it loses more by prefetching and by pausing its reads than streaming saves
                                */
            work->staged = false;
            work->cold &= !unpacks;
        }
    }
}

static void convert_share(void *state, int32_t index)
{
    rows_work *work = state;
    kerni_span own = kerni_share(work->job->src.count, 1, index, work->shares);
    kerni_rows_job part = kerni_some_rows(*work->job, own.begin, own.end - own.begin);
    if (!(work->staged ? KERNI_BEST(stage_rows)(&part, work->kernel) : work->kernel(&part, work->cold)))
        atomic_store(&work->failed, true);
}

/* Kernels report only that some row failed, which is cheapest for them. Bisection finds the first such row,
 * for the cost of one more pass. */
static int64_t first_bad_row(const rows_work *work)
{
    int64_t first = 0;
    for (int64_t count = work->job->src.count; count > 1;) {
        kerni_rows_job half = kerni_some_rows(*work->job, first, count / 2);
        bool is_fine = work->kernel(&half, false);
        first += is_fine ? count / 2 : 0;
        count = is_fine ? count - count / 2 : count / 2;
    }
    return first;
}

kern_status kerni_cpu_rows_convert(kern_context *ctx, const kerni_rows_job *job)
{
    int64_t count = job->src.count, dim = job->src.dim;
    int64_t traffic =
        count * (kerni_layout(job->src.format, dim).bytes + kerni_layout(job->dst.format, dim).bytes);
    int64_t effort = job->range == KERN_RANGE_MIN_MAX ? traffic : kerni_min(traffic, INT32_MAX) * SEARCH_COST;
    rows_work work = {.job = job, .shares = (int32_t)kerni_min(count, kerni_share_count(ctx, effort))};
    work.cold = kerni_exceeds_cache(traffic);
    choose_kernel(&work);
    kerni_run_shares(ctx, work.shares, convert_share, &work);
    return atomic_load(&work.failed)
               ? kerni_report(kerni_row_fault(&job->src, job->dst.format, first_bad_row(&work)))
               : KERN_OK;
}
