#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

KERNI_INLINE kern_status check_call(kern_dtype type, const void *x, kerni_shape shape, const float *min,
                                    const float *max)
{
    KERNI_REQUIRE_FLOAT(type);
    const kerni_array arrays[] = {
        {"min", min, shape.channels * 4},
        {"max", max, shape.channels * 4},
        {"x", x, kerni_elements(shape) * kerni_dtype_size(type)},
    };
    return kerni_check_arrays(arrays, KERNI_COUNT(arrays), 2);
}

KERNI_INLINE kern_status min_max(kern_context *ctx, kern_dtype type, const void *x, kerni_shape shape,
                                 float *min, float *max)
{
    KERNI_TRY(check_call(type, x, shape, min, max));
    const kerni_min_max_job job = {.type = type, .x = x, .shape = shape, .min = min, .max = max};
    return KERNI_KERNEL(ctx, min_max)(ctx, &job);
}

KERNI_NOINLINE kern_status run_as_job(kern_context *ctx, kern_dtype type, const void *x, int64_t n,
                                      float *min, float *max)
{
    KERNI_LOG_WITH(KERNI_GLIMPSE_RANGE, kern_min_max, ctx, type, x, n, min, max);
    kerni_shape shape;
    KERNI_TRY(kerni_check_flat(n, &shape));
    return min_max(ctx, type, x, shape, min, max);
}

kern_status kern_min_max(kern_context *ctx, kern_dtype type, const void *x, int64_t n, float *min, float *max)
{
    kerni_flat_min_max_kernel *const kernel = KERNI_BEST_SIMD_IF_KNOWN(min_max_flat);
    if (!kernel || type != KERN_F32 || !kerni_suits_flat_kernel(n) || !kerni_enter_short_call(ctx))
        return run_as_job(ctx, type, x, n, min, max);
    KERNI_TRY(check_call(type, x, (kerni_shape){1, 1, n}, min, max));
    return kernel(x, n, min, max);
}

kern_status kern_min_max_channels(kern_context *ctx, kern_dtype type, const void *x, int64_t outer,
                                  int64_t channels, int64_t inner, float *min, float *max)
{
    KERNI_LOG(kern_min_max_channels, ctx, type, x, outer, channels, inner, min, max);
    kerni_shape shape;
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &shape));
    return min_max(ctx, type, x, shape, min, max);
}
