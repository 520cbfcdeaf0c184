#include "support.h"

static const int32_t *random_ints(int64_t n, int32_t bound)
{
    int32_t *values = guarded_aligned(4 * n, 4);
    for (int64_t i = 0; i < n; i++)
        values[i] = random_in(0, 30) ? (int32_t)random_in(-bound, bound) : (int32_t)random_bits();
    return values;
}

static const float *random_floats(int64_t n, double least, double most)
{
    float *values = guarded_aligned(4 * n, 4);
    for (int64_t i = 0; i < n; i++)
        values[i] = (float)random_real(least, most);
    return values;
}

/* Each bit of `terms` adds one of the optional ones. */
static void check_matrix(kern_dtype code_type, int64_t rows, int64_t cols, int64_t terms, int setups)
{
    static const float multipliers[] = {0.5F, 0.0123F, 0.0123F, 0x1.fffffep-1F, 1, 4, 1e30F};
    kern_qparams codes = random_qparams(code_type);
    kern_requantize_params params = {.size = sizeof params,
                                     .multiplier = RANDOM_OF(multipliers),
                                     .zero_point = codes.zero_point,
                                     .qmin = codes.qmin,
                                     .qmax = codes.qmax};
    params.multipliers = terms & 1 ? random_floats(cols, 0.001, 0.05) : NULL;
    params.bias = terms & 2 ? random_ints(cols, 1000) : NULL;
    params.float_bias = terms & 4 ? random_floats(cols, -1000, 1000) : NULL;
    params.row_sums = terms & 8 ? random_ints(rows, 300) : NULL;
    params.weight_zero_points = terms & 8 && random_in(0, 1) ? random_ints(cols, 5) : NULL;
    params.weight_zero_point = terms & 8 ? (int32_t)random_in(-5, 5) : 0;
    params.float_bias_scale = random_in(0, 1) ? (float)random_real(0.1, 3) : 0;

    int64_t n = rows * cols;
    void *sums = guarded(4 * n), *expected = guarded(n * ref_size(code_type));
    const int32_t extremes[] = {INT32_MAX, INT32_MIN, 1 << 30, 16777217};
    for (int64_t i = 0; i < n; i++) {
        int32_t sum =
            random_in(0, 20) ? (int32_t)(random_in(-9000, 9000) >> random_in(0, 6)) : RANDOM_OF(extremes);
        ref_store(KERN_I32, sums, i, sum);
        ref_store(code_type, expected, i, ref_requantize(sum, i / cols, i % cols, code_type, &params));
    }
    make_read_only(sums);
    for (int setup = 0; setup < setups; setup++) {
        void *actual = guarded(n * ref_size(code_type));
        ASSERT_OK(kern_requantize(use_setup(setup), sums, code_type, actual, rows, cols, &params));
        assert_same_array(code_type, actual, expected, n, "requantize");
    }
    release_guarded();
}

START_TEST(matches_the_reference)
{
    for (int trial = 0; trial < 480; trial++)
        check_matrix(code_types[_i], random_in(0, 5), random_in(0, trial % 7 ? 140 : 1300),
                     trial < 160 ? 0 : trial % 16, 2);
}
END_TEST

START_TEST(matches_the_reference_on_threads)
{
    check_matrix(code_types[_i], 500, 601, 0, SETUPS);
    check_matrix(code_types[_i], 500, 601, 15, SETUPS);
    check_matrix(code_types[_i], 3, 70001, 15, SETUPS);
}
END_TEST

START_TEST(saturates_where_the_product_overflows)
{
    const int32_t sum = 1 << 30;
    uint8_t code;
    kern_requantize_params params = {.size = sizeof params, .multiplier = 4};
    ASSERT_OK(kern_requantize(NULL, &sum, KERN_U8, &code, 1, 1, &params));
    ck_assert_int_eq(code, 255);
}
END_TEST

/* (A - 3) * (B - zB) + bias for A = [[5, 7], [3, 4]], B = [[2, -1], [4, 6]], zB = [1, 2], bias = [0, 2] is
 * [[14, 12], [3, 6]]. Halving it ties at 1.5. */
START_TEST(follows_the_recipe_for_zero_points)
{
    const int32_t product[] = {38, 37, 22, 21}, row_sums[] = {12, 7}, weight_zero_points[] = {1, 2};
    const int32_t bias[] = {0 - 3 * (1 + 3), 2 - 3 * (-3 + 4)};
    kern_requantize_params params = {.size = sizeof params,
                                     .multiplier = 0.5F,
                                     .zero_point = 10,
                                     .bias = bias,
                                     .row_sums = row_sums,
                                     .weight_zero_points = weight_zero_points};
    uint8_t codes[4];
    ASSERT_OK(kern_requantize(NULL, product, KERN_U8, codes, 2, 2, &params));
    assert_same_array(KERN_U8, codes, (const uint8_t[]){17, 16, 12, 13}, 4, "codes");
}
END_TEST

void add_requantize_tests(TCase *tests)
{
    tcase_add_loop_test(tests, matches_the_reference, 0, COUNT(code_types));
    tcase_add_loop_test(tests, matches_the_reference_on_threads, 0, COUNT(code_types));
    tcase_add_test(tests, saturates_where_the_product_overflows);
    tcase_add_test(tests, follows_the_recipe_for_zero_points);
}
