/* The generators of window.h, conv.h and pooling.h. */
#include "generators.h"

typedef struct images {
    kern_windows windows;
    /* Of the whole batch. Each is -1 if the windows are invalid. */
    int64_t input_pixels, output_pixels;
    int64_t taps;
} images;

static int64_t any_pixel_stride(int64_t channels)
{
    return fuzzed_int(draw(0, 1) ? 0 : plus(channels, draw(0, 5)));
}

/* The axis has an output unless a fuzzer replaces a field. */
static kern_axis any_axis(kern_windows_mode mode, int64_t longest)
{
    const int64_t taps = draw(1, 3), stride = draw(1, 3), dilation = draw(0, 2) ? 1 : 2;
    const int64_t before = draw(0, 2), after = draw(0, 2), extent = (taps - 1) * dilation + 1;
    const int64_t shortfall =
        mode == KERN_WINDOWS_TRANSPOSED ? before + after - extent + 1 : extent - before - after - 1;
    kern_axis a = {.length = fuzzed_int(draw(1, longest) + (shortfall > 0 ? shortfall : 0))};
    a.taps = fuzzed_int(taps);
    a.stride = fuzzed_int(stride);
    a.dilation = fuzzed_int(dilation);
    a.padding_before = fuzzed_int(before);
    a.padding_after = fuzzed_int(after);
    a.output_padding = fuzzed_int(mode == KERN_WINDOWS_TRANSPOSED ? draw(0, stride - 1) : 0);
    return a;
}

/* A large round has one image of `large_side` pixels a side, and windows of 3 x 3. */
static images any_images(kern_windows_mode mode, int64_t channels, int64_t large_side)
{
    static const int64_t longest[] = {[1] = 30, [2] = 6, [3] = 2};
    const int64_t axis_count = is_large() ? 2 : draw(1, 3);
    images m = {.windows = SIZED(kern_windows), .input_pixels = -1, .output_pixels = -1, .taps = 1};
    kern_windows *w = &m.windows;
    w->samples = is_large() ? 1 : fuzzed_int(draw(0, 15) ? draw(1, 2) : 0);
    w->channels = channels;
    w->axis_count = (int32_t)fuzzed_int(axis_count);
    w->mode = (kern_windows_mode)fuzzed_int(mode);
    for (int i = 0; i < axis_count; i++) {
        w->axes[i] =
            is_large() ? (kern_axis){.length = large_side, .taps = 3, .padding_before = 1, .padding_after = 1}
                       : any_axis(mode, longest[axis_count]);
        m.taps = times(m.taps, w->axes[i].taps);
    }

    int64_t lengths[KERN_MOST_AXES];
    if (kern_windows_output_shape(w, lengths) != KERN_OK)
        return m;
    m.input_pixels = m.output_pixels = w->samples;
    for (int i = 0; i < w->axis_count; i++) {
        m.input_pixels = times(m.input_pixels, w->axes[i].length);
        m.output_pixels = times(m.output_pixels, lengths[i]);
    }
    return m;
}

/* The zero point is valid for both I8 and U8. */
static kern_qparams any_qparams(float scale_factor)
{
    kern_qparams p = {.scale = scale_factor * any_scale()};
    p.zero_point = (int32_t)any(0, 90);
    p.qmax = (int32_t)fuzzed_int(draw(0, 3) ? 0 : 100);
    p.rounding = (kern_rounding)fuzzed_int(KERN_ROUND_THEN_ADD);
    return p;
}

static kern_dtype any_type_of_values(void)
{
    return (kern_dtype)fuzzed_int(draw(0, 2) ? draw(KERN_I8, KERN_U8) : KERN_F32);
}

static void output_shape(kern_context *ctx)
{
    (void)ctx;
    const kern_windows_mode mode = (kern_windows_mode)draw(KERN_WINDOWS_WHOLE, KERN_WINDOWS_TRANSPOSED);
    const images m = any_images(mode, any(1, 9), 0);
    int64_t *lengths = aligned_array_of(KERN_I64, KERN_MOST_AXES, BLANK);
    CALL(kern_windows_output_shape, fuzzed_pointer(&m.windows), lengths);
}

/* Packing has generators of its own, so this call stays out of the digests. */
static kern_weights *any_weights(int64_t outputs, int64_t inputs)
{
    kern_weights_options options = {.size = sizeof options, .scaling.scale = any_scale()};
    options.scaling.zero_point = draw(0, 1) ? 0 : 9;
    options.scaling.scales = draw(0, 1) ? floats_of(outputs, FRACTION) : NULL;
    options.scaling.zero_points = draw(0, 3) ? NULL : int32s_of(outputs, 0, 20);
    const kern_dtype type = draw(0, 3) ? KERN_I8 : KERN_U8;
    const void *codes = array_of(type, times(outputs, inputs), FINITE);
    kern_weights *weights = NULL;
    return kern_weights_pack(NULL, type, codes, outputs, inputs, 0, &options, &weights) == KERN_OK ? weights
                                                                                                   : NULL;
}

static void convolve(kern_context *ctx, const images *m, int64_t groups, int64_t outputs, int64_t inputs)
{
    kern_weights *weights = any_weights(outputs, inputs);
    const kern_dtype src_type = any_type_of_values();
    const kern_dtype dst_type = src_type == KERN_F32 || draw(0, 5) ? any_type_of_values() : KERN_I32;
    const kern_qparams src_qparams = any_qparams(1);
    const kern_qparams dst_qparams = any_qparams(src_type == KERN_F32 ? 16 : 64);
    const kern_qparams residual_qparams = any_qparams(16);
    const int64_t src_stride = any_pixel_stride(m->windows.channels);
    const int64_t dst_stride = any_pixel_stride(outputs);
    const void *src = array_of(src_type, strided(m->input_pixels, m->windows.channels, src_stride),
                               draw(0, 3) ? FINITE : ODD);

    kern_conv_options options = SIZED(kern_conv_options);
    options.groups = fuzzed_int(groups);
    if (fuzzed_int(src_type != KERN_F32)) {
        options.src_qparams = fuzzed_pointer(&src_qparams);
        options.integer_bias = draw(0, 2) ? NULL : int32s_of(outputs, -999, 999);
    }
    if (fuzzed_int(dst_type != KERN_I32)) {
        options.bias = draw(0, 2) ? floats_of(outputs, ODD) : NULL;
        options.activation =
            (kern_activation)any(0, draw(0, 2) ? KERN_ACTIVATION_RELU : KERN_ACTIVATION_SILU);
        options.dst_qparams = fuzzed_int(dst_type != KERN_F32) ? &dst_qparams : NULL;
    }
    if (fuzzed_int(dst_type != KERN_I32 && draw(0, 1))) {
        options.residual_type = any_type_of_values();
        options.residual_stride = any_pixel_stride(outputs);
        options.residual =
            array_of(options.residual_type, strided(m->output_pixels, outputs, options.residual_stride), ODD);
        options.residual_qparams = fuzzed_int(options.residual_type != KERN_F32) ? &residual_qparams : NULL;
    }
    void *dst = array_of(dst_type, strided(m->output_pixels, outputs, dst_stride), BLANK);
    CALL(kern_conv, ctx, weights, fuzzed_pointer(&m->windows), src_type, src, src_stride, dst_type, dst,
         dst_stride, fuzzed_pointer(&options));
    kern_weights_destroy(NULL, weights);
}

static void conv(kern_context *ctx)
{
    const int64_t groups = is_large() || draw(0, 1) ? 1 : draw(2, 5);
    const int64_t group_channels = is_large() ? 16 : any(1, 12),
                  group_outputs = is_large() ? 24 : any(1, 40 / groups);
    const kern_windows_mode mode = draw(0, 3) ? KERN_WINDOWS_WHOLE : KERN_WINDOWS_TRANSPOSED;
    const images m = any_images(mode, times(groups, group_channels), 30);
    convolve(ctx, &m, groups, times(groups, group_outputs), times(m.taps, group_channels));
}

static void depthwise_conv(kern_context *ctx)
{
    const int64_t channels = is_large() ? 70 : any(2, 70);
    const images m = any_images(KERN_WINDOWS_WHOLE, channels, 40);
    convolve(ctx, &m, channels, channels, m.taps);
}

static void pool(kern_context *ctx)
{
    const int64_t channels = is_large() ? 70 : any(1, 70);
    const images m = any_images((kern_windows_mode)draw(KERN_WINDOWS_WHOLE, KERN_WINDOWS_CEIL), channels, 50);
    const kern_dtype type = (kern_dtype)any(KERN_I8, KERN_U8);
    const int64_t src_stride = any_pixel_stride(channels);
    const int64_t dst_stride = any_pixel_stride(channels),
                  dst_count = strided(m.output_pixels, channels, dst_stride);
    const void *src = array_of(type, strided(m.input_pixels, channels, src_stride), FINITE);
    void *largest = array_of(type, dst_count, BLANK);
    CALL(kern_max_pool, ctx, fuzzed_pointer(&m.windows), type, src, src_stride, largest, dst_stride);

    const kern_dtype dst_type = any_type_of_values();
    const kern_qparams src_qparams = any_qparams(1);
    const kern_qparams dst_qparams = any_qparams(1);
    kern_average_pool_options options = SIZED(kern_average_pool_options);
    options.src_qparams = fuzzed_pointer(&src_qparams);
    options.dst_qparams = fuzzed_int(dst_type != KERN_F32) ? &dst_qparams : NULL;
    options.counts_padding = (int32_t)any(0, 1);
    void *means = array_of(dst_type, dst_count, BLANK);
    CALL(kern_average_pool, ctx, fuzzed_pointer(&m.windows), type, src, src_stride, dst_type, means,
         dst_stride, fuzzed_pointer(&options));
}

const generator window_generators[] = {
    {.name = "output_shape", .generate = output_shape, .rounds = 20},
    {.name = "conv", .generate = conv, .rounds = 40, .large_rounds = 1},
    {.name = "depthwise_conv", .generate = depthwise_conv, .rounds = 24, .large_rounds = 1},
    {.name = "pool", .generate = pool, .rounds = 16, .large_rounds = 1},
    {0},
};
