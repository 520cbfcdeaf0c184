#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

/* Checks the optional terms of the formula: the arrays with a value for each row or column. */
static kern_status check_terms(const kern_requantize_params *p, kerni_array dst, int64_t rows, int64_t cols)
{
    KERNI_REQUIRE(p->row_sums || !(p->weight_zero_points || p->weight_zero_point) || dst.bytes == 0,
                  "params->row_sums must not be NULL, since the weights have a zero point");
    KERNI_REQUIRE(p->float_bias_scale > 0 && p->float_bias_scale <= FLT_MAX,
                  "params->float_bias_scale must be positive and finite, or 0, not %g", p->float_bias_scale);
    const kerni_array arrays[] = {
        dst,
        kerni_optional("params->multipliers", p->multipliers, cols * 4),
        kerni_optional("params->bias", p->bias, cols * 4),
        kerni_optional("params->float_bias", p->float_bias, cols * 4),
        kerni_optional("params->row_sums", p->row_sums, rows * 4),
        kerni_optional("params->weight_zero_points", p->weight_zero_points, cols * 4),
    };
    return kerni_check_arrays(arrays, KERNI_COUNT(arrays), 1);
}

kern_status kern_requantize(kern_context *ctx, const void *src, kern_dtype dst_type, void *dst, int64_t rows,
                            int64_t cols, const kern_requantize_params *params)
{
    KERNI_LOG(kern_requantize, ctx, src, dst_type, dst, rows, cols, params);
    KERNI_REQUIRE_CODE(dst_type);
    KERNI_REQUIRE_LENGTH(rows);
    KERNI_REQUIRE_LENGTH(cols);
    KERNI_REQUIRE(kerni_product_fits(rows, cols),
                  "rows * cols must be at most 2^56, not %" PRId64 " * %" PRId64, rows, cols);
    KERNI_REQUIRE(params, "params must not be NULL");
    kern_requantize_params p;
    KERNI_TRY(kerni_read_sized("params", params, &p, sizeof p));
    KERNI_REQUIRE(p.multipliers || kerni_scale_is_valid(p.multiplier),
                  "params->multiplier must be " KERNI_SCALE_RULE ", not %g", p.multiplier);

    kerni_map_job job = kerni_map(KERN_I32, src, dst_type, dst, dst_type);
    job.shape = (kerni_shape){.outer = 1, .channels = 1, .inner = rows * cols};
    job.params = (kern_qparams){.scale = p.multiplier,
                                .zero_point = p.zero_point,
                                .qmin = p.qmin,
                                .qmax = p.qmax,
                                .rounding = KERN_ROUND_THEN_ADD};
    KERNI_TRY(kerni_check_codes("params", dst_type, &job.params));
    KERNI_TRY(kerni_check_zero_point("params", &job.params));
    KERNI_TRY(kerni_check_map_arrays(&job, "dst"));
    if (p.multipliers || p.bias || p.float_bias || p.row_sums || p.weight_zero_points ||
        p.weight_zero_point) {
        p.float_bias_scale = p.float_bias_scale == 0 ? 1 : p.float_bias_scale;
        KERNI_TRY(
            check_terms(&p, (kerni_array){"dst", dst, rows * cols * kerni_dtype_size(dst_type)}, rows, cols));
        job.shape = (kerni_shape){.outer = 1, .channels = rows, .inner = cols};
        job.terms = &p;
    }
    return KERNI_KERNEL(ctx, requantize)(ctx, &job);
}
