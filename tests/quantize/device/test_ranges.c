/* Min/max, choosing parameters, and dynamic quantization. */
#include "tests/support/device/device.h"

static void check_tensor(kern_dtype type, const void *tensor, shape s)
{
    const ranges expected = ranges_of(type, tensor, s);
    const void *x = ON_DEVICE(device, INPUT, type, tensor, elements_of(s));
    float *min = TYPED_ON_DEVICE(device, OUTPUT, expected.min, s.channels);
    float *max = TYPED_ON_DEVICE(device, OUTPUT, expected.max, s.channels);
    if (s.channels == 1)
        ASSERT_OK(kern_min_max(device, type, x, elements_of(s), min, max));
    else
        ASSERT_OK(kern_min_max_channels(device, type, x, s.outer, s.channels, s.inner, min, max));
    check_device_copies("min/max of type %d, " SHAPE_FORMAT, type, SHAPE_FIELDS(s));
    release_device_copies();
}

void check_min_max(kern_dtype type, shape s) { check_tensor(type, random_tensor(type, s), s); }

START_TEST(finds_ranges)
{
    static const shape small[] = {{1, 1, 0}, {0, 3, 5}, {2, 3, 0}, {2, 0, 5},
                                  {1, 1, 1}, {1, 1, 9}, {1, 1, 67}};
    for (int i = 0; i < COUNT(small); i++)
        check_min_max(float_types[_i], small[i]);
    for (int round = 0; round < 10 * EFFORT; round++)
        check_min_max(float_types[_i], random_shape());
    for (int i = 0; i < WRAPPING_SHAPES; i++) {
        align_device_copies((i + _i) % 3 ? 16 : 1);
        check_min_max(float_types[_i], wrapping_shapes[i]);
    }
}
END_TEST

/* Rows that take from two threads to several blocks, and columns that do not fill their last strip. */
static const shape team_shapes[] = {{1, 37, 1},   {1, 70, 24},  {3, 5, 64},    {1, 9, 515}, {5, 2, 1031},
                                    {1, 40, 777}, {300, 2, 70}, {1, 2, 33001}, {2, 3, 1},   {1367, 3, 1},
                                    {9, 200, 1},  {4, 11, 63},  {9000, 8, 1}};

START_TEST(shares_channels_in_every_way)
{
    for (int i = 0; i < 2 * COUNT(team_shapes); i++) {
        align_device_copies(i % 2 ? ref_size(float_types[_i]) : 16);
        check_min_max(float_types[_i], team_shapes[i / 2]);
    }
}
END_TEST

/* One odd value among equal ones: first, last, and at random. */
START_TEST(sees_a_single_value)
{
    static const float cases[][2] = {
        {2, NAN},       {-2, -NAN}, {0, -0.0F}, {-0.0F, 0},    {3, 1},
        {-3, -1},       {-2, NAN},  {2, -NAN},  {1, INFINITY}, {INFINITY, -INFINITY},
        {-INFINITY, -1}};
    static const shape shapes[] = {{1, 1, 5003}, {2, 3, 301}, {70, 5, 1}, {1, 1, 33001}};
    for (int round = 0; round < 12 * COUNT(cases); round++) {
        const kern_dtype type = RANDOM_OF(float_types);
        const shape s = shapes[round % 4];
        const int64_t n = elements_of(s), places[] = {0, n - 1, random_in(0, n - 1)};
        void *x = guarded(n * ref_size(type));
        for (int64_t i = 0; i < n; i++)
            ref_store(type, x, i, cases[round / 12][i == places[round / 4 % 3]]);
        check_tensor(type, x, s);
    }
}
END_TEST

/* Widening f16 may lose a NaN's sign, so the bits are set here. Each NaN is the nearest to an infinity. */
START_TEST(sees_a_nan_of_either_sign)
{
    static const shape shapes[] = {{1, 1, 512}, {1, 1, 40000}, {64, 8, 1}};
    const kern_dtype type = float_types[_i];
    const int64_t size = ref_size(type);
    align_device_copies(16);
    for (int round = 0; round < 2 * COUNT(shapes); round++) {
        const shape s = shapes[round / 2];
        const int64_t at = random_in(0, elements_of(s) - 1);
        unsigned char *x = guarded(elements_of(s) * size);
        for (int64_t i = 0; i < elements_of(s); i++)
            ref_store(type, x, i, i != at ? 1 : round % 2 ? -INFINITY : INFINITY);
        x[at * size] |= 1;
        check_tensor(type, x, s);
    }
}
END_TEST

typedef struct choice {
    int64_t channels;
    kern_dtype code_type;
    kern_choose_options options;
    float *min, *max, *scales;
    int32_t *zero_points;
} choice;

static choice random_choice(int64_t channels)
{
    choice c = {.channels = channels, .code_type = RANDOM_OF(code_types)};
    c.options = random_choose_options(c.code_type);
    c.min = GUARDED(float, channels);
    c.max = GUARDED(float, channels);
    c.scales = GUARDED(float, channels);
    c.zero_points = GUARDED(int32_t, channels);
    for (int64_t i = 0; i < channels; i++) {
        const float a = random_bound(), b = random_bound();
        c.min[i] = fminf(a, b);
        c.max[i] = fmaxf(a, b);
        const kern_qparams params = ref_choose(c.min[i], c.max[i], c.code_type, &c.options);
        c.scales[i] = params.scale;
        c.zero_points[i] = params.zero_point;
    }
    return c;
}

static kern_status choose(kern_context *ctx, const choice *c)
{
    const float *min = TYPED_ON_DEVICE(ctx, INPUT, c->min, c->channels);
    const float *max = TYPED_ON_DEVICE(ctx, INPUT, c->max, c->channels);
    float *scales = TYPED_ON_DEVICE(ctx, OUTPUT, c->scales, c->channels);
    int32_t *zero_points = TYPED_ON_DEVICE(ctx, OUTPUT, c->zero_points, c->channels);
    return kern_choose_qparams_channels(ctx, min, max, c->channels, c->code_type, &c->options, scales,
                                        zero_points);
}

START_TEST(chooses_parameters)
{
    for (int round = 0; round < 40 * EFFORT; round++) {
        const choice c = random_choice(round == 1 ? 5000 : 5 * round);
        ASSERT_OK(choose(device, &c));
        check_device_copies("choice %d", round);
        release_device_copies();
    }
}
END_TEST

START_TEST(names_the_first_bad_range)
{
    static const float bad[][2] = {{NAN, 1}, {0, INFINITY}, {-INFINITY, 0}, {2, 1}};
    for (int i = 0; i < COUNT(bad); i++) {
        const choice c = random_choice(i == 0 ? 5000 : 300);
        for (int64_t at = random_in(0, c.channels - 1); at < c.channels; at += random_in(1, 300)) {
            c.min[at] = bad[i][0];
            c.max[at] = bad[i][1];
        }
        ASSERT_SAME_FAULT(choose, &c);
        release_device_copies();
    }
}
END_TEST

static kern_status quantize_dynamic(kern_context *ctx, const dynamic_case *p)
{
    const shape s = p->s;
    const void *x = ON_DEVICE(ctx, INPUT, p->type, p->x, elements_of(s));
    void *codes = ON_DEVICE(ctx, OUTPUT, p->code_type, p->codes, elements_of(s));
    float *scales = TYPED_ON_DEVICE(ctx, OUTPUT, p->scales, s.channels);
    int32_t *zero_points = TYPED_ON_DEVICE(ctx, OUTPUT, p->zero_points, s.channels);
    if (s.channels == 1)
        return kern_quantize_dynamic(ctx, p->type, x, p->code_type, codes, elements_of(s), &p->options,
                                     scales, zero_points);
    return kern_quantize_dynamic_channels(ctx, p->type, x, p->code_type, codes, s.outer, s.channels, s.inner,
                                          &p->options, scales, zero_points);
}

void check_dynamic(kern_dtype type, kern_dtype code_type, shape s)
{
    const dynamic_case p = random_dynamic_case(type, code_type, s);
    ASSERT_OK(quantize_dynamic(device, &p));
    check_device_copies("dynamic, type %d to %d, " SHAPE_FORMAT, type, code_type, SHAPE_FIELDS(s));
    release_device_copies();
}

START_TEST(quantizes_dynamically)
{
    check_dynamic(KERN_F32, KERN_U8, (shape){1, 1, 0});
    check_dynamic(KERN_F32, KERN_I8, (shape){0, 3, 2});
    for (int round = 0; round < 27 * EFFORT; round++)
        check_dynamic(float_types[round % 3], code_types[round / 3 % 3], random_shape());
    for (int i = 0; i < WRAPPING_SHAPES; i++)
        check_dynamic(float_types[i % 3], code_types[i / 3 % 3], wrapping_shapes[i]);
}
END_TEST

START_TEST(names_the_first_value_that_is_not_finite)
{
    static const shape shapes[] = {{1, 1, 9001}, {1, 20, 130}, {130, 20, 1}, {5, 7, 33}, {1, 1, 33001}};
    static const float bad[] = {NAN, INFINITY, -INFINITY};
    for (int round = 0; round < COUNT(shapes) * COUNT(bad); round++) {
        const shape s = shapes[round / COUNT(bad)];
        const int64_t n = elements_of(s);
        dynamic_case p = random_dynamic_case(RANDOM_OF(float_types), KERN_U8, s);
        p.x = writable_copy(p.type, p.x, n);
        for (int64_t at = round == 0 ? n - 1 : random_in(0, n - 1); at < n; at += random_in(1, n / 8))
            ref_store(p.type, p.x, at, bad[round % COUNT(bad)]);
        ASSERT_SAME_FAULT(quantize_dynamic, &p);
        release_device_copies();
    }

    dynamic_case wide = random_dynamic_case(KERN_F32, KERN_U8, (shape){1, 2, 2});
    wide.x = (float[]){0, 1, -3e38F, 3e38F};
    wide.options = (kern_choose_options){.size = sizeof wide.options, .qmax = 1};
    ASSERT_SAME_FAULT(quantize_dynamic, &wide);
    check_dynamic(KERN_F32, KERN_U8, shapes[1]);
}
END_TEST

SUITE(ranges, RUN_ONCE)
{
    tcase_add_loop_test(tests, finds_ranges, 0, COUNT(float_types));
    tcase_add_loop_test(tests, shares_channels_in_every_way, 0, COUNT(float_types));
    tcase_add_test(tests, sees_a_single_value);
    tcase_add_loop_test(tests, sees_a_nan_of_either_sign, 0, COUNT(float_types));
    tcase_add_test(tests, chooses_parameters);
    tcase_add_test(tests, names_the_first_bad_range);
    tcase_add_test(tests, quantizes_dynamically);
    tcase_add_test(tests, names_the_first_value_that_is_not_finite);
}
