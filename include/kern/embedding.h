/** @file
 *  Table-batched embeddings: looking up bags of rows in many tables at once, and training those rows.
 *
 *  A batch has `features` x `batch` bags, feature by feature. Bag b of feature f is number n = f * batch + b,
 *  and holds the indices at positions [offsets[n], offsets[n + 1]). Positions in no bag are not looked at.
 *  The index -1 names no row: it adds nothing and is not trained, but counts in the length of its bag.
 *
 *  With `feature_batches` each feature has its own number of bags. The bags are still numbered feature by
 *  feature, so a feature's first bag follows the last bag of the feature before it.
 *
 *  These are KERN_OUT_OF_RANGE, and then no weight or state has changed. The message names the first of the
 *  earliest kind, with its feature and position:
 *  - an offset that is negative, above `index_count`, or below the one before it;
 *  - with KERN_COVER_ALL, offsets that leave a position in no bag;
 *  - unless they are skipped, a bad index: one that leads to neither a row nor -1;
 *  - in an update, a bad gradient: see kern_embedding_update().
 */
#ifndef KERN_EMBEDDING_H
#define KERN_EMBEDDING_H

#include "optimizer.h"
#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kern_pooling {
    KERN_POOL_SUM = 0,  /**< An empty bag gives zeros. */
    KERN_POOL_MEAN = 1, /**< The sum times 1 / the bag's length, with sample weights too. */
    KERN_POOL_NONE = 2  /**< Each position gives a row of its own, as a bag of one would. */
} kern_pooling;

typedef enum kern_bad_indices {
    KERN_BAD_INDICES_FAIL = 0,
    KERN_BAD_INDICES_SKIP = 1 /**< Each is taken as -1. A bad offset still fails. */
} kern_bad_indices;

/** Which positions the offsets must put in a bag. */
typedef enum kern_coverage {
    KERN_COVER_ANY = 0, /**< So `index_count` may be the size of a buffer that the batch does not fill. */
    KERN_COVER_ALL = 1  /**< The first offset is 0, and the last is `index_count`. */
} kern_coverage;

/** See cache.h. */
typedef struct kern_cache kern_cache;

/** The caller owns all that a table points to. The tables of an array must all have the same `size`.
 *
 *  On a GPU, each table's rows and state may be on the device, or in host memory that it can reach. */
typedef struct kern_table {
    size_t size;
    kern_rows rows;

    /** For a pruned table: index i stands for row remap[i], or for none if that is -1. With a `remap_count`
     *  of 0, indices are rows. */
    const void *remap;
    int64_t remap_count;
    kern_dtype remap_type; /**< KERN_I32 or KERN_I64, if there is a remapping. */
    int32_t reserved;      /**< 0 */

    /** The optimizer's state, which starts as zeros: dense, with `rows.count` x `rows.dim` or `rows.count`
     *  values as kern_optimizer_kind says. Only updates use it. */
    float *momentum, *variance;
    int64_t momentum_count, variance_count; /**< The values that each has room for. */

    /** NULL, or a cache that was created for these very `rows`. A call's tables may name only one cache, and
     *  all of them that it was created for must name it. */
    kern_cache *cache;
} kern_table;

/** A batch of lookups. The forward and the backward call of a step take the same one. */
typedef struct kern_bags {
    size_t size;
    /** The bags of each feature; 0 with `feature_batches`. Unpooled and without offsets, where it makes no
     *  difference, it may also be left 0. */
    int64_t batch;
    int64_t features; /**< 0 is one for each table. */
    /** In host memory: the table that each feature reads. Features may share one. NULL if feature f reads
     *  table f. */
    const int32_t *feature_tables;

    const void *indices;
    int64_t index_count;
    /** One for each bag, and one more. NULL if the bags are equally long and hold all the indices. */
    const void *offsets;
    const float *sample_weights; /**< A factor for each position, or NULL. */
    kern_dtype index_type;       /**< KERN_I32 or KERN_I64 */
    kern_dtype offset_type;      /**< The same choice. 0 is `index_type`. */

    kern_pooling pooling;
    kern_bad_indices bad_indices;
    /** If not NULL, receives, on the device, the number of bad indices that the call skipped. */
    int64_t *skipped;

    int64_t ticket; /**< From kern_cache_prefetch() of this batch, or 0. */

    kern_coverage coverage;
    int32_t reserved; /**< 0 */

    /** In host memory: the number of bags of each feature, in place of `batch`, which must then be 0. NULL if
     *  every feature has `batch`. Pooled, each feature then has a block of the output, with its bags' dense
     *  rows one after another. */
    const int64_t *feature_batches;
    /** In host memory: each feature once, in the order of those blocks. NULL if that is the features' own. */
    const int32_t *feature_order;
} kern_bags;

/** Looks up `batch` bags in one table of any format. It is short for kern_embedding_forward(), whose names
 *  its messages use.
 *
 *  @param index_type KERN_I32 or KERN_I64, for `indices` and `offsets`.
 *  @param offsets    `batch` + 1 of them, or NULL for bags of equal length.
 *  @param out        `batch` dense rows of `table->dim`; without pooling, `index_count` rows.
 */
KERN_API kern_status kern_embedding_bag(kern_context *ctx, const kern_rows *table, kern_pooling pooling,
                                        kern_dtype index_type, const void *indices, int64_t index_count,
                                        const void *offsets, int64_t batch, float *out);

/** Looks up a batch in tables of any formats and dimensions. There may be up to 2^24 tables and features.
 *  A program that makes many calls on the same tables can have them checked once: see table_set.h.
 *
 *  Sums are in f32, in the order of the indices, with the biases of quantized rows added up apart;
 *  docs/embedding.md has the formulas. The rows' values are not checked: NaNs pass through, and a sum too
 *  large for the output's type is infinite.
 *
 *  @param out F32, F16 or BF16 rows. Pooled: `batch` rows, each with the features side by side, so its `dim`
 *             is the sum of theirs. Unpooled: `index_count` rows, with the `dim` of the widest feature. Zeros
 *             fill the rest of a narrower row, and the row of a position in no bag. Pooled with
 *             `feature_batches`: one row that holds all the features' blocks, or 0 x 1 if there is no bag.
 */
KERN_API kern_status kern_embedding_forward(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                            const kern_bags *bags, const kern_rows *out);

/* ---- Training, for F32, F16 and BF16 tables; others are KERN_UNSUPPORTED. So is a batch whose
 * largest `rows.count` and number of indices, or of bags, need more than 64 bits together. On CUDA the rows
 * of all the tables count together, and a batch must have under 2^31 - 1 indices. ---- */

/** Sums the gradient of each row that the batch names, and applies the optimizer to that row once. Other
 *  rows, and their state, stay as they are. Tables and their states must not overlap each other: features
 *  share a table through `feature_tables`.
 *
 *  A lookup that names a row is KERN_OUT_OF_RANGE if its sample weight or an element of its gradient is a NaN
 *  or infinite, whatever `max_gradient` is; or if their product is so large that a sum or a square could
 *  overflow. docs/embedding.md gives that limit.
 *
 *  @param gradient  Of the forward's output, with its shape, as F32, F16 or BF16 rows.
 *  @param optimizer NULL for plain SGD.
 *  @param sample_weight_gradient If not NULL, receives the gradient of each of the `index_count` sample
 *                   weights, from the clamped `gradient` and the rows before their update. It is 0 where a
 *                   position names no row. It can be had without `sample_weights`, which are then 1.
 */
KERN_API kern_status kern_embedding_update(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                           const kern_bags *bags, const kern_rows *gradient,
                                           const kern_optimizer *optimizer, double learning_rate,
                                           float *sample_weight_gradient);

/** Room for the gradients of the rows that a batch names. Table t gets entries [offsets[t], offsets[t + 1]),
 *  one for each of its rows, in ascending order. Later entries are not written. */
typedef struct kern_row_gradients {
    size_t size;
    int64_t *offsets; /**< `table_count` + 1 of them. */
    int64_t *rows;    /**< Each entry's row in its table, after remapping. */
    /** F32, with the `dim` of the widest table; zeros fill the rest of a narrower row. Its `count` is the
     *  room for entries, here and in `rows`. `index_count` is always enough, and too little is
     *  KERN_OUT_OF_RANGE. */
    kern_rows values;
    double max_gradient; /**< As in kern_optimizer. */
} kern_row_gradients;

/** Gives the gradients that kern_embedding_update() would apply, and changes no table. NaNs and infinities
 *  pass through, clamped or not, so that a loss scaler can see them.
 *
 *  @param row_gradients NULL if only `sample_weight_gradient` is wanted.
 */
KERN_API kern_status kern_embedding_backward(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                             const kern_bags *bags, const kern_rows *gradient,
                                             const kern_row_gradients *row_gradients,
                                             float *sample_weight_gradient);

#ifdef __cplusplus
}
#endif

#endif
