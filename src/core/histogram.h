/* Which bin holds a value, and how counts move when the range grows. The arithmetic is PyTorch's. */
#ifndef KERNI_CORE_HISTOGRAM_H
#define KERNI_CORE_HISTOGRAM_H

#include "core/observer.h"

typedef struct kerni_histogram {
    const double *counts;
    int32_t bins;
    float min, max;
} kerni_histogram;

static inline kerni_histogram kerni_histogram_of(const kern_observer *observer)
{
    return (kerni_histogram){observer->bins, observer->options.bins, observer->seen.min[0],
                             observer->seen.max[0]};
}

/* x lies in bin (x * shrink - origin) * bins / width, rounded down, or in the last. */
typedef struct kerni_binning {
    float shrink; /* 1, or a power of two that keeps a huge range from overflowing */
    float origin, width;
    int32_t bins;
} kerni_binning;

/* For min < max. */
kerni_binning kerni_binning_of(float min, float max, int32_t bins);

/* Adds the counts of `from` to as many bins over [min, max], which holds its range. */
void kerni_add_histogram(kerni_histogram from, double *to, float min, float max);

/* Moves the observer's counts to bins that hold [min, max] too, before its range is widened likewise. */
void kerni_widen_histogram(kern_observer *observer, float min, float max);

#endif
