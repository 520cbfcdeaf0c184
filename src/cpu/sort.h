/* A stable radix sort of 64-bit words by their lowest bits. The higher bits carry a value along. */
#ifndef KERNI_CPU_SORT_H
#define KERNI_CPU_SORT_H

#include "runtime/context.h"

enum { KERNI_SORT_DIGIT_BITS = 12 };

/* One share's count of each digit. */
typedef union kerni_sort_counts {
    int64_t of[1 << KERNI_SORT_DIGIT_BITS];
    uint32_t narrow[2][1 << KERNI_SORT_DIGIT_BITS]; /* for two passes over few words */
} kerni_sort_counts;

/* Sorts `words` in place by their lowest `bits`. `spare` is scratch for `n` words, and `counts` has an
 * element for each share. */
void kerni_sort(kern_context *ctx, int32_t shares, uint64_t *words, uint64_t *spare, int64_t n, int bits,
                kerni_sort_counts *counts);

#endif
