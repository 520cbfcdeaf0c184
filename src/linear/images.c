/* Checks the geometry of convolutions and pooling, and the qparams of their images. */
#include "linear/images.h"

#include <stddef.h>

static kern_status check_field(const char *name, int64_t value, int64_t least)
{
    KERNI_REQUIRE(value >= least && value <= INT32_MAX, "%s must be in [%" PRId64 ", 2^31), not %" PRId64,
                  name, least, value);
    return KERN_OK;
}

static kern_status check_fields(const kern_axis *axis, kern_windows_mode mode)
{
    KERNI_REQUIRE(axis->length >= 1 && axis->length <= KERNI_MAX_LENGTH,
                  "length must be in [1, 2^56], not %" PRId64, axis->length);
    KERNI_TRY(check_field("taps", axis->taps, 1));
    KERNI_TRY(check_field("stride", axis->stride, 0));
    KERNI_TRY(check_field("dilation", axis->dilation, 0));
    KERNI_TRY(check_field("padding_before", axis->padding_before, 0));
    KERNI_TRY(check_field("padding_after", axis->padding_after, 0));
    KERNI_REQUIRE(mode == KERN_WINDOWS_TRANSPOSED || axis->output_padding == 0,
                  "output_padding must be 0 unless the mode is KERN_WINDOWS_TRANSPOSED");
    const int64_t limit = kerni_max(1, kerni_max(axis->stride, axis->dilation));
    KERNI_REQUIRE(axis->output_padding >= 0 && axis->output_padding < limit,
                  "output_padding must be in [0, %" PRId64
                  "), below the stride or the dilation, not %" PRId64,
                  limit, axis->output_padding);
    return KERN_OK;
}

/* Messages start with a field's name. */
static kern_status read_axis(const kern_axis *given, kern_windows_mode mode, kerni_axis *axis)
{
    KERNI_TRY(check_fields(given, mode));
    *axis = (kerni_axis){.length = given->length,
                         .taps = given->taps,
                         .stride = kerni_max(given->stride, 1),
                         .dilation = kerni_max(given->dilation, 1),
                         .padding_before = given->padding_before,
                         .padding_after = given->padding_after};
    const int64_t extent = (axis->taps - 1) * axis->dilation + 1,
                  padding = axis->padding_before + axis->padding_after;
    KERNI_REQUIRE(extent <= KERNI_MAX_LENGTH, "taps and dilation span more than 2^56 pixels");
    if (mode == KERN_WINDOWS_TRANSPOSED) {
        KERNI_REQUIRE(kerni_product_fits(axis->length, axis->stride), "length times stride exceeds 2^56");
        const int64_t uncropped = (axis->length - 1) * axis->stride + extent + given->output_padding;
        axis->outputs = uncropped - padding;
        KERNI_REQUIRE(axis->outputs >= 1,
                      "padding_before and padding_after crop %" PRId64 " of only %" PRId64 " outputs",
                      padding, uncropped);
        return KERN_OK;
    }
    /* Rounding up lets a last window overhang the padded image by less than a stride. */
    const int64_t room = axis->length + padding - extent + (mode == KERN_WINDOWS_CEIL ? axis->stride - 1 : 0);
    KERNI_REQUIRE(room >= 0, "taps span %" PRId64 " pixels, but the padded image has only %" PRId64, extent,
                  axis->length + padding);
    axis->outputs = room / axis->stride + 1;
    if (mode == KERN_WINDOWS_CEIL &&
        (axis->outputs - 1) * axis->stride >= axis->length + axis->padding_before)
        axis->outputs--;
    return KERN_OK;
}

static kern_status multiply_axes(kerni_windows *w)
{
    w->taps = w->input_pixels = w->output_pixels = 1;
    for (int i = 0; i < KERNI_AXES; i++) {
        const kerni_axis *axis = &w->axes[i];
        KERNI_REQUIRE(kerni_product_fits(w->taps, axis->taps), "windows has more than 2^56 taps");
        KERNI_REQUIRE(kerni_product_fits(w->input_pixels, axis->length) &&
                          kerni_product_fits(w->output_pixels, axis->outputs),
                      "windows describes an image of more than 2^56 pixels");
        w->taps *= axis->taps;
        w->input_pixels *= axis->length;
        w->output_pixels *= axis->outputs;
    }
    KERNI_REQUIRE(kerni_product_fits(w->samples, kerni_max(w->input_pixels, w->output_pixels)),
                  "windows->samples is too large: the batch exceeds 2^56 pixels");
    return KERN_OK;
}

static kern_status read_any_mode(const kern_windows *windows, kern_windows *copy, kerni_windows *ours)
{
    KERNI_REQUIRE(windows, "windows must not be NULL");
    KERNI_TRY(kerni_read_sized("windows", windows, copy, sizeof *copy));
    KERNI_REQUIRE(copy->samples >= 0, "windows->samples must not be negative: %" PRId64, copy->samples);
    KERNI_REQUIRE(copy->channels >= 1 && copy->channels <= KERNI_MAX_LENGTH,
                  "windows->channels must be in [1, 2^56], not %" PRId64, copy->channels);
    KERNI_REQUIRE(copy->axis_count >= 1 && copy->axis_count <= KERN_MOST_AXES,
                  "windows->axis_count must be 1, 2 or 3, not %d", copy->axis_count);
    KERNI_REQUIRE_ENUM("windows->mode", copy->mode, KERN_WINDOWS_TRANSPOSED);
    ours->samples = copy->samples;
    ours->channels = copy->channels;
    ours->is_transposed = copy->mode == KERN_WINDOWS_TRANSPOSED;
    const int missing = KERNI_AXES - copy->axis_count;
    for (int i = 0; i < missing; i++) {
        const int unused = copy->axis_count + i;
        KERNI_REQUIRE(memcmp(&copy->axes[unused], &(kern_axis){0}, sizeof(kern_axis)) == 0,
                      "windows->axes[%d] must be all 0, since axis_count is %d", unused, copy->axis_count);
        ours->axes[i] = (kerni_axis){.length = 1, .taps = 1, .stride = 1, .dilation = 1, .outputs = 1};
    }
    for (int i = 0; i < copy->axis_count; i++)
        KERNI_TRY_AS(read_axis(&copy->axes[i], copy->mode, &ours->axes[missing + i]), "windows->axes[%d].",
                     i);
    return multiply_axes(ours);
}

kern_status kerni_read_windows(const kern_windows *windows, kern_windows_mode other_mode, kerni_windows *ours)
{
    kern_windows copy;
    KERNI_TRY(read_any_mode(windows, &copy, ours));
    KERNI_REQUIRE(copy.mode == KERN_WINDOWS_WHOLE || copy.mode == other_mode, "windows->mode must not be %s",
                  ours->is_transposed ? "KERN_WINDOWS_TRANSPOSED for pooling"
                                      : "KERN_WINDOWS_CEIL for a convolution");
    return KERN_OK;
}

kern_status kern_windows_output_shape(const kern_windows *windows, int64_t *lengths)
{
    kern_windows copy;
    kerni_windows ours;
    KERNI_TRY(read_any_mode(windows, &copy, &ours));
    KERNI_REQUIRE(lengths, "lengths must not be NULL");
    for (int i = 0; i < copy.axis_count; i++)
        lengths[i] = ours.axes[KERNI_AXES - copy.axis_count + i].outputs;
    return KERN_OK;
}

kern_status kerni_read_codes(const char *name, const kern_qparams *qparams, kerni_images *images)
{
    KERNI_REQUIRE(!qparams == !kerni_is_byte(images->type), "%s must%s be NULL for %s", name,
                  qparams ? "" : " not", images->type ? kerni_dtype_name(images->type) : "a type of 0");
    return qparams ? kerni_read_byte_qparams(name, images->type, qparams, &images->codes) : KERN_OK;
}
