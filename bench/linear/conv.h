/* What a case of convolution or pooling tells its peers. Images are dense, with their channels last. */
#ifndef BENCH_LINEAR_CONV_H
#define BENCH_LINEAR_CONV_H

#include "gemm.h"

/* A convolution's weights, scales and bias are in the case's bench_layer, and it ends with a ReLU. Outputs
 * that are codes have the zero point 0. Pooling has no layer, and keeps the qparams of its input. */
typedef struct bench_conv {
    kern_windows windows;
    int64_t output_lengths[KERN_MOST_AXES];
    int64_t outputs, groups;
    int64_t src_count, dst_count; /* elements */
    bool has_zero_point;          /* the input's is not 0 */

    /* If this is not 0, the layer adds the codes that `dst` already holds, which have this scale. */
    float residual_scale;
} bench_conv;

/* The harness blanks `dst` before it compares outputs. So whoever adds a residual calls this first, in order
 * that the comparison has a residual to add. */
static inline void bench_restore_residual(const bench_args *a)
{
    for (int64_t i = 0; a->turn == 0 && a->conv->residual_scale != 0 && i < a->conv->dst_count; i++)
        ((uint8_t *)a->dst)[i] = (uint8_t)(i % 251);
}

#endif
