/** @file
 *  Convolutions with 8-bit weights, for serving on the CPU. A CUDA context gets KERN_UNSUPPORTED.
 *  docs/linear.md has the formulas.
 */
#ifndef KERN_CONV_H
#define KERN_CONV_H

#include "layers.h"
#include "quantize.h"
#include "weights.h"
#include "window.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Fields that a call's types give no use must be 0. Each kern_qparams needs the default rounding. */
typedef struct kern_conv_options {
    size_t size;
    /** Into how many groups the channels and the outputs both divide. An output reads only the channels of
     *  its own group. 0 means 1. */
    int64_t groups;
    const float *bias;           /**< One for each output, or NULL. I32 output takes none. */
    const int32_t *integer_bias; /**< The same for codes in `src`, added to their integer sums, wrapping. */
    const kern_qparams *src_qparams; /**< For codes in `src`, which need it. I32 output ignores its scale. */
    const kern_qparams *dst_qparams; /**< For U8 or I8 output, which needs it. */
    kern_activation activation;      /**< Applied last. I32 output takes none or ReLU. */
    kern_dtype residual_type;        /**< F32, U8 or I8; 0 without a residual. */
    /** Images of the output's shape, whose values are added after the bias; or NULL. I32 output takes none.
     *  It may be `dst` itself, if their types and strides are the same. */
    const void *residual;
    int64_t residual_stride;              /**< As `dst_stride`. */
    const kern_qparams *residual_qparams; /**< For codes in `residual`, which need it. */
} kern_conv_options;

/** Convolves a batch of images, whose channels lie last. A sample's result does not depend on the others.
 *
 *  - Codes are summed exactly, and padding stands for their zero point. `dst_type` is F32, U8 or I8; or I32,
 *    for the sums of (code - zero point) * (weight - zero point).
 *  - F32 is first quantized, each sample by its own range: to 8 bits, or to 16 if 8 would lose its typical
 *    values. A sample that holds an infinity or a NaN gives NaNs. `dst_type` is F32, U8 or I8.
 *  - A depthwise convolution multiplies F32 as it is. That is one with several groups, each of one channel
 *    and one output, which is not transposed.
 *
 *  Codes in `dst` saturate, and a NaN gives the highest. `dst` must lie wholly before or after `src`.
 *
 *  @param weights  Packed from I8 or U8 codes, and so neither floats nor the weights of weight_groups.h. An
 *                  output's inputs are its taps, the outermost axis first, with the channels of its group
 *                  innermost. That is how PyTorch's Conv weights lie in `channels_last`. Transposed
 *                  convolutions take the same order, unflipped. The limit of 32768 inputs keeps the sums from
 *                  wrapping.
 *  @param windows  Its mode is KERN_WINDOWS_WHOLE or KERN_WINDOWS_TRANSPOSED.
 *  @param src_type F32, U8 or I8.
 *  @param src_stride, dst_stride Elements from one pixel to the next, or 0 for dense. With a larger stride, a
 *                  layer reads or writes some channels of wider images.
 *  @param dst      Images of the shape that kern_windows_output_shape() gives, with a channel for each of
 *                  the weights' outputs.
 *  @param options  NULL for the defaults.
 */
KERN_API kern_status kern_conv(kern_context *ctx, const kern_weights *weights, const kern_windows *windows,
                               kern_dtype src_type, const void *src, int64_t src_stride, kern_dtype dst_type,
                               void *dst, int64_t dst_stride, const kern_conv_options *options);

#ifdef __cplusplus
}
#endif

#endif
