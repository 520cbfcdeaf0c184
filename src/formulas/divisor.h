/* Divides any non-negative int64_t by a multiplication, after Granlund and Montgomery. */
#ifndef KERNI_FORMULAS_DIVISOR_H
#define KERNI_FORMULAS_DIVISOR_H

#include "runtime/base.h"

typedef struct kerni_divisor {
    int64_t value;
    uint64_t multiplier;
    int64_t shift;
} kerni_divisor;

/* 2^(64 + shift) / `value`, rounded down. The quotient must fit 64 bits. */
static inline uint64_t kerni_scaled_reciprocal(uint64_t value, int64_t shift)
{
    const unsigned __int128 power = (unsigned __int128)1 << (64 + shift);
#ifdef _WIN32 /* Microsoft's runtime lacks the function that a division of 128 bits would call */
    uint64_t quotient = (uint64_t)power, remainder = (uint64_t)(power >> 64);
    __asm__("divq %2" : "+a"(quotient), "+d"(remainder) : "r"(value) : "cc");
    return quotient;
#else
    return (uint64_t)(power / value);
#endif
}

/* A `d` of 0 counts as 1. */
static inline kerni_divisor kerni_divisor_of(int64_t d)
{
    const int64_t value = kerni_max(d, 1), shift = kerni_bit_width(value - 1) - 1;
    const uint64_t multiplier = kerni_scaled_reciprocal((uint64_t)value, shift) + 1;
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
