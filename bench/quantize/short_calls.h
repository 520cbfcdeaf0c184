/* Arrays so short that the checks of a call take about as long as its work. */
#ifndef BENCH_QUANTIZE_SHORT_CALLS_H
#define BENCH_QUANTIZE_SHORT_CALLS_H

#include "bench/harness/bench.h"

static inline void add_short_calls(bench_case model, const char *group)
{
    static const int64_t lengths[] = {24, 50, 100, 200, 400};
    model.group = group;
    model.level = "call";
    for (size_t i = 0; i < BENCH_COUNT(lengths); i++)
        bench_add_shape(model, 1, 1, lengths[i]);
}

#endif
