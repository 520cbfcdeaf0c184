/* Bad bounds, permutations, room and values: each is reported with its position, alike on both devices. */
#include "calls.h"

#define AT "[%" PRId64 "]"

static sparse_call good_call(sparse_operator op, int variant)
{
    return random_call(
        op, (sparse_plan){
                .features = 3, .batch = 100, .longest = 3, .dim = 2, .variant = variant, .plain = true});
}

static int64_t largest(kern_dtype type) { return type == KERN_I32 ? INT32_MAX : INT64_MAX; }

enum { NEGATIVE, LOWEST, JUST_TOO_HIGH, HIGHEST, DECREASING, WAYS };

/* Makes the bound at `position`, which is at least 1, the first bad one. */
static void spoil_bound(const kern_jagged *j, int64_t position, int way)
{
    int64_t *offsets = ref_offsets(j);
    const bool is_length = j->form == KERN_BOUNDS_LENGTHS;
    const int64_t bad[WAYS] = {-1, -largest(j->bounds_type) - 1,
                               j->count + 1 - (is_length ? offsets[position] : 0), largest(j->bounds_type),
                               is_length ? -2 : offsets[position - 1] - 1};
    ref_store_integer(j->bounds_type, j->bounds, position, bad[way]);
    free(offsets);
}

START_TEST(names_the_first_bad_bound)
{
    for (int round = 0; round < (EMULATED ? LAYOUTS : LAYOUTS * WAYS); round++) {
        const sparse_call c = good_call(_i, round);
        const kern_jagged *j = &c.srcs[c.op == CONCAT];
        const int64_t last = ref_bound_count(j) - 1,
                      position = random_in(0, 3) ? random_in(1, last - 1) : last;
        if (position < last && random_in(0, 1))
            spoil_bound(j, random_in(position + 1, last), (int)random_in(0, JUST_TOO_HIGH));
        spoil_bound(j, position, (round + _i) % WAYS);
        check_fault(&c, "bounds" AT, position);
        release_device_copies();
    }
    check_random_call(_i, small_sparse_plan(0)); /* the context has recovered */
}
END_TEST

START_TEST(checks_the_very_first_bound)
{
    for (int layout = 0; layout < LAYOUTS; layout++) {
        const sparse_call c = good_call(TO_DENSE, layout);
        ref_store_integer(c.jagged.bounds_type, c.jagged.bounds, 0, _i ? -1 : c.jagged.count + 1);
        check_fault(&c, "bounds[0]");
        release_device_copies();
    }
}
END_TEST

START_TEST(names_the_first_bad_source)
{
    const sparse_call c = good_call(CONCAT, _i);
    spoil_bound(&c.srcs[2], 1, NEGATIVE);
    spoil_bound(&c.srcs[1], 90, JUST_TOO_HIGH);
    check_fault(&c, "srcs[1].bounds[90]");
}
END_TEST

static void check_scan_fault(sparse_operator op, kern_dtype type, int64_t position, int64_t bad)
{
    enum { N = 3500 };
    const sparse_call c = {op, type, .n = N, .lengths = new_array(type, N),
                           .offsets = new_array(type, N + 1)};
    void *input = op == TO_OFFSETS ? c.lengths : c.offsets;
    const int64_t count = N + (op == TO_LENGTHS);
    for (int64_t i = 0; i < count; i++)
        ref_store_integer(type, input, i,
                          i == position        ? bad
                          : i > position + 500 ? -5
                          : op == TO_OFFSETS   ? 1
                                               : i);
    check_fault(&c, "%s" AT, op == TO_OFFSETS ? "lengths" : "offsets", position);
    release_device_copies();
}

START_TEST(names_the_first_bad_length_or_offset)
{
    const kern_dtype type = _i ? KERN_I32 : KERN_I64;
    const int64_t most = type == KERN_I32 ? INT32_MAX : INT64_C(1) << 56;
    check_scan_fault(TO_OFFSETS, type, 0, -1);
    check_scan_fault(TO_OFFSETS, type, 3499, -largest(type) - 1);
    check_scan_fault(TO_OFFSETS, type, 1025, most - 1024);
    check_scan_fault(TO_OFFSETS, type, 17, largest(type));
    check_scan_fault(TO_LENGTHS, type, 0, -1);
    check_scan_fault(TO_LENGTHS, type, 1024, 1022);
    check_scan_fault(TO_LENGTHS, type, 3500, -largest(type) - 1);
}
END_TEST

START_TEST(sees_lengths_whose_sum_wraps_to_a_good_one)
{
    int64_t wide[] = {1, INT64_MAX, INT64_MAX, 3};
    int32_t narrow[] = {1, INT32_MAX, INT32_MAX, 3};
    check_fault(
        &(sparse_call){TO_OFFSETS, KERN_I64, .n = 4, .lengths = wide, .offsets = new_array(KERN_I64, 5)},
        "lengths[1]");
    check_fault(
        &(sparse_call){TO_OFFSETS, KERN_I32, .n = 4, .lengths = narrow, .offsets = new_array(KERN_I32, 5)},
        "lengths[1]");
    const kern_jagged srcs[] = {JAGGED(1, KERN_BOUNDS_LENGTHS, wide, I32(5, 6)),
                                JAGGED(1, KERN_BOUNDS_LENGTHS, narrow, I32(5, 6))};
    for (int i = 0; i < COUNT(srcs); i++)
        check_fault(
            &(sparse_call){CONCAT, .src = srcs[i], .src_count = 1, .dst = new_jagged(srcs[i], 2, false)},
            "bounds[1]");
}
END_TEST

START_TEST(names_the_first_bad_entry_of_a_permutation)
{
    static const int64_t bad[] = {-1, 300, INT32_MIN, INT32_MAX, INT64_C(1) << 32, INT64_MIN};
    for (int i = 0; i < COUNT(bad); i++) {
        sparse_call c = random_call(PERMUTE, (sparse_plan){300, 2, 3, 1, .variant = i, .plain = true});
        c.permutation_type = bad[i] == (int32_t)bad[i] ? KERN_I32 : KERN_I64;
        c.permutation = new_array(c.permutation_type, 300);
        const int64_t position = i == 0 ? 0 : i == 1 ? 299 : random_in(1, 290);
        for (int64_t f = 0; f < 300; f++)
            ref_store_integer(c.permutation_type, c.permutation, f,
                              f == position      ? bad[i]
                              : f > position + 5 ? -2
                                                 : f);
        check_fault(&c, "permutation" AT, position);
        release_device_copies();
    }
}
END_TEST

START_TEST(says_how_much_room_is_needed)
{
    for (int variant = 0; variant < LAYOUTS * LAYOUTS; variant += 2 * LAYOUTS + 1) {
        sparse_call c = good_call(_i, variant);
        const int64_t needed = c.dst.count;
        c.dst = new_jagged(c.dst, variant == 0 ? 0 : needed - 1, true);
        c.needed = c.dst.count ? c.needed : NULL; /* or it would only ask for the size */
        c.positions = c.positions ? new_array(c.src.type, c.dst.count) : NULL;
        check_fault(&c, " %" PRId64, needed);
        ck_assert_ptr_nonnull(strstr(kern_last_error(), "dst->count"));
        release_device_copies();
    }
}
END_TEST

START_TEST(i32_bounds_hold_at_most_their_largest_value)
{
    enum { LENGTH = 1 << 20, REPEATS = 2048 };
    int32_t *permutation = sparse_zeros(4 * REPEATS);
    sparse_call c = {PERMUTE, .permutation_type = KERN_I32, .permutation = permutation,
                     .needed = GUARDED(int64_t, 1)};
    c.src = jagged_of(2, KERN_BOUNDS_LENGTHS, KERN_I64, I64(LENGTH, LENGTH - 1), 2, KERN_U8,
                      guarded(2 * LENGTH), 2 * LENGTH);
    c.dst = new_jagged(jagged_of(REPEATS, KERN_BOUNDS_OFFSETS, KERN_I32, NULL, REPEATS + 1, KERN_U8, NULL, 0),
                       0, false);
    check_fault(&c, "2147483648");

    c.permutation = permutation = sparse_zeros(4 * REPEATS);
    permutation[REPEATS - 1] = 1;
    for (int64_t f = 0; f <= REPEATS; f++)
        ref_store_integer(KERN_I32, c.dst.bounds, f, f < REPEATS ? f * LENGTH : INT32_MAX);
    c.needed = I64(INT32_MAX);
    check_call(&c, "2^31 - 1 values");
}
END_TEST

/* Sources of 500 I64 values, of which the first is in no segment, and an I32 output. */
static sparse_call narrowing_call(void)
{
    static int32_t offsets[] = {1, 200, 200, 500};
    sparse_call c = {CONCAT, .src_count = 3};
    for (int i = 0; i < c.src_count; i++) {
        c.srcs[i] = jagged_of(1, KERN_BOUNDS_OFFSETS, KERN_I32, writable_copy(KERN_I32, offsets, 4), 4,
                              KERN_I64, sparse_zeros(8 * 500), 500);
        ref_store_integer(KERN_I64, c.srcs[i].values, 0, INT64_MAX);
    }
    c.dst =
        new_jagged(jagged_of(3, KERN_BOUNDS_LENGTHS, KERN_I32, NULL, 9, KERN_I32, NULL, 0), 3 * 499, false);
    return c;
}

START_TEST(names_the_first_value_that_does_not_fit)
{
    static const int64_t bad[] = {INT32_MAX + INT64_C(1), INT32_MIN - INT64_C(1), (INT64_C(1) << 32) + 5,
                                  INT64_MIN};
    static const int64_t positions[] = {1, 200, 317, 499};
    for (int i = 0; i < COUNT(bad); i++) {
        const sparse_call c = narrowing_call();
        ref_store_integer(KERN_I64, c.srcs[2].values, 1, bad[i]);
        ref_store_integer(KERN_I64, c.srcs[1].values, 499, bad[i]);
        ref_store_integer(KERN_I64, c.srcs[1].values, positions[i], bad[i]);
        check_fault(&c, "srcs[1].values" AT, positions[i]);
        release_device_copies();
    }
}
END_TEST

/* Each round has one kind of fault less. */
START_TEST(reports_the_kinds_in_order)
{
    for (int round = 0; round < 2; round++) {
        sparse_call c = narrowing_call();
        ref_store_integer(KERN_I64, c.srcs[0].values, 1, INT64_MAX);
        c.dst.count--;
        if (round == 0)
            spoil_bound(&c.srcs[2], 3, JUST_TOO_HIGH);
        check_fault(&c, "%s", round == 0 ? "srcs[2].bounds[3]" : "dst->count");

        c = good_call(PERMUTE, 0);
        ref_store_integer(c.permutation_type, c.permutation, 2, -1);
        c.dst = new_jagged(c.dst, 1, false);
        if (round == 0)
            spoil_bound(&c.src, 299, NEGATIVE);
        check_fault(&c, "%s", round == 0 ? "bounds[299]" : "permutation[2]");
        release_device_copies();
    }
}
END_TEST

SUITE(jagged_faults, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, names_the_first_bad_bound, CONCAT, PRODUCT_BACKWARD + 1);
    tcase_add_loop_test(tests, checks_the_very_first_bound, 0, 2);
    tcase_add_loop_test(tests, names_the_first_bad_source, 0, 3);
    tcase_add_loop_test(tests, names_the_first_bad_length_or_offset, 0, 2);
    tcase_add_test(tests, sees_lengths_whose_sum_wraps_to_a_good_one);
    tcase_add_test(tests, names_the_first_bad_entry_of_a_permutation);
    tcase_add_loop_test(tests, says_how_much_room_is_needed, CONCAT, BUCKETIZE + 1);
    tcase_add_test(tests, i32_bounds_hold_at_most_their_largest_value);
    tcase_add_test(tests, names_the_first_value_that_does_not_fit);
    tcase_add_test(tests, reports_the_kinds_in_order);
}
