/* Seeded random numbers, which are the same on every machine. */
#ifndef DLRM_RANDOM_H
#define DLRM_RANDOM_H

#include <stdint.h>

/* The next number in [-1, 1) of a SplitMix64 sequence. Any value of `state` starts one. */
static inline float random_signed(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return (float)(int32_t)(x >> 40) * 0x1p-23F - 1;
}

#endif
