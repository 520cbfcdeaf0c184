#include "linear.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "dynamic_row.h"

float ref_scale_at(const kern_scaling *s, int64_t i)
{
    return s->scales ? s->scales[i] : s->scale != 0 ? s->scale : 1;
}
static int32_t zero_point_at(const kern_scaling *s, int64_t i)
{
    return s->zero_points ? s->zero_points[i] : s->zero_point;
}

double ref_weight_at(const ref_layer *l, int64_t output, int64_t input)
{
    const int64_t i = l->options.layout == KERN_LAYOUT_ROW_PER_OUTPUT ? output * l->stride + input
                                                                      : input * l->stride + output;
    const double w = ref_load(l->type, l->weights, i);
    return ref_size(l->type) == 1   ? w - zero_point_at(&l->options.scaling, output)
           : l->options.packed_type ? ref_round(l->options.packed_type, w)
                                    : w;
}

/* A layer promises the bits of kern_activate(), whose own test holds its GELU and SiLU to libm's. */
double ref_activate_and_quantize(float y, kern_dtype dst_type, const kern_linear_options *o)
{
    if (o->activation <= KERN_ACTIVATION_RELU)
        y = o->activation == KERN_ACTIVATION_RELU && y <= 0 ? 0 : y;
    else if (kern_activate(NULL, &(kern_rows){KERN_ROW_F32, &y, 1, 1, 0}, NULL, o->activation) != KERN_OK)
        abort();
    if (dst_type == KERN_F32)
        return y;
    const kern_qparams p = ref_spell_out(dst_type, *o->dst_qparams);
    return ref_saturate(ref_unsaturated_code(y, &p), &p);
}

double ref_requantize_sum(const ref_layer *l, int64_t j, float sum, float unit, float added_codes,
                          kern_dtype dst_type, const kern_linear_options *o)
{
    const float y = !o->bias                    ? sum
                    : l->options.scaling.scales ? sum + o->bias[j] / unit
                                                : fmaf(o->bias[j], 1 / unit, sum);
    kern_qparams p = ref_spell_out(dst_type, *o->dst_qparams);
    p.qmin = o->activation == KERN_ACTIVATION_RELU ? p.zero_point : p.qmin;
    return ref_saturate(nearbyint((double)fmaf(y, unit / p.scale, added_codes)) + p.zero_point, &p);
}

double ref_finish_sum(const ref_layer *l, int64_t j, float sum, float unit, kern_dtype dst_type,
                      const kern_linear_options *o)
{
    if (o->activation <= KERN_ACTIVATION_RELU && dst_type != KERN_F32)
        return ref_requantize_sum(l, j, sum, unit, 0, dst_type, o);
    return ref_activate_and_quantize(fmaf(sum, unit, o->bias ? o->bias[j] : 0), dst_type, o);
}

static void apply_to_dynamic_row(const ref_layer *l, const void *src, kern_dtype dst_type, void *dst,
                                 const kern_linear_options *o)
{
    ref_dynamic_row row = ref_quantize_dynamic_row(src, l->inputs);
    for (int64_t j = 0; j < l->outputs; j++) {
        double exact = 0, weight_sum = 0;
        for (int64_t i = 0; i < l->inputs; i++) {
            const double w = ref_weight_at(l, j, i);
            exact += row.steps[i] * w;
            weight_sum += w;
        }
        float sum = (float)exact * row.scale;
        for (int64_t i = 0; i < row.outliers; i++)
            sum = fmaf(row.outlier_values[i], (float)ref_weight_at(l, j, row.outlier_inputs[i]), sum);
        if (row.offset != 0 || row.unit != 1)
            sum = fmaf(row.offset, (float)weight_sum, sum);
        const float scale = fminf(row.unit * ref_scale_at(&l->options.scaling, j), FLT_MAX);
        ref_store(dst_type, dst, j,
                  ref_activate_and_quantize(fmaf(sum, scale, o->bias ? o->bias[j] : 0), dst_type, o));
    }
    ref_free_dynamic_row(&row);
}

void ref_linear_row(const ref_layer *l, int64_t row, kern_dtype src_type, const void *src,
                    kern_dtype dst_type, void *dst, const kern_linear_options *o)
{
    if (l->type == KERN_I8 && src_type == KERN_F32) {
        apply_to_dynamic_row(l, src, dst_type, dst, o);
        return;
    }
    double *x = calloc((size_t)l->inputs, sizeof *x);
    for (int64_t i = 0; i < l->inputs; i++)
        x[i] = ref_load(src_type, src, i) - zero_point_at(&o->src_scaling, row);
    const float scale = ref_scale_at(&o->src_scaling, row);
    for (int64_t j = 0; j < l->outputs; j++) {
        int64_t exact = o->integer_bias ? o->integer_bias[j] : 0;
        float rounded = 0;
        for (int64_t i = 0; i < l->inputs; i++) {
            if (l->type == KERN_I8)
                exact += (int64_t)(x[i] * ref_weight_at(l, j, i));
            else
                rounded = fmaf((float)x[i], (float)ref_weight_at(l, j, i), rounded);
        }
        const int32_t sum = (int32_t)exact;
        ref_store(dst_type, dst, j,
                  dst_type == KERN_I32
                      ? (o->activation == KERN_ACTIVATION_RELU && sum < 0 ? 0 : sum)
                      : ref_finish_sum(l, j, l->type == KERN_I8 ? (float)sum : rounded,
                                       scale * ref_scale_at(&l->options.scaling, j), dst_type, o));
    }
    free(x);
}
