/* Convolutions of floats, against exact results in double. test_conv.c holds the same paths to their bits. */
#include <float.h>

#include "random_windows.h"

enum { CHANNELS = 8, PIXELS = 125, VALUES = CHANNELS * PIXELS };

/* The spacing of the codes of docs/linear.md, and the most that quantizing may move a value. */
typedef struct quantizing {
    double step, typical, error;
} quantizing;

static quantizing quantizing_of(const float *x, int64_t n)
{
    float min = 0, max = 0;
    for (int64_t i = 0; i < n; i++)
        ref_widen(x[i], &min, &max);
    quantizing q = {.step = fmax(((double)max - min) / 255, 0x1p-118),
                    .typical = ref_typical_magnitude(x, n)};
    /* Near the threshold, f32's rounding decides the number of bits. */
    q.error = q.typical < 4.999 * q.step ? q.step / 256 : q.step / 2;
    return q;
}

/* Convolves with weights that pick each channel, and so gives the values that the codes stand for. */
static float *after_quantizing(const float *x)
{
    int8_t picks[CHANNELS][CHANNELS] = {0};
    for (int c = 0; c < CHANNELS; c++)
        picks[c][c] = 1;
    const kern_weights_options packing = {.size = sizeof packing, .scaling.scale = 1};
    const kern_windows windows = usual_windows(1, 0, PIXELS, CHANNELS, 1, 1);
    float *y = GUARDED(float, VALUES);
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, picks, CHANNELS, CHANNELS, 0, &packing, &w));
    ASSERT_OK(kern_conv(NULL, w, &windows, KERN_F32, x, 0, KERN_F32, y, 0, NULL));
    kern_weights_destroy(NULL, w);
    return y;
}

/* The magnitudes are near `magnitude`, but for one that is `outlier` times as large. */
static float *sample_with_outlier(int64_t n, double magnitude, double outlier)
{
    float *x = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        x[i] = one_in(4) ? 0 : (float)(magnitude * random_real(0.5, 2) * (one_in(2) ? 1 : -1));
    x[random_in(n / 2, n - 1)] = (float)(magnitude * outlier);
    return x;
}

START_TEST(no_value_moves_by_a_tenth_of_the_typical_magnitude)
{
    static const double magnitudes[] = {1, 1e-30, 1e34};
    static const double outliers[] = {1, -20, 45, 50, -55, 60, 1000, -6000};
    for (int i = 0; i < COUNT(magnitudes) * COUNT(outliers); i++) {
        float *x = sample_with_outlier(VALUES, magnitudes[i % 3], outliers[i / 3]);
        /* Half a step is the worst case for 8 bits. It is for 16 too, since its remainder saturates. */
        x[0] = (float)(0.49999 * quantizing_of(x, VALUES).step);
        const float *y = after_quantizing(x);
        const double typical = quantizing_of(x, VALUES).typical;
        for (int k = 0; k < VALUES; k++)
            if (!(fabs((double)y[k] - x[k]) <= typical / 10 + 4 * FLT_EPSILON * fabsf(x[k])))
                ck_abort_msg("with an outlier of %g, %.9g became %.9g", outliers[i / 3], x[k], y[k]);
        release_guarded();
    }
}
END_TEST

/* Reading a float's bits as its logarithm is wrong by 6% at most, and dropping the lower half by 1.6%. */
START_TEST(the_typical_magnitude_is_close_to_the_geometric_mean)
{
    for (int round = 0; round < 20; round++) {
        const float *x = sample_with_outlier(VALUES, exp(random_real(-50, 50)), 1000);
        double logarithms = 0, nonzeros = 0;
        for (int k = 0; k < VALUES; k++) {
            logarithms += x[k] != 0 ? log(fabs((double)x[k])) : 0;
            nonzeros += x[k] != 0;
        }
        ck_assert_double_eq_tol(ref_typical_magnitude(x, VALUES) / exp(logarithms / nonzeros), 1, 0.08);
    }
}
END_TEST

/* The range overflows f32, and so would the product of a sum and the sample's scale. */
START_TEST(the_largest_floats_keep_their_values)
{
    float *x = sample_with_outlier(VALUES, 1e38, 1);
    x[0] = 0.99F * FLT_MAX;
    x[1] = -0.99F * FLT_MAX;
    const float *y = after_quantizing(x);
    for (int k = 0; k < VALUES; k++)
        ck_assert_double_eq_tol(y[k], x[k], FLT_MAX / 255);
}
END_TEST

/* Each value moves by at most the error of quantizing, so a result moves by that times its weights. `_i` says
 * whether the convolution is depthwise, where only f32's own rounding remains. */
START_TEST(results_are_close_to_the_exact_convolution)
{
    const int64_t groups = _i ? CHANNELS : 2, group_channels = CHANNELS / groups;
    for (int round = 0; round < 20; round++) {
        kern_windows windows =
            random_windows(!_i && round % 2 ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE, CHANNELS, 2000);
        windows.samples = 1;
        const int64_t taps = ref_taps(&windows), inputs = taps * group_channels;
        const int64_t values = ref_input_pixels(&windows) * CHANNELS, pixels = ref_output_pixels(&windows);
        const float *x = sample_with_outlier(values, 0.3, round % 3 ? 1 : 500), scale = 0.01F;
        const int8_t *codes = random_elements(KERN_I8, CHANNELS, inputs, inputs);
        const kern_weights_options packing = {.size = sizeof packing,
                                              .scaling = {.scale = scale, .zero_point = 5}};
        const kern_conv_options o = {
            .size = sizeof o, .groups = groups, .bias = random_floats(CHANNELS, -1, 1)};
        float *y = GUARDED(float, pixels *CHANNELS);
        kern_weights *w = NULL;
        ASSERT_OK(kern_weights_pack(NULL, KERN_I8, codes, CHANNELS, inputs, 0, &packing, &w));
        ASSERT_OK(kern_conv(NULL, w, &windows, KERN_F32, x, 0, KERN_F32, y, 0, &o));
        kern_weights_destroy(NULL, w);

        const double value_error = _i ? 0 : 1.001 * quantizing_of(x, values).error;
        int64_t *tap_pixels = GUARDED(int64_t, taps);
        for (int64_t at = 0; at < pixels * CHANNELS; at++) {
            const int64_t j = at % CHANNELS, first_channel = j / group_channels * group_channels;
            ref_locate_taps(&windows, at / CHANNELS, tap_pixels);
            double exact = o.bias[j], allowed = FLT_EPSILON * fabs(exact);
            for (int64_t i = 0; i < inputs; i++) {
                const int64_t pixel = tap_pixels[i / group_channels];
                if (pixel < 0)
                    continue;
                const double value = x[pixel * CHANNELS + first_channel + i % group_channels];
                const double weight = (codes[j * inputs + i] - 5.0) * scale;
                exact += value * weight;
                allowed += fabs(weight) * (value_error + (double)(taps + 4) * FLT_EPSILON * fabs(value));
            }
            if (!(fabs(y[at] - exact) <= allowed))
                ck_abort_msg("round %d gives %.9g, which is over %g from %.9g", round, y[at], allowed, exact);
        }
        release_guarded();
    }
}
END_TEST

SUITE(conv_accuracy, RUN_ONCE)
{
    tcase_add_test(tests, no_value_moves_by_a_tenth_of_the_typical_magnitude);
    tcase_add_test(tests, the_typical_magnitude_is_close_to_the_geometric_mean);
    tcase_add_test(tests, the_largest_floats_keep_their_values);
    tcase_add_loop_test(tests, results_are_close_to_the_exact_convolution, 0, 2);
}
