/* What an observer holds, and how a batch changes it. */
#ifndef KERNI_JOBS_OBSERVER_H
#define KERNI_JOBS_OBSERVER_H

#include <math.h>

#include "formulas/histogram.h"
#include "formulas/moving_average.h"
#include "kern/observer.h"

/* Of each channel: the finite values seen, and their range, which is [+inf, -inf] while there are none. */
typedef struct kerni_ranges {
    int64_t *counts;
    float *min, *max;
} kerni_ranges;

/* The arrays follow the struct in one block of memory. For a GPU that block is `on_device`, and the caller
 * holds a handle on the host. The handle's arrays point into the block, and its `count` includes the skipped
 * values. */
struct kern_observer {
    kern_observer_options options; /* spelled out */
    int64_t count, skipped;        /* finite values, and others; their sum fits int64_t too */
    kerni_ranges seen;
    double *bins;       /* equal parts of the range; while min == max, the middle bin has all */
    kerni_ranges batch; /* scratch: the ranges of the current batch */
    double *spare_bins; /* scratch for widening the histogram */
    kern_observer *on_device;
    int32_t device;
};

/* Adds `count` > 0 values in [min, max] to a channel's range. A moving average goes `weight` of the way to
 * [min, max]. The observer's totals are left to the caller. */
KERNI_SHARED void kerni_take_range(kern_observer *observer, int64_t channel, int64_t count, float min,
                                   float max, float weight)
{
    float *low = &observer->seen.min[channel], *high = &observer->seen.max[channel];
    if (observer->options.kind == KERN_OBSERVER_MOVING_AVERAGE && observer->seen.counts[channel] > 0) {
        *low = kerni_moving_average(*low, min, weight);
        *high = kerni_moving_average(*high, max, weight);
        *high = *high < *low ? *low : *high; /* rounding may swap close ends */
    } else {
        *low = min < *low || (min == *low && signbit(min)) ? min : *low;
        *high = max > *high || (max == *high && !signbit(max)) ? max : *high;
    }
    observer->seen.counts[channel] += count;
}

KERNI_SHARED kerni_histogram kerni_histogram_of(const kern_observer *observer)
{
    return (kerni_histogram){.counts = observer->bins,
                             .bins = observer->options.bins,
                             .min = observer->seen.min[0],
                             .max = observer->seen.max[0]};
}

/* Moves the observer's counts to bins that hold [min, max] too. Call it before widening the observer's range.
 */
KERNI_SHARED void kerni_widen_histogram(kern_observer *observer, float min, float max)
{
    const kerni_histogram old = kerni_histogram_of(observer);
    const size_t bytes = (size_t)old.bins * sizeof(double);
    if (observer->count == 0 || (min >= old.min && max <= old.max))
        return;
    memset(observer->spare_bins, 0, bytes);
    kerni_add_histogram(old, observer->spare_bins, min < old.min ? min : old.min,
                        max > old.max ? max : old.max);
    memcpy(observer->bins, observer->spare_bins, bytes);
}

#endif
