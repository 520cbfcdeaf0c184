/* The address of every tap of a run of output pixels. A loop over such a list knows nothing of axes or
 * padding. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_TAP_LIST_H
#define KERNI_CPU_LINEAR_DEPTHWISE_TAP_LIST_H

#include "cpu/linear/depthwise/kernels.h"

typedef struct tap_list {
    const kerni_conv_job *job;
    const char *image;   /* the panel's channels in the batch's first pixel */
    const char *padding; /* the same for a tap that has no pixel */
    int64_t run_pixels;
    const char **addresses; /* [tap][pixel of the run] */
} tap_list;

KERNI_INLINE void list_padding(const char *padding, int64_t count, const char **to)
{
    VECTORIZE
    for (int64_t i = 0; i < count; i++)
        to[i] = padding;
}

/* Lists the taps in one `row` of the input, or in padding if that is NULL, for `count` outputs from `column`
 * on. */
KERNI_INLINE void list_row(const tap_list *list, const char *row, int64_t column, int64_t count,
                           const char **to)
{
    const kerni_axis width = list->job->windows.axes[KERNI_WIDTH];
    const int64_t pixel_bytes = list->job->src.stride, run_pixels = list->run_pixels;
    const char *padding = list->padding;
    for (int64_t tap = 0; tap < width.taps; tap++, to += run_pixels) {
        const int64_t x = kerni_tap_position(&width, column, tap);
        int64_t begin = 0, end = row ? count : 0;
        for (; begin < end && x + begin * width.stride < 0; begin++)
            to[begin] = padding;
        while (begin < end && x + (end - 1) * width.stride >= width.length)
            end--;
        if (begin < end) {
            const char *first = row + (x + begin * width.stride) * pixel_bytes;
            const int64_t step = end - begin > 1 ? width.stride * pixel_bytes : 0; /* which could overflow */
            VECTORIZE
            for (int64_t i = 0; i < end - begin; i++)
                to[begin + i] = first + i * step;
        }
        list_padding(padding, count - end, to + end);
    }
}

/* Lists the taps of `count` outputs of a row, which is counted through the batch, from `column` on. */
KERNI_INLINE void list_windows(const tap_list *list, int64_t row, int64_t column, int64_t count,
                               const char **to)
{
    const kerni_axis *axes = list->job->windows.axes;
    const kerni_axis *depth = &axes[KERNI_DEPTH], *height = &axes[KERNI_HEIGHT], *width = &axes[KERNI_WIDTH];
    const int64_t plane = row / height->outputs, sample = plane / depth->outputs;
    const int64_t output_z = plane % depth->outputs, output_y = row % height->outputs;
    for (int64_t k = 0; k < depth->taps; k++)
        for (int64_t j = 0; j < height->taps; j++, to += width->taps * list->run_pixels) {
            const int64_t z = kerni_tap_position(depth, output_z, k),
                          y = kerni_tap_position(height, output_y, j);
            const char *from = NULL;
            if (kerni_is_within(depth, z) && kerni_is_within(height, y))
                from = list->image + ((sample * depth->length + z) * height->length + y) * width->length *
                                         list->job->src.stride;
            list_row(list, from, column, count, to);
        }
}

/* Lists the taps of `pixels`. If those are fewer than a run, the rest of the list gets the padding. */
KERNI_NOINLINE void list_taps(const tap_list *list, kerni_span pixels)
{
    const int64_t width = list->job->windows.axes[KERNI_WIDTH].outputs, count = pixels.end - pixels.begin;
    if (count < list->run_pixels)
        list_padding(list->padding, list->job->windows.taps * list->run_pixels, list->addresses);
    for (int64_t i = 0, row = pixels.begin / width, column = pixels.begin % width; i < count;
         row++, column = 0) {
        const int64_t in_row = kerni_min(count - i, width - column);
        list_windows(list, row, column, in_row, list->addresses + i);
        i += in_row;
    }
}

#endif
