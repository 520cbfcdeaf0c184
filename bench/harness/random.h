/* Seeded random numbers. */
#ifndef BENCH_HARNESS_RANDOM_H
#define BENCH_HARNESS_RANDOM_H

#include <stdint.h>

uint32_t bench_random(uint64_t *state);

/* Between 0 and 1, and neither. */
double bench_uniform(uint64_t *state);

#endif
