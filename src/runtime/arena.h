/* Cutting one block of scratch memory into arrays. */
#ifndef KERNI_RUNTIME_ARENA_H
#define KERNI_RUNTIME_ARENA_H

#include "runtime/base.h"

/* An arena whose `memory` is NULL only measures. So the same calls, made twice, first size a block and then
 * cut it. */
typedef struct kerni_arena {
    char *memory;
    int64_t used;
} kerni_arena;

/* The next array of `count` elements of `size` bytes, at a multiple of a cache line. */
static inline void *kerni_take(kerni_arena *a, int64_t count, int64_t size)
{
    void *taken = a->memory ? a->memory + a->used : NULL;
    a->used += kerni_round_up(kerni_capped_product(count, size), KERNI_LINE);
    a->used = kerni_min(a->used, KERNI_MAX_LENGTH);
    return taken;
}

#endif
