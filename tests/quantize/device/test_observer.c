/* Observers on any device. An observer's saved bytes hold all of its state, so the tests compare them. */
#include "tests/support/device/device.h"

/* Two observers that see the same values. */
typedef struct pair {
    kern_observer *on_device, *on_host;
    kern_observer_options options;
} pair;

static pair new_pair(kern_observer_options options)
{
    options.size = sizeof options;
    pair p = {.on_host = new_observer(options), .options = options};
    ASSERT_OK(kern_observer_create(device, &options, &p.on_device));
    return p;
}

static void observe(const pair *p, kern_dtype type, const void *x, shape s)
{
    const void *device_copy = ON_DEVICE(device, INPUT, type, x, elements_of(s));
    if (s.channels == 1)
        ASSERT_OK(kern_observe(device, p->on_device, type, device_copy, elements_of(s)));
    else
        ASSERT_OK(
            kern_observe_channels(device, p->on_device, type, device_copy, s.outer, s.channels, s.inner));
    ASSERT_OK(kern_observe_channels(NULL, p->on_host, type, x, s.outer, s.channels, s.inner));
}

/* Values around `spread` / 4, with one in `holes` not finite. */
static void observe_random(const pair *p, kern_dtype type, shape s, double spread, int64_t holes)
{
    static const double not_finite[] = {NAN, -NAN, INFINITY, -INFINITY};
    void *x = guarded(elements_of(s) * ref_size(type));
    for (int64_t i = 0; i < elements_of(s); i++)
        ref_store(type, x, i,
                  holes && random_in(1, holes) == 1 ? RANDOM_OF(not_finite)
                                                    : spread * (0.25 + pow(random_real(-1, 1), 3)));
    observe(p, type, x, s);
}

static saved_observer save_from_device(const kern_observer *observer)
{
    const int64_t bytes = kern_observer_saved_bytes(observer);
    const saved_observer saved = {guarded(bytes), bytes};
    ASSERT_OK(kern_observer_save(device, observer, saved.data, bytes));
    return saved;
}

static void assert_same_state(const pair *p)
{
    const saved_observer actual = save_from_device(p->on_device), expected = save_observer(p->on_host);
    ck_assert_int_eq(actual.bytes, expected.bytes);
    assert_same_array(KERN_U8, actual.data, expected.data, actual.bytes, "saved observer");

    kern_observer_info info = {.size = sizeof info};
    ASSERT_OK(kern_observer_describe(device, p->on_device, &info));
    ck_assert_int_eq(info.kind, p->options.kind);
    assert_seen(p->on_host, info.count, info.skipped);
}

static void assert_same_results(const pair *p, kern_clip_method method)
{
    const kern_clip_options clip = {.size = sizeof clip, .method = method};
    const int64_t channels = p->options.channels;
    const kern_dtype code_type = RANDOM_OF(code_types);
    const kern_choose_options options = random_choose_options(code_type);
    float *min = GUARDED(float, channels), *max = GUARDED(float, channels),
          *scales = GUARDED(float, channels);
    int32_t *zero_points = GUARDED(int32_t, channels);
    for (int side = 0; side < 2; side++) {
        kern_context *ctx = side ? device : NULL;
        const kern_observer *observer = side ? p->on_device : p->on_host;
        ASSERT_OK(kern_observer_range(ctx, observer, &clip, TYPED_ON_DEVICE(ctx, OUTPUT, min, channels),
                                      TYPED_ON_DEVICE(ctx, OUTPUT, max, channels)));
        ASSERT_OK(kern_observer_qparams_channels(ctx, observer, &clip, code_type, &options,
                                                 TYPED_ON_DEVICE(ctx, OUTPUT, scales, channels),
                                                 TYPED_ON_DEVICE(ctx, OUTPUT, zero_points, channels)));
    }
    check_device_copies("observer of kind %d, clip method %d", p->options.kind, method);
    if (channels == 1) {
        kern_qparams params;
        ASSERT_OK(kern_observer_qparams(device, p->on_device, &clip, code_type, &options, &params));
        ck_assert(params.scale == scales[0] && params.zero_point == zero_points[0]);
    }
}

static void finish(const pair *p)
{
    assert_same_state(p);
    const kern_clip_method last =
        p->options.kind == KERN_OBSERVER_HISTOGRAM ? KERN_CLIP_PERCENTILES : KERN_CLIP_NONE;
    for (kern_clip_method method = KERN_CLIP_NONE; method <= last; method++)
        assert_same_results(p, method);
    kern_observer_destroy(device, p->on_device);
    release_device_copies();
}

/* The second batch widens the range, and the third lies within it. */
void check_observer(kern_observer_options options, kern_dtype type, shape s)
{
    options.channels = s.channels;
    const pair p = new_pair(options);
    observe_random(&p, type, s, 1, 20);
    observe_random(&p, type, s, 7, 0);
    observe_random(&p, type, s, 0.5, 3);
    finish(&p);
}

START_TEST(keeps_ranges)
{
    static const shape shapes[] = {{1, 1, 1}, {1, 1, 2500}, {2, 3, 700}, {1, 40, 64}, {50, 7, 1}, {3, 40, 5}};
    const kern_observer_options options = {.kind = (kern_observer_kind)_i};
    for (int i = 0; i < 3 * COUNT(shapes); i++)
        check_observer(options, float_types[i % 3], shapes[i / 3]);
    check_observer(options, KERN_F32, (shape){1, 1, 20001});
    check_observer(options, KERN_F16, (shape){1, 4200, 2});
}
END_TEST

START_TEST(keeps_histograms)
{
    static const int32_t bins[] = {1, 7, 300, 0, 13000}; /* the last outgrows a block's shared memory */
    for (int round = 0; round < 2 * COUNT(bins); round++) {
        const kern_observer_options options = {.kind = KERN_OBSERVER_HISTOGRAM,
                                               .bins = bins[round % COUNT(bins)]};
        align_device_copies(round < COUNT(bins) ? 16 : 1);
        check_observer(options, float_types[round % 3],
                       (shape){1, 1, round == 3 ? 20001 : random_in(1, 1500)});
    }
}
END_TEST

START_TEST(bins_as_the_reference)
{
    enum { N = 900, BINS = 100 };
    static ref_histogram expected = {BINS, INFINITY, -INFINITY, {0}};
    const pair p =
        new_pair((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM, .bins = BINS, .channels = 1});
    for (int batch = 1; batch <= 4; batch++) {
        float *x = GUARDED(float, N);
        for (int i = 0; i < N; i++)
            x[i] = (float)random_real(-batch, batch * batch);
        observe(&p, KERN_F32, x, (shape){1, 1, N});
        ref_histogram_observe(&expected, x, N);
    }
    const saved_observer saved = save_from_device(p.on_device);
    for (int bin = 0; bin < BINS; bin++)
        ck_assert_double_eq(saved_bin(saved, bin), expected.counts[bin]);
    finish(&p);
}
END_TEST

START_TEST(survives_degenerate_ranges)
{
    static const float batches[][3][2] = {
        {{0, 1e-9F}, {0, 1000}, {5, 5}},       {{0, 0}, {-0.0F, 0}, {0, 3}},
        {{0, 1e-44F}, {1e-44F, 0}, {0, 1}},    {{NAN, INFINITY}, {2, 2}, {-INFINITY, NAN}},
        {{-3e38F, 3e38F}, {0, 2}, {1e38F, 0}},
    };
    for (int round = 0; round < 3 * COUNT(batches); round++) {
        const pair p =
            new_pair((kern_observer_options){.kind = (kern_observer_kind)(round % 3), .channels = 1});
        observe(&p, KERN_F32, NULL, (shape){1, 1, 0});
        for (int i = 0; i < 3; i++) {
            observe(&p, KERN_F32, batches[round / 3][i], (shape){1, 1, 2});
            assert_same_state(&p);
        }
        kern_observer_destroy(device, p.on_device);
    }
}
END_TEST

static shape shape_for(kern_observer_kind kind)
{
    return (shape){2, kind == KERN_OBSERVER_HISTOGRAM ? 1 : 5, 60};
}

/* Bit 0 of a round says whether the first observer has seen values, and bit 1 whether the second has. */
START_TEST(merges)
{
    for (int round = 0; round < 12; round++) {
        const kern_observer_kind kind = (kern_observer_kind)(round / 4);
        const shape s = shape_for(kind);
        const kern_observer_options options = {.kind = kind, .channels = s.channels};
        const pair p = new_pair(options), other = new_pair(options);
        if (round & 1)
            observe_random(&p, KERN_F32, s, 2, 9);
        if (round & 2)
            observe_random(&other, KERN_BF16, s, -3, 5);
        ASSERT_OK(kern_observer_merge(device, p.on_device, other.on_device));
        ASSERT_OK(kern_observer_merge(NULL, p.on_host, other.on_host));
        assert_same_state(&p);
        assert_same_state(&other);
        kern_observer_destroy(device, other.on_device);
        observe_random(&p, KERN_F32, s, 1, 0);
        finish(&p);
    }
}
END_TEST

START_TEST(goes_on_after_changing_devices)
{
    for (kern_observer_kind kind = KERN_OBSERVER_MIN_MAX; kind <= KERN_OBSERVER_HISTOGRAM; kind++) {
        const shape s = shape_for(kind);
        pair p = new_pair((kern_observer_options){.kind = kind, .channels = s.channels});
        observe_random(&p, KERN_F32, s, 1, 9);
        const saved_observer from_device = save_from_device(p.on_device),
                             from_host = save_observer(p.on_host);
        kern_observer_destroy(device, p.on_device);
        ASSERT_OK(kern_observer_load(device, from_host.data, from_host.bytes, &p.on_device));
        ASSERT_OK(kern_observer_load(NULL, from_device.data, from_device.bytes, &p.on_host));
        keep_observer(p.on_host);
        observe_random(&p, KERN_F16, s, 3, 9);
        finish(&p);
    }
}
END_TEST

START_TEST(names_a_channel_without_values)
{
    const pair p = new_pair((kern_observer_options){.channels = 3});
    const float x[] = {1, NAN, 2}, min[3] = {0}, max[3] = {0};
    observe(&p, KERN_F32, x, (shape){1, 3, 1});
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_observer_range(device, p.on_device, NULL, TYPED_ON_DEVICE(device, INPUT, min, 3),
                                     TYPED_ON_DEVICE(device, INPUT, max, 3)),
                 "channel 1");
    check_device_copies("a refused range");
    kern_observer_destroy(device, p.on_device);
}
END_TEST

static void assert_refused(kern_context *ctx, kern_observer *own, kern_observer *foreign)
{
    kern_observer_info info = {.size = sizeof info};
    kern_qparams params;
    const int64_t bytes = kern_observer_saved_bytes(foreign);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observe(ctx, foreign, KERN_F32, &(float){1}, 1), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_merge(ctx, own, foreign), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_merge(ctx, foreign, own), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_describe(ctx, foreign, &info), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_qparams(ctx, foreign, NULL, KERN_U8, NULL, &params),
                 "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_save(ctx, foreign, guarded(bytes), bytes), "device");
}

START_TEST(works_only_on_its_own_device)
{
    const pair p = new_pair((kern_observer_options){.channels = 1});
    observe_random(&p, KERN_F32, (shape){1, 1, 10}, 1, 0);
    assert_refused(device, p.on_device, p.on_host);
    assert_refused(NULL, p.on_host, p.on_device);
    assert_same_state(&p);

    kern_context *sibling = NULL;
    kern_observer_info info = {.size = sizeof info};
    ASSERT_OK(create_gpu_context(device_number, NULL, &sibling));
    ASSERT_OK(kern_observer_describe(sibling, p.on_device, &info));
    ck_assert_int_eq(info.count, 10);
    kern_context_destroy(sibling);
    finish(&p);
}
END_TEST

SUITE(observer, RUN_ONCE)
{
    tcase_add_loop_test(tests, keeps_ranges, KERN_OBSERVER_MIN_MAX, KERN_OBSERVER_HISTOGRAM);
    tcase_add_test(tests, keeps_histograms);
    tcase_add_test(tests, bins_as_the_reference);
    tcase_add_test(tests, survives_degenerate_ranges);
    tcase_add_test(tests, merges);
    tcase_add_test(tests, goes_on_after_changing_devices);
    tcase_add_test(tests, names_a_channel_without_values);
    if (device_number != CPU)
        tcase_add_test(tests, works_only_on_its_own_device);
}
