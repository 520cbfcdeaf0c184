/* Bad arguments to the calls of quantize.h: each is refused by name, and leaves every output untouched. */
#include "cpu/features.h"
#include "tests/support/overlaps.h"

enum { N = 8 };

static const float x[N] = {1, 2, 3, 4, 5, 6, 7, 8}, ones[N] = {1, 1, 1, 1, 1, 1, 1, 1};
static const int32_t ints[N];
static const kern_qparams good = {.scale = 1};
static const kern_channel_qparams good_channels = {.scales = ones};
static const int64_t too_long = INT64_MAX / 2, half_long = INT64_C(1) << 32;

static struct {
    float dst[4 * N], floats[N], more_floats[N];
    int32_t ints[N];
    kern_qparams params;
} out;

/* A short call takes a path of its own once the CPU is known, so each call is tried before and after that. */
#define REFUSED_AS(status, call, words)                                                                      \
    do {                                                                                                     \
        memset(&out, UNTOUCHED, sizeof out);                                                                 \
        atomic_store(&kerni_detected_features, 0);                                                           \
        ASSERT_FAILS(status, call, words);                                                                   \
        kerni_detect_cpu();                                                                                  \
        ASSERT_FAILS(status, call, words);                                                                   \
        ck_assert(is_untouched(&out, sizeof out));                                                           \
    } while (0)

#define REFUSED(call, words) REFUSED_AS(KERN_INVALID_ARGUMENT, call, words)

/* The calls that turn one array into another, behind one signature. */
enum { QUANTIZE, DEQUANTIZE, FAKE, BACKWARD, OPERATIONS };

static kern_status flat(int operation, kern_dtype type, kern_dtype code_type, const void *src, void *dst,
                        int64_t n, const kern_qparams *params)
{
    switch (operation) {
    case QUANTIZE: return kern_quantize(NULL, type, src, code_type, dst, n, params);
    case DEQUANTIZE: return kern_dequantize(NULL, code_type, src, type, dst, n, params);
    case FAKE: return kern_fake_quantize(NULL, type, src, dst, n, code_type, params);
    default: return kern_fake_quantize_backward(NULL, type, src, ones, dst, n, code_type, params);
    }
}

static kern_status by_channel(int operation, kern_dtype type, const void *src, shape s,
                              const kern_channel_qparams *params)
{
    switch (operation) {
    case QUANTIZE:
        return kern_quantize_channels(NULL, type, src, KERN_U8, out.dst, s.outer, s.channels, s.inner,
                                      params);
    case DEQUANTIZE:
        return kern_dequantize_channels(NULL, KERN_U8, src, type, out.dst, s.outer, s.channels, s.inner,
                                        params);
    case FAKE:
        return kern_fake_quantize_channels(NULL, type, src, out.dst, s.outer, s.channels, s.inner, KERN_U8,
                                           params);
    default:
        return kern_fake_quantize_backward_channels(NULL, type, src, ones, out.dst, s.outer, s.channels,
                                                    s.inner, KERN_U8, params);
    }
}

static const float bad_scales[] = {0, -0.0F, -1, NAN, INFINITY, 1e-41F, 0x1p-128F};

START_TEST(per_tensor_calls)
{
    REFUSED(flat(_i, KERN_I8, KERN_U8, x, out.dst, N, &good), "type must be f32, f16 or bf16, not i8");
    REFUSED(flat(_i, (kern_dtype)99, KERN_U8, x, out.dst, N, &good), "not an unknown type");
    REFUSED(flat(_i, KERN_F32, KERN_I64, x, out.dst, N, &good), "type must be u8, i8 or i32, not i64");
    REFUSED(flat(_i, KERN_F32, KERN_U8, NULL, out.dst, N, &good), "src must not be NULL");
    REFUSED(flat(_i, KERN_F32, KERN_U8, x, NULL, N, &good),
            _i == BACKWARD ? "src_grad must not" : "dst must not");
    REFUSED(flat(_i, KERN_F32, KERN_U8, x, out.dst, -1, &good), "n must be");
    REFUSED(flat(_i, KERN_F32, KERN_U8, x, out.dst, too_long, &good), "n must be");
    REFUSED(flat(_i, KERN_F32, KERN_U8, x, out.dst, N, NULL), "params must not be NULL");
    REFUSED(flat(_i, KERN_F32, KERN_U8, out.dst, out.dst, N, &good), "overlaps src");
    REFUSED(flat(_i, KERN_F32, KERN_I32, out.dst, (char *)(out.dst + N) - 1, N, &good), "overlaps src");
    REFUSED(flat(_i, KERN_F32, KERN_I32, (char *)(out.dst + N) - 1, out.dst, N, &good), "overlaps src");
    for (int i = 0; i < COUNT(bad_scales); i++)
        REFUSED(flat(_i, KERN_F32, KERN_U8, x, out.dst, N, &(kern_qparams){.scale = bad_scales[i]}),
                "params->scale");

    const struct {
        kern_qparams params;
        const char *words;
    } cases[] = {
        {{.scale = 1, .zero_point = -1}, "params->zero_point must be in [0, 255]"},
        {{.scale = 1, .zero_point = 256}, "params->zero_point"},
        {{.scale = 1, .zero_point = 128, .qmax = 127}, "params->zero_point must be in [0, 127]"},
        {{.scale = 1, .qmin = -1, .qmax = 5}, "params->qmin and qmax"},
        {{.scale = 1, .qmax = 256}, "params->qmin and qmax"},
        {{.scale = 1, .qmin = 9, .qmax = 5}, "params->qmin and qmax"},
        {{.scale = 1, .rounding = (kern_rounding)4}, "params->rounding"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED(flat(_i, KERN_F32, KERN_U8, x, out.dst, N, &cases[i].params), cases[i].words);

    ASSERT_OK(flat(_i, KERN_F32, KERN_I32, out.dst, out.dst + N, N, &good));
    ASSERT_OK(flat(_i, KERN_F32, KERN_U8, NULL, NULL, 0, &good));
}
END_TEST

START_TEST(per_channel_calls)
{
    const shape s = {2, 4, 1};
    REFUSED(by_channel(_i, KERN_U8, x, s, &good_channels), "type must be");
    REFUSED(by_channel(_i, KERN_F32, NULL, s, &good_channels), "src must not be NULL");
    REFUSED(by_channel(_i, KERN_F32, x, (shape){-1, 1, 1}, &good_channels), "outer must be");
    REFUSED(by_channel(_i, KERN_F32, x, (shape){1, -1, 1}, &good_channels), "channels must be");
    REFUSED(by_channel(_i, KERN_F32, x, (shape){1, 1, -1}, &good_channels), "inner must be");
    REFUSED(by_channel(_i, KERN_F32, x, (shape){half_long, 1, half_long}, &good_channels),
            "outer * channels * inner");
    REFUSED(by_channel(_i, KERN_F32, x, s, NULL), "params must not be NULL");
    REFUSED(by_channel(_i, KERN_F32, x, s, &(kern_channel_qparams){0}), "params->scales must not be NULL");
    REFUSED(by_channel(_i, KERN_F32, x, s, &(kern_channel_qparams){.scales = out.dst}),
            "overlaps params->scales");
    REFUSED(by_channel(_i, KERN_F32, x, s, &(kern_channel_qparams){.scales = ones, .qmin = 1, .qmax = 9}),
            "params->zero_points is NULL");
    for (int i = 0; i < COUNT(bad_scales); i++) {
        const kern_channel_qparams params = {.scales = (const float[]){1, 1, 1, bad_scales[i]}};
        REFUSED_AS(KERN_OUT_OF_RANGE, by_channel(_i, KERN_F32, x, s, &params), "params->scales[3]");
    }
    for (int32_t bad = -1; bad <= 256; bad += 257) {
        const kern_channel_qparams params = {.scales = ones,
                                             .zero_points = (const int32_t[]){0, 255, bad, 0}};
        REFUSED_AS(KERN_OUT_OF_RANGE, by_channel(_i, KERN_F32, x, s, &params), "params->zero_points[2]");
    }
    ASSERT_OK(by_channel(_i, KERN_F32, NULL, (shape){half_long, 0, half_long}, &(kern_channel_qparams){0}));
}
END_TEST

START_TEST(gradients)
{
    REFUSED(kern_fake_quantize_backward(NULL, KERN_F32, x, NULL, out.dst, N, KERN_U8, &good),
            "dst_grad must not be NULL");
    REFUSED(kern_fake_quantize_backward(NULL, KERN_F32, x, out.dst, out.dst, N, KERN_U8, &good),
            "src_grad overlaps dst_grad");
}
END_TEST

START_TEST(min_max)
{
    REFUSED(kern_min_max(NULL, KERN_U8, x, N, out.floats, out.more_floats), "type must be");
    REFUSED(kern_min_max(NULL, KERN_F32, NULL, N, out.floats, out.more_floats), "x must not be NULL");
    REFUSED(kern_min_max(NULL, KERN_F32, x, -1, out.floats, out.more_floats), "n must be");
    REFUSED(kern_min_max(NULL, KERN_F32, x, too_long, out.floats, out.more_floats), "n must be");
    REFUSED(kern_min_max(NULL, KERN_F32, x, N, NULL, out.more_floats), "min must not be NULL");
    REFUSED(kern_min_max(NULL, KERN_F32, x, 0, out.floats, NULL), "max must not be NULL");
    REFUSED(kern_min_max(NULL, KERN_F32, x, N, out.floats, out.floats), "min overlaps max");
    REFUSED(kern_min_max_channels(NULL, KERN_F32, out.dst, 1, 2, 4, out.floats, out.dst + 7),
            "max overlaps x");
    REFUSED(kern_min_max_channels(NULL, KERN_F32, x, half_long, half_long, 1, out.floats, out.more_floats),
            "outer * channels");
}
END_TEST

START_TEST(choosing)
{
    const float bad_ranges[][2] = {{NAN, 1},       {0, NAN}, {0, INFINITY},
                                   {-INFINITY, 0}, {2, 1},   {INFINITY, INFINITY}};
    for (int i = 0; i < COUNT(bad_ranges); i++) {
        REFUSED(kern_choose_qparams(bad_ranges[i][0], bad_ranges[i][1], KERN_U8, NULL, &out.params),
                "min and max");
        const float min[] = {0, bad_ranges[i][0]}, max[] = {1, bad_ranges[i][1]};
        ASSERT_FAILS(KERN_OUT_OF_RANGE,
                     kern_choose_qparams_channels(NULL, min, max, 2, KERN_U8, NULL, out.floats, out.ints),
                     "min[1] and max[1]");
    }
    REFUSED(kern_choose_qparams(0, 1, KERN_F32, NULL, &out.params), "code_type must be");
    const kern_choose_options too_wide = {.size = sizeof too_wide, .qmax = 1 << 24};
    REFUSED(kern_choose_qparams(0, 1, KERN_I32, &too_wide, &out.params), "must be within");
    REFUSED(kern_choose_qparams(0, 1, KERN_U8, NULL, NULL), "params must not be NULL");
    REFUSED(kern_choose_qparams_channels(NULL, x, x, -1, KERN_U8, NULL, out.floats, out.ints),
            "channels must be");
    REFUSED(kern_choose_qparams_channels(NULL, x, NULL, N, KERN_U8, NULL, out.floats, out.ints),
            "max must not be NULL");

    const size_t size = sizeof(kern_choose_options);
    const struct {
        kern_choose_options options;
        const char *words;
    } cases[] = {
        {{.size = 0}, "options->size"},
        {{.size = size, .method = (kern_choose_method)4}, "options->method"},
        {{.size = size, .scheme = (kern_scheme)2}, "options->scheme"},
        {{.size = size, .scale_form = (kern_scale_form)2}, "options->scale_form"},
        {{.size = size, .rounding = (kern_rounding)4}, "options->rounding"},
        {{.size = size, .qmax = 128}, "options->qmin and qmax"},
        {{.size = size, .qmin = 3, .qmax = 3}, "options->qmin"},
        {{.size = size, .scheme = KERN_SYMMETRIC, .qmax = 1}, "both sides"},
        {{.size = size, .method = KERN_CHOOSE_OBSERVER, .scheme = KERN_SYMMETRIC, .qmin = 1, .qmax = 99},
         "both sides"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const kern_choose_options *options = &cases[i].options;
        REFUSED(kern_choose_qparams(0, 1, KERN_I8, options, &out.params), cases[i].words);
        REFUSED(kern_choose_qparams_channels(NULL, x, x, N, KERN_I8, options, out.floats, out.ints),
                cases[i].words);
        REFUSED(kern_quantize_dynamic(NULL, KERN_F32, x, KERN_I8, out.dst, N, options, out.floats, out.ints),
                cases[i].words);
    }
}
END_TEST

START_TEST(dynamic)
{
    REFUSED(kern_quantize_dynamic(NULL, KERN_U8, x, KERN_U8, out.dst, N, NULL, out.floats, out.ints),
            "src_type must be");
    REFUSED(kern_quantize_dynamic(NULL, KERN_F32, x, KERN_F16, out.dst, N, NULL, out.floats, out.ints),
            "dst_type must be");
    REFUSED(kern_quantize_dynamic(NULL, KERN_F32, x, KERN_U8, out.dst, -1, NULL, out.floats, out.ints),
            "n must be");
    REFUSED(kern_quantize_dynamic(NULL, KERN_F32, x, KERN_U8, out.dst, N, NULL, NULL, out.ints),
            "scale must not be NULL");
    REFUSED(kern_quantize_dynamic(NULL, KERN_F32, x, KERN_U8, out.dst, N, NULL, out.floats, NULL),
            "zero_point must not be NULL");
    REFUSED(
        kern_quantize_dynamic_channels(NULL, KERN_F32, x, KERN_U8, out.dst, 1, 2, 4, NULL, out.dst, out.ints),
        "dst overlaps scales");
    REFUSED(kern_quantize_dynamic_channels(NULL, KERN_F32, NULL, KERN_U8, out.dst, 1, 2, 4, NULL, out.floats,
                                           out.ints),
            "src must not be NULL");
}
END_TEST

START_TEST(requantize)
{
    const size_t size = sizeof(kern_requantize_params);
    const kern_requantize_params fine = {.size = size, .multiplier = 1};
    REFUSED(kern_requantize(NULL, ints, KERN_F32, out.dst, 2, 4, &fine), "dst_type must be");
    REFUSED(kern_requantize(NULL, NULL, KERN_U8, out.dst, 2, 4, &fine), "src must not be NULL");
    REFUSED(kern_requantize(NULL, out.dst, KERN_U8, out.dst, 2, 4, &fine), "dst overlaps src");
    REFUSED(kern_requantize(NULL, ints, KERN_U8, out.dst, -2, 4, &fine), "rows must be");
    REFUSED(kern_requantize(NULL, ints, KERN_U8, out.dst, 2, -4, &fine), "cols must be");
    REFUSED(kern_requantize(NULL, ints, KERN_U8, out.dst, half_long, half_long, &fine), "rows * cols");
    REFUSED(kern_requantize(NULL, ints, KERN_U8, out.dst, 2, 4, NULL), "params must not be NULL");
    const struct {
        kern_requantize_params params;
        const char *words;
    } cases[] = {
        {{.multiplier = 1}, "params->size"},
        {{.size = size}, "params->multiplier"},
        {{.size = size, .multiplier = 1, .zero_point = 300}, "params->zero_point"},
        {{.size = size, .multiplier = 1, .weight_zero_points = ints}, "params->row_sums"},
        {{.size = size, .multiplier = 1, .weight_zero_point = 1}, "params->row_sums"},
        {{.size = size, .multiplier = 1, .float_bias = x, .float_bias_scale = NAN},
         "params->float_bias_scale"},
        {{.size = size, .multiplier = 1, .float_bias = out.dst}, "dst overlaps params->float_bias"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED(kern_requantize(NULL, ints, KERN_U8, out.dst, 2, 4, &cases[i].params), cases[i].words);
    const kern_requantize_params bad_column = {.size = size, .multipliers = (const float[]){1, 1, 1, -1}};
    REFUSED_AS(KERN_OUT_OF_RANGE, kern_requantize(NULL, ints, KERN_U8, out.dst, 2, 4, &bad_column),
               "params->multipliers[3]");
}
END_TEST

START_TEST(convert)
{
    REFUSED(kern_convert(NULL, KERN_I32, x, KERN_F16, out.dst, N), "src_type must be");
    REFUSED(kern_convert(NULL, KERN_F32, x, (kern_dtype)0, out.dst, N), "dst_type must be");
    REFUSED(kern_convert(NULL, KERN_F32, NULL, KERN_F16, out.dst, N), "src must not be NULL");
    REFUSED(kern_convert(NULL, KERN_F32, x, KERN_F16, out.dst, INT64_MIN), "n must be");
    REFUSED(kern_convert(NULL, KERN_F32, out.dst, KERN_F16, out.dst, N), "dst overlaps src");
}
END_TEST

/* ---- Overlaps of one byte ---- */

enum { ROWS = 5, COLS = 3 };
enum { AT_SRC, AT_DST, AT_SCALES, AT_ZERO_POINTS, AT_BIAS, AT_FLOAT_BIAS, AT_ROW_SUMS };

static kern_status quantize_columns(void *const *at)
{
    const kern_channel_qparams params = {.scales = at[AT_SCALES], .zero_points = at[AT_ZERO_POINTS]};
    return kern_quantize_channels(NULL, KERN_F16, at[AT_SRC], KERN_U8, at[AT_DST], ROWS, COLS, 1, &params);
}

START_TEST(one_shared_byte_is_an_overlap_in_quantize)
{
    const array_argument arrays[] = {
        [AT_SRC] = {.name = "src", .bytes = 2 * ROWS * COLS},
        [AT_DST] = {.name = "dst", .bytes = ROWS * COLS, .is_output = true},
        [AT_SCALES] = {.name = "params->scales", .bytes = 4 * COLS, .contents = ones},
        [AT_ZERO_POINTS] = {.name = "params->zero_points", .bytes = 4 * COLS},
    };
    check_overlaps(quantize_columns, arrays, COUNT(arrays));
}
END_TEST

static kern_status quantize_flat(void *const *at)
{
    return kern_quantize(NULL, KERN_F32, at[AT_SRC], KERN_U8, at[AT_DST], ROWS * COLS, &good);
}

static kern_status min_max_flat(void *const *at)
{
    return kern_min_max(NULL, KERN_F32, at[0], ROWS * COLS, at[1], at[2]);
}

START_TEST(one_shared_byte_is_an_overlap_in_short_calls)
{
    const array_argument of_quantize[] = {
        [AT_SRC] = {.name = "src", .bytes = 4 * ROWS * COLS},
        [AT_DST] = {.name = "dst", .bytes = ROWS * COLS, .is_output = true},
    };
    const array_argument of_min_max[] = {
        {.name = "x", .bytes = 4 * ROWS * COLS},
        {.name = "min", .bytes = 4, .is_output = true},
        {.name = "max", .bytes = 4, .is_output = true},
    };
    kerni_detect_cpu();
    check_overlaps(quantize_flat, of_quantize, COUNT(of_quantize));
    check_overlaps(min_max_flat, of_min_max, COUNT(of_min_max));
}
END_TEST

static kern_status quantize_columns_dynamically(void *const *at)
{
    return kern_quantize_dynamic_channels(NULL, KERN_F16, at[AT_SRC], KERN_U8, at[AT_DST], ROWS, COLS, 1,
                                          NULL, at[AT_SCALES], at[AT_ZERO_POINTS]);
}

START_TEST(one_shared_byte_is_an_overlap_in_dynamic)
{
    const array_argument arrays[] = {
        [AT_SRC] = {.name = "src", .bytes = 2 * ROWS * COLS},
        [AT_DST] = {.name = "dst", .bytes = ROWS * COLS, .is_output = true},
        [AT_SCALES] = {.name = "scales", .bytes = 4 * COLS, .is_output = true},
        [AT_ZERO_POINTS] = {.name = "zero_points", .bytes = 4 * COLS, .is_output = true},
    };
    check_overlaps(quantize_columns_dynamically, arrays, COUNT(arrays));
}
END_TEST

static kern_status requantize_with_all_terms(void *const *at)
{
    const kern_requantize_params params = {.size = sizeof params,
                                           .multipliers = at[AT_SCALES],
                                           .weight_zero_points = at[AT_ZERO_POINTS],
                                           .bias = at[AT_BIAS],
                                           .float_bias = at[AT_FLOAT_BIAS],
                                           .row_sums = at[AT_ROW_SUMS]};
    return kern_requantize(NULL, at[AT_SRC], KERN_U8, at[AT_DST], ROWS, COLS, &params);
}

START_TEST(one_shared_byte_is_an_overlap_in_requantize)
{
    const array_argument arrays[] = {
        [AT_SRC] = {.name = "src", .bytes = 4 * ROWS * COLS},
        [AT_DST] = {.name = "dst", .bytes = ROWS * COLS, .is_output = true},
        [AT_SCALES] = {.name = "params->multipliers", .bytes = 4 * COLS, .contents = ones},
        [AT_ZERO_POINTS] = {.name = "params->weight_zero_points", .bytes = 4 * COLS},
        [AT_BIAS] = {.name = "params->bias", .bytes = 4 * COLS},
        [AT_FLOAT_BIAS] = {.name = "params->float_bias", .bytes = 4 * COLS},
        [AT_ROW_SUMS] = {.name = "params->row_sums", .bytes = 4 * ROWS},
    };
    check_overlaps(requantize_with_all_terms, arrays, COUNT(arrays));
}
END_TEST

SUITE(quantize_arguments, RUN_ONCE)
{
    tcase_add_loop_test(tests, per_tensor_calls, 0, OPERATIONS);
    tcase_add_loop_test(tests, per_channel_calls, 0, OPERATIONS);
    tcase_add_test(tests, gradients);
    tcase_add_test(tests, min_max);
    tcase_add_test(tests, choosing);
    tcase_add_test(tests, dynamic);
    tcase_add_test(tests, requantize);
    tcase_add_test(tests, convert);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_quantize);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_short_calls);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_dynamic);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_requantize);
}
