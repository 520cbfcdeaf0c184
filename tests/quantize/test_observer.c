/* Observers: their ranges, histograms and merges, and their bad arguments. */
#include <float.h>

#include "tests/support/support.h"

#define OBSERVE(observer, ...)                                                                               \
    ASSERT_OK(kern_observe(NULL, observer, KERN_F32, (float[]){__VA_ARGS__}, COUNT(((float[]){__VA_ARGS__}))))

static const kern_observer_options histogram = {.kind = KERN_OBSERVER_HISTOGRAM};
static const kern_clip_options unclipped = {.size = sizeof unclipped, .method = KERN_CLIP_NONE};

static void assert_range(const kern_observer *observer, const kern_clip_options *clip, float min, float max)
{
    float low, high;
    ASSERT_OK(kern_observer_range(NULL, observer, clip, &low, &high));
    ck_assert_msg(low == min && high == max, "[%.9g, %.9g] is not [%.9g, %.9g]", low, high, min, max);
}

/* Bell-shaped values with an outlier now and then. `odd_share` in 1024 of them are not finite. */
static float *random_batch(kern_dtype type, int64_t n, int odd_share, void **stored)
{
    static const float odd[] = {NAN, -NAN, INFINITY, -INFINITY};
    float *x = guarded_aligned(4 * n, 4);
    *stored = guarded(n * ref_size(type));
    const double centre = random_real(-1, 1), spread = exp(random_real(-1, 1)),
                 floor = random_in(0, 2) ? -1e9 : 0;
    for (int64_t i = 0; i < n; i++) {
        double bell = random_real(-1, 1) + random_real(-1, 1) + random_real(-1, 1);
        double value = fmax(floor, centre + spread * bell * (random_in(0, 4000) ? 1 : 6));
        ref_store(type, *stored, i, random_in(0, 1023) < odd_share ? RANDOM_OF(odd) : value);
        x[i] = (float)ref_load(type, *stored, i);
    }
    make_read_only(*stored);
    return x;
}

/* Feeds three batches of one shape. */
static void check_ranges(kern_context *ctx, kern_dtype type, shape s, float constant)
{
    kern_observer *observer = new_observer(
        (kern_observer_options){.kind = constant > 0 ? KERN_OBSERVER_MOVING_AVERAGE : KERN_OBSERVER_MIN_MAX,
                                .channels = s.channels,
                                .averaging_constant = constant});
    float *want[2], *batch[2], *got[2];
    for (int end = 0; end < 2; end++) {
        want[end] = guarded_aligned(4 * s.channels, 4);
        batch[end] = guarded_aligned(4 * s.channels, 4);
        got[end] = guarded_aligned(4 * s.channels, 4);
    }
    int64_t skipped = 0;
    for (int turn = 0; turn < 3; turn++) {
        void *stored;
        const float *x = random_batch(type, elements_of(s), turn * turn * turn * 8, &stored);
        ASSERT_OK(kern_observe_channels(ctx, observer, type, stored, s.outer, s.channels, s.inner));
        for (int64_t c = 0; c < s.channels; c++)
            batch[1][c] = -(batch[0][c] = INFINITY);
        for (int64_t i = 0; i < elements_of(s); i++) {
            skipped += !isfinite(x[i]);
            if (isfinite(x[i]))
                ref_widen(x[i], &batch[0][channel_of(s, i)], &batch[1][channel_of(s, i)]);
        }
        for (int64_t i = 0; i < 2 * s.channels; i++) {
            float *old = &want[i % 2][i / 2], next = batch[i % 2][i / 2];
            if (isfinite(next))
                *old = turn == 0      ? next
                       : constant > 0 ? *old + constant * (next - *old)
                       : i % 2        ? fmaxf(*old, next)
                                      : fminf(*old, next);
        }
    }
    assert_seen(observer, 3 * elements_of(s) - skipped, skipped);

    kern_choose_options options = random_choose_options(KERN_I8), like_pytorch = options;
    like_pytorch.method = options.method ? options.method : KERN_CHOOSE_OBSERVER;
    float *scales = guarded_aligned(4 * s.channels, 4);
    int32_t *zero_points = guarded_aligned(4 * s.channels, 4);
    ASSERT_OK(kern_observer_range(ctx, observer, NULL, got[0], got[1]));
    ASSERT_OK(kern_observer_qparams_channels(ctx, observer, NULL, KERN_I8, &options, scales, zero_points));
    for (int64_t c = 0; c < s.channels; c++) {
        kern_qparams params = ref_choose(want[0][c], want[1][c], KERN_I8, &like_pytorch);
        if (got[0][c] != want[0][c] || got[1][c] != want[1][c] || scales[c] != params.scale ||
            zero_points[c] != params.zero_point)
            ck_abort_msg("channel %" PRId64 " has [%g, %g] and not [%g, %g], or other parameters", c,
                         got[0][c], got[1][c], want[0][c], want[1][c]);
    }
    release_guarded();
}

START_TEST(ranges_match_the_reference)
{
    for (int trial = 0; trial < 30; trial++) {
        shape s = random_shape();
        if (elements_of(s) > 0)
            check_ranges(NULL, float_types[_i], s, trial % 2 ? 0 : trial % 4 ? 0.01F : 0.5F);
    }
    check_ranges(use_context_kind(ON_KERN_POOL), float_types[_i], (shape){30, 3, 3000}, 0);
}
END_TEST

START_TEST(histograms_match_the_reference)
{
    static const int bins[] = {2048, 2048, 1, 7, 1000, 4096};
    static ref_histogram expected;
    expected = (ref_histogram){.bins = bins[_i % COUNT(bins)], .min = INFINITY, .max = -INFINITY};
    kern_observer *observer =
        new_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM, .bins = expected.bins});
    for (int turn = 0; turn < 5; turn++) {
        kern_dtype type = float_types[(_i + turn) % 3];
        int64_t n = turn == 0 && _i % 2 ? 1 : turn == 3 && _i < CONTEXT_KINDS ? 270001 : random_in(1, 3000);
        void *stored;
        ref_histogram_observe(&expected, random_batch(type, n, turn % 2 * 30, &stored), n);
        ASSERT_OK(kern_observe(use_context_kind(_i % CONTEXT_KINDS), observer, type, stored, n));

        const saved_observer saved = save_observer(observer);
        for (int bin = 0; bin < expected.bins; bin++)
            if (fabs(saved_bin(saved, bin) - expected.counts[bin]) > 1e-6)
                ck_abort_msg("after batch %d, bin %d holds %g and not %g", turn, bin, saved_bin(saved, bin),
                             expected.counts[bin]);
        float min, max;
        ref_histogram_l2(&expected, &min, &max);
        assert_range(observer, NULL, min, max);
        assert_range(observer, &unclipped, expected.min, expected.max);
    }
}
END_TEST

START_TEST(percentiles_cut_off_the_tails)
{
    enum { N = 100000 };
    static float x[N];
    for (int i = 0; i < N; i++)
        x[i] = (float)i * (float)i;
    kern_observer *observer = new_observer(histogram);
    ASSERT_OK(kern_observe(NULL, observer, KERN_F32, x, N));
    const double percentiles[][2] = {{25, 75}, {10, 99.9}, {0, 0}};
    for (int i = 0; i < COUNT(percentiles); i++) {
        kern_clip_options clip = {sizeof clip, KERN_CLIP_PERCENTILES, percentiles[i][0], percentiles[i][1]};
        float min, max;
        ASSERT_OK(kern_observer_range(NULL, observer, &clip, &min, &max));
        ck_assert_float_eq_tol(min, x[i == 2 ? 10 : (int)(N * percentiles[i][0] / 100)],
                               3e5F); /* a bin is 5e6 */
        ck_assert_float_eq_tol(max, x[i == 2 ? N - 10 : (int)(N * percentiles[i][1] / 100)], 3e5F);
    }
    assert_range(observer, &(kern_clip_options){sizeof unclipped, KERN_CLIP_PERCENTILES, 0, 100}, 0,
                 x[N - 1]);
}
END_TEST

START_TEST(steadily_rising_data_does_not_stretch_a_histogram)
{
    enum { N = 40000, BINS = 256 };
    static const int batch_sizes[] = {2, 10, 50, 200};
    static float x[N];
    for (int i = 0; i < N; i++)
        x[i] = (_i % 2 ? -1.0F : 1.0F) * (float)i / N;
    kern_observer *observer =
        new_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM, .bins = BINS});
    for (int i = 0, n = batch_sizes[_i / 2]; i < N; i += n)
        ASSERT_OK(kern_observe(NULL, observer, KERN_F32, x + i, n));
    const kern_clip_options quartiles = {sizeof quartiles, KERN_CLIP_PERCENTILES, 25, 75};
    float low, high;
    ASSERT_OK(kern_observer_range(NULL, observer, &quartiles, &low, &high));
    ck_assert_float_eq_tol(low, _i % 2 ? -0.75F : 0.25F, 2.0F / BINS);
    ck_assert_float_eq_tol(high, _i % 2 ? -0.25F : 0.75F, 2.0F / BINS);
}
END_TEST

static void assert_scale(const kern_observer *observer, double scale)
{
    kern_qparams params;
    ASSERT_OK(kern_observer_qparams(NULL, observer, NULL, KERN_U8, NULL, &params));
    ck_assert_double_eq_tol(params.scale / scale, 1, 2e-3);
    ck_assert(params.qmin == 0 && params.qmax == 255);
}

START_TEST(copes_with_extreme_ranges)
{
    static const struct {
        float first[2], second[2];
        double scale;
    } cases[] = {{{0, 1e-9F}, {0, 1000}, 1000.0 / 255},
                 {{0, 1e-44F}, {0, 1}, 1.0 / 255},
                 {{-3e38F, 3e38F}, {0, 2}, 6e38 / 255},
                 {{0, 2}, {-FLT_MAX, FLT_MAX}, 2.0 * FLT_MAX / 255},
                 {{1e38F, 2e38F}, {-FLT_MAX, 0}, (2e38 + FLT_MAX) / 255},
                 {{1e-45F, 0}, {-1e-44F, 0}, FLT_EPSILON},
                 {{1e30F, 1e30F}, {1e30F, 1e30F}, 1e30 / 255}};
    for (int i = 0; i < COUNT(cases); i++) {
        kern_observer *observer = new_observer(_i ? histogram : (kern_observer_options){0});
        ASSERT_OK(kern_observe(NULL, observer, KERN_F32, cases[i].first, 2));
        ASSERT_OK(kern_observe(NULL, observer, KERN_F32, cases[i].second, 2));
        assert_seen(observer, 4, 0);
        assert_scale(observer, cases[i].scale);
    }
}
END_TEST

START_TEST(refuses_a_scale_that_overflows)
{
    kern_observer *observer = new_observer((kern_observer_options){0});
    OBSERVE(observer, -3e38F, 3e38F);
    const kern_choose_options one_step = {.size = sizeof one_step, .qmax = 1};
    kern_qparams params;
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_observer_qparams(NULL, observer, NULL, KERN_U8, &one_step, &params),
                 "channel 0 of observer");
}
END_TEST

START_TEST(an_average_never_overflows)
{
    kern_observer *observer = new_observer(
        (kern_observer_options){.kind = KERN_OBSERVER_MOVING_AVERAGE, .averaging_constant = 0.5F});
    OBSERVE(observer, -0x1p127F);
    OBSERVE(observer, 0x1.8p127F);
    assert_range(observer, NULL, 0x1p125F, 0x1p125F);
}
END_TEST

START_TEST(says_when_it_has_seen_nothing)
{
    kern_observer *observer = new_observer((kern_observer_options){.kind = (kern_observer_kind)_i});
    kern_qparams params;
    ASSERT_OK(kern_observe(NULL, observer, KERN_F16, NULL, 0));
    OBSERVE(observer, NAN, -INFINITY);
    assert_seen(observer, 0, 2);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_qparams(NULL, observer, NULL, KERN_U8, NULL, &params),
                 "seen no finite value");
    OBSERVE(observer, 1, 2, INFINITY);
    assert_seen(observer, 2, 3);
    assert_range(observer, &unclipped, 1, 2);

    float min[2], max[2];
    observer = new_observer((kern_observer_options){.channels = 2});
    ASSERT_OK(kern_observe_channels(NULL, observer, KERN_F32, (float[]){1, NAN}, 1, 2, 1));
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_range(NULL, observer, NULL, min, max), "in channel 1");
}
END_TEST

START_TEST(counts_past_what_f32_can)
{
    static const float zeros[1000000];
    kern_observer *observer = new_observer(histogram);
    for (int i = 0; i < 20; i++)
        ASSERT_OK(kern_observe(NULL, observer, KERN_F32, zeros, COUNT(zeros)));
    OBSERVE(observer, 1);
    assert_seen(observer, 20000001, 0);
    ck_assert(saved_bin(save_observer(observer), 0) == 20000000);
}
END_TEST

START_TEST(grows_from_a_point)
{
    kern_observer *observer = new_observer(_i ? histogram : (kern_observer_options){0});
    OBSERVE(observer, 0, 0, 0, 0);
    OBSERVE(observer, 0, 0, 0, 0);
    OBSERVE(observer, 0, 1, 2, 3);
    assert_seen(observer, 12, 0);
    assert_range(observer, &unclipped, 0, 3);
    assert_scale(observer, 3.0 / 255);
}
END_TEST

START_TEST(orders_zeros_as_min_max_does)
{
    kern_observer *observer = new_observer((kern_observer_options){0});
    OBSERVE(observer, _i ? 0.0F : -0.0F);
    OBSERVE(observer, _i ? -0.0F : 0.0F);
    float min, max;
    ASSERT_OK(kern_observer_range(NULL, observer, NULL, &min, &max));
    ck_assert(same_value(min, -0.0) && same_value(max, 0.0));
}
END_TEST

START_TEST(merging_equals_observing_in_turn)
{
    const kern_observer_options options = _i ? histogram : (kern_observer_options){0};
    kern_observer *whole = new_observer(options), *merged = new_observer(options);
    for (int turn = 0; turn < 4; turn++) {
        void *stored;
        int64_t n = turn == 1 ? 0 : turn == 0 ? 1 : 20000;
        random_batch(KERN_F32, n, turn, &stored);
        kern_observer *part = new_observer(options);
        ASSERT_OK(kern_observe(NULL, part, KERN_F32, stored, n));
        ASSERT_OK(kern_observe(NULL, whole, KERN_F32, stored, n));
        ASSERT_OK(kern_observer_merge(NULL, merged, part));
    }
    const saved_observer a = save_observer(whole), b = save_observer(merged);
    assert_same_array(KERN_U8, a.data, b.data, 56, "totals and range");
    double lead = 0;
    for (int bin = 0; _i && bin < 2048;
         bin++) { /* splitting bins blurs counts among neighbours, and no more */
        lead += saved_bin(a, bin) - saved_bin(b, bin);
        double nearby = saved_bin(a, bin) + (bin < 2047 ? saved_bin(a, bin + 1) : 0);
        ck_assert_double_le(fabs(lead), bin < 2047 ? nearby + 2 : 1e-6);
    }
}
END_TEST

START_TEST(merged_averages_are_weighted)
{
    const kern_observer_options options = {.kind = KERN_OBSERVER_MOVING_AVERAGE};
    kern_observer *a = new_observer(options), *b = new_observer(options);
    OBSERVE(a, 0, 1, 4);
    OBSERVE(b, 8, NAN);
    ASSERT_OK(kern_observer_merge(NULL, a, b));
    assert_seen(a, 4, 1);
    assert_range(a, NULL, 2, 5);
}
END_TEST

#define REFUSED(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)

START_TEST(refuses_bad_options)
{
    const size_t size = sizeof(kern_observer_options), clip_size = sizeof(kern_clip_options);
    const struct {
        kern_observer_options options;
        const char *words;
    } creating[] = {
        {{0}, "options->size"},
        {{size, .kind = 3}, "options->kind"},
        {{size, .channels = -1}, "options->channels"},
        {{size, .channels = INT64_MAX}, "options->channels"},
        {{size, .bins = 8}, "options->bins is only"},
        {{size, .averaging_constant = 0.1F}, "options->averaging_constant is only"},
        {{size, KERN_OBSERVER_HISTOGRAM, .bins = 65537}, "options->bins"},
        {{size, KERN_OBSERVER_HISTOGRAM, .channels = 2}, "1 for a histogram"},
        {{size, KERN_OBSERVER_MOVING_AVERAGE, .averaging_constant = NAN}, "options->averaging_constant"},
    };
    kern_observer *observer = NULL;
    for (int i = 0; i < COUNT(creating); i++)
        REFUSED(kern_observer_create(NULL, &creating[i].options, &observer), creating[i].words);
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_observer_create(NULL, &(kern_observer_options){size, .reserved = 1}, &observer),
                 "options->reserved");
    ck_assert_ptr_null(observer);

    const struct {
        kern_clip_options options;
        const char *words;
    } clipping[] = {
        {{0}, "clip->size"},
        {{clip_size, .method = 4}, "clip->method"},
        {{clip_size, .upper_percentile = 99}, "only for KERN_CLIP_PERCENTILES"},
        {{clip_size, KERN_CLIP_PERCENTILES, .lower_percentile = 1}, "not [1, 0]"},
        {{clip_size, KERN_CLIP_PERCENTILES, .upper_percentile = NAN}, "not [0, nan]"},
    };
    float min = 7, max = 7;
    observer = new_observer(histogram);
    OBSERVE(observer, 1);
    for (int i = 0; i < COUNT(clipping); i++)
        REFUSED(kern_observer_range(NULL, observer, &clipping[i].options, &min, &max), clipping[i].words);
    ck_assert(min == 7 && max == 7);
}
END_TEST

START_TEST(refuses_bad_arguments)
{
    kern_observer *one = new_observer((kern_observer_options){0}),
                  *two = new_observer((kern_observer_options){.channels = 2});
    float x[2] = {0};
    kern_qparams params;
    REFUSED(kern_observer_create(NULL, NULL, NULL), "observer");
    REFUSED(kern_observe(NULL, NULL, KERN_F32, x, 2), "observer");
    REFUSED(kern_observe(NULL, one, KERN_I8, x, 2), "type");
    REFUSED(kern_observe(NULL, one, KERN_F32, NULL, 2), "x must not");
    REFUSED(kern_observe(NULL, one, KERN_F32, x, -1), "n must be");
    REFUSED(kern_observe(NULL, two, KERN_F32, x, 2), "observer has 2 channels");
    REFUSED(kern_observe_channels(NULL, two, KERN_F32, x, -1, 2, 1), "outer");
    REFUSED(kern_observer_merge(NULL, one, NULL), "other");
    REFUSED(kern_observer_merge(NULL, one, one), "itself");
    REFUSED(kern_observer_merge(NULL, one, two), "channels");
    REFUSED(kern_observer_merge(NULL, one, new_observer(histogram)), "kind");
    kern_observer_options other = histogram;
    other.bins = 7;
    REFUSED(kern_observer_merge(NULL, new_observer(histogram), new_observer(other)), "bins");
    const kern_observer_options average = {.kind = KERN_OBSERVER_MOVING_AVERAGE};
    other = average;
    other.averaging_constant = 0.5F;
    REFUSED(kern_observer_merge(NULL, new_observer(average), new_observer(other)), "averaging_constant");
    REFUSED(kern_observer_describe(NULL, one, &(kern_observer_info){0}), "info->size");
    REFUSED(kern_observer_range(NULL, one, NULL, x, x), "overlaps");
    REFUSED(kern_observer_range(NULL, one, &(kern_clip_options){sizeof unclipped, .method = KERN_CLIP_L2}, x,
                                x + 1),
            "HISTOGRAM");
    REFUSED(kern_observer_qparams(NULL, two, NULL, KERN_U8, NULL, &params), "kern_observer_qparams_channels");
    REFUSED(kern_observer_qparams(NULL, one, NULL, KERN_F32, NULL, &params), "code_type");
    REFUSED(kern_observer_qparams_channels(NULL, two, NULL, KERN_U8, NULL, x, NULL), "zero_points");
    REFUSED(kern_observer_save(NULL, one, x, sizeof x), "capacity");
    assert_seen(one, 0, 0);
    assert_seen(two, 0, 0);
}
END_TEST

static void *refuse_large(void *allocator, size_t bytes, size_t alignment)
{
    (void)allocator;
    return bytes > 4096 ? NULL : aligned_alloc(alignment, bytes);
}

static void release(void *allocator, void *memory)
{
    (void)allocator;
    free(memory);
}

START_TEST(running_out_of_memory_changes_nothing)
{
    kern_context *ctx;
    ASSERT_OK(kern_cpu_context_create(
        &(kern_cpu_options){sizeof(kern_cpu_options), 1, .allocate = refuse_large, .deallocate = release},
        &ctx));
    kern_observer *observer = new_observer(histogram);
    OBSERVE(observer, 0, 1);
    const saved_observer before = save_observer(observer);
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_observe(ctx, observer, KERN_F32, (float[]){5, NAN}, 2), "allocate");
    assert_same_array(KERN_U8, save_observer(observer).data, before.data, before.bytes, "state");
    kern_context_destroy(ctx);
}
END_TEST

SUITE(observer, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, ranges_match_the_reference, 0, COUNT(float_types));
    tcase_add_loop_test(tests, histograms_match_the_reference, 0, 12);
    tcase_add_test(tests, percentiles_cut_off_the_tails);
    tcase_add_loop_test(tests, steadily_rising_data_does_not_stretch_a_histogram, 0, 8);
    tcase_add_loop_test(tests, copes_with_extreme_ranges, 0, 2);
    tcase_add_test(tests, refuses_a_scale_that_overflows);
    tcase_add_test(tests, an_average_never_overflows);
    tcase_add_loop_test(tests, says_when_it_has_seen_nothing, 0, 3);
    tcase_add_test(tests, counts_past_what_f32_can);
    tcase_add_loop_test(tests, grows_from_a_point, 0, 2);
    tcase_add_loop_test(tests, orders_zeros_as_min_max_does, 0, 2);
    tcase_add_loop_test(tests, merging_equals_observing_in_turn, 0, 2);
    tcase_add_test(tests, merged_averages_are_weighted);
    tcase_add_test(tests, refuses_bad_options);
    tcase_add_test(tests, refuses_bad_arguments);
    tcase_add_test(tests, running_out_of_memory_changes_nothing);
}
