#include "quantize/checks.h"

kern_status kerni_check_shape(int64_t outer, int64_t channels, int64_t inner, kerni_shape *shape)
{
    KERNI_REQUIRE_LENGTH(outer);
    KERNI_REQUIRE_LENGTH(channels);
    KERNI_REQUIRE_LENGTH(inner);
    if (outer == 0 || channels == 0 || inner == 0) {
        *shape = (kerni_shape){1, channels, 0};
        return KERN_OK;
    }
    KERNI_REQUIRE(kerni_product_fits(outer, channels) && kerni_product_fits(outer * channels, inner),
                  "outer * channels * inner must be at most 2^56, not %" PRId64 " * %" PRId64 " * %" PRId64,
                  outer, channels, inner);
    *shape = channels == 1 ? (kerni_shape){1, 1, outer * inner} : (kerni_shape){outer, channels, inner};
    return KERN_OK;
}

kern_status kerni_check_per_channel(int64_t outer, int64_t channels, int64_t inner,
                                    const kern_channel_qparams *params, kerni_map_job *job)
{
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &job->shape));
    KERNI_REQUIRE(params, "params must not be NULL");
    KERNI_REQUIRE(params->scales || channels == 0, "params->scales must not be NULL");
    job->scales = params->scales;
    job->zero_points = params->zero_points;
    job->params = (kern_qparams){.qmin = params->qmin, .qmax = params->qmax, .rounding = params->rounding};
    KERNI_TRY(kerni_check_codes("params", job->code_type, &job->params));
    KERNI_REQUIRE(params->zero_points || (job->params.qmin <= 0 && job->params.qmax >= 0),
                  "params->zero_points is NULL, which means 0, but the codes are [%d, %d]", params->qmin,
                  params->qmax);
    return KERN_OK;
}

/* An f32 holds every integer up to this magnitude. */
enum { EXACT_IN_F32 = 1 << 24 };

/* The zero point of a symmetric choice. PyTorch gives u8 128 by default, but rounds the middle of a range
 * that the caller states down. */
static int32_t middle_code(kern_dtype code_type, const kern_choose_options *options,
                           const kerni_choice *choice)
{
    if (options->method == KERN_CHOOSE_FBGEMM)
        return kerni_nearest_code(choice, ((double)choice->qmin + choice->qmax) / 2);
    if (code_type != KERN_U8)
        return 0;
    return options->qmax == 0 ? 128 : (choice->qmin + choice->qmax) / 2;
}

kern_status kerni_check_choice(kern_dtype code_type, const kern_choose_options *options,
                               kern_choose_method default_method, kerni_choice *choice, kern_qparams *params)
{
    kern_choose_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE_ENUM("options->method", ours.method, KERN_CHOOSE_ONNX);
    KERNI_REQUIRE_ENUM("options->scheme", ours.scheme, KERN_SYMMETRIC);
    KERNI_REQUIRE_ENUM("options->scale_form", ours.scale_form, KERN_SCALE_POWER_OF_TWO);
    ours.method = ours.method == KERN_CHOOSE_DEFAULT ? default_method : ours.method;
    *params = (kern_qparams){.qmin = ours.qmin, .qmax = ours.qmax, .rounding = ours.rounding};
    if (code_type == KERN_I32 && ours.qmin == 0 && ours.qmax == 0) {
        params->qmin = -EXACT_IN_F32;
        params->qmax = EXACT_IN_F32 - 1;
    }
    KERNI_TRY(kerni_check_codes("options", code_type, params));
    KERNI_REQUIRE(params->qmin >= -EXACT_IN_F32 && params->qmax < EXACT_IN_F32,
                  "options->qmin and qmax must be within [-2^24, 2^24 - 1], not [%d, %d]", ours.qmin,
                  ours.qmax);

    *choice = (kerni_choice){.method = ours.method,
                             .symmetric = ours.scheme == KERN_SYMMETRIC,
                             .power_of_two = ours.scale_form == KERN_SCALE_POWER_OF_TWO,
                             .qmin = params->qmin,
                             .qmax = params->qmax};
    KERNI_REQUIRE(choice->qmin < choice->qmax, "options->qmin must be less than qmax, not both %d",
                  ours.qmin);
    if (choice->symmetric) {
        choice->middle = middle_code(code_type, &ours, choice);
        KERNI_REQUIRE(
            choice->qmin < choice->middle && choice->middle < choice->qmax,
            "options->qmin and qmax must lie on both sides of the symmetric zero point %d, not at %d and %d",
            choice->middle, ours.qmin, ours.qmax);
    }
    return KERN_OK;
}
