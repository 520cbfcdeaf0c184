/* A linear layer, one output at a time. */
#ifndef TESTS_REFERENCE_LINEAR_H
#define TESTS_REFERENCE_LINEAR_H

#include "reference.h"

/* The arguments of kern_weights_pack(), with the stride spelled out. */
typedef struct ref_layer {
    kern_dtype type;
    const void *weights;
    int64_t outputs, inputs, stride;
    kern_weights_options options;
} ref_layer;

/* Applies the layer to the row at `src`. `row` is its number, which picks its scale and zero point. */
void ref_linear_row(const ref_layer *layer, int64_t row, kern_dtype src_type, const void *src,
                    kern_dtype dst_type, void *dst, const kern_linear_options *options);

#endif
