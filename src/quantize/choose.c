/* Choosing a scale and a zero point for a range of values. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

kern_status kern_choose_qparams(float min, float max, kern_dtype code_type,
                                const kern_choose_options *options, kern_qparams *params)
{
    KERNI_IN_DEFAULT_MODE(kern_choose_qparams, min, max, code_type, options, params);
    KERNI_REQUIRE_CODE(code_type);
    KERNI_REQUIRE(params, "params must not be NULL");
    kerni_choice choice;
    kern_qparams chosen;
    KERNI_TRY(kerni_check_choice(code_type, options, KERN_CHOOSE_FBGEMM, &choice, &chosen));
    KERNI_REQUIRE(kerni_choose(&choice, min, max, &chosen.scale, &chosen.zero_point),
                  "min and max must be a range with a finite scale, not [%g, %g]", min, max);
    *params = chosen;
    return KERN_OK;
}

kern_status kern_choose_qparams_channels(kern_context *ctx, const float *min, const float *max,
                                         int64_t channels, kern_dtype code_type,
                                         const kern_choose_options *options, float *scales,
                                         int32_t *zero_points)
{
    KERNI_LOG(kern_choose_qparams_channels, ctx, min, max, channels, code_type, options, scales, zero_points);
    KERNI_REQUIRE_CODE(code_type);
    KERNI_REQUIRE_LENGTH(channels);
    const kerni_array arrays[] = {
        {"scales", scales, channels * 4},
        {"zero_points", zero_points, channels * 4},
        {"min", min, channels * 4},
        {"max", max, channels * 4},
    };
    KERNI_REQUIRE_ARRAYS(arrays, 2);
    kerni_choose_job job = {
        .min = min, .max = max, .channels = channels, .scales = scales, .zero_points = zero_points};
    kern_qparams codes;
    KERNI_TRY(kerni_check_choice(code_type, options, KERN_CHOOSE_FBGEMM, &job.choice, &codes));
    return KERNI_KERNEL(ctx, choose_qparams)(ctx, &job);
}
