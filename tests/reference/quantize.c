/* Quantizing, dequantizing and requantizing one value. */
#include <math.h>

#include "reference.h"

void ref_widen(float x, float *min, float *max)
{
    if (isnan(x) || x < *min || (x == *min && signbit(x)))
        *min = x;
    if (isnan(x) || x > *max || (x == *max && !signbit(x)))
        *max = x;
}

kern_qparams ref_spell_out(kern_dtype code_type, kern_qparams params)
{
    if (params.qmin == 0 && params.qmax == 0) {
        double codes = ldexp(1, 8 * (int)ref_size(code_type)), first = code_type == KERN_U8 ? 0 : -codes / 2;
        params.qmin = (int32_t)first;
        params.qmax = (int32_t)(first + codes - 1);
    }
    return params;
}

double ref_unsaturated_code(float x, const kern_qparams *params)
{
    float r = 1 / params->scale, z = (float)params->zero_point;
    switch (params->rounding) {
    case KERN_ROUND_THEN_ADD: return nearbyintf(x * r) + z;
    case KERN_FMA_THEN_ROUND: return nearbyintf(fmaf(x, r, z));
    case KERN_ADD_THEN_ROUND: return nearbyintf(x * r + z);
    default: return nearbyintf(x / params->scale) + z;
    }
}

double ref_saturate(double code, const kern_qparams *params)
{
    return isnan(code) || code > params->qmax ? params->qmax : code < params->qmin ? params->qmin : code;
}

float ref_dequantize(double code, const kern_qparams *params)
{
    return (float)((int64_t)code - params->zero_point) * params->scale;
}

double ref_requantize(int32_t sum, int64_t row, int64_t col, kern_dtype code_type,
                      const kern_requantize_params *params)
{
    int64_t t = sum;
    if (params->bias)
        t += params->bias[col];
    if (params->row_sums)
        t -= (int64_t)params->row_sums[row] *
             (params->weight_zero_points ? params->weight_zero_points[col] : params->weight_zero_point);
    float y = (float)(int32_t)(uint32_t)t;
    if (params->float_bias)
        y = params->float_bias_scale == 0 ? y + params->float_bias[col]
                                          : fmaf(params->float_bias[col], params->float_bias_scale, y);
    float multiplier = params->multipliers ? params->multipliers[col] : params->multiplier;
    kern_qparams codes = ref_spell_out(code_type, (kern_qparams){.qmin = params->qmin, .qmax = params->qmax});
    return ref_saturate(nearbyintf(y * multiplier) + (float)params->zero_point, &codes);
}
