/* Conversion between float types, FP8 among them. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"
#include "quantize/float_maps.h"

#define REQUIRE_CONVERTIBLE(type)                                                                            \
    KERNI_REQUIRE(kerni_is_float(type) || kerni_is_fp8(type),                                                \
                  "%s must be f32, f16, bf16, f8_e4m3fn or f8_e5m2, not %s", #type, kerni_dtype_name(type))

KERNI_INLINE bool has_fp8(kern_dtype src_type, kern_dtype dst_type)
{
    return kerni_is_fp8(src_type) || kerni_is_fp8(dst_type);
}

KERNI_INLINE kern_status check_call(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                    int64_t n, kerni_map_job *job)
{
    REQUIRE_CONVERTIBLE(src_type);
    REQUIRE_CONVERTIBLE(dst_type);
    *job = kerni_map(src_type, src, dst_type, dst, KERN_U8); /* the code type is unused */
    KERNI_TRY(kerni_check_flat(n, &job->shape));
    return kerni_check_flat_arrays(job);
}

KERNI_NOINLINE kern_status run_as_job(kern_context *ctx, kern_dtype src_type, const void *src,
                                      kern_dtype dst_type, void *dst, int64_t n)
{
    KERNI_LOG(kern_convert, ctx, src_type, src, dst_type, dst, n);
    kerni_map_job job;
    KERNI_TRY(check_call(src_type, src, dst_type, dst, n, &job));
    return has_fp8(src_type, dst_type) ? kerni_convert_fp8(ctx, &job) : KERNI_KERNEL(ctx, convert)(ctx, &job);
}

kern_status kern_convert(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                         void *dst, int64_t n)
{
    kerni_flat_map_kernel *const kernel = KERNI_BEST_SIMD_IF_KNOWN(convert_flat);
    if (!kernel || has_fp8(src_type, dst_type) || !kerni_suits_flat_kernel(n) || !kerni_enter_short_call(ctx))
        return run_as_job(ctx, src_type, src, dst_type, dst, n);
    kerni_map_job unused;
    KERNI_TRY(check_call(src_type, src, dst_type, dst, n, &unused));
    return kernel(src_type, src, dst_type, dst, n, NULL);
}
