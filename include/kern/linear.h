/** @file
 *  Linear layers for serving on the CPU: weights are packed once, and each call multiplies, adds the bias and
 *  applies the activation. A CUDA context gets KERN_UNSUPPORTED. docs/linear.md has the formulas.
 */
#ifndef KERN_LINEAR_H
#define KERN_LINEAR_H

#include "layers.h"
#include "quantize.h"
#include "weights.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Fields that a call's types give no use must be 0. */
typedef struct kern_linear_options {
    size_t size;
    const float *bias;           /**< One for each output, or NULL. I32 output takes none. */
    const int32_t *integer_bias; /**< The same for codes in `src`, added to their integer sums, wrapping. */
    kern_scaling src_scaling;    /**< For codes in `src`. A bad entry of its arrays is KERN_OUT_OF_RANGE. */
    const kern_qparams *dst_qparams; /**< For U8 or I8 output, which needs it, with the default rounding. */
    kern_activation activation;      /**< I32 output takes none or ReLU. */
    int32_t reserved;                /**< 0 */
} kern_linear_options;

/** Applies a layer to `rows` rows of its `inputs`, and gives as many of its `outputs`. A row's result does
 *  not depend on the others.
 *
 *  - Codes times I8 weights are summed exactly. `dst_type` is F32, U8 or I8; or I32, for those sums less the
 *    zero points' share.
 *  - F32 times I8 weights first quantizes each row to 8 bits by its own range, but keeps its outliers and a
 *    common offset in f32. Apart from f32's own rounding, no value moves by a tenth of the median of its
 *    row's nonzero magnitudes. A row that holds an infinity or a NaN gives NaNs. `dst_type` is F32, U8 or
 *    I8. Weights in groups take only F32, and quantize each group of a row by its own range.
 *  - F32 times float weights is summed in f32, by fma in the order of the inputs. `dst_type` is F32, U8 or
 *    I8.
 *
 *  Codes in `dst` saturate, and a NaN gives the highest. `dst` must lie wholly before or after `src`.
 *
 *  @param src_type F32, U8 or I8.
 *  @param options  NULL for the defaults.
 */
KERN_API kern_status kern_linear(kern_context *ctx, const kern_weights *weights, int64_t rows,
                                 kern_dtype src_type, const void *src, int64_t src_stride,
                                 kern_dtype dst_type, void *dst, int64_t dst_stride,
                                 const kern_linear_options *options);

#ifdef __cplusplus
}
#endif

#endif
