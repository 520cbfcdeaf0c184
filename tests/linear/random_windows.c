#include "random_windows.h"

#include <stdio.h>

static kern_axis random_axis(kern_windows_mode mode, int64_t longest)
{
    static const int64_t taps[] = {1, 1, 2, 3, 3, 3, 4, 5, 7}, steps[] = {0, 1, 1, 1, 2, 2, 3, 5};
    kern_axis a = {.length = one_in(8) ? 1 : random_in(1, longest), .taps = 1};
    if (one_in(6)) {
        /* A driver may merge axes that pass each pixel through. Some of these only keep the length. */
        a.stride = one_in(3) ? 2 : 1;
        a.padding_after = (a.stride - 1) * (a.length - 1);
        return a;
    }
    a.taps = RANDOM_OF(taps);
    a.stride = RANDOM_OF(steps);
    a.dilation = one_in(2) ? 1 : RANDOM_OF(steps);
    const int64_t extent = (a.taps - 1) * (a.dilation ? a.dilation : 1) + 1;
    if (one_in(2)) {
        a.padding_before = a.padding_after = one_in(3) ? 0 : extent / 2;
    } else {
        /* Padding beyond the extent gives windows that hold nothing else. */
        a.padding_before = random_in(0, extent + 2);
        a.padding_after = random_in(0, extent + 2);
    }
    const int64_t larger_step = a.stride > a.dilation ? a.stride : a.dilation;
    if (mode == KERN_WINDOWS_TRANSPOSED && larger_step > 1)
        a.output_padding = random_in(0, larger_step - 1);
    return a;
}

kern_windows random_windows(kern_windows_mode mode, int64_t channels, int64_t most_work)
{
    static const int32_t axis_counts[] = {1, 2, 2, 3};
    static const int64_t longest[] = {[1] = 60, [2] = 17, [3] = 7};
    kern_windows w = {
        .size = sizeof w, .channels = channels, .axis_count = RANDOM_OF(axis_counts), .mode = mode};
    do {
        w.samples = one_in(2) ? 1 : random_in(2, 3);
        for (int i = 0; i < w.axis_count; i++)
            do
                w.axes[i] = random_axis(mode, longest[w.axis_count]);
            while (ref_output_length(&w.axes[i], mode) < 1);
    } while (w.samples * ref_output_pixels(&w) * ref_taps(&w) > most_work);
    return w;
}

static int64_t small_or_enormous(int64_t least)
{
    return one_in(2) ? random_in(least, 2) : (one_in(2) ? INT32_MAX : INT32_MAX / 2) - random_in(0, 2);
}

kern_windows windows_with_enormous_steps(kern_windows_mode mode, int64_t channels)
{
    kern_windows w = {.size = sizeof w,
                      .samples = 2,
                      .channels = channels,
                      .axis_count = (int32_t)random_in(1, 3),
                      .mode = mode};
    for (kern_axis *a = w.axes; a < w.axes + w.axis_count; a++) {
        do {
            a->length = random_in(1, 4);
            a->taps = random_in(1, 3);
            a->stride = small_or_enormous(1);
            a->dilation = small_or_enormous(1);
            a->padding_before = small_or_enormous(0);
            a->padding_after = small_or_enormous(0);
        } while (ref_output_length(a, mode) < 1 || ref_output_length(a, mode) > 6);
    }
    return w;
}

kern_windows usual_windows(int64_t samples, int64_t height, int64_t width, int64_t channels, int64_t taps,
                           int64_t stride)
{
    kern_windows w = {
        .size = sizeof w, .samples = samples, .channels = channels, .axis_count = height ? 2 : 1};
    for (int i = 0; i < w.axis_count; i++)
        w.axes[i] = (kern_axis){.length = i + 1 < w.axis_count ? height : width,
                                .taps = taps,
                                .stride = stride,
                                .padding_before = (taps - 1) / 2,
                                .padding_after = (taps - 1) / 2};
    return w;
}

int64_t random_pixel_stride(int64_t channels) { return channels + (one_in(3) ? random_in(1, 9) : 0); }

int64_t maybe_zero(int64_t value, int64_t meaning_of_zero)
{
    return value == meaning_of_zero && one_in(2) ? 0 : value;
}

kern_dtype random_byte_type(void) { return one_in(2) ? KERN_U8 : KERN_I8; }

kern_qparams random_codes_of(kern_dtype type, double scale)
{
    kern_qparams p = random_qparams(type);
    p.scale = (float)scale;
    p.rounding = KERN_ROUND_THEN_ADD;
    return p;
}

static void describe(const kern_windows *w, char *text, size_t room)
{
    int used = snprintf(text, room, "mode %d, %" PRId64 " samples, %" PRId64 " channels", w->mode, w->samples,
                        w->channels);
    for (const kern_axis *a = w->axes; a < w->axes + w->axis_count; a++)
        used += snprintf(text + used, room - (size_t)used,
                         ", {length %" PRId64 ", taps %" PRId64 ", stride %" PRId64 ", dilation %" PRId64
                         ", padding %" PRId64 " %" PRId64 " %" PRId64 "}",
                         a->length, a->taps, a->stride, a->dilation, a->padding_before, a->padding_after,
                         a->output_padding);
}

void assert_same_images(const kern_windows *w, kern_dtype type, const void *actual, const void *expected,
                        int64_t channels, int64_t stride, const char *details)
{
    const int64_t bytes = extent_of(type, w->samples * ref_output_pixels(w), channels, stride);
    if (memcmp(actual, expected, (size_t)bytes) == 0)
        return;
    char geometry[768], message[1280];
    describe(w, geometry, sizeof geometry);
    snprintf(message, sizeof message, "%s; %s; dst_stride %" PRId64, geometry, details, stride);
    assert_same_array(type, actual, expected, bytes / ref_size(type), message);
}
