/* Conversion between float types. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

kern_status kern_convert(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                         void *dst, int64_t n)
{
    KERNI_LOG(kern_convert, ctx, src_type, src, dst_type, dst, n);
    KERNI_REQUIRE_FLOAT(src_type);
    KERNI_REQUIRE_FLOAT(dst_type);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, KERN_U8); /* the code type is unused */
    KERNI_TRY(kerni_check_flat(n, &job.shape));
    KERNI_TRY(kerni_check_map_arrays(&job, "dst"));
    return KERNI_KERNEL(ctx, convert)(ctx, &job);
}
