/* Choosing a scale and a zero point from a range. */
#include <float.h>

#include "tests/support/random_cases.h"

static kern_qparams choose(float min, float max, kern_dtype code_type, kern_choose_options options)
{
    kern_qparams params;
    options.size = sizeof options;
    ASSERT_OK(kern_choose_qparams(min, max, code_type, &options, &params));
    return params;
}

START_TEST(matches_the_reference)
{
    enum { N = 50 };
    for (int trial = 0; trial < 400; trial++) {
        kern_dtype code_type = RANDOM_OF(code_types);
        kern_choose_options options = random_choose_options(code_type);
        float min[N], max[N], scales[N];
        int32_t zero_points[N];
        for (int i = 0; i < N; i++) {
            float a = random_bound(), b = random_bound();
            min[i] = fminf(a, b);
            max[i] = fmaxf(a, b);
        }
        ASSERT_OK(kern_choose_qparams_channels(NULL, min, max, N, code_type, &options, scales, zero_points));
        for (int i = 0; i < N; i++) {
            kern_qparams got = choose(min[i], max[i], code_type, options),
                         wanted = ref_choose(min[i], max[i], code_type, &options);
            if (got.scale != wanted.scale || got.zero_point != wanted.zero_point || got.qmin != wanted.qmin ||
                got.qmax != wanted.qmax || got.rounding != wanted.rounding || scales[i] != got.scale ||
                zero_points[i] != got.zero_point)
                ck_abort_msg("trial %d: [%a, %a] gives %a and %d, not %a and %d", trial, min[i], max[i],
                             got.scale, got.zero_point, wanted.scale, wanted.zero_point);
        }
    }
}
END_TEST

START_TEST(gives_the_known_answers)
{
    const kern_choose_method fbgemm = KERN_CHOOSE_FBGEMM, observer = KERN_CHOOSE_OBSERVER;
    const struct {
        float min, max;
        kern_dtype type;
        kern_choose_options options;
        float scale;
        int32_t zero_point;
    } cases[] = {
        {-1, 1, KERN_I8, {.method = fbgemm, .scheme = KERN_SYMMETRIC}, 1.0F / 127, 0},
        {-1, 1, KERN_I8, {.method = observer, .scheme = KERN_SYMMETRIC}, 1 / 127.5F, 0},
        {-1, 1, KERN_U8, {.method = observer, .scheme = KERN_SYMMETRIC}, 1 / 127.5F, 128},
        {-1, 1, KERN_U8, {.method = observer, .scheme = KERN_SYMMETRIC, .qmax = 255}, 1 / 127.5F, 127},
        {-1,
         1,
         KERN_I8,
         {.method = observer, .scheme = KERN_SYMMETRIC, .qmin = -64, .qmax = 63},
         1 / 63.5F,
         0},
        {2, 127, KERN_U8, {.method = observer, .qmax = 127}, 1, 0},
        {0, 0, KERN_I8, {.method = fbgemm}, 0.1F, 127},
        {0, 0, KERN_I8, {.method = observer}, 0x1p-23F, -128},
        {0, 0, KERN_U8, {.method = KERN_CHOOSE_ONNX}, 1, 0},
        {-0x1p-30F, 254 * 0x1p-30F, KERN_U8, {.method = KERN_CHOOSE_ONNX}, 0x1p-30F, 1},
        {INFINITY, -INFINITY, KERN_I8, {.method = fbgemm}, 0.1F, 127},
        {0, 1e-6F, KERN_U8, {.method = fbgemm}, 6.1e-5F, 0},
        {0, 1e13F, KERN_U8, {.scale_form = KERN_SCALE_POWER_OF_TWO}, 0x1p36F, 0},
        {0, 0x1p25F, KERN_I32, {.method = fbgemm}, 1, -(1 << 24)},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        kern_qparams p = choose(cases[i].min, cases[i].max, cases[i].type, cases[i].options);
        ck_assert_msg(p.scale == cases[i].scale && p.zero_point == cases[i].zero_point,
                      "case %d gives %g and %d", i, p.scale, p.zero_point);
    }
}
END_TEST

START_TEST(the_widest_ranges_do_not_overflow)
{
    kern_choose_options options = {.method = (kern_choose_method)(1 + _i / 2),
                                   .scheme = (kern_scheme)(_i % 2)};
    ck_assert_double_eq_tol(choose(-3e38F, 3e38F, KERN_U8, options).scale, 2.35e36, 0.02e36);
    kern_qparams p = choose(-FLT_MAX, FLT_MAX, KERN_U8, options);
    ck_assert_double_eq_tol(p.scale, 2.67e36, 0.02e36);
    ck_assert(p.zero_point == 127 || p.zero_point == 128);
}
END_TEST

SUITE(choose, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, matches_the_reference);
    tcase_add_test(tests, gives_the_known_answers);
    tcase_add_loop_test(tests, the_widest_ranges_do_not_overflow, 0, 4);
}
