/* Counter-based random numbers, so that a result does not depend on which thread draws them. */
#ifndef KERNI_FORMULAS_RANDOM_H
#define KERNI_FORMULAS_RANDOM_H

#include "runtime/base.h"

/* SplitMix64: element `counter` of the random sequence that `key` names. */
KERNI_INLINE uint64_t kerni_random(uint64_t key, uint64_t counter)
{
    uint64_t x = key + (counter + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

#endif
