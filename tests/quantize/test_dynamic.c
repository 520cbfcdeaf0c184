/* Dynamic quantization, which finds the range, chooses parameters and quantizes in one call. */
#include "tests/support/random_cases.h"

static void check_shape(kern_dtype type, kern_dtype code_type, shape s, int context_kinds)
{
    const int64_t n = elements_of(s);
    const dynamic_case p = random_dynamic_case(type, code_type, s);
    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        void *codes = guarded(n * ref_size(code_type));
        float *scales = guarded_aligned(4 * s.channels, 4);
        int32_t *zero_points = guarded_aligned(4 * s.channels, 4);
        if (s.channels == 1)
            ASSERT_OK(kern_quantize_dynamic(use_context_kind(context_kind), type, p.x, code_type, codes, n,
                                            &p.options, scales, zero_points));
        else
            ASSERT_OK(kern_quantize_dynamic_channels(use_context_kind(context_kind), type, p.x, code_type,
                                                     codes, s.outer, s.channels, s.inner, &p.options, scales,
                                                     zero_points));
        assert_same_array(KERN_F32, scales, p.scales, s.channels, "scales");
        assert_same_array(KERN_I32, zero_points, p.zero_points, s.channels, "zero points");
        assert_same_array(code_type, codes, p.codes, n, "codes");
    }
    release_guarded();
}

START_TEST(matches_the_reference)
{
    for (int trial = 0; trial < 200; trial++)
        check_shape(float_types[_i], RANDOM_OF(code_types), random_shape(), 2);
}
END_TEST

START_TEST(matches_the_reference_on_threads)
{
    check_shape(_i % 3 == 1 ? KERN_BF16 : KERN_F32, code_types[_i % 2], large_shapes[_i], CONTEXT_KINDS);
}
END_TEST

START_TEST(zeros_come_back_exactly)
{
    const float zeros[4] = {0};
    float back[4];
    uint8_t codes[4];
    kern_qparams params = {0};
    kern_choose_options options = {.size = sizeof options, .method = (kern_choose_method)_i};
    ASSERT_OK(kern_quantize_dynamic(NULL, KERN_F32, zeros, KERN_U8, codes, 4, &options, &params.scale,
                                    &params.zero_point));
    ck_assert(isfinite(params.scale) && params.scale > 0);
    ASSERT_OK(kern_dequantize(NULL, KERN_U8, codes, KERN_F32, back, 4, &params));
    assert_same_array(KERN_F32, back, zeros, 4, "zeros");
}
END_TEST

/* The test uses no reference, so it also judges the formulas that the reference shares. */
START_TEST(values_come_back_within_a_step)
{
    for (int trial = 0; trial < 500; trial++) {
        const float x[] = {0, (float)random_real(-5, 1), (float)random_real(-1, 5), (float)random_real(0, 1)};
        float back[COUNT(x)];
        int32_t codes[COUNT(x)];
        kern_qparams params = {0};
        kern_choose_options options = random_choose_options(code_types[_i]);
        ASSERT_OK(kern_quantize_dynamic(NULL, KERN_F32, x, code_types[_i], codes, COUNT(x), &options,
                                        &params.scale, &params.zero_point));
        ASSERT_OK(kern_dequantize(NULL, code_types[_i], codes, KERN_F32, back, COUNT(x), &params));
        ck_assert(back[0] == 0);
        for (int i = 1; i < COUNT(x); i++)
            ck_assert_double_eq_tol(back[i], x[i], params.scale + 2e-6);
    }
}
END_TEST

START_TEST(names_the_first_value_that_is_not_finite)
{
    enum { ROWS = 1000, COLS = 300, N = ROWS * COLS };
    static float x[N], scales[ROWS];
    static int32_t zero_points[ROWS];
    static uint8_t codes[N];
    x[400 * COLS + 7] = _i % 2 ? NAN : -INFINITY;
    x[N - 1] = NAN;
    kern_context *ctx = use_context_kind(_i);
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_quantize_dynamic(ctx, KERN_F32, x, KERN_U8, codes, N, NULL, scales, zero_points),
                 "src[120007]");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_quantize_dynamic_channels(ctx, KERN_F32, x, KERN_U8, codes, 1, ROWS, COLS, NULL, scales,
                                                zero_points),
                 "src[120007], in channel 400,");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_quantize_dynamic_channels(ctx, KERN_F32, x, KERN_U8, codes, ROWS, COLS, 1, NULL, scales,
                                                zero_points),
                 "src[120007], in channel 7,");

    const float wide[] = {-3e38F, 3e38F};
    kern_choose_options one_step = {.size = sizeof one_step, .qmax = 1};
    ASSERT_FAILS(
        KERN_OUT_OF_RANGE,
        kern_quantize_dynamic(ctx, KERN_F32, wide, KERN_U8, codes, 2, &one_step, scales, zero_points),
        "overflows");
}
END_TEST

SUITE(dynamic, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, matches_the_reference, 0, COUNT(float_types));
    tcase_add_loop_test(tests, matches_the_reference_on_threads, 0, LARGE_SHAPES);
    tcase_add_loop_test(tests, zeros_come_back_exactly, 0, 3);
    tcase_add_loop_test(tests, values_come_back_within_a_step, 0, COUNT(code_types));
    tcase_add_loop_test(tests, names_the_first_value_that_is_not_finite, 0, CONTEXT_KINDS);
}
