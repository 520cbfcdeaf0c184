#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

KERNI_NOINLINE kern_status run_as_job(kern_context *ctx, kern_dtype type, const void *x, int64_t n,
                                      float *min, float *max)
{
    KERNI_LOG_WITH(KERNI_GLIMPSE_RANGE, kern_min_max, ctx, type, x, n, min, max);
    kerni_shape shape;
    KERNI_TRY(kerni_check_flat(n, &shape));
    KERNI_TRY(kerni_check_min_max(type, x, shape, min, max));
    const kerni_min_max_job job = {.type = type, .x = x, .shape = shape, .min = min, .max = max};
    return kerni_on_cpu(ctx) ? kerni_cpu_min_max_of_tensor(ctx, &job) : ctx->kernels->min_max(ctx, &job);
}

kern_status kern_min_max(kern_context *ctx, kern_dtype type, const void *x, int64_t n, float *min, float *max)
{
    kerni_flat_min_max_kernel *const kernel = KERNI_BEST_SIMD_IF_KNOWN(min_max_flat);
    if (!kernel || type != KERN_F32 || !kerni_suits_flat_kernel(n) || !kerni_enter_short_integer_call(ctx))
        return run_as_job(ctx, type, x, n, min, max);
    KERNI_TRY(kerni_check_min_max(type, x, (kerni_shape){1, 1, n}, min, max));
    return kernel(x, n, min, max);
}
