/* Quantize, dequantize, and fake quantization with its gradient. */
#include "tests/support/random_cases.h"

static void check_case(kern_context *ctx, const quantize_case *p)
{
    const int64_t n = elements_of(p->s), outer = p->s.outer, channels = p->s.channels, inner = p->s.inner;
    const kern_dtype type = p->type, code_type = p->code_type;
    void *codes = guarded(n * ref_size(code_type)), *values = guarded(n * ref_size(type));
    void *faked = guarded(n * ref_size(type)), *gradient = guarded(n * ref_size(type));
    if (p->per_tensor) {
        ASSERT_OK(kern_quantize(ctx, type, p->x, code_type, codes, n, &p->params));
        ASSERT_OK(kern_dequantize(ctx, code_type, p->codes, type, values, n, &p->params));
        ASSERT_OK(kern_fake_quantize(ctx, type, p->x, faked, n, code_type, &p->params));
        ASSERT_OK(
            kern_fake_quantize_backward(ctx, type, p->x, p->gradient, gradient, n, code_type, &p->params));
    } else {
        const kern_channel_qparams *params = &p->channel_params;
        ASSERT_OK(kern_quantize_channels(ctx, type, p->x, code_type, codes, outer, channels, inner, params));
        ASSERT_OK(
            kern_dequantize_channels(ctx, code_type, p->codes, type, values, outer, channels, inner, params));
        ASSERT_OK(
            kern_fake_quantize_channels(ctx, type, p->x, faked, outer, channels, inner, code_type, params));
        ASSERT_OK(kern_fake_quantize_backward_channels(ctx, type, p->x, p->gradient, gradient, outer,
                                                       channels, inner, code_type, params));
    }
    assert_same_array(code_type, codes, p->codes, n, "quantize");
    assert_same_array(type, values, p->values, n, "dequantize");
    assert_same_array(type, faked, p->values, n, "fake quantize");
    assert_same_array(type, gradient, p->passed_gradient, n, "its gradient");
}

static void check_shape(kern_dtype type, kern_dtype code_type, shape s, int context_kinds)
{
    const quantize_case p = random_quantize_case(type, code_type, s, random_qparams(code_type));
    for (int context_kind = 0; context_kind < context_kinds; context_kind++)
        check_case(use_context_kind(context_kind), &p);
    release_guarded();
}

START_TEST(matches_the_reference)
{
    kern_dtype type = float_types[_i / 3], code_type = code_types[_i % 3];
    for (int64_t n = 0; n <= 135; n++)
        check_shape(type, code_type, (shape){1, 1, n}, 1);
    for (int trial = 0; trial < 100; trial++)
        check_shape(type, code_type, random_shape(), 2);
}
END_TEST

START_TEST(matches_the_reference_on_threads)
{
    for (int i = 0; i < _i; i++) /* other parameters for each shape */
        random_bits();
    check_shape(_i % 4 == 3 ? float_types[1 + _i / 4 % 2] : KERN_F32, code_types[_i % 3], large_shapes[_i],
                CONTEXT_KINDS);
}
END_TEST

/* The codes of i32 that quantizing gives are all exact in f32, so these come from elsewhere. */
START_TEST(dequantizes_any_i32_without_wrapping)
{
    enum { N = 333 };
    int32_t codes[N] = {INT32_MIN, INT32_MAX, 0, -1, 16777217};
    float values[N], expected[N];
    const int32_t zero_points[] = {0, 1, -1, INT32_MIN, INT32_MAX, 0x1234abcd};
    kern_qparams params = {.scale = 0.3F, .zero_point = zero_points[_i]};
    for (int i = 0; i < N; i++) {
        codes[i] = i < 5 ? codes[i] : (int32_t)random_bits();
        expected[i] = ref_dequantize(codes[i], &params);
    }
    ASSERT_OK(kern_dequantize(NULL, KERN_I32, codes, KERN_F32, values, N, &params));
    assert_same_array(KERN_F32, values, expected, N, "dequantize");
}
END_TEST

/* Long arrays take shortcuts that only rare values defeat. These two tests put one such value at each
 * position among ordinary ones. The lengths are those of a short call, and of one that is cut into tiles. */
static const int64_t shortcut_lengths[] = {700, 16384 + 700};

START_TEST(quantizes_one_overflow_among_ordinary_values)
{
    const int64_t n = shortcut_lengths[_i % 2];
    const kern_dtype code_type = _i / 2 % 2 ? KERN_I8 : KERN_U8;
    const kern_qparams params = {.scale = 0.05F, .zero_point = 7, .rounding = (kern_rounding)(_i / 4)};
    const kern_qparams spelled = ref_spell_out(code_type, params);
    const float odd[] = {INFINITY, -INFINITY, NAN, -NAN, 2e8F, -2e8F, 2000, -2000};
    float *x = GUARDED(float, n);
    void *codes = guarded(n), *expected = guarded(n);
    for (int64_t i = 0; i < n; i++) {
        x[i] = (float)random_real(-15, 15);
        ref_store(code_type, expected, i, ref_saturate(ref_unsaturated_code(x[i], &spelled), &spelled));
    }
    for (int64_t i = 0; i < n; i += n < 1000 ? 1 : random_in(1, 800)) {
        const float ordinary = x[i];
        x[i] = RANDOM_OF(odd);
        ref_store(code_type, expected, i, ref_saturate(ref_unsaturated_code(x[i], &spelled), &spelled));
        memset(codes, UNTOUCHED, (size_t)n);
        ASSERT_OK(kern_quantize(NULL, KERN_F32, x, code_type, codes, n, &params));
        assert_same_array(code_type, codes, expected, n, "quantize");
        x[i] = ordinary;
        ref_store(code_type, expected, i, ref_saturate(ref_unsaturated_code(x[i], &spelled), &spelled));
    }
}
END_TEST

START_TEST(dequantizes_one_wrapping_code_among_ordinary_ones)
{
    const int64_t n = shortcut_lengths[_i % 2];
    const int32_t zero_points[] = {5, -5, (1 << 30) - 1, -(1 << 30), INT32_MAX - 99, INT32_MIN + 99};
    const kern_qparams params = {.scale = 0.3F, .zero_point = zero_points[_i / 2]};
    int32_t *codes = GUARDED(int32_t, n);
    float *values = GUARDED(float, n), *expected = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++) {
        codes[i] = (int32_t)random_in(-(1 << 30), (1 << 30) - 1);
        expected[i] = ref_dequantize(codes[i], &params);
    }
    for (int64_t i = 0; i < n; i += n < 1000 ? 1 : random_in(1, 800)) {
        const int32_t ordinary = codes[i];
        codes[i] = params.zero_point > 0 ? INT32_MIN : INT32_MAX;
        expected[i] = ref_dequantize(codes[i], &params);
        ASSERT_OK(kern_dequantize(NULL, KERN_I32, codes, KERN_F32, values, n, &params));
        assert_same_array(KERN_F32, values, expected, n, "dequantize");
        codes[i] = ordinary;
        expected[i] = ref_dequantize(ordinary, &params);
    }
}
END_TEST

/* Every length up to two turns of the unrolled loop, with the default rounding that short calls are quick
 * for. */
START_TEST(short_calls_match_the_reference)
{
    const kern_dtype code_type = code_types[_i];
    for (int64_t n = 1; n <= 600; n++) {
        kern_qparams params = random_qparams(code_type);
        params.rounding = KERN_ROUND_THEN_ADD;
        quantize_case p = random_quantize_case(KERN_F32, code_type, (shape){1, 1, n}, params);
        p.per_tensor = true;
        check_case(use_context_kind((int)(n % CONTEXT_KINDS)), &p);
        release_guarded();
    }
}
END_TEST

/* The code of x, which must be the same in an array of 1 and everywhere in one of 67. */
static double code_of(float x, kern_dtype code_type, kern_qparams params)
{
    float many[67];
    int32_t first, codes[67];
    for (int i = 0; i < COUNT(many); i++)
        many[i] = x;
    ASSERT_OK(kern_quantize(NULL, KERN_F32, many, code_type, &first, 1, &params));
    ASSERT_OK(kern_quantize(NULL, KERN_F32, many, code_type, codes, COUNT(many), &params));
    for (int i = 0; i < COUNT(many); i++)
        ck_assert_double_eq(ref_load(code_type, codes, i), ref_load(code_type, &first, 0));
    return ref_load(code_type, &first, 0);
}

START_TEST(rounding_rules_differ_at_ties)
{
    const float ties[] = {0.5F, 1.5F, 2.5F};
    const int by_default[] = {1, 3, 3}, fused[] = {2, 2, 4};
    for (int i = 0; i < COUNT(ties); i++) {
        ck_assert_double_eq(code_of(ties[i], KERN_U8, (kern_qparams){.scale = 1, .zero_point = 1}),
                            by_default[i]);
        ck_assert_double_eq(
            code_of(ties[i], KERN_U8,
                    (kern_qparams){.scale = 1, .zero_point = 1, .rounding = KERN_FMA_THEN_ROUND}),
            fused[i]);
    }
    ck_assert_double_eq(code_of(2.25F, KERN_U8, (kern_qparams){.scale = 0.3F}), 8);
    ck_assert_double_eq(
        code_of(2.25F, KERN_U8, (kern_qparams){.scale = 0.3F, .rounding = KERN_DIVIDE_THEN_ROUND}), 7);
}
END_TEST

START_TEST(infinities_saturate_and_nan_is_the_top_code)
{
    kern_qparams high = {.scale = 1, .zero_point = 133, .rounding = (kern_rounding)_i}, low = high;
    low.zero_point = -5;
    const float x[] = {INFINITY, -INFINITY, NAN};
    for (int i = 0; i < COUNT(x); i++) {
        ck_assert_double_eq(code_of(x[i], KERN_U8, high), i == 1 ? 0 : 255);
        ck_assert_double_eq(code_of(x[i], KERN_I8, low), i == 1 ? -128 : 127);
        ck_assert_double_eq(code_of(x[i], KERN_I32, low), i == 1 ? INT32_MIN : INT32_MAX);
    }
}
END_TEST

SUITE(quantize, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, matches_the_reference, 0, 9);
    tcase_add_loop_test(tests, matches_the_reference_on_threads, 0, LARGE_SHAPES);
    tcase_add_loop_test(tests, dequantizes_any_i32_without_wrapping, 0, 6);
    tcase_add_loop_test(tests, quantizes_one_overflow_among_ordinary_values, 0, 8);
    tcase_add_loop_test(tests, dequantizes_one_wrapping_code_among_ordinary_ones, 0, 12);
    tcase_add_loop_test(tests, short_calls_match_the_reference, 0, COUNT(code_types));
    tcase_add_test(tests, rounding_rules_differ_at_ties);
    tcase_add_loop_test(tests, infinities_saturate_and_nan_is_the_top_code, 0, 4);
}
