/* This call has a file of its own, so that a program which calls only kern_min_max() does not link its
 * kernels. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

kern_status kern_min_max_channels(kern_context *ctx, kern_dtype type, const void *x, int64_t outer,
                                  int64_t channels, int64_t inner, float *min, float *max)
{
    KERNI_LOG(kern_min_max_channels, ctx, type, x, outer, channels, inner, min, max);
    kerni_shape shape;
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &shape));
    KERNI_TRY(kerni_check_min_max(type, x, shape, min, max));
    const kerni_min_max_job job = {.type = type, .x = x, .shape = shape, .min = min, .max = max};
    return KERNI_KERNEL(ctx, min_max)(ctx, &job);
}
