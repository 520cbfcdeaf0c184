/* Adds a batch to an observer: to its ranges, and to its histogram if it has one. */
#include "cpu/quantize/observer/drivers.h"
#include "cpu/quantize/observer/kernels.h"
#include "runtime/status.h"

typedef struct tally_work {
    kern_dtype type;
    const char *x;
    int64_t n;
    kerni_binning binning;
    int32_t shares;
    uint32_t *tallies;
    int64_t tallies_per_share; /* whole cache lines */
} tally_work;

static void tally_share(void *state, int32_t index)
{
    const tally_work *work = state;
    kerni_span own = kerni_share(work->n, KERNI_LINE, index, work->shares);
    uint32_t *tallies = work->tallies + index * work->tallies_per_share;
    memset(tallies, 0, (size_t)work->tallies_per_share * sizeof *tallies);
    kerni_tally_kernel *kernel = KERNI_BEST(tally);
    kernel(work->type, work->x + own.begin * kerni_dtype_size(work->type), own.end - own.begin,
           &work->binning, tallies);
}

/* Adds all shares' tallies to `bins`. They are summed as integers first, so that the number of threads cannot
 * change the result. */
static void add_tallies(const tally_work *work, double *bins)
{
    for (int32_t index = 1; index < work->shares; index++) {
        VECTORIZE
        for (int64_t i = 0; i < work->tallies_per_share; i++)
            work->tallies[i] += work->tallies[index * work->tallies_per_share + i];
    }
    for (int64_t bin = 0; bin < work->binning.bins; bin++) {
        uint32_t sum = 0;
        for (int copy = 0; copy < KERNI_BIN_COPIES; copy++)
            sum += work->tallies[(bin + 1) * KERNI_BIN_COPIES + copy];
        bins[bin] += sum;
    }
}

/* Widens the histogram to cover a batch that has finite values, and counts them. */
static kern_status count_batch(kern_context *ctx, const kerni_observe_job *job)
{
    enum { MOST_AT_ONCE = 1 << 30 }; /* so that the 32-bit tallies cannot overflow */
    kern_observer *observer = job->observer;
    const kerni_histogram old = kerni_histogram_of(observer);
    const float min = fminf(old.min, observer->batch.min[0]), max = fmaxf(old.max, observer->batch.max[0]);
    if (min == max) {
        observer->bins[old.bins / 2] += (double)observer->batch.counts[0];
        return KERN_OK;
    }
    const int64_t n = job->shape.inner, size = kerni_dtype_size(job->type);
    tally_work work = {.type = job->type,
                       .binning = kerni_binning_of(min, max, old.bins),
                       .shares = kerni_share_count(ctx, n * size),
                       .tallies_per_share = kerni_padded((int64_t)(old.bins + 1) * KERNI_BIN_COPIES)};
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, work.shares * work.tallies_per_share * 4, &scratch));
    work.tallies = scratch;
    kerni_widen_histogram(observer, min, max);
    for (int64_t first = 0; first < n; first += MOST_AT_ONCE) {
        work.x = (const char *)job->x + first * size;
        work.n = kerni_min(n - first, MOST_AT_ONCE);
        kerni_run_shares(ctx, work.shares, tally_share, &work);
        add_tallies(&work, observer->bins);
    }
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}

kern_status kerni_cpu_observe(kern_context *ctx, const kerni_observe_job *job)
{
    kern_observer *observer = job->observer;
    const kerni_ranges batch = observer->batch;
    KERNI_TRY(kerni_find_batch_ranges(ctx, job));
    if (observer->options.kind == KERN_OBSERVER_HISTOGRAM && batch.counts[0] > 0)
        KERNI_TRY(count_batch(ctx, job));
    for (int64_t channel = 0; channel < job->shape.channels; channel++) {
        observer->skipped += job->shape.outer * job->shape.inner - batch.counts[channel];
        observer->count += batch.counts[channel];
        if (batch.counts[channel] > 0)
            kerni_take_range(observer, channel, batch.counts[channel], batch.min[channel], batch.max[channel],
                             observer->options.averaging_constant);
    }
    return KERN_OK;
}
