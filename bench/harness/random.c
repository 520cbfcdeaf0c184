#include "random.h"

uint32_t bench_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

double bench_uniform(uint64_t *state) { return (bench_random(state) + 0.5) * 0x1p-32; }
