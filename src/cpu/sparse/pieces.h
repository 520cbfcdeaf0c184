/* Copying the values and weights of a concatenation or a permutation. */
#ifndef KERNI_CPU_SPARSE_PIECES_H
#define KERNI_CPU_SPARSE_PIECES_H

#include "jobs/sparse.h"
#include "runtime/context.h"

/* Piece k is a run of the values of `srcs[k * src_stride]`, from `firsts[k]` on. It fills [starts[k],
 * starts[k + 1]) of the output. `src_stride` is 1 if each piece has its own source, and 0 if all have the
 * same. */
typedef struct kerni_pieces {
    const kerni_source *srcs;
    int64_t src_stride, count;
    int64_t *firsts, *starts;
} kerni_pieces;

static inline int64_t kerni_piece_bytes(int64_t count) { return 8 * (2 * count + 1); }

/* Lays out `count` pieces, with their positions unset, in `memory` of kerni_piece_bytes(count). */
static inline kerni_pieces kerni_pieces_in(int64_t *memory, const kerni_source *srcs, int64_t src_stride,
                                           int64_t count)
{
    return (kerni_pieces){
        .srcs = srcs, .src_stride = src_stride, .count = count, .firsts = memory, .starts = memory + count};
}

kern_status kerni_copy_pieces(kern_context *ctx, const kerni_pieces *pieces, const kern_jagged *dst);

#endif
