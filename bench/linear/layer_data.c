/* The seeded weights and activations that the gemm cases and the convolutions share. */
#include <math.h>

#include "bench/harness/harness.h"
#include "gemm.h"

void *bench_random_array(kern_context *ctx, bench_array *to, kern_dtype type, int64_t n)
{
    bench_reserve(ctx, to, 4 * n, kern_alloc);
    uint64_t seed = (uint64_t)n;
    for (int64_t i = 0; i < n; i++) {
        const uint32_t bits = bench_random(&seed);
        if (type == KERN_F32)
            ((float *)to->data)[i] = (float)(bits >> 24) / 128 - 1;
        else
            ((uint8_t *)to->data)[i] = (uint8_t)(type == KERN_I8 ? (bits >> 25) - 64 : bits >> 24);
    }
    return to->data;
}

kern_weights *bench_make_layer(kern_context *ctx, kern_dtype type, int64_t outputs, int64_t inputs,
                               bench_layer *layer)
{
    static bench_array weights, scales, bias;
    const kern_dtype given = type == KERN_I8 ? KERN_I8 : KERN_F32;
    float *each_scale = bench_random_array(ctx, &scales, KERN_F32, outputs);
    for (int64_t j = 0; j < outputs; j++)
        each_scale[j] = (2 + each_scale[j]) / 128 / sqrtf((float)inputs);
    *layer = (bench_layer){.type = type,
                           .weights = bench_random_array(ctx, &weights, given, outputs * inputs),
                           .scales = each_scale,
                           .bias = bench_random_array(ctx, &bias, KERN_F32, outputs),
                           .src_scale = 0.02F,
                           .dst_scale = 0.02F,
                           .src_zero_point = 120};
    const kern_weights_options options = {
        .size = sizeof options, .packed_type = type, .scaling.scales = given == KERN_I8 ? each_scale : NULL};
    kern_weights *packed;
    bench_check(kern_weights_pack(ctx, given, layer->weights, outputs, inputs, 0, &options, &packed));
    return packed;
}
