/* Windows, convolutions and pooling: bad arguments, memory, and cases that need one tier only. */
#include "random_windows.h"
#include "tests/support/overlaps.h"

#define BAD(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)
#define WINDOWS(...) (&(kern_windows){.size = sizeof(kern_windows), __VA_ARGS__})
#define ONE_AXIS(mode_, ...)                                                                                 \
    WINDOWS(.samples = 1, .channels = 2, .axis_count = 1, .mode = (mode_), .axes = {{__VA_ARGS__}})
#define OPTIONS(...) (&(kern_conv_options){.size = sizeof(kern_conv_options), __VA_ARGS__})
#define POOL_OPTIONS(...)                                                                                    \
    (&(kern_average_pool_options){.size = sizeof(kern_average_pool_options), __VA_ARGS__})
#define QPARAMS(...) (&(kern_qparams){__VA_ARGS__})
#define POWER(n) (INT64_C(1) << (n))

static const kern_windows_mode WHOLE = KERN_WINDOWS_WHOLE, CEIL = KERN_WINDOWS_CEIL,
                               TRANSPOSED = KERN_WINDOWS_TRANSPOSED;
static const float zeros[256];
static const kern_qparams unit = {.scale = 1};

static kern_weights *pack_zeros(kern_dtype type, int64_t outputs, int64_t inputs, float scale)
{
    const kern_weights_options options = {.size = sizeof options, .scaling.scale = scale};
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(NULL, type, zeros, outputs, inputs, 0, &options, &w));
    return w;
}

/* ---- Shapes ---- */

/* The expected lengths are worked out from window.h, and not by the reference. */
START_TEST(each_mode_gives_its_length)
{
    const struct {
        kern_windows_mode mode;
        kern_axis axis;
        int64_t length;
    } cases[] = {
        {WHOLE, {.length = 224, .taps = 7, .stride = 2, .padding_before = 3, .padding_after = 3}, 112},
        {WHOLE, {.length = 10, .taps = 3, .dilation = 4, .padding_after = 1}, 3},
        {WHOLE, {.length = 1, .taps = 1, .padding_before = 5}, 6},
        {WHOLE, {.length = POWER(56), .taps = 2, .stride = 2}, POWER(55)},
        {WHOLE, {.length = 6, .taps = 3, .stride = 2}, 2},
        {CEIL, {.length = 6, .taps = 3, .stride = 2}, 3},
        {CEIL, {.length = 2, .taps = 3, .stride = 2}, 1},
        {CEIL,
         {.length = 3, .taps = 2, .stride = 2, .padding_before = 1, .padding_after = 1},
         2}, /* one is dropped */
        {TRANSPOSED, {.length = 7, .taps = 4, .stride = 2, .padding_before = 1, .padding_after = 1}, 14},
        {TRANSPOSED, {.length = 2, .taps = 2, .dilation = 3, .output_padding = 2}, 7},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        int64_t *length = GUARDED(int64_t, 1);
        ASSERT_OK(kern_windows_output_shape(
            WINDOWS(.channels = 1, .axis_count = 1, .mode = cases[i].mode, .axes = {cases[i].axis}), length));
        ck_assert_int_eq(*length, cases[i].length);
    }
}
END_TEST

START_TEST(random_axes_give_the_lengths_of_the_reference)
{
    for (int round = 0; round < 600; round++) {
        kern_windows w = random_windows((kern_windows_mode)(round % 3), 1, INT64_MAX);
        w.axes[0].length = random_in(1, w.axes[0].length); /* which may leave no output */
        int64_t lengths[KERN_MOST_AXES] = {0};
        const bool has_outputs = ref_output_length(&w.axes[0], w.mode) > 0;
        if ((kern_windows_output_shape(&w, lengths) == KERN_OK) != has_outputs)
            ck_abort_msg("round %d gives the wrong status: %s", round, kern_last_error());
        for (int i = 0; i < KERN_MOST_AXES; i++)
            if (lengths[i] != (has_outputs && i < w.axis_count ? ref_output_length(&w.axes[i], w.mode) : 0))
                ck_abort_msg("round %d gives axis %d a length of %" PRId64, round, i, lengths[i]);
    }
}
END_TEST

/* Every call that takes windows must refuse these, and write nothing. */
static void assert_windows_are_refused(const kern_windows *windows, const char *words)
{
    int64_t *out = GUARDED(int64_t, 4);
    kern_weights *w = pack_zeros(KERN_I8, 2, 2, 1);
    BAD(kern_windows_output_shape(windows, out), words);
    BAD(kern_conv(NULL, w, windows, KERN_F32, zeros, 0, KERN_F32, out, 0, NULL), words);
    BAD(kern_max_pool(NULL, windows, KERN_U8, zeros, 0, out, 0), words);
    BAD(kern_average_pool(NULL, windows, KERN_U8, zeros, 0, KERN_F32, out, 0,
                          POOL_OPTIONS(.src_qparams = &unit)),
        words);
    ck_assert(is_untouched(out, 32));
    kern_weights_destroy(NULL, w);
}

START_TEST(bad_axes_are_refused)
{
    const struct {
        kern_windows_mode mode;
        kern_axis axis;
        const char *words;
    } cases[] = {
        {WHOLE, {.length = 0, .taps = 1}, "windows->axes[1].length must be in [1, 2^56], not 0"},
        {WHOLE, {.length = POWER(56) + 1, .taps = 1}, "length must be in"},
        {WHOLE, {.length = 1, .taps = 0}, "windows->axes[1].taps must be in [1, 2^31), not 0"},
        {WHOLE, {.length = POWER(40), .taps = POWER(31)}, "taps must be in"},
        {WHOLE, {.length = 1, .taps = 1, .stride = -1}, "stride must be in [0, 2^31), not -1"},
        {WHOLE, {.length = 1, .taps = 1, .stride = POWER(31)}, "stride must be in"},
        {WHOLE, {.length = 1, .taps = 1, .dilation = -1}, "dilation must be in"},
        {WHOLE, {.length = 1, .taps = 1, .dilation = POWER(31)}, "dilation must be in"},
        {WHOLE, {.length = 9, .taps = 1, .padding_before = -1}, "padding_before must be in"},
        {WHOLE, {.length = 9, .taps = 1, .padding_before = POWER(31)}, "padding_before must be in"},
        {WHOLE, {.length = 9, .taps = 1, .padding_after = -1}, "padding_after must be in"},
        {WHOLE, {.length = 9, .taps = 1, .padding_after = INT64_MAX}, "padding_after must be in"},
        {WHOLE,
         {.length = 9, .taps = 1, .stride = 2, .output_padding = 1},
         "output_padding must be 0 unless"},
        {WHOLE,
         {.length = 2, .taps = 3, .dilation = 2, .padding_after = 2},
         "taps span 5 pixels, but the padded image has only 4"},
        {CEIL, {.length = 1, .taps = 3, .stride = 2}, "taps span 3 pixels"},
        {WHOLE, {.length = POWER(56), .taps = POWER(30), .dilation = POWER(30)}, "span more than 2^56"},
        {TRANSPOSED, {.length = 9, .taps = 1, .output_padding = 1}, "output_padding must be in [0, 1)"},
        {TRANSPOSED,
         {.length = 9, .taps = 1, .stride = 2, .dilation = 3, .output_padding = 3},
         "output_padding must be in [0, 3)"},
        {TRANSPOSED,
         {.length = 9, .taps = 1, .stride = 2, .output_padding = -1},
         "output_padding must be in"},
        {TRANSPOSED,
         {.length = 2, .taps = 2, .padding_before = 1, .padding_after = 2},
         "crop 3 of only 3 outputs"},
        {TRANSPOSED,
         {.length = POWER(56), .taps = 1, .stride = POWER(30)},
         "length times stride exceeds 2^56"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        assert_windows_are_refused(WINDOWS(.samples = 1, .channels = 2, .axis_count = 2,
                                           .mode = cases[i].mode,
                                           .axes = {{.length = 1, .taps = 1}, cases[i].axis}),
                                   cases[i].words);
}
END_TEST

START_TEST(bad_windows_are_refused)
{
    const kern_axis one = {.length = 1, .taps = 1}, wide = {.length = POWER(29), .taps = 1};
    const kern_axis padded = {.length = 1, .taps = 1, .padding_after = POWER(29)};
    const kern_axis many_taps = {.length = 1, .taps = POWER(29), .padding_after = POWER(29)};
    assert_windows_are_refused(NULL, "windows must not be NULL");
    assert_windows_are_refused(&(kern_windows){.channels = 2, .axis_count = 1, .axes = {one}},
                               "windows->size");
    assert_windows_are_refused(WINDOWS(.samples = -1, .channels = 2, .axis_count = 1, .axes = {one}),
                               "windows->samples must not be negative");
    assert_windows_are_refused(WINDOWS(.channels = 0, .axis_count = 1, .axes = {one}), "windows->channels");
    assert_windows_are_refused(WINDOWS(.channels = POWER(57), .axis_count = 1, .axes = {one}),
                               "windows->channels");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 0),
                               "axis_count must be 1, 2 or 3, not 0");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 4, .axes = {one, one, one}),
                               "axis_count");
    assert_windows_are_refused(ONE_AXIS(3, .length = 1, .taps = 1), "windows->mode is unknown: 3");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 1, .axes = {one, {0}, one}),
                               "windows->axes[2] must be all 0");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 2, .axes = {wide, wide}),
                               "more than 2^56 pixels");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 2, .axes = {padded, padded}),
                               "more than 2^56 pixels");
    assert_windows_are_refused(WINDOWS(.channels = 2, .axis_count = 2, .axes = {many_taps, many_taps}),
                               "more than 2^56 taps");
    assert_windows_are_refused(WINDOWS(.samples = POWER(28), .channels = 2, .axis_count = 1, .axes = {wide}),
                               "windows->samples is too large");
    BAD(kern_windows_output_shape(ONE_AXIS(WHOLE, .length = 1, .taps = 1), NULL), "lengths must not be NULL");
}
END_TEST

/* ---- Convolutions ---- */

START_TEST(conv_refuses_weights_that_do_not_fit)
{
    kern_weights *codes = pack_zeros(KERN_I8, 3, 4, 1), *unscaled = pack_zeros(KERN_I8, 3, 4, 0);
    kern_weights *floats = pack_zeros(KERN_F32, 3, 4, 0), *grouped = NULL;
    const kern_weights_options in_groups = {.size = sizeof in_groups, .bits = 8};
    ASSERT_OK(kern_weights_pack(NULL, KERN_F32, zeros, 3, 4, 0, &in_groups, &grouped));
    float *dst = GUARDED(float, 9);
#define CONV(w, mode, taps_, options)                                                                        \
    kern_conv(NULL, w, ONE_AXIS(mode, .length = 3, .taps = (taps_)), KERN_F32, zeros, 0, KERN_F32, dst, 0,   \
              options)
    BAD(CONV(NULL, WHOLE, 2, NULL), "weights must not be NULL");
    BAD(CONV(floats, WHOLE, 2, NULL), "weights must have been packed from i8 or u8");
    BAD(CONV(grouped, WHOLE, 2, NULL), "weights must have been packed from i8 or u8");
    BAD(CONV(unscaled, WHOLE, 2, NULL), "no scale");
    BAD(CONV(codes, WHOLE, 3, NULL), "weights have 4 inputs, but a window has 3 taps of 2 channels");
    BAD(CONV(codes, WHOLE, 2, OPTIONS(.groups = 2)),
        "options->groups must divide the 2 channels and the 3 outputs");
    BAD(CONV(codes, WHOLE, 2, OPTIONS(.groups = 3)), "options->groups must divide");
    BAD(CONV(codes, WHOLE, 2, OPTIONS(.groups = -1)), "options->groups must divide");
    BAD(CONV(codes, CEIL, 2, NULL), "windows->mode must not be KERN_WINDOWS_CEIL");
#undef CONV
    ck_assert(is_untouched(dst, 36));
    kern_weights_destroy(NULL, codes);
    kern_weights_destroy(NULL, unscaled);
    kern_weights_destroy(NULL, floats);
    kern_weights_destroy(NULL, grouped);
}
END_TEST

START_TEST(conv_refuses_bad_types_and_options)
{
    kern_weights *w = pack_zeros(KERN_I8, 2, 4, 1);
    const kern_windows *windows = ONE_AXIS(WHOLE, .length = 3, .taps = 2);
    float *dst = GUARDED(float, 4);
#define CONV(src_type, dst_type, ...)                                                                        \
    kern_conv(NULL, w, windows, src_type, zeros, 0, dst_type, dst, 0, OPTIONS(__VA_ARGS__))
#define FLOATS(...) CONV(KERN_F32, KERN_F32, __VA_ARGS__)
#define SUMS(...) CONV(KERN_U8, KERN_I32, .src_qparams = &unit, __VA_ARGS__)
#define RESIDUAL(type) .residual = zeros, .residual_type = (type)
    BAD(CONV(KERN_F16, KERN_F32, .groups = 1), "src_type must be f32, u8 or i8, not f16");
    BAD(CONV(KERN_F32, KERN_I32, .groups = 1), "dst_type must be f32, u8 or i8 for a src of f32, not i32");
    BAD(CONV(KERN_U8, KERN_BF16, .src_qparams = &unit), "dst_type must be f32, u8, i8 or i32, not bf16");
    BAD(kern_conv(NULL, w, windows, KERN_F32, zeros, 0, KERN_F32, dst, 0, &(kern_conv_options){0}),
        "options->size");
    BAD(FLOATS(.activation = 5), "options->activation is unknown: 5");
    BAD(FLOATS(.integer_bias = (int32_t[2]){0}), "options->integer_bias must be NULL");
    BAD(SUMS(.activation = KERN_ACTIVATION_GELU), "none or ReLU");
    BAD(SUMS(.bias = zeros), "options->bias must be NULL");
    BAD(SUMS(RESIDUAL(KERN_F32)), "options->residual must be NULL");

    BAD(CONV(KERN_U8, KERN_F32, .src_qparams = NULL), "options->src_qparams must not be NULL");
    BAD(FLOATS(.src_qparams = &unit), "options->src_qparams must be NULL");
    BAD(CONV(KERN_U8, KERN_F32, .src_qparams = QPARAMS(.scale = 0)), "options->src_qparams->scale");
    BAD(CONV(KERN_U8, KERN_I32, .src_qparams = QPARAMS(.scale = 1, .zero_point = -1)),
        "options->src_qparams->zero_point");
    BAD(CONV(KERN_F32, KERN_U8, .dst_qparams = NULL), "options->dst_qparams must not be NULL");
    BAD(FLOATS(.dst_qparams = &unit), "options->dst_qparams must be NULL");
    BAD(CONV(KERN_F32, KERN_U8, .dst_qparams = QPARAMS(.scale = NAN)), "options->dst_qparams->scale");
    BAD(CONV(KERN_F32, KERN_I8, .dst_qparams = QPARAMS(.scale = 1, .zero_point = 128)),
        "options->dst_qparams->zero_point");
    BAD(CONV(KERN_F32, KERN_I8, .dst_qparams = QPARAMS(.scale = 1, .qmax = 255)), "qmax");

    BAD(FLOATS(RESIDUAL(0)), "options->residual_type must be f32, u8 or i8");
    BAD(FLOATS(RESIDUAL(KERN_I32)), "options->residual_type must be f32, u8 or i8, not i32");
    BAD(FLOATS(.residual_type = KERN_F32), "options->residual must not be NULL");
    BAD(FLOATS(.residual_stride = 2), "options->residual_stride must be 0 without a residual");
    BAD(FLOATS(RESIDUAL(KERN_F32), .residual_stride = 1), "options->residual_stride must be 0 or at least");
    BAD(FLOATS(RESIDUAL(KERN_U8)), "options->residual_qparams must not be NULL");
    BAD(FLOATS(RESIDUAL(KERN_F32), .residual_qparams = &unit), "options->residual_qparams must be NULL");
    BAD(FLOATS(.residual_qparams = &unit), "options->residual_qparams must be NULL");
    BAD(FLOATS(RESIDUAL(KERN_I8), .residual_qparams = QPARAMS(.scale = -1)),
        "options->residual_qparams->scale");

    const kern_qparams *dividing = QPARAMS(.scale = 1, .rounding = KERN_DIVIDE_THEN_ROUND);
    ASSERT_FAILS(KERN_UNSUPPORTED, CONV(KERN_U8, KERN_F32, .src_qparams = dividing), "src_qparams->rounding");
    ASSERT_FAILS(KERN_UNSUPPORTED, CONV(KERN_F32, KERN_U8, .dst_qparams = dividing), "dst_qparams->rounding");
    ASSERT_FAILS(KERN_UNSUPPORTED, FLOATS(RESIDUAL(KERN_U8), .residual_qparams = dividing),
                 "residual_qparams->rounding");
#undef CONV
    ck_assert(is_untouched(dst, 16));
    kern_weights_destroy(NULL, w);
}
END_TEST

START_TEST(conv_refuses_bad_arrays)
{
    kern_weights *w = pack_zeros(KERN_I8, 2, 4, 1);
    kern_weights_info info = {.size = sizeof info};
    ASSERT_OK(kern_weights_describe(w, &info));
    kern_windows windows = *ONE_AXIS(WHOLE, .length = 3, .taps = 2);
    float *dst = GUARDED(float, 8);
#define CONV(src, src_stride, dst, dst_stride, options)                                                      \
    kern_conv(NULL, w, &windows, KERN_F32, src, src_stride, KERN_F32, dst, dst_stride, options)
    BAD(CONV(NULL, 0, dst, 0, NULL), "src must not be NULL");
    BAD(CONV(zeros, 0, NULL, 0, NULL), "dst must not be NULL");
    BAD(CONV(zeros, 1, dst, 0, NULL), "src_stride must be 0 or at least");
    BAD(CONV(zeros, 0, dst, -2, NULL), "dst_stride must be 0 or at least");
    BAD(CONV(zeros, POWER(55), dst, 0, NULL), "src is too large");
    BAD(CONV(zeros, 0, dst, POWER(56), NULL), "dst is too large");
    BAD(CONV(dst, 0, dst, 0, NULL), "dst overlaps src");
    BAD(CONV(zeros, 0, (void *)info.data, 0, NULL), "dst overlaps weights");

    /* The residual may be dst, but only with dst's type and stride. */
    BAD(CONV(zeros, 0, dst, 0, OPTIONS(.residual = dst, .residual_type = KERN_F32, .residual_stride = 3)),
        "dst overlaps options->residual");
    BAD(CONV(zeros, 0, dst, 0,
             OPTIONS(.residual = dst, .residual_type = KERN_U8, .residual_stride = 8,
                     .residual_qparams = &unit)),
        "dst overlaps options->residual");
    windows.samples = 0;
    ASSERT_OK(CONV(NULL, 0, NULL, 0, NULL));
    ASSERT_OK(CONV(zeros, 0, dst, 0, NULL));
#undef CONV
    ck_assert(is_untouched(dst, 32));
    kern_weights_destroy(NULL, w);
}
END_TEST

/* ---- Pooling ---- */

START_TEST(pooling_refuses_bad_arguments)
{
    kern_windows windows = *ONE_AXIS(WHOLE, .length = 3, .taps = 2);
    const kern_average_pool_options *usual = POOL_OPTIONS(.src_qparams = &unit);
    float *dst = GUARDED(float, 4);
#define BOTH_ARE_BAD(windows, type, src, src_stride, dst, dst_stride, words)                                 \
    BAD(kern_max_pool(NULL, windows, type, src, src_stride, dst, dst_stride), words);                        \
    BAD(kern_average_pool(NULL, windows, type, src, src_stride, KERN_F32, dst, dst_stride, usual), words)
    BOTH_ARE_BAD(ONE_AXIS(TRANSPOSED, .length = 1, .taps = 1), KERN_U8, zeros, 0, dst, 0,
                 "must not be KERN_WINDOWS_TRANSPOSED");
    BOTH_ARE_BAD(&windows, KERN_F32, zeros, 0, dst, 0, "type must be u8 or i8, not f32");
    BOTH_ARE_BAD(&windows, KERN_U8, NULL, 0, dst, 0, "src must not be NULL");
    BOTH_ARE_BAD(&windows, KERN_U8, zeros, 0, NULL, 0, "dst must not be NULL");
    BOTH_ARE_BAD(&windows, KERN_U8, zeros, 1, dst, 0, "src_stride must be 0 or at least");
    BOTH_ARE_BAD(&windows, KERN_U8, zeros, 0, dst, 1, "dst_stride must be 0 or at least");
    BOTH_ARE_BAD(&windows, KERN_U8, zeros, POWER(55), dst, 0, "src is too large");
    BOTH_ARE_BAD(&windows, KERN_U8, zeros, 0, dst, POWER(56), "dst is too large");

#define AVERAGE(dst_type, options)                                                                           \
    kern_average_pool(NULL, &windows, KERN_I8, zeros, 0, dst_type, dst, 0, options)
#define WITH(...) POOL_OPTIONS(.src_qparams = &unit, __VA_ARGS__)
    BAD(AVERAGE(KERN_I32, usual), "dst_type must be f32, u8 or i8, not i32");
    BAD(AVERAGE(KERN_F32, NULL), "must not be NULL");
    BAD(AVERAGE(KERN_F32, &(kern_average_pool_options){.src_qparams = &unit}), "options->size");
    BAD(AVERAGE(KERN_F32, POOL_OPTIONS(.src_qparams = NULL)), "options->src_qparams must not be NULL");
    BAD(AVERAGE(KERN_F32, POOL_OPTIONS(.src_qparams = QPARAMS(.scale = 0))), "options->src_qparams->scale");
    BAD(AVERAGE(KERN_F32, POOL_OPTIONS(.src_qparams = QPARAMS(.scale = 1, .zero_point = 128))),
        "options->src_qparams->zero_point");
    BAD(AVERAGE(KERN_U8, usual), "options->dst_qparams must not be NULL");
    BAD(AVERAGE(KERN_F32, WITH(.dst_qparams = &unit)), "options->dst_qparams must be NULL");
    BAD(AVERAGE(KERN_U8, WITH(.dst_qparams = QPARAMS(.scale = INFINITY))), "options->dst_qparams->scale");
    BAD(AVERAGE(KERN_F32, WITH(.counts_padding = 2)), "options->counts_padding");
    ASSERT_FAILS(KERN_UNSUPPORTED, AVERAGE(KERN_F32, WITH(.reserved = 1)), "reserved");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 AVERAGE(KERN_U8, WITH(.dst_qparams = QPARAMS(.scale = 1, .rounding = KERN_FMA_THEN_ROUND))),
                 "rounding");
    windows.axes[0] = (kern_axis){.length = 1, .taps = POWER(23) + 1, .padding_after = POWER(23)};
    BAD(AVERAGE(KERN_F32, usual), "taps");

    windows = *WINDOWS(.samples = 0, .channels = 2, .axis_count = 1, .axes = {{.length = 3, .taps = 2}});
    ASSERT_OK(kern_max_pool(NULL, &windows, KERN_U8, NULL, 0, NULL, 0));
    ASSERT_OK(AVERAGE(KERN_F32, usual));
    ck_assert(is_untouched(dst, 16));
}
END_TEST

/* The window has the most taps that it may, each of them as far as a code can be from its zero point. */
START_TEST(the_largest_sum_of_a_pool_is_exact)
{
    const kern_windows *windows =
        WINDOWS(.samples = 1, .channels = 1, .axis_count = 2,
                .axes = {{.length = 1 << 11, .taps = 1 << 11}, {.length = 1 << 12, .taps = 1 << 12}});
    float mean = 0;
    ASSERT_OK(kern_average_pool(NULL, windows, KERN_U8, sparse_zeros(1 << 23), 0, KERN_F32, &mean, 0,
                                POOL_OPTIONS(.src_qparams = QPARAMS(.scale = 2, .zero_point = 255))));
    ck_assert_float_eq(mean, -510);
}
END_TEST

/* ---- Overlaps of one byte ---- */

enum {
    SAMPLES = 2,
    LENGTH = 4,
    OUTPUT_LENGTH = 3,
    CHANNELS = 2,
    OUTPUTS = 3,
    STRIDE = 5,
    RESIDUAL_STRIDE = 4
};
enum { AT_SRC, AT_DST, AT_RESIDUAL, AT_BIAS, AT_INTEGER_BIAS };

static const kern_windows overlap_windows = {.size = sizeof overlap_windows,
                                             .samples = SAMPLES,
                                             .channels = CHANNELS,
                                             .axis_count = 1,
                                             .axes = {{.length = LENGTH, .taps = 2}}};

static kern_status conv_with_all_options(void *const *at)
{
    kern_weights *w = pack_zeros(KERN_I8, OUTPUTS, 2 * CHANNELS, 1);
    const kern_conv_options *options =
        OPTIONS(.bias = at[AT_BIAS], .integer_bias = at[AT_INTEGER_BIAS], .src_qparams = &unit,
                .residual_type = KERN_I8, .residual = at[AT_RESIDUAL], .residual_stride = RESIDUAL_STRIDE,
                .residual_qparams = &unit);
    const kern_status status = kern_conv(NULL, w, &overlap_windows, KERN_U8, at[AT_SRC], STRIDE, KERN_F32,
                                         at[AT_DST], STRIDE, options);
    kern_weights_destroy(NULL, w);
    return status;
}

static kern_status max_pool(void *const *at)
{
    return kern_max_pool(NULL, &overlap_windows, KERN_U8, at[AT_SRC], STRIDE, at[AT_DST], STRIDE);
}

static kern_status average_pool(void *const *at)
{
    return kern_average_pool(NULL, &overlap_windows, KERN_U8, at[AT_SRC], STRIDE, KERN_F32, at[AT_DST],
                             STRIDE, POOL_OPTIONS(.src_qparams = &unit));
}

START_TEST(one_shared_byte_is_an_overlap)
{
    const int64_t pixels = SAMPLES * OUTPUT_LENGTH;
    array_argument arrays[] = {
        [AT_SRC] = {.name = "src", .bytes = extent_of(KERN_U8, SAMPLES * LENGTH, CHANNELS, STRIDE)},
        [AT_DST] = {.name = "dst", .bytes = extent_of(KERN_F32, pixels, OUTPUTS, STRIDE), .is_output = true},
        [AT_RESIDUAL] = {.name = "options->residual",
                         .bytes = extent_of(KERN_I8, pixels, OUTPUTS, RESIDUAL_STRIDE)},
        [AT_BIAS] = {.name = "options->bias", .bytes = 4 * OUTPUTS},
        [AT_INTEGER_BIAS] = {.name = "options->integer_bias", .bytes = 4 * OUTPUTS},
    };
    check_overlaps(conv_with_all_options, arrays, COUNT(arrays));
    arrays[AT_DST].bytes = extent_of(KERN_F32, pixels, CHANNELS, STRIDE);
    check_overlaps(average_pool, arrays, 2);
    arrays[AT_DST].bytes = extent_of(KERN_U8, pixels, CHANNELS, STRIDE);
    check_overlaps(max_pool, arrays, 2);
}
END_TEST

/* ---- Scratch ---- */

typedef struct scratch_case {
    kern_dtype src_type;
    int32_t groups; /* or 0 for pooling */
    kern_windows_mode mode;
} scratch_case;

/* The bytes that a new context allocates for a layer of 8 channels, with 3 taps on each axis. */
static int64_t scratch_bytes(scratch_case c, int64_t samples, int64_t height, int64_t width)
{
    kern_windows windows = usual_windows(samples, height, width, 8, 3, 2);
    windows.mode = c.mode;
    const void *src = sparse_zeros(4 * 8 * samples * ref_input_pixels(&windows));
    void *dst = sparse_zeros(8 * samples * ref_output_pixels(&windows));
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    if (c.groups == 0) {
        ASSERT_OK(kern_max_pool(ctx, &windows, KERN_U8, src, 0, dst, 0));
        ASSERT_OK(kern_average_pool(ctx, &windows, KERN_U8, src, 0, KERN_U8, dst, 0,
                                    POOL_OPTIONS(.src_qparams = &unit, .dst_qparams = &unit)));
    } else {
        kern_weights *w = pack_zeros(KERN_I8, 8, ref_taps(&windows) * 8 / c.groups, 1);
        ASSERT_OK(kern_conv(ctx, w, &windows, c.src_type, src, 0, KERN_U8, dst, 0,
                            OPTIONS(.groups = c.groups, .src_qparams = c.src_type == KERN_U8 ? &unit : NULL,
                                    .dst_qparams = &unit)));
        kern_weights_destroy(NULL, w);
    }
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
    return counts.bytes;
}

/* Each batch has about 130,000 pixels, whose codes take 1 MB. Three threads together must need much less,
 * wherever the pixels lie: in one line, a few long ones, one column, or many samples. */
START_TEST(scratch_does_not_grow_with_the_image)
{
    const scratch_case cases[] = {{KERN_U8, 1, WHOLE}, {KERN_F32, 1, WHOLE}, {KERN_U8, 2, TRANSPOSED},
                                  {KERN_U8, 8, WHOLE}, {KERN_F32, 8, WHOLE}, {KERN_U8, 0, WHOLE}};
    static const int64_t batches[][3] = {{1, 0, 1 << 17}, {1, 3, 44000}, {1, 1 << 17, 1}, {1 << 15, 2, 2}};
    for (int i = 0; i < COUNT(batches); i++)
        ck_assert_int_le(scratch_bytes(cases[_i], batches[i][0], batches[i][1], batches[i][2]), 300000);
}
END_TEST

START_TEST(scratch_may_fail_and_is_kept)
{
    const kern_windows windows = usual_windows(1, 5, 5, 4, 3, 1);
    kern_weights *w = pack_zeros(KERN_I8, 4, 36, 1);
    const void *src = sparse_zeros(400);
    float *dst = GUARDED(float, 100);
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    counts.fail_at = 1;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_conv(ctx, w, &windows, KERN_F32, src, 0, KERN_F32, dst, 0, NULL),
                 "allocate");
    ck_assert(is_untouched(dst, 400));
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(kern_conv(ctx, w, &windows, KERN_F32, src, 0, KERN_F32, dst, 0, NULL));
        ck_assert_int_eq(counts.calls, 2);
    }
    kern_weights_destroy(NULL, w);
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
}
END_TEST

SUITE(conv_arguments, RUN_ONCE)
{
    tcase_add_test(tests, each_mode_gives_its_length);
    tcase_add_test(tests, random_axes_give_the_lengths_of_the_reference);
    tcase_add_test(tests, bad_axes_are_refused);
    tcase_add_test(tests, bad_windows_are_refused);
    tcase_add_test(tests, conv_refuses_weights_that_do_not_fit);
    tcase_add_test(tests, conv_refuses_bad_types_and_options);
    tcase_add_test(tests, conv_refuses_bad_arrays);
    tcase_add_test(tests, pooling_refuses_bad_arguments);
    tcase_add_test(tests, the_largest_sum_of_a_pool_is_exact);
    tcase_add_test(tests, one_shared_byte_is_an_overlap);
    tcase_add_loop_test(tests, scratch_does_not_grow_with_the_image, 0, 6);
    tcase_add_test(tests, scratch_may_fail_and_is_kept);
}
