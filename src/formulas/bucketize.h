/* Which rank kern_jagged_bucketize() sends an index to, and what the index becomes there. */
#ifndef KERNI_FORMULAS_BUCKETIZE_H
#define KERNI_FORMULAS_BUCKETIZE_H

#include "formulas/divisor.h"
#include "kern/core.h"

typedef struct kerni_route {
    int64_t rank, index;
} kerni_route;

/* Rank r owns block r of the indices. Indices past the last block are dealt out to the ranks in turn, and -1
 * goes to rank 0 unchanged. */
KERNI_INLINE kerni_route kerni_route_of(kern_dtype type, const kerni_divisor *block, int64_t ranks,
                                        int64_t index)
{
    const uint64_t number = type == KERN_I32 ? (uint32_t)index : (uint64_t)index;
    if (__builtin_expect(number < (uint64_t)(block->value * ranks) && index != -1, 1)) {
        const int64_t rank = kerni_quotient(block, (int64_t)number);
        return (kerni_route){.rank = rank, .index = (int64_t)number - rank * block->value};
    }
    if (index == -1)
        return (kerni_route){.rank = 0, .index = -1};
    return (kerni_route){.rank = (int64_t)(number % (uint64_t)ranks),
                         .index = (int64_t)(number / (uint64_t)ranks)};
}

#endif
