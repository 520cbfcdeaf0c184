/** @file
 *  The operators around a lookup: feeding it, sharding it, and jagged arrays. See docs/sparse.md.
 *
 *  These are KERN_OUT_OF_RANGE, and the message names the first, in this order, with its position:
 *  - an offset that is negative, above `count`, or below the one before it; a length that is negative, or
 *    takes the sum past `count`;
 *  - an entry of a permutation or an index on the device that names nothing;
 *  - an output with too little room, or with I32 bounds and more than 2^31 - 1 values;
 *  - a value that does not fit an I32 output.
 */
#ifndef KERN_SPARSE_H
#define KERN_SPARSE_H

#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Turns `n` lengths into `n` + 1 offsets that start at 0. Both are of `type`, KERN_I32 or KERN_I64, and the
 *  sum must be at most 2^31 - 1 or 2^56. */
KERN_API kern_status kern_lengths_to_offsets(kern_context *ctx, kern_dtype type, const void *lengths,
                                             int64_t n, void *offsets);

/** The reverse, for `n` + 1 offsets that may start above 0. */
KERN_API kern_status kern_offsets_to_lengths(kern_context *ctx, kern_dtype type, const void *offsets,
                                             int64_t n, void *lengths);

/** Sets `inverse[permutation[i]]` to i. Both have `n` entries of `type`, KERN_I32 or KERN_I64. An entry that
 *  repeats an earlier one is KERN_OUT_OF_RANGE too. With I32, `n` must be under 2^31. */
KERN_API kern_status kern_permutation_invert(kern_context *ctx, kern_dtype type, const void *permutation,
                                             int64_t n, void *inverse);

/* ---- Jagged arrays ---- */

/** How an array says where n segments lie. */
typedef enum kern_bounds_form {
    KERN_BOUNDS_OFFSETS = 0, /**< n + 1 of them, as kern_bags has. */
    KERN_BOUNDS_LENGTHS = 1, /**< n of them. The first segment starts at 0. */
    KERN_BOUNDS_STARTS = 2   /**< Of an input: the first n offsets. The last segment ends at `count`. */
} kern_bounds_form;

/** `features` x `batch` segments of values, feature by feature, as the bags of a lookup are. Values in no
 *  segment are not looked at, and nor are the bounds of an input with no segment.
 *
 *  As an output, `count` is the room for values, and the segments start at 0; values after them are not
 *  written. Its `form` and `bounds_type` need not be the input's.
 */
typedef struct kern_jagged {
    size_t size;
    int64_t features; /**< At most 2^24. With none, an input has no `count`. */
    int64_t batch;
    void *bounds;
    void *values;
    int64_t count;
    int64_t dim;    /**< The elements of each value. 0 is 1. */
    float *weights; /**< One for each value, or NULL. An output gets 1 where its input has none. */
    kern_bounds_form form;
    kern_dtype bounds_type; /**< KERN_I32 or KERN_I64 */
    kern_dtype type;        /**< Of the values' elements. */
    int32_t reserved;       /**< 0 */
} kern_jagged;

/** Joins 1 to 2^24 arrays, such as one for each feature, into one. `dst` has all their segments, however it
 *  splits them into `features` and `batch`. The sum of their `count` is always enough room.
 *
 *  @param srcs         With one `size`, and the `dim` and `type` of `dst`; but I32 and I64 convert.
 *  @param padded_batch If not 0, empty segments bring each feature of each source up to so many.
 */
KERN_API kern_status kern_jagged_concat(kern_context *ctx, const kern_jagged *srcs, int64_t src_count,
                                        int64_t padded_batch, const kern_jagged *dst);

/** Makes feature f of `dst` a copy of feature `permutation[f]` of `src`. Features may be repeated or left
 *  out. Both arrays have the same `batch`, `dim` and `type`. With a `batch` of 1 it permutes single segments.
 *
 *  @param permutation `dst->features` entries of `permutation_type`, KERN_I32 or KERN_I64.
 *  @param needed      If not NULL, receives the number of values in `dst`. Without repeats `src->count` is
 *                     enough room; with them, learn this first, from a call whose `dst` has NULL `values` and
 *                     a `count` of 0. That writes only the bounds.
 */
KERN_API kern_status kern_jagged_permute(kern_context *ctx, const kern_jagged *src,
                                         kern_dtype permutation_type, const void *permutation,
                                         const kern_jagged *dst, int64_t *needed);

/** Each pointer may be NULL. docs/sparse.md has the formulas for every combination. */
typedef struct kern_bucketize_options {
    size_t size;

    /* More outputs, of the indices' type. */

    /** Receives where each of the `src->count` indices went, or -1 if it is in no segment. Gathering the
     *  ranks' unpooled rows by these restores the order of `src`. */
    void *destinations;
    /** Receives each index's place in its segment of `src`, in the order of `dst`, and has as much room. */
    void *positions;
    void *owners; /**< Receives the rank of each of the `src->count` indices, or -1. */

    /** `payload_bytes` for each index, such as a row, which move as its weight does. */
    const void *src_payload;
    void *dst_payload;
    int64_t payload_bytes;

    /* These describe each feature, and are in host memory. */

    /** For features with batch sizes of their own: there are `feature_count`, which take so many segments of
     *  `src` in turn, however `src` splits them into `features` and `batch`. */
    const int64_t *feature_batches;
    int64_t feature_count;
    /** The blocks, if not one for each rank. Each rank has as many consecutive ones, unless there are
     *  `boundaries`. Indices past all blocks are dealt out to the blocks in turn, so they keep their block
     *  when the number of ranks changes. */
    const int64_t *block_counts;
    /** For ranks of uneven size: `ranks` + 1 for each feature, which ascend from 0. A rank has the indices
     *  from its boundary up to the next, less its boundary. */
    const int64_t *boundaries;
    const uint8_t *keeps_indices; /**< Unless this is 0, the feature's indices arrive as they were. */
} kern_bucketize_options;

/** Sends each index to the rank that owns its row, when tables are cut into blocks of rows. With the block
 *  size S of its feature, index i goes to rank i / S, as i % S. One past all blocks, read as unsigned at its
 *  own width, goes to rank i % `ranks`, as i / `ranks`. The index -1 goes to rank 0, as -1, unless its
 *  feature has raw ids: S is 0, or it keeps its indices. Each rank gets its indices in their order.
 *
 *  @param src          Of I32 or I64 indices, with a `dim` of 1; on CUDA, under 2^31 of them.
 *  @param ranks        At most 2^16.
 *  @param block_sizes  In host memory: one for each feature. With 0, all its indices are past the blocks.
 *  @param dst          Rank by rank: `ranks` x `src->features` features, with the `batch` and `type` of
 *                      `src`. `src->count` is always enough room.
 *  @param options      NULL for the defaults.
 */
KERN_API kern_status kern_jagged_bucketize(kern_context *ctx, const kern_jagged *src, int64_t ranks,
                                           const int64_t *block_sizes, const kern_jagged *dst,
                                           const kern_bucketize_options *options);

/** Cuts or pads each segment to its feature's width. `weights` are ignored, here and in the three that
 *  follow.
 *
 *  @param widths      In host memory: one for each feature.
 *  @param padding     Rounded to a float type; an integer type must hold it exactly.
 *  @param dense       Feature by feature, `batch` x width x `dim` elements of `jagged->type`.
 *  @param dense_count The elements that `dense` has room for: `batch` x `dim` x the sum of `widths`, or more.
 */
KERN_API kern_status kern_jagged_to_dense(kern_context *ctx, const kern_jagged *jagged, const int64_t *widths,
                                          double padding, void *dense, int64_t dense_count);

/** The reverse. It reads the bounds of `jagged`, and writes all its `count` values: zeros where `dense` has
 *  none. With a padding of 0, each of the two is the other's gradient. */
KERN_API kern_status kern_dense_to_jagged(kern_context *ctx, const void *dense, int64_t dense_count,
                                          const int64_t *widths, const kern_jagged *jagged);

/** Multiplies a vector by each head of each segment, as attention weighs a sequence. The values of `jagged`
 *  have `heads` x D elements. For segment s and head h, with l below both `width` and the segment's length:
 *
 *      out[s][h][d] = the sum over l of vectors[s][h][l] * value l of segment s [h][d]
 *
 *  All arrays are dense, and of `jagged->type`, a float type. Sums are in f32, by fma in the order of l.
 */
KERN_API kern_status kern_jagged_product(kern_context *ctx, const kern_jagged *jagged, int64_t heads,
                                         const void *vectors, int64_t width, void *out);

/** The gradients of kern_jagged_product(), given that of `out`. They have the shapes of `vectors` and of the
 *  `count` values, and are zero where the product reads nothing. Either may be NULL. */
KERN_API kern_status kern_jagged_product_backward(kern_context *ctx, const kern_jagged *jagged, int64_t heads,
                                                  const void *vectors, int64_t width, const void *gradient,
                                                  void *vector_gradient, void *value_gradient);

/** Numbers the values of each segment. It reads the bounds of `jagged`, and writes all its `count`
 *  values, which are I32 or I64 with a `dim` of 1. Value l of segment s is the segment's first number plus l,
 *  and a value in no segment is 0. I64 wraps around, and I32 needs a `count` under 2^31. `weights` are
 *  ignored.
 *
 *  @param firsts `first_count` numbers of `jagged->type`. NULL with a count of 0 starts each segment at 0.
 *  @param picks  If not NULL, has an entry of that type for each segment, which then starts at
 *                `firsts[picks[s]]` and not at `firsts[s]`.
 */
KERN_API kern_status kern_jagged_ranges(kern_context *ctx, const kern_jagged *jagged, const void *firsts,
                                        int64_t first_count, const void *picks);

/** Adds up all the elements of each segment. `sums` has one for each, of `jagged->type`: a float type, I32
 *  or I64. Floats are added to 0 in their order, in f32. I64 wraps around. `weights` are ignored. */
KERN_API kern_status kern_jagged_sum(kern_context *ctx, const kern_jagged *jagged, void *sums);

/* ---- Pooled outputs: F32, F16 or BF16 rows, with one format and `count` in a call ---- */

/** Sets 1 to 2^24 matrices side by side in `dst`, whose `dim` is the sum of theirs. On CUDA a source may
 *  also be on the host, where it is read as by kern_copy(), or on another device, where it must be ready. */
KERN_API kern_status kern_columns_concat(kern_context *ctx, const kern_rows *srcs, int64_t src_count,
                                         const kern_rows *dst);

typedef enum kern_permute_direction {
    /** Block i of `dst` is block `permutation[i]` of `src`, which has the `widths`. */
    KERN_PERMUTE_FORWARD = 0,
    /** Undoes that, given the same arrays; so `dst` has the `widths`. It is the gradient. */
    KERN_PERMUTE_INVERSE = 1
} kern_permute_direction;

/** Reorders 1 to 2^24 blocks of columns.
 *
 *  @param widths      In host memory: the columns of each block, which add up to the `dim` of both matrices.
 *  @param permutation In host memory: each block's number, once.
 */
KERN_API kern_status kern_columns_permute(kern_context *ctx, const kern_rows *src, const int64_t *widths,
                                          const int64_t *permutation, int64_t blocks,
                                          kern_permute_direction direction, const kern_rows *dst);

#ifdef __cplusplus
}
#endif

#endif
