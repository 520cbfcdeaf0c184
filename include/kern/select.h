/** @file
 *  Selecting segments of jagged arrays, rows of matrices and blocks of columns, with their gradients. See
 *  docs/sparse.md.
 *
 *  Anything may be selected several times, or not at all. Its gradient is the sum of those of its copies, in
 *  their order, in f32 and rounded once; or 0 if it has none.
 *
 *  Bad data is reported as in sparse.h, where an index that names nothing comes after bad bounds.
 */
#ifndef KERN_SELECT_H
#define KERN_SELECT_H

#include "sparse.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Makes segment i of each feature of `dst` a copy of segment `indices[i]` of that feature of `src`. Both
 *  arrays have the same `features`, `dim` and `type`.
 *
 *  @param indices `dst->batch` entries of `index_type`, KERN_I32 or KERN_I64.
 *  @param needed  As for kern_jagged_permute().
 */
KERN_API kern_status kern_jagged_select(kern_context *ctx, const kern_jagged *src, kern_dtype index_type,
                                        const void *indices, const kern_jagged *dst, int64_t *needed);

/** The gradient of kern_jagged_select(). It reads the bounds of `jagged`, which are those of the selection's
 *  `src`, and writes all its `count` values, which are of a float type. `weights` are ignored.
 *
 *  @param index_count    On CUDA, under 2^31.
 *  @param gradient       That of the selected values, with the `dim` and `type` of `jagged`.
 *  @param gradient_count The values in `gradient`: as many as were selected, or more.
 */
KERN_API kern_status kern_jagged_select_backward(kern_context *ctx, const kern_jagged *jagged,
                                                 kern_dtype index_type, const void *indices,
                                                 int64_t index_count, const void *gradient,
                                                 int64_t gradient_count);

/** Two matrices of F32, F16 or BF16 rows, with one format and `dim`. */
typedef struct kern_selection {
    kern_rows table;
    const void *indices; /**< One for each row of `selected`. */
    kern_rows selected;
} kern_selection;

/** In each of 1 to 2^24 selections, makes row i of `selected` a copy of row `indices[i]` of `table`.
 *  Selections that follow each other may write the columns of one matrix from left to right. Apart from
 *  that, outputs must not overlap.
 *
 *  @param selections In host memory.
 *  @param index_type KERN_I32 or KERN_I64.
 */
KERN_API kern_status kern_rows_select(kern_context *ctx, const kern_selection *selections, int64_t count,
                                      kern_dtype index_type);

/** The gradient of kern_rows_select(). It reads each `selected` as the gradient of those rows, and writes
 *  every row of each `table`. On CUDA there must be under 2^31 indices in all. */
KERN_API kern_status kern_rows_select_backward(kern_context *ctx, const kern_selection *selections,
                                               int64_t count, kern_dtype index_type);

/** A block of columns, and its place in an input and in an output. */
typedef struct kern_column_move {
    int64_t src, dst; /**< The matrices' numbers. */
    int64_t src_column, dst_column, width;
} kern_column_move;

/** Makes 1 to 2^24 matrices from blocks of the columns of 1 to 2^24 others. All are of F32, F16 or BF16 rows,
 *  with one format and `count`. Columns that no move writes become 0. Moves that write the same columns are
 *  summed, and they must share all their columns or none. So with the two sides of each move exchanged, the
 *  call is its own gradient.
 *
 *  @param moves In host memory: up to 2^24, in any order.
 */
KERN_API kern_status kern_columns_regroup(kern_context *ctx, const kern_rows *srcs, int64_t src_count,
                                          const kern_column_move *moves, int64_t move_count,
                                          const kern_rows *dsts, int64_t dst_count);

#ifdef __cplusplus
}
#endif

#endif
