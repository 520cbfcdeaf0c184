/* Max and average pooling against the reference. */
#include <stdio.h>

#include "random_windows.h"

static void check_max_pool(kern_context *ctx, const kern_windows *w)
{
    const kern_dtype type = random_byte_type();
    const int64_t src_stride = random_pixel_stride(w->channels),
                  dst_stride = random_pixel_stride(w->channels);
    const int64_t pixels = w->samples * ref_input_pixels(w);

    /* Low codes are the most frequent, so that the largest of a window is seldom the type's highest. */
    void *src = guarded(extent_of(type, pixels, w->channels, src_stride));
    for (int64_t p = 0; p < pixels; p++)
        for (int64_t c = 0; c < w->channels; c++)
            ref_store(type, src, p * src_stride + c,
                      (double)(random_in(0, one_in(9) ? 255 : 100) - (type == KERN_I8 ? 128 : 0)));
    make_read_only(src);

    const int64_t bytes = extent_of(type, w->samples * ref_output_pixels(w), w->channels, dst_stride);
    void *dst = guarded(bytes), *expected = guarded(bytes);
    ref_max_pool(w, type, src, src_stride, expected, dst_stride);
    const int64_t given_src_stride = maybe_zero(src_stride, w->channels);
    ASSERT_OK(kern_max_pool(ctx, w, type, src, given_src_stride, dst, maybe_zero(dst_stride, w->channels)));
    assert_same_images(w, type, dst, expected, w->channels, dst_stride, "max");
    release_guarded();
}

static void check_average_pool(kern_context *ctx, const kern_windows *w)
{
    const kern_dtype src_type = random_byte_type(), dst_type = one_in(3) ? KERN_F32 : random_byte_type();
    const int64_t src_stride = random_pixel_stride(w->channels),
                  dst_stride = random_pixel_stride(w->channels);
    const kern_qparams src_qparams = random_codes_of(src_type, random_real(0.001, 0.1));
    /* Equal scales put many means at a tie. */
    const double ratio = one_in(2) ? 1 : one_in(9) ? 1e-12 : random_real(0.2, 2);
    const kern_qparams dst_qparams =
        random_codes_of(dst_type == KERN_I8 ? KERN_I8 : KERN_U8, ratio * src_qparams.scale);
    const kern_average_pool_options o = {.size = sizeof o,
                                         .src_qparams = &src_qparams,
                                         .dst_qparams = dst_type == KERN_F32 ? NULL : &dst_qparams,
                                         .counts_padding = one_in(2)};
    const void *src = random_elements(src_type, w->samples * ref_input_pixels(w), w->channels, src_stride);
    const int64_t bytes = extent_of(dst_type, w->samples * ref_output_pixels(w), w->channels, dst_stride);
    void *dst = guarded(bytes), *expected = guarded(bytes);
    ref_average_pool(w, src_type, src, src_stride, dst_type, expected, dst_stride, &o);
    const int64_t given_src_stride = maybe_zero(src_stride, w->channels);
    ASSERT_OK(kern_average_pool(ctx, w, src_type, src, given_src_stride, dst_type, dst,
                                maybe_zero(dst_stride, w->channels), &o));
    char details[64];
    snprintf(details, sizeof details, "average of type %d, counts_padding %d", src_type, o.counts_padding);
    assert_same_images(w, dst_type, dst, expected, w->channels, dst_stride, details);
    release_guarded();
}

static void check_both(kern_context *ctx, kern_windows w)
{
    check_max_pool(ctx, &w);
    check_average_pool(ctx, &w);
}

static const int64_t channel_counts[] = {1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130, 259};

START_TEST(any_windows_match_the_reference)
{
    for (int round = 0; round < 8 * COUNT(channel_counts); round++) {
        const int64_t channels = channel_counts[round % COUNT(channel_counts)];
        check_both(NULL, random_windows(one_in(2) ? KERN_WINDOWS_CEIL : KERN_WINDOWS_WHOLE, channels,
                                        20 + 20000 / (channels + 8)));
    }
}
END_TEST

START_TEST(usual_windows_match_the_reference)
{
    for (int round = 0; round < 2 * COUNT(channel_counts); round++) {
        const int64_t height = random_in(2, 7), width = random_in(2, 15);
        kern_windows w = usual_windows(1, height, width, channel_counts[round / 2], 2 + round % 2, 2);
        w.mode = one_in(3) ? KERN_WINDOWS_CEIL : KERN_WINDOWS_WHOLE;
        check_both(NULL, w);
    }
}
END_TEST

START_TEST(enormous_steps_match_the_reference)
{
    for (int round = 0; round < 30; round++)
        check_both(NULL, windows_with_enormous_steps(round % 2 ? KERN_WINDOWS_CEIL : KERN_WINDOWS_WHOLE, 5));
}
END_TEST

static kern_windows global_windows(int64_t samples, int64_t height, int64_t width, int64_t channels)
{
    return (kern_windows){.size = sizeof(kern_windows),
                          .samples = samples,
                          .channels = channels,
                          .axis_count = 2,
                          .axes = {{.length = height, .taps = height}, {.length = width, .taps = width}}};
}

/* Each batch reads over 768 KiB, which is the least work for three threads. They split rows, one line,
 * channels and samples. */
START_TEST(threads_and_global_windows_match_the_reference)
{
    kern_context *ctx = use_context_kind(ON_KERN_POOL);
    check_both(ctx, usual_windows(1, 37, 35, 70, 3, 1));
    check_both(ctx, usual_windows(1, 0, 16000, 20, 5, 2));
    check_both(ctx, global_windows(1, 14, 14, 4100));
    check_both(ctx, global_windows(46, 19, 23, 40));
}
END_TEST

/* Sums of the highest code pass 16 bits after 257 taps. */
START_TEST(long_windows_of_extreme_codes_are_exact)
{
    enum { SIDE = 26, CHANNELS = 19 };
    static const struct {
        kern_dtype type;
        int code, zero_point;
    } cases[] = {{KERN_U8, 255, 0}, {KERN_U8, 0, 255}, {KERN_I8, 127, -128}, {KERN_I8, -128, 127}};
    const kern_windows w = global_windows(1, SIDE, SIDE, CHANNELS);
    const void *src = memset(guarded(SIDE * SIDE * CHANNELS), cases[_i].code, SIDE * SIDE * CHANNELS);
    const kern_average_pool_options o = {
        .size = sizeof o, .src_qparams = &(kern_qparams){.scale = 1, .zero_point = cases[_i].zero_point}};
    float *means = GUARDED(float, CHANNELS);
    ASSERT_OK(kern_average_pool(NULL, &w, cases[_i].type, src, 0, KERN_F32, means, 0, &o));
    for (int c = 0; c < CHANNELS; c++)
        ck_assert_float_eq(means[c], (float)(cases[_i].code - cases[_i].zero_point));
}
END_TEST

SUITE(pooling, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, any_windows_match_the_reference);
    tcase_add_test(tests, usual_windows_match_the_reference);
    tcase_add_test(tests, enormous_steps_match_the_reference);
    tcase_add_test(tests, threads_and_global_windows_match_the_reference);
    tcase_add_loop_test(tests, long_windows_of_extreme_codes_are_exact, 0, 4);
}
