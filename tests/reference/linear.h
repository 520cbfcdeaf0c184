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

/* ---- The parts that a convolution shares ---- */

float ref_scale_at(const kern_scaling *scaling, int64_t i);

/* A weight, less its zero point if it is a code. */
double ref_weight_at(const ref_layer *layer, int64_t output, int64_t input);

/* Gives the F32 value or the code of output `j` from its sum. `unit` is what a sum of 1 stands for. */
double ref_finish_sum(const ref_layer *layer, int64_t j, float sum, float unit, kern_dtype dst_type,
                      const kern_linear_options *options);

/* The same for codes with no activation or ReLU. `added_codes` joins the sum just before the rounding. */
double ref_requantize_sum(const ref_layer *layer, int64_t j, float sum, float unit, float added_codes,
                          kern_dtype dst_type, const kern_linear_options *options);

/* Gives the F32 value or the code of an output from `y`, which already has its bias. */
double ref_activate_and_quantize(float y, kern_dtype dst_type, const kern_linear_options *options);

#endif
