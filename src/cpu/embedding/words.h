/* Vectors of 64-bit words, for indices and offsets. */
#ifndef KERNI_CPU_EMBEDDING_WORDS_H
#define KERNI_CPU_EMBEDDING_WORDS_H

#include "cpu/vec/vec.h"

enum { WORDS = VEC_BYTES > 8 ? VEC_BYTES / 8 : 1 };
typedef uint64_t vwords __attribute__((vector_size(8 * WORDS)));

KERNI_INLINE vwords load_indices(kern_dtype type, const void *array, int64_t i)
{
    vwords r;
    UNROLL
    for (int k = 0; k < WORDS; k++)
        r[k] = (uint64_t)kerni_index_at(type, array, i + k);
    return r;
}

/* The OR of all lanes. */
KERNI_INLINE uint64_t any_lane(vwords x)
{
    uint64_t all = 0;
    UNROLL
    for (int k = 0; k < WORDS; k++)
        all |= x[k];
    return all;
}

#endif
