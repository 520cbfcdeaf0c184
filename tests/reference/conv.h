/* Convolutions and pooling, one output at a time. The arguments are those of kern's calls, except that every
 * stride and `groups` are spelled out. */
#ifndef TESTS_REFERENCE_CONV_H
#define TESTS_REFERENCE_CONV_H

#include "linear.h"
#include "windows.h"

void ref_conv(const ref_layer *layer, const kern_windows *windows, kern_dtype src_type, const void *src,
              int64_t src_stride, kern_dtype dst_type, void *dst, int64_t dst_stride,
              const kern_conv_options *options);

void ref_max_pool(const kern_windows *windows, kern_dtype type, const void *src, int64_t src_stride,
                  void *dst, int64_t dst_stride);

void ref_average_pool(const kern_windows *windows, kern_dtype src_type, const void *src, int64_t src_stride,
                      kern_dtype dst_type, void *dst, int64_t dst_stride,
                      const kern_average_pool_options *options);

/* The typical magnitude of `n` finite floats, as docs/linear.md defines it; or 0 if they are all zeros. */
float ref_typical_magnitude(const float *x, int64_t n);

#endif
