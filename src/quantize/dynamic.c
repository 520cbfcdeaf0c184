/* Dynamic quantization: one call finds a tensor's range, chooses parameters for it, and quantizes. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

static kern_status quantize_dynamic(kern_context *ctx, kern_dtype src_type, const void *src,
                                    kern_dtype dst_type, void *dst, kerni_shape shape,
                                    const kern_choose_options *options, float *scales, int32_t *zero_points)
{
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_CODE(dst_type);
    const kerni_array arrays[] = {
        {"dst", dst, kerni_elements(shape) * kerni_dtype_size(dst_type)},
        {"scales", scales, shape.channels * 4},
        {"zero_points", zero_points, shape.channels * 4},
        {"src", src, kerni_elements(shape) * kerni_dtype_size(src_type)},
    };
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    kerni_dynamic_job job = {.map = kerni_map(src_type, src, dst_type, dst, dst_type),
                             .scales = scales,
                             .zero_points = zero_points};
    job.map.shape = shape;
    job.map.scales = scales;
    job.map.zero_points = zero_points;
    KERNI_TRY(kerni_check_choice(dst_type, options, KERN_CHOOSE_FBGEMM, &job.choice, &job.map.params));
    return KERNI_KERNEL(ctx, quantize_dynamic)(ctx, &job);
}

kern_status kern_quantize_dynamic(kern_context *ctx, kern_dtype src_type, const void *src,
                                  kern_dtype dst_type, void *dst, int64_t n,
                                  const kern_choose_options *options, float *scale, int32_t *zero_point)
{
    KERNI_LOG(kern_quantize_dynamic, ctx, src_type, src, dst_type, dst, n, options, scale, zero_point);
    kerni_shape shape;
    KERNI_TRY(kerni_check_flat(n, &shape));
    KERNI_REQUIRE(scale && zero_point, "%s must not be NULL", scale ? "zero_point" : "scale");
    return quantize_dynamic(ctx, src_type, src, dst_type, dst, shape, options, scale, zero_point);
}

kern_status kern_quantize_dynamic_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                           kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                           int64_t inner, const kern_choose_options *options, float *scales,
                                           int32_t *zero_points)
{
    KERNI_LOG(kern_quantize_dynamic_channels, ctx, src_type, src, dst_type, dst, outer, channels, inner,
              options, scales, zero_points);
    kerni_shape shape;
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &shape));
    return quantize_dynamic(ctx, src_type, src, dst_type, dst, shape, options, scales, zero_points);
}
