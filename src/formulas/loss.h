/* The logistic loss of a logit, its gradient, and the order in which losses are summed. */
#ifndef KERNI_FORMULAS_LOSS_H
#define KERNI_FORMULAS_LOSS_H

#include <math.h>

#include "formulas/logarithms.h"

/* Losses are summed in f64, in groups of this many, and the last group is padded with zeros. The upper half
 * of a group is added to the lower half until one sum is left, and the groups are added in order. */
enum { KERNI_LOSS_GROUP = 256 };

KERNI_SHARED bool kerni_is_label(float label) { return label >= 0 && label <= 1; }

/* `condition ? a : b`, which gcc would not vectorize for fear that the other side traps. */
KERNI_INLINE double kerni_pick(bool condition, double a, double b)
{
    const uint64_t mask = kerni_f64_bits(condition ? kerni_f64_from_bits(UINT64_MAX) : 0);
    return kerni_f64_from_bits((kerni_f64_bits(a) & mask) | (kerni_f64_bits(b) & ~mask));
}

/* The formulas of a logit have no branches, so that a CPU can vectorize them. To avoid cancellation they work
 * with the less likely outcome. This function gives its odds, exp(-|logit|). */
KERNI_INLINE double kerni_lesser_odds(double logit)
{
    return 1 / (1 + kerni_expm1(kerni_pick(fabs(logit) > 700, 700, fabs(logit))));
}

/* The part of the label that belongs to the less likely outcome. */
KERNI_INLINE double kerni_lesser_share(double logit, double label)
{
    return kerni_pick(logit < 0, label, 1 - label);
}

KERNI_INLINE float kerni_logit_probability(double logit, double odds)
{
    const double chance = odds / (1 + odds);
    return (float)kerni_pick(logit < 0, chance, 1 - chance);
}

/* The gradient of the mean of `n` losses. */
KERNI_INLINE float kerni_logit_gradient(double logit, double label, double odds, double n)
{
    const double chance = odds / (1 + odds), share = kerni_lesser_share(logit, label);
    return (float)(kerni_pick(logit < 0, chance - share, share - chance) / n);
}

KERNI_INLINE double kerni_logit_loss(double logit, double label, double odds)
{
    /* The cap is for an infinite logit: a share of 0 then costs nothing, and any other share still overflows
     * f32. */
    const double size = kerni_pick(fabs(logit) > 1e300, 1e300, fabs(logit));
    return kerni_lesser_share(logit, label) * size + kerni_log1p(odds);
}

KERNI_SHARED float kerni_mean_loss(const double *group_sums, int64_t n)
{
    double total = 0;
    for (int64_t group = 0; group * KERNI_LOSS_GROUP < n; group++)
        total += group_sums[group];
    return n > 0 ? (float)(total / (double)n) : 0;
}

#endif
