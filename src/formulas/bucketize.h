/* Which rank kern_jagged_bucketize() sends an index to, and what the index becomes there. */
#ifndef KERNI_FORMULAS_BUCKETIZE_H
#define KERNI_FORMULAS_BUCKETIZE_H

#include "formulas/divisor.h"
#include "kern/sparse.h"

typedef struct kerni_route {
    int64_t rank, index;
} kerni_route;

/* The plain case, in which rank r owns block r of the indices. Indices past the last block are dealt out to
 * the ranks in turn, and -1 goes to rank 0 unchanged. */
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

/* ---- Every case ---- */

/* How one feature's indices are routed. */
typedef struct kerni_routing {
    int64_t ranks;
    kerni_divisor hands; /* the blocks, or the ranks, that indices past the end are dealt out to */
    kerni_divisor blocks_per_rank, indices_per_rank;
    const int64_t *boundaries; /* the feature's own, or NULL */
    int64_t
        block_spacing; /* with boundaries and no block size, block b belongs with the index b times this */
    bool has_block_size, keeps_indices;
} kerni_routing;

/* A divisor takes as long to make as several indices take to route, so only those that are used are made. */
static inline kerni_routing kerni_routing_of(const kern_bucketize_options *o, int64_t ranks, int64_t feature,
                                             int64_t block_size)
{
    const int64_t blocks = o->block_counts ? o->block_counts[feature] : ranks;
    kerni_routing r = {.ranks = ranks,
                       .hands = kerni_divisor_of(o->boundaries && block_size > 0 ? ranks : blocks),
                       .has_block_size = block_size > 0,
                       .keeps_indices = o->keeps_indices && o->keeps_indices[feature]};
    if (o->boundaries) {
        r.boundaries = o->boundaries + feature * (ranks + 1);
        r.block_spacing = r.has_block_size ? 0 : kerni_quotient(&r.hands, r.boundaries[ranks]);
        return r;
    }
    r.blocks_per_rank = kerni_divisor_of(blocks / ranks);
    if (r.has_block_size)
        r.indices_per_rank = kerni_divisor_of(block_size * r.blocks_per_rank.value);
    return r;
}

/* kerni_quotient() for all 64 bits. */
KERNI_INLINE uint64_t kerni_unsigned_quotient(const kerni_divisor *d, uint64_t n)
{
    const uint64_t at_least = 2 * (uint64_t)kerni_quotient(d, (int64_t)(n / 2));
    return at_least + (n - at_least * (uint64_t)d->value >= (uint64_t)d->value);
}

/* Deals a number out to so many `hands` in turn. The hand comes back as the `rank`. */
KERNI_INLINE kerni_route kerni_deal(const kerni_divisor *hands, uint64_t number)
{
    const uint64_t turn = kerni_unsigned_quotient(hands, number);
    return (kerni_route){.rank = (int64_t)(number - turn * (uint64_t)hands->value), .index = (int64_t)turn};
}

/* The last rank whose boundary is at most `index`. */
KERNI_INLINE int64_t kerni_rank_at(const kerni_routing *r, int64_t index)
{
    int64_t rank = 0;
    for (int64_t left = r->ranks; left > 1; left -= left / 2)
        rank += r->boundaries[rank + left / 2] <= index ? left / 2 : 0;
    return rank;
}

KERNI_INLINE kerni_route kerni_uneven_route(const kerni_routing *r, uint64_t number)
{
    if (!r->has_block_size) {
        const kerni_route dealt = kerni_deal(&r->hands, number);
        return (kerni_route){.rank = kerni_rank_at(r, dealt.rank * r->block_spacing), .index = dealt.index};
    }
    if (number >= (uint64_t)r->boundaries[r->ranks])
        return kerni_deal(&r->hands, number);
    const int64_t rank = kerni_rank_at(r, (int64_t)number);
    return (kerni_route){.rank = rank, .index = (int64_t)number - r->boundaries[rank]};
}

KERNI_INLINE kerni_route kerni_even_route(const kerni_routing *r, uint64_t number)
{
    if (r->has_block_size) {
        const uint64_t rank = kerni_unsigned_quotient(&r->indices_per_rank, number);
        if (rank < (uint64_t)r->ranks)
            return (kerni_route){.rank = (int64_t)rank,
                                 .index = (int64_t)(number - rank * (uint64_t)r->indices_per_rank.value)};
    }
    const kerni_route dealt = kerni_deal(&r->hands, number);
    return (kerni_route){.rank = kerni_quotient(&r->blocks_per_rank, dealt.rank), .index = dealt.index};
}

KERNI_INLINE kerni_route kerni_route_by(kern_dtype type, const kerni_routing *r, int64_t index)
{
    if (index == -1 && r->has_block_size && !r->keeps_indices)
        return (kerni_route){.rank = 0, .index = -1};
    const uint64_t number = type == KERN_I32 ? (uint32_t)index : (uint64_t)index;
    const kerni_route route = r->boundaries ? kerni_uneven_route(r, number) : kerni_even_route(r, number);
    return (kerni_route){.rank = route.rank, .index = r->keeps_indices ? index : route.index};
}

#endif
