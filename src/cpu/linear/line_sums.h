/* Sums the codes of a packed strip. */
#ifndef KERNI_CPU_LINEAR_LINE_SUMS_H
#define KERNI_CPU_LINEAR_LINE_SUMS_H

#include "runtime/base.h"

/* Adds each byte of `count` cache lines of codes to its own of `sums`. */
static inline void kerni_sum_lines(const int8_t *lines, int64_t count, int32_t *sums)
{
    enum { RUN = 256 }; /* so many codes add up within i16, which takes half the instructions of i32 */
    for (int64_t first = 0; first < count; first += RUN) {
        int16_t run[KERNI_LINE] = {0};
        for (int64_t line = first; line < kerni_min(first + RUN, count); line++) {
            VECTORIZE
            for (int64_t i = 0; i < KERNI_LINE; i++)
                run[i] = (int16_t)(run[i] + lines[line * KERNI_LINE + i]);
        }
        for (int64_t i = 0; i < KERNI_LINE; i++)
            sums[i] += run[i];
    }
}

#endif
