/* Zipf's law, by Devroye's rejection method. It has no branches, so that a CPU can vectorize it. */
#ifndef KERNI_FORMULAS_ZIPF_H
#define KERNI_FORMULAS_ZIPF_H

#include "formulas/logarithms.h"
#include "formulas/random.h"

typedef struct kerni_zipf_law {
    double excess, inverse_excess; /* the exponent - 1 */
    double growth;                 /* 2^excess - 1 */
    double reach;                  /* the share of the envelope that lies below 2^52 */
} kerni_zipf_law;

static inline kerni_zipf_law kerni_zipf_law_of(double exponent)
{
    const double excess = exponent - 1, odds = kerni_expm1(52 * KERNI_LN2 * (excess < 2 ? excess : 2));
    return (kerni_zipf_law){.excess = excess,
                            .inverse_excess = 1 / excess,
                            .growth = kerni_expm1(excess * KERNI_LN2),
                            .reach = odds / (1 + odds)};
}

/* A uniform number in [0, 1), from random bits. */
KERNI_INLINE double kerni_uniform(uint64_t bits)
{
    return kerni_f64_from_bits(kerni_f64_bits(1) | bits >> 12) - 1;
}

/* One attempt to draw the value whose random numbers `key` names. Returns a negative number if the attempt is
 * rejected, as fewer than a third are. Drawing only from below 2^52 keeps rejections that rare for an
 * exponent near 1. */
KERNI_INLINE int64_t kerni_zipf_attempt(const kerni_zipf_law *law, uint64_t key, uint64_t attempt)
{
    const double u = kerni_uniform(kerni_random(key, 2 * attempt)),
                 v = kerni_uniform(kerni_random(key, 2 * attempt + 1));
    const double past_one = kerni_expm1(-kerni_log1p(-u * law->reach) * law->inverse_excess);
    const double nearest = (past_one + 0x1p52) - 0x1p52,
                 k = nearest + (nearest <= past_one); /* the floor + 1 */
    const double y = kerni_expm1(law->excess * kerni_log1p(1 / k));
    const bool is_kept = (k <= 0x1p52) & (v * k * y * (1 + law->growth) <= (1 + y) * law->growth);
    return (int64_t)(kerni_f64_bits(k + 0x1p52) - kerni_f64_bits(0x1p52)) | ((int64_t)is_kept - 1);
}

#endif
