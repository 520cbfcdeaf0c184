/* Asking for rows that lie anywhere in a large table. */
#ifndef KERNI_CPU_EMBEDDING_PREFETCH_H
#define KERNI_CPU_EMBEDDING_PREFETCH_H

#include "runtime/base.h"

/* A usual L2. Rows that take more bytes than this in all are cold, and are prefetched. */
enum { KERNI_NEAR_BYTES = 1 << 20 };

/* L2 can wait for several times as many lines as L1, so what is far ahead goes there. */
typedef enum kerni_cache_level { KERNI_TO_L1, KERNI_TO_L2 } kerni_cache_level;

KERNI_INLINE void kerni_prefetch_line(kerni_cache_level level, uintptr_t address)
{
    if (level == KERNI_TO_L1)
        __builtin_prefetch((const void *)address, 0, 3); // NOLINT(performance-no-int-to-ptr)
    else
        __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* Asks for up to 1 KiB of a row, and for its last line. Each line has its own instruction: a loop that walked
 * along the row would make the CPU's stride prefetcher run past the row's end. */
KERNI_INLINE void kerni_prefetch_row(kerni_cache_level level, const void *row, int64_t bytes)
{
    __asm__ volatile(""); /* or gcc drops a function that only prefetches, as having no effect */
    const uintptr_t start = (uintptr_t)row;
    UNROLL
    for (int64_t at = 0; at < 16 * KERNI_LINE; at += KERNI_LINE) {
        if (at > 0 && at + 1 >= bytes)
            break;
        kerni_prefetch_line(level, start + at);
    }
    kerni_prefetch_line(level, start + bytes - 1);
}

#endif
