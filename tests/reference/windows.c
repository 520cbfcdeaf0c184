#include "windows.h"

#include <assert.h>

static int64_t or_one(int64_t n) { return n == 0 ? 1 : n; }

int64_t ref_output_length(const kern_axis *a, kern_windows_mode mode)
{
    const int64_t stride = or_one(a->stride), extent = (a->taps - 1) * or_one(a->dilation) + 1;
    const int64_t padding = a->padding_before + a->padding_after;
    if (mode == KERN_WINDOWS_TRANSPOSED)
        return (a->length - 1) * stride + extent - padding + a->output_padding;
    /* Rounding up lets the last window overhang the padded image by less than a stride. */
    const int64_t room = a->length + padding - extent + (mode == KERN_WINDOWS_CEIL ? stride - 1 : 0);
    if (room < 0)
        return 0;
    const int64_t last = room / stride;
    return mode == KERN_WINDOWS_CEIL && last * stride - a->padding_before >= a->length ? last : last + 1;
}

int64_t ref_input_pixels(const kern_windows *w)
{
    int64_t pixels = 1;
    for (int i = 0; i < w->axis_count; i++)
        pixels *= w->axes[i].length;
    return pixels;
}

int64_t ref_output_pixels(const kern_windows *w)
{
    int64_t pixels = 1;
    for (int i = 0; i < w->axis_count; i++)
        pixels *= ref_output_length(&w->axes[i], w->mode);
    return pixels;
}

int64_t ref_taps(const kern_windows *w)
{
    int64_t taps = 1;
    for (int i = 0; i < w->axis_count; i++)
        taps *= w->axes[i].taps;
    return taps;
}

static int64_t locate_on_axis(const kern_axis *a, kern_windows_mode mode, int64_t output, int64_t tap)
{
    const int64_t stride = or_one(a->stride), shift = tap * or_one(a->dilation) - a->padding_before;
    if (mode == KERN_WINDOWS_TRANSPOSED) {
        const int64_t pixel = (output - shift) / stride;
        return pixel >= 0 && pixel < a->length && pixel * stride + shift == output ? pixel : REF_PADDING;
    }
    const int64_t pixel = output * stride + shift;
    if (pixel >= a->length + a->padding_after)
        return REF_PAST_THE_PADDING;
    return pixel >= 0 && pixel < a->length ? pixel : REF_PADDING;
}

void ref_locate_taps(const kern_windows *w, int64_t output, int64_t *pixels)
{
    /* Each axis, from the innermost on, repeats the taps that are known so far once for each of its own. */
    int64_t known = 1, pixel_step = 1;
    pixels[0] = 0;
    for (int i = w->axis_count - 1; i >= 0; i--) {
        const kern_axis *a = &w->axes[i];
        const int64_t length = ref_output_length(a, w->mode);
        assert(length > 0);
        for (int64_t tap = a->taps - 1; tap >= 0; tap--) {
            const int64_t at = locate_on_axis(a, w->mode, output % length, tap);
            for (int64_t k = 0; k < known; k++) {
                const int64_t least = at < pixels[k] ? at : pixels[k];
                pixels[tap * known + k] = least < 0 ? least : at * pixel_step + pixels[k];
            }
        }
        known *= a->taps;
        pixel_step *= a->length;
        output /= length;
    }
}
