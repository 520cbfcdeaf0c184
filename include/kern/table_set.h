/** @file
 *  A set of tables that is checked once, so that each call on it checks only its batch.
 *
 *  A set holds a copy of the tables' descriptions, and of the features' tables. It holds none of the memory
 *  that they point to: rows, remappings and state may change between calls, and must stay where they are. A
 *  set never changes, so any number of contexts and threads may use it at once.
 *
 *  Each call gives the results and the errors of its namesake in embedding.h or cache.h, with two
 * differences:
 *  - In its `bags`, `feature_tables` must be NULL, and `features` 0 or the set's number.
 *  - Any state that a table points to counts as an array of the call when overlaps are checked, even if the
 *    call does not use that state.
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
 *  @param ctx            Matters only if the tables have a cache, whose device it must be on.
 *  @param feature_tables In host memory: the table that each feature reads. NULL if feature f reads table f.
 *  @param features       0 is one for each table.
 *  @param set            Receives the set; untouched on failure.
 */
KERN_API kern_status kern_table_set_create(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                           const int32_t *feature_tables, int64_t features,
                                           kern_table_set **set);

/** Frees a set, which work that is queued on a GPU no longer needs. NULL is ignored. */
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
