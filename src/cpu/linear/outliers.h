/* The outliers of a row of f32: values so much larger than its typical one that they would leave that only a
 * few codes. They are set aside, and multiplied in f32. The choice uses only integers, so every tier makes
 * the same one. */
#ifndef KERNI_CPU_LINEAR_OUTLIERS_H
#define KERNI_CPU_LINEAR_OUTLIERS_H

#include "cpu/tier.h"

typedef struct kerni_outlier {
    int32_t input;
    float value;
} kerni_outlier;

/* A row of at most this many values is too short for a median to tell its outliers from the rest. */
enum { KERNI_SHORT_ROW = 8 };

/* How many outliers of a row of `n` values cost little beside its codes. An outlier takes as long as about
 * ten codes. */
static inline int64_t kerni_cheap_outliers(int64_t n) { return 3 + (int64_t)((uint64_t)n / 128); }

/* The place of a row's typical value, counted from 1 for the largest magnitude. That value is the median of
 * the `nonzeros`, or the least of them if the row is short or they could all be set aside cheaply. */
static inline int64_t kerni_typical_rank(int64_t n, int64_t nonzeros)
{
    return n <= KERNI_SHORT_ROW || nonzeros <= kerni_cheap_outliers(n) ? nonzeros : nonzeros / 2 + 1;
}

/* A row whose typical magnitude is at least this share of its largest has no outliers. */
#define KERNI_TYPICAL_SHARE 0.1F

/* One search tells magnitudes apart down to about 2^-120 of the largest, which is this difference between
 * their bits. If all that it keeps is smaller, that may have outliers of its own. */
enum { KERNI_OUTLIER_SEARCH_DEPTH = 120 << 23 };

typedef struct kerni_outlier_search {
    const char *row; /* finite values, not all 0 */
    int64_t n;
    uint32_t largest; /* the bits of the largest magnitude */
    int64_t typical_rank;
    float *kept;     /* receives the row with zeros for its outliers; it may be `row` */
    uint8_t *levels; /* scratch; this and `kept` have room for `n` rounded up to a multiple of 64 */
} kerni_outlier_search;

/* Lists a row's outliers in the order of the inputs, and returns their number, which is below `typical_rank`.
 * What it keeps is less than 24 times the typical magnitude, and less than 12 times if
 * kerni_cheap_outliers() suffice for that. */
typedef int64_t kerni_find_outliers_kernel(const kerni_outlier_search *search, kerni_outlier *outliers);
KERNI_DECLARE_TIERS(kerni_find_outliers_kernel, find_outliers);

#endif
