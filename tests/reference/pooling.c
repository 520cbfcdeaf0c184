/* Max and average pooling, one output at a time. */
#include <math.h>
#include <stdlib.h>

#include "conv.h"

void ref_max_pool(const kern_windows *w, kern_dtype type, const void *src, int64_t src_stride, void *dst,
                  int64_t dst_stride)
{
    const int64_t inputs = ref_input_pixels(w), outputs = ref_output_pixels(w), taps = ref_taps(w);
    int64_t *pixels = calloc((size_t)taps, sizeof *pixels);
    for (int64_t output = 0; output < w->samples * outputs; output++) {
        const int64_t first_pixel = output / outputs * inputs;
        ref_locate_taps(w, output % outputs, pixels);
        for (int64_t c = 0; c < w->channels; c++) {
            double largest = type == KERN_I8 ? -128 : 0;
            for (int64_t tap = 0; tap < taps; tap++)
                if (pixels[tap] >= 0)
                    largest =
                        fmax(largest, ref_load(type, src, (first_pixel + pixels[tap]) * src_stride + c));
            ref_store(type, dst, output * dst_stride + c, largest);
        }
    }
    free(pixels);
}

static double value_or_code(float mean, kern_dtype dst_type, const kern_average_pool_options *o)
{
    if (dst_type == KERN_F32)
        return mean * o->src_qparams->scale;
    const kern_qparams p = ref_spell_out(dst_type, *o->dst_qparams);
    return ref_saturate(nearbyint((double)(mean * (o->src_qparams->scale / p.scale))) + p.zero_point, &p);
}

void ref_average_pool(const kern_windows *w, kern_dtype src_type, const void *src, int64_t src_stride,
                      kern_dtype dst_type, void *dst, int64_t dst_stride, const kern_average_pool_options *o)
{
    const int64_t inputs = ref_input_pixels(w), outputs = ref_output_pixels(w), taps = ref_taps(w);
    int64_t *pixels = calloc((size_t)taps, sizeof *pixels);
    for (int64_t output = 0; output < w->samples * outputs; output++) {
        const int64_t first_pixel = output / outputs * inputs;
        ref_locate_taps(w, output % outputs, pixels);
        for (int64_t c = 0; c < w->channels; c++) {
            int64_t sum = 0, count = 0;
            for (int64_t tap = 0; tap < taps; tap++) {
                count += pixels[tap] >= 0 || (o->counts_padding && pixels[tap] == REF_PADDING);
                if (pixels[tap] >= 0)
                    sum += (int64_t)ref_load(src_type, src, (first_pixel + pixels[tap]) * src_stride + c) -
                           o->src_qparams->zero_point;
            }
            const float mean = count > 0 ? (float)sum / (float)count : 0;
            ref_store(dst_type, dst, output * dst_stride + c, value_or_code(mean, dst_type, o));
        }
    }
    free(pixels);
}
