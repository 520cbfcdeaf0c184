/* Convolutions against the reference. A test's `_i` is the variant of use_variant(). */
#include <float.h>
#include <stdio.h>

#include "random_windows.h"

/* What a test fixes of a call. All else is drawn, as is a type of 0. */
typedef struct conv_case {
    kern_windows windows;
    int64_t groups, group_outputs;
    kern_dtype src_type, dst_type;
    bool has_awkward_samples; /* of floats: otherwise they are ordinary, or have an outlier */
} conv_case;

/* The arguments of kern_conv(), with `groups` and the strides spelled out. */
typedef struct conv_call {
    ref_layer layer;
    kern_windows windows;
    kern_dtype src_type, dst_type;
    const char *src;
    int64_t src_stride, dst_stride;
    kern_conv_options options;
    kern_qparams src_qparams, dst_qparams, residual_qparams;
    bool adds_in_place;
} conv_call;

/* ---- Samples of floats ---- */

typedef enum sample_kind {
    TWO_SIDED,
    FROM_RELU,
    WITH_OUTLIER, /* gets 16 bits */
    NEAR_THE_CHOICE_OF_BITS,
    NEGATIVE,
    ON_TIES, /* of the codes, or of the remainders */
    ALL_ZERO,
    NOT_FINITE,
    SAMPLE_KINDS
} sample_kind;

static double random_value_of(sample_kind kind)
{
    switch (kind) {
    case FROM_RELU: return one_in(2) ? 0 : random_real(0, 1);
    case WITH_OUTLIER: return one_in(9) ? -0.0 : random_real(-0.02, 0.02);
    case NEAR_THE_CHOICE_OF_BITS: return random_real(0.018, 0.0215);
    case NEGATIVE: return random_real(-1, -0.5);
    case ON_TIES: return (double)random_in(-1024, 1024) / (one_in(2) ? 512 * 256 : 8 * 256);
    case ALL_ZERO: return 0;
    default: return random_real(-1, 1);
    }
}

static void fill_sample(sample_kind kind, double magnitude, char *x, int64_t pixels, int64_t channels,
                        int64_t stride)
{
    static const double not_finite[] = {INFINITY, -INFINITY, NAN, -NAN};
    for (int64_t p = 0; p < pixels; p++)
        for (int64_t c = 0; c < channels; c++)
            ref_store(KERN_F32, x, p * stride + c, magnitude * random_value_of(kind));
    const int64_t last = (pixels - 1) * stride + channels - 1, pixel = random_in(0, pixels - 1);
    const int64_t chosen = one_in(3) ? last : pixel * stride + random_in(0, channels - 1);
    if (kind == WITH_OUTLIER || kind == NEAR_THE_CHOICE_OF_BITS)
        ref_store(KERN_F32, x, chosen, one_in(3) ? -magnitude : magnitude);
    if (kind == NOT_FINITE)
        ref_store(KERN_F32, x, chosen, RANDOM_OF(not_finite));
    if (kind == ON_TIES) { /* these ends make the scale magnitude / 256 */
        ref_store(KERN_F32, x, 0, -127.5 / 256 * magnitude);
        ref_store(KERN_F32, x, last, 127.5 / 256 * magnitude);
    }
}

/* The gaps between pixels hold NaNs, which would spoil the result if they joined a sample's range. */
static char *random_float_images(const kern_windows *w, int64_t stride, bool is_awkward)
{
    static const double magnitudes[] = {1e-42, 1e-37, 0x1p-110, 1e-20, 1e20, 0x1p101, 0x1p103, FLT_MAX};
    const int64_t pixels = ref_input_pixels(w),
                  bytes = extent_of(KERN_F32, w->samples * pixels, w->channels, stride);
    char *x = memset(guarded(bytes), 0xff, (size_t)bytes);
    for (int64_t n = 0; n < w->samples; n++) {
        const sample_kind kind = (sample_kind)random_in(0, is_awkward ? SAMPLE_KINDS - 1 : WITH_OUTLIER);
        fill_sample(kind, is_awkward && one_in(3) ? RANDOM_OF(magnitudes) : (double)(1 << random_in(0, 1)),
                    x + 4 * n * pixels * stride, pixels, w->channels, stride);
    }
    make_read_only(x);
    return x;
}

/* ---- Drawing and checking a call ---- */

static ref_layer random_code_layer(int64_t outputs, int64_t inputs)
{
    ref_layer l = {
        .type = one_in(3) ? KERN_U8 : KERN_I8, .outputs = outputs, .inputs = inputs, .stride = inputs};
    l.weights = random_elements(l.type, outputs, inputs, inputs);
    l.options = (kern_weights_options){.size = sizeof l.options, .scaling = random_scaling(l.type, outputs)};
    if (one_in(3)) { /* symmetric weights need no sums of the activations */
        l.options.scaling.zero_point = l.type == KERN_U8 ? 128 : 0;
        l.options.scaling.zero_points = NULL;
    }
    return l;
}

/* Roughly how large a call's results are. Biases, residuals and codes of that size all affect them. */
static double result_magnitude(const conv_call *c)
{
    const kern_scaling *s = &c->layer.options.scaling;
    const double inputs = (double)c->layer.inputs, weight_scale = s->scales ? 0.01 : s->scale;
    if (c->src_type == KERN_F32)
        return weight_scale * 50 * sqrt(inputs);
    const double mean_code = abs(c->src_qparams.zero_point - (c->src_type == KERN_U8 ? 128 : 0));
    const double mean_weight =
        s->zero_points ? 70 : abs(s->zero_point - (c->layer.type == KERN_U8 ? 128 : 0));
    return c->src_qparams.scale * weight_scale * (inputs * mean_code * mean_weight + 1e4 * sqrt(inputs));
}

static void draw_residual(conv_call *c, double magnitude)
{
    kern_conv_options *o = &c->options;
    const int64_t outputs = c->layer.outputs, pixels = c->windows.samples * ref_output_pixels(&c->windows);
    c->adds_in_place = one_in(3);
    o->residual_type = c->adds_in_place ? c->dst_type : one_in(3) ? KERN_F32 : random_byte_type();
    o->residual_stride = c->adds_in_place ? c->dst_stride : random_pixel_stride(outputs);
    o->residual = random_elements(o->residual_type, pixels, outputs, o->residual_stride);
    if (o->residual_type != KERN_F32) {
        c->residual_qparams = random_codes_of(o->residual_type, magnitude * random_real(0.002, 0.01));
        o->residual_qparams = &c->residual_qparams;
    }
}

static void draw_output_stage(conv_call *c)
{
    kern_conv_options *o = &c->options;
    o->activation = (kern_activation)one_in(3);
    if (c->src_type != KERN_F32 && one_in(4))
        o->integer_bias = random_integer_bias(c->layer.outputs);
    if (c->dst_type == KERN_I32)
        return;
    const double magnitude = result_magnitude(c);
    if (one_in(5))
        o->activation = (kern_activation)random_in(KERN_ACTIVATION_GELU, KERN_ACTIVATION_SILU);
    if (!one_in(3))
        o->bias = random_floats(c->layer.outputs, -magnitude / 2, magnitude / 2);
    if (c->dst_type != KERN_F32) {
        c->dst_qparams =
            random_codes_of(c->dst_type, one_in(20) ? 1e-9 : magnitude * random_real(0.005, 0.03));
        o->dst_qparams = &c->dst_qparams;
    }
    if (one_in(2))
        draw_residual(c, magnitude);
}

/* The call's options point into the call itself, so it must not be moved. */
static void draw_call(conv_call *c, const conv_case *fixed)
{
    static const kern_dtype types[] = {KERN_F32, KERN_U8, KERN_I8, KERN_I32};
    const kern_windows *w = &fixed->windows;
    *c = (conv_call){.windows = *w, .options = {.size = sizeof c->options, .groups = fixed->groups}};
    c->layer =
        random_code_layer(fixed->groups * fixed->group_outputs, ref_taps(w) * w->channels / fixed->groups);
    c->src_type = fixed->src_type ? fixed->src_type : types[random_in(0, 2)];
    c->dst_type = fixed->dst_type ? fixed->dst_type : types[random_in(0, c->src_type == KERN_F32 ? 2 : 3)];
    c->src_stride = random_pixel_stride(w->channels);
    c->dst_stride = random_pixel_stride(c->layer.outputs);
    if (c->src_type == KERN_F32) {
        c->src = random_float_images(w, c->src_stride, fixed->has_awkward_samples);
    } else {
        c->src = random_elements(c->src_type, w->samples * ref_input_pixels(w), w->channels, c->src_stride);
        c->src_qparams.scale = (float)random_real(0.001, 0.02);
        c->src_qparams.zero_point = one_in(4) ? 0 : random_code(c->src_type);
        c->options.src_qparams = &c->src_qparams;
    }
    draw_output_stage(c);
}

/* Packs the weights, and often moves their stored form to guarded memory at any address. */
static kern_weights *pack(kern_context *ctx, const ref_layer *l)
{
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(ctx, l->type, l->weights, l->outputs, l->inputs, l->stride, &l->options, &w));
    if (one_in(3))
        return w;
    kern_weights_info info = {.size = sizeof info};
    ASSERT_OK(kern_weights_describe(w, &info));
    const void *form = writable_copy(KERN_U8, info.data, info.bytes);
    make_read_only(form);
    kern_weights_destroy(ctx, w);
    ASSERT_OK(kern_weights_open(ctx, form, info.bytes, NULL, &w));
    return w;
}

static void check_call(kern_context *ctx, const conv_call *c)
{
    const int64_t outputs = c->layer.outputs, pixels = c->windows.samples * ref_output_pixels(&c->windows);
    const int64_t bytes = extent_of(c->dst_type, pixels, outputs, c->dst_stride);
    char *dst = guarded(bytes), *expected = guarded(bytes);
    ref_conv(&c->layer, &c->windows, c->src_type, c->src, c->src_stride, c->dst_type, expected, c->dst_stride,
             &c->options);

    kern_conv_options o = c->options;
    o.groups = maybe_zero(o.groups, 1);
    o.residual_stride = maybe_zero(o.residual_stride, outputs);
    if (c->adds_in_place)
        o.residual = memcpy(dst, o.residual, (size_t)bytes);
    const int64_t src_stride = maybe_zero(c->src_stride, c->windows.channels);
    const int64_t dst_stride = maybe_zero(c->dst_stride, outputs);
    kern_weights *w = pack(ctx, &c->layer);
    ASSERT_OK(
        kern_conv(ctx, w, &c->windows, c->src_type, c->src, src_stride, c->dst_type, dst, dst_stride, &o));
    kern_weights_destroy(ctx, w);

    const kern_scaling *s = &c->layer.options.scaling;
    char details[400];
    snprintf(details, sizeof details,
             "%" PRId64 " outputs, %" PRId64 " groups, src_type %d, src_stride %" PRId64
             ", residual_type %d%s, "
             "activation %d, weights of type %d with zero point %d%s%s%s%s",
             outputs, c->options.groups, c->src_type, c->src_stride, o.residual_type,
             c->adds_in_place ? " in place" : "", o.activation, c->layer.type, s->zero_point,
             s->zero_points ? ", zero_points" : "", s->scales ? ", scales" : "", o.bias ? ", bias" : "",
             o.integer_bias ? ", integer_bias" : "");
    assert_same_images(&c->windows, c->dst_type, dst, expected, outputs, c->dst_stride, details);
    release_guarded();
}

static void check_case(kern_context *ctx, conv_case fixed)
{
    conv_call call;
    draw_call(&call, &fixed);
    check_call(ctx, &call);
}

/* A case with random windows, which takes about so many multiplications at most. */
static conv_case small_case(kern_windows_mode mode, int64_t groups, int64_t group_channels,
                            int64_t group_outputs)
{
    enum { MOST_PRODUCTS = 200000 };
    const int64_t tap_products = groups * (group_channels + 3) * (group_outputs + 7);
    return (conv_case){.windows =
                           random_windows(mode, groups * group_channels, 20 + MOST_PRODUCTS / tap_products),
                       .groups = groups,
                       .group_outputs = group_outputs};
}

static kern_windows_mode random_mode(void)
{
    return one_in(4) ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE;
}

static const int64_t channel_counts[] = {1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 35, 64};
static const int64_t output_counts[] = {1, 3, 9, 16, 17, 32, 40, 48, 64, 65, 83};

/* ---- Random shapes ---- */

START_TEST(any_windows_match_the_reference)
{
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < COUNT(channel_counts) * COUNT(output_counts); round++)
        check_case(ctx, small_case(KERN_WINDOWS_WHOLE, 1, channel_counts[round % COUNT(channel_counts)],
                                   output_counts[round % COUNT(output_counts)]));
}
END_TEST

/* A stride beyond the taps, or one that shares a factor with the dilation, leaves outputs without a tap. */
START_TEST(transposed_windows_match_the_reference)
{
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 6 * COUNT(channel_counts); round++)
        check_case(ctx, small_case(KERN_WINDOWS_TRANSPOSED, 1, channel_counts[round % COUNT(channel_counts)],
                                   output_counts[round % COUNT(output_counts)]));
}
END_TEST

/* The groups start at every position in a strip of 16 outputs. One channel in a group makes a channel
 * multiplier. */
START_TEST(groups_match_the_reference)
{
    static const int64_t outputs[] = {1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 24, 32, 33, 70};
    static const int64_t channels[] = {1, 2, 3, 4, 6, 8, 16};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < COUNT(outputs) * COUNT(channels); round++) {
        const int64_t group_outputs = outputs[round % COUNT(outputs)];
        const int64_t groups = random_in(2, group_outputs <= 17 && one_in(2) ? 19 : 4);
        check_case(ctx, small_case(random_mode(), groups, channels[round % COUNT(channels)], group_outputs));
    }
}
END_TEST

/* A few outputs with many inputs are stored in the narrow form. The last rounds make them depthwise. */
START_TEST(narrow_weights_match_the_reference)
{
    static const int64_t channels[] = {16, 21, 30, 64, 67};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 40; round++) {
        const int64_t outputs = 1 + round % 8, groups = outputs % 2 == 0 && one_in(2) ? 2 : 1;
        conv_case c = small_case(random_mode(), groups, channels[round % 5], outputs / groups);
        if (round % 3 == 0)
            c.windows = usual_windows(1, 4, 5, c.windows.channels, 3 + round % 2, 1);
        check_case(ctx, c);
    }
    for (int64_t groups = 2; groups <= 8; groups += 2)
        check_case(ctx, (conv_case){usual_windows(1, 0, 12, groups, 301, 1), groups, .group_outputs = 1});
}
END_TEST

static const int64_t depthwise_channels[] = {2, 3, 7, 8, 15, 16, 17, 24, 32, 40, 63, 64, 65, 96, 131};

START_TEST(any_depthwise_windows_match_the_reference)
{
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 6 * COUNT(depthwise_channels); round++) {
        conv_case c =
            small_case(KERN_WINDOWS_WHOLE, depthwise_channels[round % COUNT(depthwise_channels)], 1, 1);
        c.has_awkward_samples = one_in(4);
        check_case(ctx, c);
    }
}
END_TEST

/* The windows of real networks are those that get paths of their own. */
START_TEST(usual_depthwise_windows_match_the_reference)
{
    static const int64_t taps[] = {3, 3, 5, 7};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 4 * COUNT(depthwise_channels); round++) {
        const int64_t channels = depthwise_channels[round % COUNT(depthwise_channels)];
        const int64_t samples = random_in(1, 2), height = random_in(0, 6), width = random_in(1, 19);
        check_case(ctx, (conv_case){
                            usual_windows(samples, height, width, channels, taps[round % 4], random_in(1, 2)),
                            .groups = channels, .group_outputs = 1});
    }
}
END_TEST

START_TEST(usual_windows_match_the_reference)
{
    static const struct {
        int64_t channels, taps, stride, outputs;
    } layers[] = {{3, 7, 2, 64},  {3, 3, 2, 32},  {3, 4, 4, 24},  {1, 5, 1, 20},  {16, 3, 1, 32},
                  {32, 3, 2, 16}, {64, 1, 1, 80}, {24, 1, 1, 36}, {32, 1, 2, 64}, {6, 1, 1, 530}};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 4 * COUNT(layers); round++) {
        const int i = round % COUNT(layers);
        const int64_t samples = random_in(1, 2), height = random_in(2, 5), width = random_in(2, 15);
        check_case(ctx, (conv_case){usual_windows(samples, height, width, layers[i].channels, layers[i].taps,
                                                  layers[i].stride),
                                    .groups = 1, .group_outputs = layers[i].outputs});
    }
}
END_TEST

START_TEST(enormous_steps_match_the_reference)
{
    for (int round = 0; round < 45; round++) {
        const kern_windows_mode mode = round % 3 == 0 ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE;
        const int64_t groups = round % 3 == 1 ? 3 : 1;
        check_case(NULL,
                   (conv_case){windows_with_enormous_steps(mode, 3), groups, .group_outputs = 3 / groups});
    }
}
END_TEST

/* The batches mix kinds of samples, and the reference takes one sample at a time. So this also shows that no
 * sample changes another's result. */
START_TEST(awkward_floats_match_the_reference)
{
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 60; round++) {
        conv_case c =
            small_case(random_mode(), round % 4 ? 1 : 2, channel_counts[round % 11], round % 3 ? 5 : 18);
        c.windows.samples = random_in(2, 4);
        c.src_type = KERN_F32;
        c.dst_type = round % 5 ? KERN_F32 : 0;
        c.has_awkward_samples = true;
        check_case(ctx, c);
    }
}
END_TEST

/* Each variant takes every other layer, with other options. */
START_TEST(blocks_and_threads_match_the_reference)
{
    static const struct {
        int64_t samples, height, width, channels, taps, stride, groups, outputs;
        kern_windows_mode mode;
    } layers[] = {
        {1, 45, 47, 12, 3, 1, 1, 20, KERN_WINDOWS_WHOLE},      /* many pixels in one image */
        {41, 5, 7, 16, 3, 1, 1, 24, KERN_WINDOWS_WHOLE},       /* many samples */
        {1, 3, 3, 96, 3, 1, 1, 600, KERN_WINDOWS_WHOLE},       /* many outputs, with few pixels */
        {1, 7, 9, 520, 3, 1, 1, 17, KERN_WINDOWS_WHOLE},       /* long windows */
        {1, 0, 30000, 3, 10, 5, 1, 16, KERN_WINDOWS_WHOLE},    /* one long axis */
        {2, 19, 21, 128, 1, 1, 1, 48, KERN_WINDOWS_WHOLE},     /* a plain product */
        {1, 24, 22, 64, 3, 1, 16, 64, KERN_WINDOWS_WHOLE},     /* small groups */
        {1, 20, 19, 24, 4, 2, 1, 20, KERN_WINDOWS_TRANSPOSED}, /* phases */
        {1, 41, 43, 72, 3, 1, 72, 72, KERN_WINDOWS_WHOLE},     /* depthwise: one image */
        {9, 7, 7, 1100, 3, 2, 1100, 1100, KERN_WINDOWS_WHOLE}, /* depthwise: many channels */
        {1, 0, 3000, 20, 15, 1, 20, 20, KERN_WINDOWS_WHOLE},   /* depthwise: one long axis */
        {1, 90, 101, 3, 7, 2, 1, 16, KERN_WINDOWS_WHOLE},      /* the first layer of a network */
        {1, 2, 3, 40, 4, 2, 1, 530, KERN_WINDOWS_TRANSPOSED},  /* many outputs, in phases */
        {1, 3, 3, 400, 3, 1, 10, 690, KERN_WINDOWS_WHOLE},     /* many outputs, in groups that share strips */
        {1, 3, 3, 480, 3, 1, 12, 576, KERN_WINDOWS_WHOLE},     /* many outputs, in groups of whole strips */
        {2, 27, 26, 64, 3, 1, 1, 3, KERN_WINDOWS_WHOLE},       /* narrow weights */
    };
    kern_context *ctx = use_variant(_i);
    for (int i = (_i + _i / 2) % 2; i < COUNT(layers); i += 2) {
        conv_case c = {usual_windows(layers[i].samples, layers[i].height, layers[i].width, layers[i].channels,
                                     layers[i].taps, layers[i].stride),
                       layers[i].groups, .group_outputs = layers[i].outputs / layers[i].groups};
        c.windows.mode = layers[i].mode;
        c.src_type = (i / 2 + _i / 2) % 2 ? KERN_F32 : random_byte_type();
        check_case(ctx, c);
    }
}
END_TEST

/* The driver chooses the codes of at most 1024 samples at a time. */
START_TEST(many_samples_of_floats_match_the_reference)
{
    check_case(NULL, (conv_case){usual_windows(2100, 0, 2, 2, 3, 2), .groups = 1, .group_outputs = 2,
                                 .src_type = KERN_F32, .dst_type = KERN_F32, .has_awkward_samples = true});
}
END_TEST

/* In turn 0, the upper bits of the sample's magnitudes would overflow a sum of 32 bits in each lane. In turn
 * 1, three threads search the sample, and the first finds neither end of its range. */
START_TEST(a_large_sample_of_floats_matches_the_reference)
{
    enum { CHANNELS = 16 };
    const int64_t pixels = _i == 0 ? 170000 : 14000;
    conv_call c;
    draw_call(&c, &(conv_case){usual_windows(1, 0, pixels, CHANNELS, 1, _i == 0 ? 1000 : 1), .groups = 1,
                               .group_outputs = 2, .src_type = KERN_F32, .dst_type = KERN_F32});
    char *x = guarded(4 * pixels * CHANNELS);
    fill_sample(TWO_SIDED, 1, x, pixels, CHANNELS, CHANNELS);
    ref_store(KERN_F32, x, pixels / 2 * CHANNELS, 2);
    ref_store(KERN_F32, x, pixels * CHANNELS - 1, -3);
    c.src = x;
    c.src_stride = CHANNELS;
    check_call(use_context_kind(_i == 0 ? ON_CALLER : ON_KERN_POOL), &c);
}
END_TEST

/* ---- Edges of the arithmetic ---- */

static void *small_codes(int64_t n)
{
    int8_t *codes = guarded(n);
    for (int64_t i = 0; i < n; i++)
        codes[i] = (int8_t)random_in(-6, 6);
    return codes;
}

/* Decimal scales and small codes put many results at a tie, which the documented order of the roundings then
 * decides. Random results tell two orders apart only once in about 10^5. */
START_TEST(ties_fall_as_the_formulas_say)
{
    enum { SIDE = 8, CHANNELS = 20, ELEMENTS = SIDE * SIDE * CHANNELS };
    static const float scales[] = {0.1F, 0.3F, 0.7F, 0.9F};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 32; round++) {
        const int64_t groups = round % 2 ? CHANNELS : 5, inputs = 4 * CHANNELS / groups;
        float *bias = GUARDED(float, CHANNELS), *weight_scales = GUARDED(float, CHANNELS);
        for (int j = 0; j < CHANNELS; j++) {
            bias[j] = (float)random_in(-20, 20) / 100;
            weight_scales[j] = RANDOM_OF(scales);
        }
        conv_call c = {.layer = {KERN_I8,
                                 small_codes(CHANNELS * inputs),
                                 CHANNELS,
                                 inputs,
                                 inputs,
                                 {.size = sizeof c.layer.options,
                                  .scaling = {.scale = 0.3F, .scales = round & 2 ? weight_scales : NULL}}},
                       .windows = usual_windows(1, SIDE, SIDE, CHANNELS, 2, 1),
                       .src_type = KERN_I8,
                       .dst_type = KERN_I8,
                       .src_stride = CHANNELS,
                       .dst_stride = CHANNELS,
                       .options = {.size = sizeof c.options,
                                   .groups = groups,
                                   .bias = bias,
                                   .src_qparams = &c.src_qparams,
                                   .dst_qparams = &c.dst_qparams},
                       .dst_qparams = {.scale = round & 4 ? 0.1F : 0.06F, .zero_point = 3},
                       .residual_qparams = {.scale = round & 16 ? 0.07F : 0.03F, .zero_point = -1}};
        c.src = small_codes(ELEMENTS);
        c.src_qparams.scale = RANDOM_OF(scales);
        if (round >= 8) {
            c.options.residual_type = KERN_I8;
            c.options.residual = small_codes(ELEMENTS);
            c.options.residual_stride = CHANNELS;
            c.options.residual_qparams = &c.residual_qparams;
        }
        check_call(ctx, &c);
    }
}
END_TEST

/* Every product is 255 * 255 or its negative, and a window has the most inputs that weights may have. */
START_TEST(the_largest_sums_are_exact)
{
    enum { MOST = 32768 };
    static const struct {
        int64_t taps, groups, outputs;
    } layers[] = {{4, 1, 1}, {4, 1, 9}, {MOST, 2, 2}};
    use_variant(_i);
    for (int round = 0; round < 4 * COUNT(layers); round++) {
        const int64_t taps = layers[round / 4].taps, groups = layers[round / 4].groups;
        const int64_t outputs = layers[round / 4].outputs;
        const bool has_high_codes = round & 1, has_high_weights = round & 2;
        const kern_dtype type = round % 3 ? KERN_U8 : KERN_I8;
        const int lowest = type == KERN_U8 ? 0 : -128;
        const void *src =
            memset(guarded(groups * MOST), lowest + 255 * has_high_codes, (size_t)groups * MOST);
        const void *codes =
            memset(guarded(outputs * MOST), has_high_weights ? 127 : -128, (size_t)outputs * MOST);
        const ref_layer l = {
            KERN_I8, codes, outputs,
            MOST,    MOST,  {.size = sizeof l.options, .scaling.zero_point = has_high_weights ? -128 : 127}};
        const kern_windows windows = {.size = sizeof windows,
                                      .samples = 1,
                                      .channels = groups * MOST / taps,
                                      .axis_count = 1,
                                      .axes = {{.length = taps, .taps = taps}}};
        const kern_conv_options o = {.size = sizeof o,
                                     .groups = groups,
                                     .src_qparams =
                                         &(kern_qparams){.zero_point = lowest + 255 * !has_high_codes}};
        int32_t *sums = GUARDED(int32_t, outputs);
        kern_weights *w = pack(NULL, &l);
        ASSERT_OK(kern_conv(NULL, w, &windows, type, src, 0, KERN_I32, sums, 0, &o));
        kern_weights_destroy(NULL, w);
        for (int64_t j = 0; j < outputs; j++)
            ck_assert_int_eq(sums[j], (has_high_codes == has_high_weights ? 255 : -255) * 255 * MOST);
        release_guarded();
    }
}
END_TEST

/* The sums are 0, and the product of the two scales is subnormal or 0. Odd rounds are depthwise. */
START_TEST(extreme_scales_keep_the_bias_and_the_residual)
{
    static const float scales[][2] = {{1e-20F, 1e-20F}, {1e-25F, 1e-25F}, {0.02F, 1e-37F}};
    const kern_windows windows = usual_windows(1, 0, 2, 2, 2, 1);
    const int8_t weights[] = {3, -3, 3, -3, 3, -3, 3, -3};
    for (int round = 0; round < 8 * COUNT(scales); round++) {
        const float *pair = scales[round / 8];
        const int64_t groups = 1 + round % 2;
        const ref_layer l = {
            KERN_I8,
            weights,
            2,
            4 / groups,
            0,
            {.size = sizeof l.options,
             .scaling = {.scale = pair[1], .scales = round & 2 ? (float[]){pair[1], pair[1]} : NULL}}};
        kern_conv_options o = {.size = sizeof o,
                               .groups = groups,
                               .bias = (float[]){1, -0.5F},
                               .src_qparams = &(kern_qparams){.scale = pair[0]},
                               .dst_qparams = &(kern_qparams){.scale = 0.1F, .zero_point = 10}};
        const kern_qparams residual_qparams = {.scale = 0.2F, .zero_point = 1};
        const uint8_t residual[] = {4, 0};
        if (round & 4) {
            o.residual_type = KERN_U8;
            o.residual = residual;
            o.residual_qparams = &residual_qparams;
        }
        uint8_t codes[2];
        kern_weights *w = pack(NULL, &l);
        ASSERT_OK(kern_conv(NULL, w, &windows, KERN_U8, (uint8_t[]){7, 7, 7, 7}, 0, KERN_U8, codes, 0, &o));
        kern_weights_destroy(NULL, w);
        ck_assert_int_eq(codes[0], o.residual ? 26 : 20);
        ck_assert_int_eq(codes[1], o.residual ? 3 : 5);
    }
}
END_TEST

SUITE(conv, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, any_windows_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, transposed_windows_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, groups_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, narrow_weights_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, any_depthwise_windows_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, usual_depthwise_windows_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, usual_windows_match_the_reference, 0, 2);
    tcase_add_test(tests, enormous_steps_match_the_reference);
    tcase_add_loop_test(tests, awkward_floats_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, blocks_and_threads_match_the_reference, 2 * ON_KERN_POOL, 2 * CONTEXT_KINDS);
    tcase_add_test(tests, many_samples_of_floats_match_the_reference);
    tcase_add_test(tests, ties_fall_as_the_formulas_say);
    tcase_add_loop_test(tests, the_largest_sums_are_exact, 0, 2);
    tcase_add_test(tests, extreme_scales_keep_the_bias_and_the_residual);
}

SUITE(conv_large_samples, RUN_ONCE)
{
    tcase_add_loop_test(tests, a_large_sample_of_floats_matches_the_reference, 0, 2);
}
