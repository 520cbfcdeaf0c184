/** @file
 *  A set of tables that is checked once, so that each call on it checks only its batch.
 *
 *  A set holds a copy of the tables' descriptions, and of the features' tables. It holds none of the memory
 *  that they point to: rows, remappings and state may change between calls, and must stay where they are. The
 *  tables' cache must outlive the calls. A set never changes, so any number of contexts and threads may use
 *  it at once.
 *
 *  Each call gives the results and the errors of its namesake in embedding.h or cache.h, except that:
 *  - In its `bags`, `feature_tables` must be NULL, and `features` 0 or the set's number.
 *  - When overlaps are checked, a table's momentum and variance count even if the call does not use them.
 *    Each is as long as its count says, up to one float for each weight.
 *  - The message for an overlap may name the arrays in another order, or another pair that overlaps.
 */
#ifndef KERN_TABLE_SET_H
#define KERN_TABLE_SET_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kern_table_set kern_table_set;

/** Checks tables for lookups, and makes a set of them. What only training needs, such as float rows and room
 *  for the optimizer's state, is refused by the calls that train.
 *
 *  @param ctx            Matters only if the tables have a cache, whose device it must be on. The set does
 *                        not use the context's allocator, and may outlive the context.
 *  @param feature_tables In host memory: the table that each feature reads. NULL if feature f reads table f.
 *  @param features       0 is one for each table. There may be up to 2^24 tables, and as many features.
 *  @param set            Receives the set; untouched on failure.
 */
KERN_API kern_status kern_table_set_create(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                           const int32_t *feature_tables, int64_t features,
                                           kern_table_set **set);

/** Frees a set, and does not wait. Queued work and CUDA graphs do not need it. NULL is ignored. */
KERN_API void kern_table_set_destroy(kern_table_set *set);

/** kern_embedding_forward() on a set. */
KERN_API kern_status kern_table_set_forward(kern_context *ctx, const kern_table_set *set,
                                            const kern_bags *bags, const kern_rows *out);

/** kern_embedding_update() on a set. */
KERN_API kern_status kern_table_set_update(kern_context *ctx, const kern_table_set *set,
                                           const kern_bags *bags, const kern_rows *gradient,
                                           const kern_optimizer *optimizer, double learning_rate,
                                           float *sample_weight_gradient);

/** kern_embedding_backward() on a set. */
KERN_API kern_status kern_table_set_backward(kern_context *ctx, const kern_table_set *set,
                                             const kern_bags *bags, const kern_rows *gradient,
                                             const kern_row_gradients *row_gradients,
                                             float *sample_weight_gradient);

/** kern_cache_prefetch() on a set. */
KERN_API kern_status kern_table_set_prefetch(kern_context *ctx, const kern_table_set *set,
                                             const kern_bags *bags, int64_t *ticket);

#ifdef __cplusplus
}
#endif

#endif
