/* What an observer holds, and how a batch changes it. */
#ifndef KERNI_JOBS_OBSERVER_H
#define KERNI_JOBS_OBSERVER_H

#include <math.h>

#include "kern/observer.h"
#include "runtime/base.h"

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

KERNI_SHARED float kerni_moving_average(float old, float new_value, float constant)
{
    float moved = old + constant * (new_value - old);
    return isfinite(moved) ? moved : (float)((1 - (double)constant) * old + (double)constant * new_value);
}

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

#endif
