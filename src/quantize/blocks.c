/* Quantization with parameters for each block along an axis, as a series of jobs with channels. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

typedef kern_status map_function(kern_context *, const kerni_map_job *);

/* Maps the part of the tensor that starts at element `first`, with the parameters from `first_scale` on. */
static kern_status map_part(kern_context *ctx, map_function *map, kerni_map_job job, int64_t first,
                            int64_t first_scale, kerni_shape shape)
{
    job.src = (const char *)job.src + first * kerni_dtype_size(job.src_type);
    job.dst = (char *)job.dst + first * kerni_dtype_size(job.dst_type);
    job.scales += first_scale;
    job.zero_points = job.zero_points ? job.zero_points + first_scale : NULL;
    KERNI_TRY(kerni_check_shape(shape.outer, shape.channels, shape.inner, &job.shape));
    return map(ctx, &job);
}

static kern_status map_blocks(kern_context *ctx, map_function *map, kerni_map_job job, int64_t outer,
                              int64_t length, int64_t inner, int64_t block_size,
                              const kern_channel_qparams *params)
{
    KERNI_REQUIRE_LENGTH(length);
    KERNI_REQUIRE(block_size >= 1 && block_size <= KERNI_MAX_LENGTH,
                  "block_size must be in [1, 2^56], not %" PRId64, block_size);
    kerni_shape tensor;
    KERNI_TRY(kerni_check_shape(outer, length, inner, &tensor));
    const int64_t n = kerni_elements(tensor), blocks = kerni_divide_up(length, block_size);
    const int64_t scale_count = n > 0 ? outer * blocks * inner : 0;
    KERNI_TRY(kerni_check_per_channel(1, scale_count, 0, params, &job));
    const kerni_array arrays[] = {{"dst", job.dst, n * kerni_dtype_size(job.dst_type)},
                                  {"src", job.src, n * kerni_dtype_size(job.src_type)},
                                  kerni_optional("params->scales", job.scales, scale_count * 4),
                                  kerni_optional("params->zero_points", job.zero_points, scale_count * 4)};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    if (n == 0)
        return KERN_OK;
    const int64_t whole = length / block_size, rest = length % block_size;
    if (inner == 1 && rest == 0)
        return map_part(ctx, map, job, 0, 0, (kerni_shape){1, scale_count, block_size});

    /* This job has no elements. It checks all the parameters first, and names a bad one by its place. */
    KERNI_TRY(map(ctx, &job));
    for (int64_t o = 0; o < outer; o++) {
        if (inner == 1 && whole > 0)
            KERNI_TRY(map_part(ctx, map, job, o * length, o * blocks, (kerni_shape){1, whole, block_size}));
        for (int64_t b = inner == 1 ? whole : 0; b < blocks; b++)
            KERNI_TRY(map_part(ctx, map, job, (o * length + b * block_size) * inner, (o * blocks + b) * inner,
                               (kerni_shape){b < whole ? block_size : rest, inner, 1}));
    }
    return KERN_OK;
}

kern_status kern_quantize_blocks(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                                 void *dst, int64_t outer, int64_t length, int64_t inner, int64_t block_size,
                                 const kern_channel_qparams *params)
{
    KERNI_LOG(kern_quantize_blocks, ctx, src_type, src, dst_type, dst, outer, length, inner, block_size,
              params);
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_CODE(dst_type);
    return map_blocks(ctx, KERNI_KERNEL(ctx, quantize), kerni_map(src_type, src, dst_type, dst, dst_type),
                      outer, length, inner, block_size, params);
}

kern_status kern_dequantize_blocks(kern_context *ctx, kern_dtype src_type, const void *src,
                                   kern_dtype dst_type, void *dst, int64_t outer, int64_t length,
                                   int64_t inner, int64_t block_size, const kern_channel_qparams *params)
{
    KERNI_LOG(kern_dequantize_blocks, ctx, src_type, src, dst_type, dst, outer, length, inner, block_size,
              params);
    KERNI_REQUIRE_CODE(src_type);
    KERNI_REQUIRE_FLOAT(dst_type);
    return map_blocks(ctx, KERNI_KERNEL(ctx, dequantize), kerni_map(src_type, src, dst_type, dst, src_type),
                      outer, length, inner, block_size, params);
}
