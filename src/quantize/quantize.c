#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

KERNI_INLINE kern_status check_call(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                    int64_t n, const kern_qparams *params, kerni_map_job *job)
{
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_INTEGER_CODES(dst_type, kern_float_quantize);
    *job = kerni_map(src_type, src, dst_type, dst, dst_type);
    KERNI_TRY(kerni_check_per_tensor(n, params, job));
    return kerni_check_flat_arrays(job);
}

KERNI_NOINLINE kern_status run_as_job(kern_context *ctx, kern_dtype src_type, const void *src,
                                      kern_dtype dst_type, void *dst, int64_t n, const kern_qparams *params)
{
    KERNI_LOG(kern_quantize, ctx, src_type, src, dst_type, dst, n, params);
    kerni_map_job job;
    KERNI_TRY(check_call(src_type, src, dst_type, dst, n, params, &job));
    return KERNI_KERNEL(ctx, quantize)(ctx, &job);
}

kern_status kern_quantize(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                          void *dst, int64_t n, const kern_qparams *params)
{
    kerni_flat_map_kernel *const kernel = KERNI_BEST_SIMD_IF_KNOWN(quantize_flat);
    if (!kernel || !kerni_suits_flat_kernel(n) || !kerni_enter_short_call(ctx))
        return run_as_job(ctx, src_type, src, dst_type, dst, n, params);
    kerni_map_job unused;
    KERNI_TRY(check_call(src_type, src, dst_type, dst, n, params, &unused));
    return kernel(src_type, src, dst_type, dst, n, params);
}

kern_status kern_quantize_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                   kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                   int64_t inner, const kern_channel_qparams *params)
{
    KERNI_LOG(kern_quantize_channels, ctx, src_type, src, dst_type, dst, outer, channels, inner, params);
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_INTEGER_CODES(dst_type, kern_float_quantize);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, dst_type);
    KERNI_TRY(kerni_check_per_channel(outer, channels, inner, params, &job));
    KERNI_TRY(kerni_check_map_arrays(&job, "dst"));
    return KERNI_KERNEL(ctx, quantize)(ctx, &job);
}
