/* A logarithm and an exponential in f64, written out since libm's differ between machines. They have
 * no branches, so that a CPU can vectorize them. */
#ifndef KERNI_FORMULAS_LOGARITHMS_H
#define KERNI_FORMULAS_LOGARITHMS_H

#include "runtime/base.h"

#define KERNI_LN2 0.6931471805599453

KERNI_INLINE uint64_t kerni_f64_bits(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

KERNI_INLINE double kerni_f64_from_bits(uint64_t bits)
{
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* log(1 + x), for x in (-1, 1], as k log 2 + 2 atanh z. */
KERNI_INLINE double kerni_log1p(double x)
{
    const uint64_t bits = kerni_f64_bits(1 + x), one = kerni_f64_bits(1), ulp_of_k = UINT64_C(1) << 52;
    const uint64_t biased_k = (bits + one - kerni_f64_bits(0.7071067811865476)) / ulp_of_k;
    const double k = kerni_f64_from_bits(kerni_f64_bits(0x1p52) + biased_k) - (0x1p52 + 1023);
    const double scale = kerni_f64_from_bits(2 * one - biased_k * ulp_of_k); /* 2^-k */
    const double f = (scale - 1) + scale * x, z = f / (2 + f);
    double sum = 0;
    UNROLL
    for (int i = 9; i >= 0; i--)
        sum = sum * (z * z) + 2.0 / (2 * i + 1);
    return k * KERNI_LN2 + z * sum;
}

/* exp(x) - 1, for x in [0, 700], by Taylor's series about the nearest k log 2. */
KERNI_INLINE double kerni_expm1(double x)
{
    const double shifted = x * (1 / KERNI_LN2) + 0x1p52, r = x - (shifted - 0x1p52) * KERNI_LN2;
    const double power = kerni_f64_from_bits((kerni_f64_bits(shifted) + 1023) << 52);
    double sum = 0, factorial = 479001600; /* 12! */
    UNROLL
    for (int i = 12; i >= 1; i--) {
        sum = sum * r + 1 / factorial;
        factorial /= i;
    }
    return power * (r * sum) + (power - 1);
}

#endif
