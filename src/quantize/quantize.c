#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

kern_status kern_quantize(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                          void *dst, int64_t n, const kern_qparams *params)
{
    KERNI_LOG(kern_quantize, ctx, src_type, src, dst_type, dst, n, params);
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_CODE(dst_type);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, dst_type);
    KERNI_TRY(kerni_check_per_tensor(n, params, &job));
    KERNI_TRY(kerni_check_map_arrays(&job, "dst"));
    return KERNI_KERNEL(ctx, quantize)(ctx, &job);
}

kern_status kern_quantize_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                   kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                   int64_t inner, const kern_channel_qparams *params)
{
    KERNI_LOG(kern_quantize_channels, ctx, src_type, src, dst_type, dst, outer, channels, inner, params);
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_CODE(dst_type);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, dst_type);
    KERNI_TRY(kerni_check_per_channel(outer, channels, inner, params, &job));
    KERNI_TRY(kerni_check_map_arrays(&job, "dst"));
    return KERNI_KERNEL(ctx, quantize)(ctx, &job);
}
