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

/* The arrays follow it in the same block of memory. For a GPU that block is `on_device`, and the host has a
 * handle, whose arrays are those and whose `count` takes in the skipped values too. */
struct kern_observer {
    kern_observer_options options; /* spelled out */
    int64_t count, skipped;        /* their sum fits int64_t too */
    kerni_ranges seen;
    double *bins;       /* equal parts of the range; while that is a point, the middle one has all */
    kerni_ranges batch; /* these two are room to work in */
    double *spare_bins;
    kern_observer *on_device;
    int32_t device;
};

/* Takes in `count` > 0 values in [min, max]. A moving average goes `weight` of the way there. The observer's
 * totals are left to the caller. */
KERNI_SHARED void kerni_take_range(kern_observer *observer, int64_t channel, int64_t count, float min,
                                   float max, float weight)
{
    float *low = &observer->seen.min[channel], *high = &observer->seen.max[channel];
    if (observer->options.kind == KERN_OBSERVER_MOVING_AVERAGE && observer->seen.counts[channel] > 0) {
        *low = kerni_moving_average(*low, min, weight);
        *high = kerni_moving_average(*high, max, weight);
        *high = *high < *low ? *low : *high; /* rounding may cross two close ones */
    } else {
        *low = min < *low || (min == *low && signbit(min)) ? min : *low;
        *high = max > *high || (max == *high && !signbit(max)) ? max : *high;
    }
    observer->seen.counts[channel] += count;
}

KERNI_SHARED kerni_histogram kerni_histogram_of(const kern_observer *observer)
{
    return (kerni_histogram){observer->bins, observer->options.bins, observer->seen.min[0],
                             observer->seen.max[0]};
}

/* Moves the observer's counts to bins that hold [min, max] too, before its range is widened likewise. */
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
