/* Lists the addresses that a run of output pixels reads. It is a kernel so that each tier vectorizes it. */
#include "cpu/linear/depthwise/kernels.h"
#include "cpu/vec/vec.h"

KERNI_INLINE void list_padding(const char *padding, int64_t count, const char **to)
{
    VECTORIZE
    for (int64_t i = 0; i < count; i++)
        to[i] = padding;
}

KERNI_INLINE bool is_within(int64_t position, const kerni_axis *axis)
{
    return (uint64_t)position < (uint64_t)axis->length;
}

/* Lists the taps in one `row` of the input for `count` outputs, the first of whose windows starts at `x`. */
KERNI_INLINE void list_row(const kerni_depthwise_part *part, const char *row, int64_t x, int64_t count,
                           const char **to)
{
    const kerni_axis width = part->job->windows.axes[KERNI_WIDTH];
    const int64_t pixel_bytes = part->job->src.stride, run_pixels = part->run_pixels;
    const char *padding = part->padding;
    for (int64_t tap = 0; tap < width.taps; tap++, x += width.dilation, to += run_pixels) {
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
KERNI_INLINE void list_windows(const kerni_depthwise_part *part, int64_t row, int64_t column, int64_t count,
                               const char **to)
{
    const kerni_images *src = &part->job->src;
    const kerni_axis *axes = part->job->windows.axes;
    const kerni_axis *depth = &axes[KERNI_DEPTH], *height = &axes[KERNI_HEIGHT], *width = &axes[KERNI_WIDTH];
    const int64_t plane = row / height->outputs, sample = plane / depth->outputs;
    const char *panel = src->data + part->channels.begin * kerni_dtype_size(src->type);
    for (int64_t k = 0; k < depth->taps; k++)
        for (int64_t j = 0; j < height->taps; j++, to += width->taps * part->run_pixels) {
            const int64_t z = plane % depth->outputs * depth->stride + k * depth->dilation -
                              depth->padding_before,
                          y = row % height->outputs * height->stride + j * height->dilation -
                              height->padding_before;
            const char *from = NULL;
            if (is_within(z, depth) && is_within(y, height))
                from =
                    panel + ((sample * depth->length + z) * height->length + y) * width->length * src->stride;
            list_row(part, from, column * width->stride - width->padding_before, count, to);
        }
}

void VEC_KERNEL(list_taps)(const kerni_depthwise_part *part, kerni_span pixels)
{
    const int64_t width = part->job->windows.axes[KERNI_WIDTH].outputs, count = pixels.end - pixels.begin;
    const int64_t first_unused = count < part->run_pixels ? 0 : part->job->windows.taps;
    list_padding(part->padding, (kerni_listed_taps(part->job) - first_unused) * part->run_pixels,
                 part->taps + first_unused * part->run_pixels);
    for (int64_t i = 0, row = pixels.begin / width, column = pixels.begin % width; i < count;
         row++, column = 0) {
        const int64_t in_row = kerni_min(count - i, width - column);
        list_windows(part, row, column, in_row, part->taps + i);
        i += in_row;
    }
}
