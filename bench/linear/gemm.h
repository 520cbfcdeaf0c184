/* The layers of the gemm cases. A case multiplies `outer` rows of `inner` inputs by `channels` outputs. */
#ifndef BENCH_LINEAR_GEMM_H
#define BENCH_LINEAR_GEMM_H

#include "bench/harness/bench.h"

/* Integer layers have a scale for each output, a bias and a ReLU. Float layers are the product alone, since
 * that is all that FBGEMM's do. */
typedef struct bench_layer {
    kern_dtype type;     /* that the weights are packed as */
    const void *weights; /* i8 or f32, in a row for each output */
    const float *scales, *bias;
    float src_scale, dst_scale;
    int32_t src_zero_point;
} bench_layer;

#ifndef __cplusplus
void bench_gemm_ceiling(const bench_case *c, const bench_args *args, int variant);
#endif

#endif
