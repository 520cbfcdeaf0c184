/* Copying the values and weights of a concatenation or a permutation. */
#ifndef KERNI_CPU_SPARSE_PIECES_H
#define KERNI_CPU_SPARSE_PIECES_H

#include "jobs/sparse.h"
#include "runtime/context.h"

/* Piece k is the values of `srcs[k * src_step]` from `firsts[k]` on. They go from `starts[k]` of the output
 * up to `starts[k + 1]`. */
typedef struct kerni_pieces {
    const kerni_source *srcs;
    int64_t src_step, count;
    int64_t *firsts, *starts;
} kerni_pieces;

static inline int64_t kerni_piece_bytes(int64_t count) { return 8 * (2 * count + 1); }

/* `memory` has kerni_piece_bytes(). */
static inline kerni_pieces kerni_pieces_in(int64_t *memory, const kerni_source *srcs, int64_t src_step,
                                           int64_t count)
{
    return (kerni_pieces){srcs, src_step, count, memory, memory + count};
}

kern_status kerni_copy_pieces(kern_context *ctx, const kerni_pieces *pieces, const kern_jagged *dst);

#endif
