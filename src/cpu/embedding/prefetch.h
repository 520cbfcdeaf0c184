/* Asking for rows that lie anywhere in a large table. */
#ifndef KERNI_CPU_EMBEDDING_PREFETCH_H
#define KERNI_CPU_EMBEDDING_PREFETCH_H

#include "runtime/base.h"

/* A usual L2. Rows of more than this are cold, and had better be prefetched. */
enum { KERNI_NEAR_BYTES = 1 << 20 };

/* Each line has its own instruction: one that stepped along the row would make the CPU's stride prefetcher
 * run past its end. Past 1 KiB that is no longer a loss. */
KERNI_INLINE void kerni_prefetch_row(const void *row, int64_t bytes)
{
    __asm__ volatile(""); /* or gcc drops a function that only prefetches, as having no effect */
    const uintptr_t start = (uintptr_t)row;
    UNROLL
    for (int64_t at = 0; at < 16 * KERNI_LINE; at += KERNI_LINE) {
        if (at > 0 && at + 1 >= bytes)
            break;
        __builtin_prefetch((const void *)(start + at)); // NOLINT(performance-no-int-to-ptr)
    }
    __builtin_prefetch((const void *)(start + bytes - 1)); // NOLINT(performance-no-int-to-ptr)
}

/* Most of a lookup's time goes to walking page tables, and a core overlaps only the walks that fit in its
 * window of instructions. So a burst can halve that time. It is not enough by itself: when the walks are
 * quick, the core runs out of buffers and drops prefetches. */
void kerni_prefetch_rows(const uint64_t *addresses, int64_t count, int64_t bytes);

#endif
