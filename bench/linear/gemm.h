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
struct bench_array;

/* Fills `to` with seeded values. I8 codes have 7 bits, which the peers multiply without saturating on AVX2
 * too. */
void *bench_random_array(kern_context *ctx, struct bench_array *to, kern_dtype type, int64_t n);

/* Describes a seeded layer in `layer`, whose arrays last until the next call, and returns its packed weights.
 */
kern_weights *bench_make_layer(kern_context *ctx, kern_dtype type, int64_t outputs, int64_t inputs,
                               bench_layer *layer);

/* Issues so many multiply-adds on registers alone, and returns a byte of their sums. */
uint8_t bench_issue_products(const bench_args *args, kern_dtype weight_type, int64_t count);

void bench_gemm_ceiling(const bench_case *c, const bench_args *args, int variant);
#endif

#endif
