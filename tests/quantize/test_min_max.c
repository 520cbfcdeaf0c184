/* The least and greatest value of a tensor, and of each channel. */
#include "tests/support/random_cases.h"

static void check_shape(kern_dtype type, shape s, int context_kinds)
{
    const void *x = random_tensor(type, s);
    const ranges expected = ranges_of(type, x, s);

    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        float *min = guarded_aligned(4 * s.channels, 4), *max = guarded_aligned(4 * s.channels, 4);
        if (s.channels == 1)
            ASSERT_OK(kern_min_max(use_context_kind(context_kind), type, x, elements_of(s), min, max));
        else
            ASSERT_OK(kern_min_max_channels(use_context_kind(context_kind), type, x, s.outer, s.channels,
                                            s.inner, min, max));
        assert_same_array(KERN_F32, min, expected.min, s.channels, "min");
        assert_same_array(KERN_F32, max, expected.max, s.channels, "max");
    }
    release_guarded();
}

START_TEST(matches_the_reference)
{
    for (int64_t n = 0; n <= 300; n++)
        check_shape(float_types[_i], (shape){1, 1, n}, 1);
    for (int trial = 0; trial < 300; trial++)
        check_shape(float_types[_i], random_shape(), 1);
}
END_TEST

START_TEST(matches_the_reference_on_threads)
{
    check_shape(KERN_F32, large_shapes[_i], CONTEXT_KINDS);
    check_shape(float_types[1 + _i % 2], large_shapes[_i], CONTEXT_KINDS);
}
END_TEST

/* Puts `odd` at each position in turn among values that alternate between a and b. */
static void check_each_position(kern_dtype type, int64_t n, float a, float b, float odd)
{
    void *x = guarded(n * ref_size(type));
    for (int64_t i = 0; i < n; i++)
        ref_store(type, x, i, i % 2 ? a : b);
    float least = INFINITY, most = -INFINITY;
    ref_widen(a, &least, &most);
    ref_widen(b, &least, &most);
    ref_widen(odd, &least, &most);
    for (int64_t i = 0; i < n; i++) {
        float min, max;
        ref_store(type, x, i, odd);
        if (kern_min_max(NULL, type, x, n, &min, &max) != KERN_OK || !same_value(min, least) ||
            !same_value(max, most))
            ck_abort_msg("%g at %" PRId64 " of %" PRId64 " gives [%g, %g]", odd, i, n, min, max);
        ref_store(type, x, i, i % 2 ? a : b);
    }
    release_guarded();
}

START_TEST(sees_every_position)
{
    const int64_t lengths[] = {9, 67, 500, 4096 / ref_size(float_types[_i]) + 123};
    for (int i = 0; i < COUNT(lengths); i++) {
        check_each_position(float_types[_i], lengths[i], -9, 2, NAN);
        check_each_position(float_types[_i], lengths[i], -9, 2, -NAN);
        check_each_position(float_types[_i], lengths[i], -9, 2, INFINITY);
        check_each_position(float_types[_i], lengths[i], -9, 2, -INFINITY);
        check_each_position(float_types[_i], lengths[i], 3, 2, NAN);
        check_each_position(float_types[_i], lengths[i], -3, -2, -NAN);
        check_each_position(float_types[_i], lengths[i], 3, 2, 1);
        check_each_position(float_types[_i], lengths[i], -3, -2, -1);
        check_each_position(float_types[_i], lengths[i], 0, 0, -0.0F);
        check_each_position(float_types[_i], lengths[i], -0.0F, -0.0F, 0);
    }
}
END_TEST

START_TEST(orders_zeros_and_knows_no_values)
{
    const float zeros[] = {0, -0.0F, 0};
    float min, max;
    for (int first = 0; first < 2; first++) {
        ASSERT_OK(kern_min_max(NULL, KERN_F32, zeros + first, 2, &min, &max));
        ck_assert(same_value(min, -0.0) && same_value(max, 0));
    }
    ASSERT_OK(kern_min_max(NULL, KERN_F32, NULL, 0, &min, &max));
    ck_assert(min == INFINITY && max == -INFINITY);
}
END_TEST

SUITE(min_max, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, matches_the_reference, 0, COUNT(float_types));
    tcase_add_loop_test(tests, matches_the_reference_on_threads, 0, LARGE_SHAPES);
    tcase_add_loop_test(tests, sees_every_position, 0, COUNT(float_types));
    tcase_add_test(tests, orders_zeros_and_knows_no_values);
}
