/* Windows for the suites of convolutions and pooling, and the comparison of their results. */
#ifndef TESTS_LINEAR_RANDOM_WINDOWS_H
#define TESTS_LINEAR_RANDOM_WINDOWS_H

#include "random_layers.h"
#include "tests/reference/conv.h"

/* Small windows of every kind, with 1 to 3 samples. The batch has at most `most_work` products of a tap and
 * an output pixel. */
kern_windows random_windows(kern_windows_mode mode, int64_t channels, int64_t most_work);

/* Small images and few outputs, but with strides, dilations and paddings of up to 2^31 - 1. A call's time and
 * memory must not depend on those. */
kern_windows windows_with_enormous_steps(kern_windows_mode mode, int64_t channels);

/* The windows of a usual layer: every axis has these taps and this stride, and (taps - 1) / 2 of padding at
 * each end. A `height` of 0 gives one axis. */
kern_windows usual_windows(int64_t samples, int64_t height, int64_t width, int64_t channels, int64_t taps,
                           int64_t stride);

/* The elements from one pixel to the next: often `channels`, and otherwise more. */
int64_t random_pixel_stride(int64_t channels);

/* What a call gets for a spelled-out `value`: sometimes 0, if that stands for the same. */
int64_t maybe_zero(int64_t value, int64_t meaning_of_zero);

/* U8 or I8. */
kern_dtype random_byte_type(void);

/* Valid parameters with this scale and the default rounding. Some have only a part of the type's codes. */
kern_qparams random_codes_of(kern_dtype type, double scale);

/* Compares two batches of output images bit for bit, with the gaps between their pixels. A failure's message
 * gives the windows, and then `details`. */
void assert_same_images(const kern_windows *windows, kern_dtype type, const void *actual,
                        const void *expected, int64_t channels, int64_t stride, const char *details);

#endif
