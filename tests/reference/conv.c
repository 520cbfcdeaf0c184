#include "conv.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One dense input image. Codes are stored less their zero point, so padding is 0 in every array. */
typedef struct sample {
    float *values;
    int32_t *codes;
    int32_t *remainders; /* NULL unless the sample's floats get 16 bits */
    float scale;         /* NaN if a float is not finite */
} sample;

typedef struct convolution {
    const ref_layer *layer;
    const kern_conv_options *options;
    kern_linear_options linear_options;
    kern_dtype src_type, dst_type;
    int32_t *weights; /* dense, and less their zero points */
    int64_t channels, group_channels, group_outputs, taps;
    int64_t *tap_pixels; /* of the current window */
    bool multiplies_floats;
} convolution;

float ref_typical_magnitude(const float *x, int64_t n)
{
    int64_t sum = 0, nonzeros = 0;
    for (int64_t i = 0; i < n; i++) {
        const float magnitude = fabsf(x[i]);
        uint32_t bits;
        memcpy(&bits, &magnitude, sizeof bits);
        sum += bits >> 16;
        nonzeros += magnitude != 0;
    }
    const uint32_t mean = nonzeros > 0 ? (uint32_t)(sum / nonzeros) << 16 : 0;
    float typical;
    memcpy(&typical, &mean, sizeof typical);
    return typical;
}

static void quantize_sample(sample *s, int64_t n)
{
    float min = 0, max = 0;
    for (int64_t i = 0; i < n; i++)
        ref_widen(s->values[i], &min, &max);
    if (!isfinite(min) || !isfinite(max)) {
        s->scale = NAN;
        return;
    }
    s->scale = fmaxf(max / 255 - min / 255, 0x1p-118F);
    const float inverse = 1 / s->scale, zero_point = nearbyintf(-min * inverse);
    if (ref_typical_magnitude(s->values, n) < 5 * s->scale)
        s->remainders = calloc((size_t)n, sizeof *s->remainders);
    for (int64_t i = 0; i < n; i++) {
        const float steps = s->values[i] * inverse, q = fminf(nearbyintf(steps), 255 - zero_point);
        s->codes[i] = (int32_t)q;
        if (s->remainders)
            s->remainders[i] = (int32_t)fminf(nearbyintf(256 * (steps - q)), 127);
    }
}

static sample load_sample(const convolution *c, const char *src, int64_t pixels, int64_t stride)
{
    const int64_t n = pixels * c->channels;
    sample s = {.values = calloc((size_t)n, sizeof *s.values), .codes = calloc((size_t)n, sizeof *s.codes)};
    for (int64_t p = 0; p < pixels; p++)
        for (int64_t i = 0; i < c->channels; i++)
            s.values[p * c->channels + i] = (float)ref_load(c->src_type, src, p * stride + i);
    if (c->src_type != KERN_F32) {
        s.scale = c->options->src_qparams->scale;
        for (int64_t i = 0; i < n; i++)
            s.codes[i] = (int32_t)s.values[i] - c->options->src_qparams->zero_point;
    } else if (!c->multiplies_floats) {
        quantize_sample(&s, n);
    }
    return s;
}

static int64_t sum_codes(const convolution *c, const int32_t *image, int64_t output)
{
    const int64_t channels = c->group_channels, first_channel = output / c->group_outputs * channels;
    int64_t sum = 0;
    for (int64_t tap = 0; tap < c->taps; tap++) {
        if (c->tap_pixels[tap] < 0)
            continue;
        const int32_t *x = image + c->tap_pixels[tap] * c->channels + first_channel;
        const int32_t *w = c->weights + (output * c->taps + tap) * channels;
        for (int64_t i = 0; i < channels; i++)
            sum += (int64_t)x[i] * w[i];
    }
    return sum;
}

static float sum_floats(const convolution *c, const float *image, int64_t channel)
{
    float sum = 0;
    for (int64_t tap = 0; tap < c->taps; tap++) {
        const float x = c->tap_pixels[tap] < 0 ? 0 : image[c->tap_pixels[tap] * c->channels + channel];
        sum = fmaf(x, (float)c->weights[channel * c->taps + tap], sum);
    }
    return sum;
}

/* `at` is the output's element of the residual. */
static double finish_float(const convolution *c, float y, int64_t at)
{
    const kern_conv_options *o = c->options;
    if (o->residual) {
        const float r = (float)ref_load(o->residual_type, o->residual, at);
        y = o->residual_type == KERN_F32
                ? y + r
                : fmaf(r - (float)o->residual_qparams->zero_point, o->residual_qparams->scale, y);
    }
    return ref_activate_and_quantize(y, c->dst_type, &c->linear_options);
}

static double output_from_floats(const convolution *c, const sample *s, int64_t j, int64_t residual_at)
{
    const float weight_scale = ref_scale_at(&c->layer->options.scaling, j);
    const float bias = c->options->bias ? c->options->bias[j] : 0;
    if (c->multiplies_floats)
        return finish_float(c, fmaf(sum_floats(c, s->values, j), weight_scale, bias), residual_at);
    float sum = (float)sum_codes(c, s->codes, j);
    if (s->remainders)
        sum = fmaf((float)sum_codes(c, s->remainders, j), 1.0F / 256, sum);
    const float unit = s->scale > 0x1p94F ? 0x1p26F : 1;
    return finish_float(c, fmaf(sum * (s->scale / unit), fminf(weight_scale * unit, FLT_MAX), bias),
                        residual_at);
}

static double output_from_codes(const convolution *c, const sample *s, int64_t j, int64_t residual_at)
{
    const kern_conv_options *o = c->options;
    const int32_t t = (int32_t)(sum_codes(c, s->codes, j) + (o->integer_bias ? o->integer_bias[j] : 0));
    if (c->dst_type == KERN_I32)
        return o->activation == KERN_ACTIVATION_RELU && t < 0 ? 0 : t;
    const float unit = s->scale * ref_scale_at(&c->layer->options.scaling, j);
    if (!o->residual)
        return ref_finish_sum(c->layer, j, (float)t, unit, c->dst_type, &c->linear_options);
    if (o->residual_type == KERN_F32 || c->dst_type == KERN_F32 || o->activation > KERN_ACTIVATION_RELU)
        return finish_float(c, fmaf((float)t, unit, o->bias ? o->bias[j] : 0), residual_at);
    const float steps =
        (float)(ref_load(o->residual_type, o->residual, residual_at) - o->residual_qparams->zero_point);
    return ref_requantize_sum(c->layer, j, (float)t, unit,
                              steps * (o->residual_qparams->scale / o->dst_qparams->scale), c->dst_type,
                              &c->linear_options);
}

void ref_conv(const ref_layer *l, const kern_windows *windows, kern_dtype src_type, const void *src,
              int64_t src_stride, kern_dtype dst_type, void *dst, int64_t dst_stride,
              const kern_conv_options *o)
{
    const int64_t inputs = ref_input_pixels(windows), outputs = ref_output_pixels(windows);
    const bool is_depthwise = o->groups > 1 && o->groups == windows->channels && o->groups == l->outputs &&
                              windows->mode != KERN_WINDOWS_TRANSPOSED;
    const convolution c = {
        .layer = l,
        .options = o,
        .linear_options = {.bias = o->bias, .dst_qparams = o->dst_qparams, .activation = o->activation},
        .src_type = src_type,
        .dst_type = dst_type,
        .weights = calloc((size_t)(l->outputs * l->inputs), sizeof(int32_t)),
        .channels = windows->channels,
        .group_channels = windows->channels / o->groups,
        .group_outputs = l->outputs / o->groups,
        .taps = ref_taps(windows),
        .tap_pixels = calloc((size_t)ref_taps(windows), sizeof(int64_t)),
        .multiplies_floats = is_depthwise && src_type == KERN_F32};
    for (int64_t j = 0; j < l->outputs; j++)
        for (int64_t i = 0; i < l->inputs; i++)
            c.weights[j * l->inputs + i] = (int32_t)ref_weight_at(l, j, i);

    for (int64_t n = 0; n < windows->samples; n++) {
        const sample s = load_sample(&c, (const char *)src + n * inputs * src_stride * ref_size(src_type),
                                     inputs, src_stride);
        for (int64_t pixel = n * outputs; pixel < (n + 1) * outputs; pixel++) {
            ref_locate_taps(windows, pixel - n * outputs, c.tap_pixels);
            for (int64_t j = 0; j < l->outputs; j++) {
                const int64_t residual_at = pixel * o->residual_stride + j;
                ref_store(dst_type, dst, pixel * dst_stride + j,
                          src_type == KERN_F32 ? output_from_floats(&c, &s, j, residual_at)
                                               : output_from_codes(&c, &s, j, residual_at));
            }
        }
        free(s.values);
        free(s.codes);
        free(s.remainders);
    }
    free(c.weights);
    free(c.tap_pixels);
}
