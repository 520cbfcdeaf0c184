/* Requantizing i32 sums into codes. */
#include "tests/support/random_cases.h"

static void check_matrix(kern_dtype code_type, int64_t rows, int64_t cols, int64_t terms, int context_kinds)
{
    const int64_t n = rows * cols;
    const requantize_case p = random_requantize_case(code_type, rows, cols, terms);
    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        void *actual = guarded(n * ref_size(code_type));
        ASSERT_OK(kern_requantize(use_context_kind(context_kind), p.sums, code_type, actual, rows, cols,
                                  &p.params));
        assert_same_array(code_type, actual, p.codes, n, "requantize");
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
    check_matrix(code_types[_i], 500, 601, 0, CONTEXT_KINDS);
    check_matrix(code_types[_i], 500, 601, 15, CONTEXT_KINDS);
    check_matrix(code_types[_i], 3, 70001, 15, CONTEXT_KINDS);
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

SUITE(requantize, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, matches_the_reference, 0, COUNT(code_types));
    tcase_add_loop_test(tests, matches_the_reference_on_threads, 0, COUNT(code_types));
    tcase_add_test(tests, saturates_where_the_product_overflows);
    tcase_add_test(tests, follows_the_recipe_for_zero_points);
}
