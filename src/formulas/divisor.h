/* Divides any non-negative int64_t by a multiplication, after Granlund and Montgomery. */
#ifndef KERNI_FORMULAS_DIVISOR_H
#define KERNI_FORMULAS_DIVISOR_H

#include "runtime/base.h"

typedef struct kerni_divisor {
    int64_t value;
    uint64_t multiplier;
    int64_t shift;
} kerni_divisor;

/* A `d` of 0 counts as 1. */
static inline kerni_divisor kerni_divisor_of(int64_t d)
{
    const int64_t value = kerni_max(d, 1), shift = kerni_bit_width(value - 1) - 1;
    const uint64_t multiplier = (uint64_t)(((unsigned __int128)1 << (64 + shift)) / (uint64_t)value) + 1;
    return (kerni_divisor){.value = value, .multiplier = multiplier, .shift = shift};
}

KERNI_INLINE int64_t kerni_quotient(const kerni_divisor *d, int64_t n)
{
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi((uint64_t)n, d->multiplier);
#else
    const uint64_t high = (uint64_t)((unsigned __int128)(uint64_t)n * d->multiplier >> 64);
#endif
    return d->value == 1 ? n : (int64_t)(high >> d->shift);
}

KERNI_INLINE int64_t kerni_remainder(const kerni_divisor *d, int64_t n)
{
    return n - kerni_quotient(d, n) * d->value;
}

#endif
