/** @file
 *  Operations on row-major matrices.
 */
#ifndef KERN_MATRIX_H
#define KERN_MATRIX_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Writes the transpose of `src`, which is `rows` x `cols`, to `dst`, which is `cols` x `rows`.
 *
 *  What lies between rows is neither read nor written, so the two may be blocks of one larger matrix as
 *  long as they share no element.
 *
 *  @param element_size 1, 2, 4 or 8 bytes.
 *  @param src_stride   Elements from one row of `src` to the next: at least `cols`, or 0 for dense.
 *  @param dst_stride   The same for `dst`: at least `rows`, or 0 for dense.
 */
KERN_API kern_status kern_transpose(kern_context *ctx, size_t element_size, int64_t rows, int64_t cols,
                                    const void *src, int64_t src_stride, void *dst, int64_t dst_stride);

#ifdef __cplusplus
}
#endif

#endif
