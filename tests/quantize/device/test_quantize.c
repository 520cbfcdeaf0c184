/* The operations on single elements: quantizing and its relatives, requantizing, and converting. */
#include "tests/support/device/device.h"

static kern_channel_qparams params_on_device(kern_context *ctx, const quantize_case *p)
{
    kern_channel_qparams params = p->channel_params;
    params.scales = TYPED_ON_DEVICE(ctx, INPUT, params.scales, p->s.channels);
    params.zero_points = TYPED_ON_DEVICE(ctx, INPUT, params.zero_points, p->s.channels);
    return params;
}

static kern_status quantize(kern_context *ctx, const quantize_case *p)
{
    const shape s = p->s;
    const void *x = ON_DEVICE(ctx, INPUT, p->type, p->x, elements_of(s));
    void *codes = ON_DEVICE(ctx, OUTPUT, p->code_type, p->codes, elements_of(s));
    if (p->per_tensor)
        return kern_quantize(ctx, p->type, x, p->code_type, codes, elements_of(s), &p->params);
    const kern_channel_qparams params = params_on_device(ctx, p);
    return kern_quantize_channels(ctx, p->type, x, p->code_type, codes, s.outer, s.channels, s.inner,
                                  &params);
}

static kern_status dequantize(kern_context *ctx, const quantize_case *p)
{
    const shape s = p->s;
    const void *codes = ON_DEVICE(ctx, INPUT, p->code_type, p->codes, elements_of(s));
    void *values = ON_DEVICE(ctx, OUTPUT, p->type, p->values, elements_of(s));
    if (p->per_tensor)
        return kern_dequantize(ctx, p->code_type, codes, p->type, values, elements_of(s), &p->params);
    const kern_channel_qparams params = params_on_device(ctx, p);
    return kern_dequantize_channels(ctx, p->code_type, codes, p->type, values, s.outer, s.channels, s.inner,
                                    &params);
}

static kern_status fake_quantize(kern_context *ctx, const quantize_case *p)
{
    const shape s = p->s;
    const void *x = ON_DEVICE(ctx, INPUT, p->type, p->x, elements_of(s));
    void *values = ON_DEVICE(ctx, OUTPUT, p->type, p->values, elements_of(s));
    if (p->per_tensor)
        return kern_fake_quantize(ctx, p->type, x, values, elements_of(s), p->code_type, &p->params);
    const kern_channel_qparams params = params_on_device(ctx, p);
    return kern_fake_quantize_channels(ctx, p->type, x, values, s.outer, s.channels, s.inner, p->code_type,
                                       &params);
}

static kern_status fake_backward(kern_context *ctx, const quantize_case *p)
{
    const shape s = p->s;
    const void *x = ON_DEVICE(ctx, INPUT, p->type, p->x, elements_of(s));
    const void *gradient = ON_DEVICE(ctx, INPUT, p->type, p->gradient, elements_of(s));
    void *passed = ON_DEVICE(ctx, OUTPUT, p->type, p->passed_gradient, elements_of(s));
    if (p->per_tensor)
        return kern_fake_quantize_backward(ctx, p->type, x, gradient, passed, elements_of(s), p->code_type,
                                           &p->params);
    const kern_channel_qparams params = params_on_device(ctx, p);
    return kern_fake_quantize_backward_channels(ctx, p->type, x, gradient, passed, s.outer, s.channels,
                                                s.inner, p->code_type, &params);
}

static const struct {
    const char *name;
    kern_status (*call)(kern_context *ctx, const quantize_case *p);
} operations[] = {{"quantize", quantize},
                  {"dequantize", dequantize},
                  {"fake quantize", fake_quantize},
                  {"fake backward", fake_backward}};

void check_quantize(quantize_case p)
{
    for (int i = 0; i < COUNT(operations); i++) {
        ASSERT_OK(operations[i].call(device, &p));
        check_device_copies("%s, types %d and %d, rounding %d, " SHAPE_FORMAT, operations[i].name, p.type,
                            p.code_type, p.params.rounding, SHAPE_FIELDS(p.s));
    }
    release_device_copies();
}

START_TEST(takes_every_type_and_rounding)
{
    for (int round = 0; round < 48 * EFFORT; round++) {
        const kern_dtype code_type = code_types[round % 3];
        const bool per_tensor = round / 12 % 2 == 0;
        const shape per_channel[] = {{2, random_in(2, 4), random_in(30, 90)},
                                     {random_in(2, 20), random_in(2, 40), 1},
                                     {2, 3, 64},
                                     {3, random_in(2, 30), random_in(2, 7)}};
        const shape s = per_tensor ? (shape){1, 1, random_in(1, 700)} : RANDOM_OF(per_channel);
        kern_qparams params = random_qparams(code_type);
        params.rounding = (kern_rounding)(round % 4);
        quantize_case p = random_quantize_case(float_types[_i], code_type, s, params);
        p.per_tensor = per_tensor;
        align_device_copies(round / 24 % 2 ? ANY_ALIGNMENT : 16);
        check_quantize(p);
    }
}
END_TEST

START_TEST(takes_every_shape)
{
    static const shape empty[] = {{1, 1, 0}, {0, 3, 5}, {2, 3, 0}, {2, 0, 5}};
    for (int i = -COUNT(empty); i < WRAPPING_SHAPES; i++) {
        const kern_dtype type = RANDOM_OF(float_types), code_type = RANDOM_OF(code_types);
        align_device_copies(i % 2 == 0 ? 16 : ANY_ALIGNMENT);
        check_quantize(random_quantize_case(type, code_type, i < 0 ? empty[-1 - i] : wrapping_shapes[i],
                                            i < 0 ? (kern_qparams){.scale = 1} : random_qparams(code_type)));
    }
}
END_TEST

/* Channels of one run and of several, tails, and more runs than the emulator's grid takes at once. */
START_TEST(takes_aligned_arrays)
{
    static const shape shapes[] = {{1, 1, 3}, {1, 1, 8197}, {3, 43, 8}, {2, 5, 1000}};
    align_device_copies(16);
    for (int round = 0; round < 6 * COUNT(shapes); round++) {
        const kern_dtype code_type = round % 2 ? KERN_I8 : KERN_U8;
        kern_qparams params = random_qparams(code_type);
        params.rounding = (kern_rounding)(round / 2 % 3);
        check_quantize(random_quantize_case(float_types[_i], code_type, shapes[round / 6], params));
    }
    if (float_types[_i] == KERN_F32)
        check_quantize(
            random_quantize_case(KERN_F32, KERN_U8, (shape){1, 1, 270001}, (kern_qparams){.scale = 0.1F}));
}
END_TEST

/* With a scale of 1, every other value is a tie. The rules round them differently if the zero point is odd.
 */
START_TEST(rounds_ties_and_saturates)
{
    static const float specials[] = {NAN,     -NAN,       INFINITY, -INFINITY, -0.0F,
                                     0x1p22F, -0x1.8p23F, 0x1p31F,  -3e38F};
    enum { N = 1200 };
    const kern_dtype type = float_types[_i];
    align_device_copies(16);
    for (int round = 0; round < 12; round++) {
        const kern_dtype code_type = round % 2 ? KERN_I8 : KERN_U8;
        const kern_qparams params = {.scale = 1,
                                     .zero_point = 6 + round / 2 % 2,
                                     .rounding = (kern_rounding)(round / 4)},
                           range = ref_spell_out(code_type, params);
        const quantize_case p = {type,
                                 code_type,
                                 {1, 1, N},
                                 .per_tensor = true,
                                 .params = params,
                                 .x = guarded(N * ref_size(type)),
                                 .codes = guarded(N),
                                 .values = guarded(N * ref_size(type))};
        for (int i = 0; i < N; i++) {
            ref_store(type, p.x, i, i < COUNT(specials) ? specials[i] : 0.5 * i - 300);
            const double code =
                ref_saturate(ref_unsaturated_code((float)ref_load(type, p.x, i), &range), &range);
            ref_store(code_type, p.codes, i, code);
            ref_store(type, p.values, i, ref_dequantize(code, &range));
        }
        ASSERT_OK(quantize(device, &p));
        ASSERT_OK(fake_quantize(device, &p));
        check_device_copies("type %d, round %d", type, round);
        release_device_copies();
    }
}
END_TEST

/* Quantizing gives only codes that are exact in f32. */
START_TEST(dequantizes_any_i32_without_wrapping)
{
    enum { N = 333 };
    int32_t codes[N] = {INT32_MIN, INT32_MAX, 0, -1, 16777217};
    float values[N];
    const int32_t zero_points[] = {0, 1, INT32_MIN, INT32_MAX, 0x1234abcd};
    for (int round = 0; round < COUNT(zero_points); round++) {
        const quantize_case p = {KERN_F32,
                                 KERN_I32,
                                 {1, 1, N},
                                 .per_tensor = true,
                                 .params = {.scale = 0.3F, .zero_point = zero_points[round]},
                                 .codes = codes,
                                 .values = values};
        for (int i = 0; i < N; i++) {
            codes[i] = i < 5 ? codes[i] : (int32_t)random_bits();
            values[i] = ref_dequantize(codes[i], &p.params);
        }
        ASSERT_OK(dequantize(device, &p));
        check_device_copies("zero point %d", zero_points[round]);
        release_device_copies();
    }
}
END_TEST

static const float bad_scales[] = {0, -1, NAN, INFINITY, 1e-41F};

/* Good scales, with `bad` in several places unless it is good too. */
static float *scales_with(int64_t n, float bad)
{
    float *scales = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        scales[i] = 0.5F;
    for (int64_t at = random_in(0, n - 1); at < n; at += random_in(1, n))
        scales[at] = bad;
    return scales;
}

/* The rounds have a bad scale, a bad zero point, or both. */
START_TEST(names_the_first_bad_parameter)
{
    static const shape shapes[] = {{2, 5, 70}, {3, 300, 1}, {1, 1, 9}, {0, 4, 3}};
    for (int round = 0; round < 16; round++) {
        const shape s = round == 15 ? (shape){1, 4500, 1} : shapes[round % COUNT(shapes)];
        quantize_case p =
            random_quantize_case(RANDOM_OF(float_types), KERN_U8, s, (kern_qparams){.scale = 1});
        int32_t *zero_points = memset(GUARDED(int32_t, s.channels), 0, (size_t)s.channels * sizeof(int32_t));
        for (int64_t at = random_in(0, s.channels - 1); round % 3 != 0 && at < s.channels; at += 100)
            zero_points[at] = round % 2 ? -1 : 256;
        p.per_tensor = false;
        p.channel_params.scales =
            scales_with(s.channels, round % 3 == 1 ? 1 : bad_scales[round % COUNT(bad_scales)]);
        p.channel_params.zero_points = zero_points;
        for (int i = 0; i < COUNT(operations); i++)
            ASSERT_SAME_FAULT(operations[i].call, &p);
        release_device_copies();
    }
    check_quantize(random_quantize_case(KERN_F32, KERN_U8, shapes[0], random_qparams(KERN_U8)));
}
END_TEST

static kern_status requantize(kern_context *ctx, const requantize_case *p)
{
    kern_requantize_params params = p->params;
    params.multipliers = TYPED_ON_DEVICE(ctx, INPUT, params.multipliers, p->cols);
    params.weight_zero_points = TYPED_ON_DEVICE(ctx, INPUT, params.weight_zero_points, p->cols);
    params.row_sums = TYPED_ON_DEVICE(ctx, INPUT, params.row_sums, p->rows);
    params.bias = TYPED_ON_DEVICE(ctx, INPUT, params.bias, p->cols);
    params.float_bias = TYPED_ON_DEVICE(ctx, INPUT, params.float_bias, p->cols);
    const void *sums = ON_DEVICE(ctx, INPUT, KERN_I32, p->sums, p->rows * p->cols);
    void *codes = ON_DEVICE(ctx, OUTPUT, p->code_type, p->codes, p->rows * p->cols);
    return kern_requantize(ctx, sums, p->code_type, codes, p->rows, p->cols, &params);
}

static void check_requantize(kern_dtype code_type, int64_t rows, int64_t cols, int terms)
{
    const requantize_case p = random_requantize_case(code_type, rows, cols, terms);
    ASSERT_OK(requantize(device, &p));
    check_device_copies("requantize to type %d, %" PRId64 " x %" PRId64 ", terms %d", code_type, rows, cols,
                        terms);
    release_device_copies();
}

START_TEST(requantizes_with_any_terms)
{
    enum { ALL_TERMS = 15 };
    for (int round = 0; round < 48 * EFFORT; round++) {
        const int64_t rows = random_in(1, 5);
        check_requantize(code_types[round % 3], rows, random_in(0, 1) ? 64 : random_in(1, 140),
                         round % (ALL_TERMS + 1));
    }
    check_requantize(KERN_U8, 0, 5, 0);
    check_requantize(KERN_I32, 4500, 3, ALL_TERMS);
    align_device_copies(16);
    check_requantize(KERN_U8, 1, 70001, 0);
    check_requantize(KERN_I8, 130, 256, ALL_TERMS);
}
END_TEST

START_TEST(names_the_first_bad_multiplier)
{
    for (int i = 0; i < COUNT(bad_scales); i++) {
        requantize_case p = random_requantize_case(KERN_I8, 2, 1 + 100 * i, 0);
        p.params.multipliers = scales_with(p.cols, bad_scales[i]);
        ASSERT_SAME_FAULT(requantize, &p);
        release_device_copies();
    }
}
END_TEST

static void check_conversion(kern_dtype from, const void *src, kern_dtype to, int64_t n)
{
    void *expected = guarded(n * ref_size(to));
    for (int64_t i = 0; i < n; i++)
        ref_store(to, expected, i, ref_load(from, src, i));
    const void *x = ON_DEVICE(device, INPUT, from, src, n);
    ASSERT_OK(kern_convert(device, from, x, to, ON_DEVICE(device, OUTPUT, to, expected, n), n));
    check_device_copies("%" PRId64 " of type %d to %d", n, from, to);
    release_device_copies();
}

/* Every 16-bit value, and every upper half of an f32 with a lower half at or beside a tie. */
static void *every_value(kern_dtype type, int64_t n)
{
    static const uint16_t lows[] = {0,      1,      0xfff,  0x1000, 0x1001, 0x3000,
                                    0x7fff, 0x8000, 0x8001, 0xf000, 0xffff};
    const int64_t size = ref_size(type);
    uint16_t *halves = GUARDED(uint16_t, n * size / 2);
    for (int64_t i = 0; i < n; i++) {
        halves[i * size / 2] = RANDOM_OF(lows);
        halves[(i + 1) * size / 2 - 1] =
            (uint16_t)(i * 40503); /* odd, so that it reaches all, and soon far ones */
    }
    return halves;
}

START_TEST(converts_between_float_types)
{
    static const int64_t lengths[] = {0, 1, 9, 67, 1030};
    for (int pair = 0; pair < 9; pair++) {
        const kern_dtype from = float_types[pair / 3], to = float_types[pair % 3];
        for (int i = 0; i < COUNT(lengths); i++) {
            align_device_copies(INT64_C(16) >> (i + pair) % 5);
            check_conversion(from, every_value(from, lengths[i]), to, lengths[i]);
        }
        align_device_copies(16);
        check_conversion(from, every_value(from, 65536 + 3), to, 65536 + 3);
    }
}
END_TEST

SUITE(quantize, RUN_ONCE)
{
    tcase_add_loop_test(tests, takes_every_type_and_rounding, 0, COUNT(float_types));
    tcase_add_test(tests, takes_every_shape);
    tcase_add_loop_test(tests, takes_aligned_arrays, 0, COUNT(float_types));
    tcase_add_loop_test(tests, rounds_ties_and_saturates, 0, COUNT(float_types));
    tcase_add_test(tests, dequantizes_any_i32_without_wrapping);
    tcase_add_test(tests, names_the_first_bad_parameter);
    tcase_add_test(tests, requantizes_with_any_terms);
    tcase_add_test(tests, names_the_first_bad_multiplier);
    tcase_add_test(tests, converts_between_float_types);
}
