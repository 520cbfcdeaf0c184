/** @file
 *  The geometry that convolutions and pooling share: a batch of images, and a window that slides over each.
 */
#ifndef KERN_WINDOW_H
#define KERN_WINDOW_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KERN_MOST_AXES = 3 };

/** One axis of the images and of the window, counted in pixels. No field is negative or reaches 2^31, except
 *  that `length` may be up to 2^56. Like kern_qparams, the struct never grows. */
typedef struct kern_axis {
    int64_t length;   /**< Of an input image. At least 1. */
    int64_t taps;     /**< How many pixels the window reads: PyTorch's `kernel_size`. At least 1. */
    int64_t stride;   /**< From one window to the next. 0 means 1. */
    int64_t dilation; /**< From one tap to the next. 0 means 1. */
    int64_t padding_before, padding_after;
    /** Only for KERN_WINDOWS_TRANSPOSED: outputs to add at the end. It is less than the larger of `stride`
     *  and `dilation`. */
    int64_t output_padding;
} kern_axis;

/** How an axis gives its outputs. Here `extent` is (taps - 1) * dilation + 1, and `padding` is the sum of
 *  both paddings. Each axis must give at least one output. */
typedef enum kern_windows_mode {
    /** Tap k of output o reads pixel o * stride + k * dilation - padding_before. There are
     *  (length + padding - extent) / stride + 1 outputs, rounded down. */
    KERN_WINDOWS_WHOLE = 0,
    /** For pooling: PyTorch's and ONNX's `ceil_mode`. The quotient is rounded up instead, but a last window
     *  that would start after the image's last pixel is dropped. */
    KERN_WINDOWS_CEIL = 1,
    /** For a transposed convolution: tap k of pixel i adds to output i * stride + k * dilation -
     *  padding_before. There are (length - 1) * stride + extent - padding + output_padding outputs. */
    KERN_WINDOWS_TRANSPOSED = 2
} kern_windows_mode;

/** Images lie with their channels last: as samples x height x width x channels if they have two axes. */
typedef struct kern_windows {
    size_t size;
    int64_t samples;    /**< May be 0. */
    int64_t channels;   /**< Of an input pixel. At least 1. */
    int32_t axis_count; /**< 1, 2 or 3. */
    kern_windows_mode mode;
    kern_axis axes[KERN_MOST_AXES]; /**< The outermost first. Those after `axis_count` must be all 0. */
} kern_windows;

/** Checks `windows`, and gives the shape of an output image.
 *
 *  @param lengths Receives `axis_count` lengths; untouched on failure.
 */
KERN_API kern_status kern_windows_output_shape(const kern_windows *windows, int64_t *lengths);

#ifdef __cplusplus
}
#endif

#endif
