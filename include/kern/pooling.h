/** @file
 *  Pooling of 8-bit images on the CPU, which keeps a network in codes between its convolutions. A CUDA
 *  context gets KERN_UNSUPPORTED. docs/linear.md has the formulas.
 *
 *  In both calls, the mode of `windows` is KERN_WINDOWS_WHOLE or KERN_WINDOWS_CEIL. The strides count
 *  elements from one pixel to the next, or are 0 for dense. `dst` has the shape that
 *  kern_windows_output_shape() gives, and the channels of `src`. It must lie wholly before or after `src`.
 */
#ifndef KERN_POOLING_H
#define KERN_POOLING_H

#include "quantize.h"
#include "window.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Gives each channel's largest code in each window, so `dst` has the qparams of `src`. Padding is left out,
 *  and a window that holds nothing else gives the type's lowest code.
 *
 *  @param type U8 or I8.
 */
KERN_API kern_status kern_max_pool(kern_context *ctx, const kern_windows *windows, kern_dtype type,
                                   const void *src, int64_t src_stride, void *dst, int64_t dst_stride);

/** Each kern_qparams needs the default rounding. */
typedef struct kern_average_pool_options {
    size_t size;
    const kern_qparams *src_qparams; /**< Needed. */
    const kern_qparams *dst_qparams; /**< For U8 or I8 output, which needs it. */
    /** 1 divides a sum by its taps within the padded image, as PyTorch's `count_include_pad` does. 0 divides
     *  it by its taps within the image, and gives the value 0 where there are none. */
    int32_t counts_padding;
    int32_t reserved; /**< 0 */
} kern_average_pool_options;

/** Gives each channel's mean in each window. The codes are summed exactly, and so a window has at most 2^23
 *  taps.
 *
 *  @param src_type U8 or I8.
 *  @param dst_type F32, U8 or I8.
 */
KERN_API kern_status kern_average_pool(kern_context *ctx, const kern_windows *windows, kern_dtype src_type,
                                       const void *src, int64_t src_stride, kern_dtype dst_type, void *dst,
                                       int64_t dst_stride, const kern_average_pool_options *options);

#ifdef __cplusplus
}
#endif

#endif
