/* Observing a batch. Counts are integers until they join the bins, so their order makes no difference. */
#include "gpu/access.cuh"
#include "gpu/launch.cuh"
#include "gpu/memory.cuh"
#include "gpu/operations.cuh"
#include "gpu/quantize/parts.cuh"

#include "formulas/histogram.h"

namespace kerni
{
namespace
{

/* A block tallies up to SHARED_BINS bins in shared memory. A larger histogram goes straight to the totals. */
constexpr int SHARED_BINS = 4096;

/* The most values of a launch, so that no tally overflows. */
constexpr int64_t MOST_AT_ONCE = 1 << 30;

/* Each block ends by adding its tallies to the totals, so a thread should have several chunks to take. */
constexpr int CHUNKS_PER_THREAD = 8;

/* The range that the bins span once they hold the batch. */
DEVICE float joint_min(const kern_observer *o) { return fminf(o->seen.min[0], o->batch.min[0]); }
DEVICE float joint_max(const kern_observer *o) { return fmaxf(o->seen.max[0], o->batch.max[0]); }

/* Runs on one thread, since the counts must be added in the CPU's order. It has work only when the range
 * grows. */
__global__ void LAUNCH_BOUNDS(1, 1) widen_kernel(kern_observer *observer)
{
    kerni_widen_histogram(observer, joint_min(observer), joint_max(observer));
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    tally_kernel(const kern_observer *observer, kern_dtype type, const void *x, int64_t n, unsigned *totals)
{
    __shared__ unsigned tallies[SHARED_BINS];
    const int32_t bins = observer->options.bins, shared_bins = bins <= SHARED_BINS ? bins : 0;
    const float min = joint_min(observer), max = joint_max(observer);
    const kerni_binning binning = kerni_binning_of(min, max, bins);
    for (int i = (int)threadIdx.x; i < shared_bins; i += BLOCK)
        tallies[i] = 0;
    __syncthreads();
    for (int64_t first = CHUNK * thread_number(); first < n; first += CHUNK * thread_count()) {
        const int count = up_to(CHUNK, n - first);
        const auto values = load_floats<CHUNK>(type, x, first, count);
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            if (i >= count || !isfinite(values.at[i]))
                continue;
            const int32_t bin = min == max ? bins / 2 : kerni_bin_of(binning, values.at[i]);
            if (shared_bins > 0)
                atomicAdd(&tallies[bin], 1U);
            else
                atomicAdd(&totals[bin], 1U);
        }
    }
    __syncthreads();
    for (int i = (int)threadIdx.x; i < shared_bins; i += BLOCK)
        if (tallies[i] > 0)
            atomicAdd(&totals[i], tallies[i]);
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) add_totals_kernel(kern_observer *observer, const unsigned *totals)
{
    for (int64_t bin = thread_number(); bin < observer->options.bins; bin += thread_count())
        observer->bins[bin] += totals[bin];
}

/* Merges the batch's ranges into the observer's. `batch.counts` holds the values that each channel
 * skipped. */
__global__ void LAUNCH_BOUNDS(BLOCK, 2) take_ranges_kernel(kern_observer *observer, int64_t per_channel)
{
    const kerni_ranges batch = observer->batch;
    int64_t taken = 0, skipped = 0;
    for (int64_t channel = thread_number(); channel < observer->options.channels; channel += thread_count()) {
        const int64_t count = per_channel - batch.counts[channel];
        if (count > 0)
            kerni_take_range(observer, channel, count, batch.min[channel], batch.max[channel],
                             observer->options.averaging_constant);
        taken += count;
        skipped += per_channel - count;
    }
    if (taken > 0)
        atomicAdd(reinterpret_cast<counter *>(&observer->count), (counter)taken);
    if (skipped > 0)
        atomicAdd(reinterpret_cast<counter *>(&observer->skipped), (counter)skipped);
}

kern_status count_batch(context *ctx, const kerni_observe_job *job, unsigned *totals)
{
    kern_observer *observer = job->observer->on_device;
    const int32_t bins = job->observer->options.bins;
    KERNI_TRY(launch(ctx, ONE_THREAD, widen_kernel, observer));
    for (int64_t first = 0; first < job->shape.inner; first += MOST_AT_ONCE) {
        const int64_t n = kerni_min(job->shape.inner - first, MOST_AT_ONCE);
        const void *x = static_cast<const char *>(job->x) + first * kerni_dtype_size(job->type);
        KERNI_TRY(fill_bytes(ctx, totals, 0, bins * int64_t{sizeof *totals}));
        KERNI_TRY(launch(ctx, kerni_max(n / CHUNK / CHUNKS_PER_THREAD, BLOCK), tally_kernel, observer,
                         job->type, x, n, totals));
        KERNI_TRY(launch(ctx, bins, add_totals_kernel, observer, totals));
    }
    return KERN_OK;
}

} // namespace

kern_status observe(context *ctx, const kerni_observe_job *job)
{
    kern_observer *handle = job->observer;
    const kerni_ranges batch = handle->batch;
    void *totals;
    KERNI_TRY(kerni_scratch_borrow(ctx, handle->options.bins * int64_t{sizeof(unsigned)}, &totals));
    KERNI_TRY(find_ranges(ctx, {job->type, job->x, job->shape, batch.min, batch.max}, specials::COUNT,
                          batch.counts));
    if (handle->options.kind == KERN_OBSERVER_HISTOGRAM)
        KERNI_TRY(count_batch(ctx, job, static_cast<unsigned *>(totals)));
    handle->count += kerni_elements(job->shape);
    return launch(ctx, job->shape.channels, take_ranges_kernel, handle->on_device,
                  job->shape.outer * job->shape.inner);
}

} // namespace kerni
