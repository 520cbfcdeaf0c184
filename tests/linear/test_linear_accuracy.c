/* Rows of f32 times I8 weights, against exact products. test_linear.c holds the same path to its bits. */
#include "awkward_rows.h"

/* Packs weights whose output j is input `first` + j, times 127 * `scale`. */
static kern_weights *pack_picks(int64_t outputs, int64_t inputs, int64_t first, float scale)
{
    int8_t *codes = memset(guarded(outputs * inputs), 0, (size_t)(outputs * inputs));
    for (int64_t j = 0; j < outputs; j++)
        codes[j * inputs + first + j] = 127;
    const kern_weights_options options = {.size = sizeof options, .scaling.scale = scale};
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, codes, outputs, inputs, 0, &options, &w));
    return w;
}

/* Checks that weights which pick a short row's values give each of them back, times 127 * `scale`. */
static void check_picks(const float *row, int64_t n, float scale, double relative_error)
{
    kern_weights *w = pack_picks(n, n, 0, scale);
    float *picked = GUARDED(float, n);
    ASSERT_OK(kern_linear(NULL, w, 1, KERN_F32, row, 0, KERN_F32, picked, 0, NULL));
    kern_weights_destroy(NULL, w);
    for (int64_t i = 0; i < n; i++) {
        const double exact = 127.0 * scale * row[i];
        if (!(fabs(picked[i] - exact) <= relative_error * fabs(exact)))
            ck_abort_msg("input %" PRId64 " gives %.9g, not %.9g", i, picked[i], exact);
    }
}

START_TEST(large_values_do_not_swamp_small_ones)
{
    check_picks((float[]){1000, 0.4F, 0.9F}, 3, 1, 0.005);
    check_picks((float[]){1000, -2000, 3000, 0.4F, 0.9F}, 5, 1, 0.005);
    check_picks((float[100]){[3] = 1000, [50] = 900, [99] = 0.4F}, 100, 1, 0.005);
    check_picks((float[]){FLT_MAX, -FLT_MAX, 1, 2}, 4, 0x1p-7F, 0.005);
    check_picks((float[]){1e30F, 1e-8F, 1e-30F, 2e-30F}, 4, 1, 0.005);
    check_picks((float[]){1, FLT_TRUE_MIN, -3e-42F}, 3, 1, 0);

    const kern_linear_options to_codes = {.size = sizeof to_codes,
                                          .dst_qparams = &(kern_qparams){.scale = 0.01F}};
    kern_weights *w = pack_picks(2, 3, 1, 1 / 127.0F);
    uint8_t codes[2];
    ASSERT_OK(
        kern_linear(NULL, w, 1, KERN_F32, (float[]){1000, 0.4F, 0.9F}, 0, KERN_U8, codes, 0, &to_codes));
    assert_same_array(KERN_U8, codes, (uint8_t[]){40, 90}, 2, "the codes");
    kern_weights_destroy(NULL, w);
}
END_TEST

/* In the first two cases the product of the row's and the weights' scales is subnormal, and coarse. */
START_TEST(scales_may_be_extreme_together)
{
    check_picks((float[]){1e-20F, -2e-20F}, 2, 1e-22F, 0.01);
    check_picks((float[]){1e-5F, -2e-5F}, 2, 1e-37F, 0.01);
    check_picks((float[]){1e37F, -2e37F}, 2, 1e-37F, 0.01);
    check_picks((float[]){1e-40F, -2e-40F}, 2, 1e36F, 0.01);
}
END_TEST

static int by_size(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The lower median of the magnitudes that are not 0. */
static double typical_magnitude(const float *row, int64_t n)
{
    double *sizes = calloc((size_t)n, sizeof *sizes);
    int64_t count = 0;
    for (int64_t i = 0; i < n; i++)
        if (row[i] != 0)
            sizes[count++] = fabsf(row[i]);
    qsort(sizes, (size_t)count, sizeof *sizes, by_size);
    const double median = count > 0 ? sizes[(count - 1) / 2] : 0;
    free(sizes);
    return median;
}

/* This is linear.h's promise. Most rows do far better, so their mean error has a bound too. An offset must
 * not count as part of the typical magnitude. `_i` is the kind of row. */
START_TEST(every_value_is_kept_to_a_tenth_of_the_typical_one)
{
    static const int64_t shapes[][2] = {{7, 7}, {13, 13}, {4, 300}, {130, 130}, {20, 1100}};
    enum { ROWS = COUNT(row_magnitudes) };
    for (int s = 0; s < COUNT(shapes); s++) {
        const int64_t outputs = shapes[s][0], n = shapes[s][1];
        kern_weights *w = pack_picks(outputs, n, 0, 0x1p-7F);
        float *src = GUARDED(float, ROWS *n), *dst = GUARDED(float, ROWS *outputs);
        for (int r = 0; r < ROWS; r++)
            fill_row((row_kind)_i, row_magnitudes[r], src + r * n, n);
        ASSERT_OK(kern_linear(NULL, w, ROWS, KERN_F32, src, 0, KERN_F32, dst, 0, NULL));
        kern_weights_destroy(NULL, w);
        for (int r = 0; r < ROWS; r++, src += n, dst += outputs) {
            const double typical = typical_magnitude(src, n);
            double total = 0;
            for (int64_t j = 0; j < outputs; j++) {
                const double exact = src[j] * (127.0 / 128),
                             error = fabs(dst[j] - exact) - 0x1p-21 * fabs(exact) - FLT_TRUE_MIN;
                if (!(error <= typical / 10))
                    ck_abort_msg("row %d of %" PRId64 " gives %.9g, not %.9g", r, n, dst[j], exact);
                total += error;
            }
            const bool has_offset = _i == OFFSET || _i == OFFSET_WITH_OUTLIERS;
            if (n > 100)
                ck_assert_double_le(total / (double)outputs, (has_offset ? row_magnitudes[r] : typical) / 20);
        }
        release_guarded();
    }
}
END_TEST

static double relative_error_at(double magnitude, const kern_weights *w, const int8_t *codes,
                                const float *unit_row, int64_t outputs, int64_t inputs)
{
    float *row = GUARDED(float, inputs), *dst = GUARDED(float, outputs);
    for (int64_t i = 0; i < inputs; i++)
        row[i] = (float)(magnitude * unit_row[i]);
    ASSERT_OK(kern_linear(NULL, w, 1, KERN_F32, row, 0, KERN_F32, dst, 0, NULL));
    double errors = 0, squares = 0;
    for (int64_t j = 0; j < outputs; j++) {
        double exact = 0;
        for (int64_t i = 0; i < inputs; i++)
            exact += (double)row[i] * codes[j * inputs + i] / 512;
        errors += (dst[j] - exact) * (dst[j] - exact);
        squares += exact * exact;
    }
    return sqrt(errors / squares);
}

START_TEST(the_relative_error_is_the_same_at_every_magnitude)
{
    enum { OUTPUTS = 40, INPUTS = 200 };
    int8_t *codes = GUARDED(int8_t, OUTPUTS * INPUTS);
    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        codes[i] = (int8_t)random_in(-127, 127);
    const kern_weights_options options = {.size = sizeof options, .scaling.scale = 1 / 512.0F};
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, codes, OUTPUTS, INPUTS, 0, &options, &w));
    float row[INPUTS];
    fill_row(BELL, 1, row, INPUTS);
    const double near_one = relative_error_at(1, w, codes, row, OUTPUTS, INPUTS);
    ck_assert_double_lt(near_one, 0.01);
    for (int m = 1; m < COUNT(row_magnitudes); m++)
        ck_assert_double_le(relative_error_at(row_magnitudes[m], w, codes, row, OUTPUTS, INPUTS),
                            1.02 * near_one);
    kern_weights_destroy(NULL, w);
}
END_TEST

SUITE(linear_accuracy, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, large_values_do_not_swamp_small_ones);
    tcase_add_test(tests, scales_may_be_extreme_together);
    tcase_add_loop_test(tests, every_value_is_kept_to_a_tenth_of_the_typical_one, 0, ROW_KINDS);
    tcase_add_test(tests, the_relative_error_is_the_same_at_every_magnitude);
}
