/* Worked examples and properties of the operators that move jagged values. */
#include "calls.h"

static kern_jagged weighted(kern_jagged j, float *weights)
{
    j.weights = weights;
    return j;
}

static sparse_plan plain_plan(int variant)
{
    return (sparse_plan){
        .features = 5, .batch = 7, .longest = 9, .dim = 1 + variant % 4, .variant = variant, .plain = true};
}

/* ---- Feeding ---- */

START_TEST(lengths_and_offsets_of_the_example)
{
    EXAMPLE("offsets", TO_OFFSETS, KERN_I32, .n = 3, .lengths = I32(2, 0, 3), .offsets = I32(0, 2, 2, 5));
    EXAMPLE("no lengths", TO_OFFSETS, KERN_I64, .offsets = I64(0));
    EXAMPLE("lengths", TO_LENGTHS, KERN_I64, .n = 3, .offsets = I64(4, 6, 6, 9), .lengths = I64(2, 0, 3));
    EXAMPLE("the largest I32 sum", TO_OFFSETS, KERN_I32, .n = 2, .lengths = I32(INT32_MAX - 1, 1),
            .offsets = I32(0, INT32_MAX - 1, INT32_MAX));
    const int64_t half = INT64_C(1) << 55;
    EXAMPLE("the largest I64 sum", TO_OFFSETS, KERN_I64, .n = 2, .lengths = I64(half, half),
            .offsets = I64(0, half, 2 * half));
}
END_TEST

START_TEST(offsets_give_back_the_lengths)
{
    sparse_call c = check_random_call(TO_OFFSETS, (sparse_plan){1, 700, 1000, 1, .variant = _i});
    c.op = TO_LENGTHS;
    check_call(&c, "the round trip");
}
END_TEST

static void check_combined(const kern_jagged srcs[2], int64_t padded_batch, kern_jagged dst)
{
    EXAMPLE("without weights", CONCAT, .srcs = {srcs[0], srcs[1]}, .src_count = 2,
            .padded_batch = padded_batch, .dst = dst);
    EXAMPLE("with weights", CONCAT, .srcs = {srcs[0], weighted(srcs[1], F32(0.5F))}, .src_count = 2,
            .padded_batch = padded_batch, .dst = weighted(dst, F32(1, 1, 1, 0.5F)));
}

START_TEST(combines_the_examples)
{
    int64_t first[] = {1, 2, 3};
    int32_t second[] = {7}, all[] = {1, 2, 3, 7};
    const kern_jagged by_offsets[] = {JAGGED(1, KERN_BOUNDS_OFFSETS, I64(0, 1, 3), first),
                                      JAGGED(1, KERN_BOUNDS_STARTS, I32(0), second)};
    check_combined(by_offsets, 0, JAGGED(1, KERN_BOUNDS_OFFSETS, I32(0, 1, 3, 4), all));
    check_combined(by_offsets, 3, JAGGED(2, KERN_BOUNDS_OFFSETS, I32(0, 1, 3, 3, 4, 4, 4), all));
    const kern_jagged by_lengths[] = {JAGGED(1, KERN_BOUNDS_LENGTHS, I32(1, 2), first),
                                      JAGGED(1, KERN_BOUNDS_LENGTHS, I64(1), second)};
    check_combined(by_lengths, 0, JAGGED(1, KERN_BOUNDS_LENGTHS, I32(1, 2, 1), all));
    check_combined(by_lengths, 3, JAGGED(2, KERN_BOUNDS_LENGTHS, I32(1, 2, 0, 1, 0, 0), all));
}
END_TEST

START_TEST(converts_the_extremes_of_i32)
{
    const kern_jagged narrow = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3), I32(INT32_MIN, -1, INT32_MAX));
    const kern_jagged wide = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3), I64(INT32_MIN, -1, INT32_MAX));
    EXAMPLE("widening", CONCAT, .src = narrow, .src_count = 1, .dst = wide);
    EXAMPLE("narrowing", CONCAT, .src = wide, .src_count = 1, .dst = narrow);
}
END_TEST

START_TEST(ignores_the_bounds_of_an_input_with_no_segment)
{
    const kern_jagged some = JAGGED(1, KERN_BOUNDS_OFFSETS, I32(0, 2), I32(5, 6));
    const kern_jagged none = JAGGED(1, KERN_BOUNDS_OFFSETS, I32(-7), I32(9));
    EXAMPLE("between others", CONCAT, .srcs = {none, some, none}, .src_count = 3, .dst = some);
    EXAMPLE("padded", CONCAT, .srcs = {none, some}, .src_count = 2, .padded_batch = 1,
            .dst = JAGGED(2, KERN_BOUNDS_OFFSETS, I32(0, 0, 2), I32(5, 6)));
    EXAMPLE("alone", CONCAT, .src = none, .src_count = 1,
            .dst = jagged_of(1, KERN_BOUNDS_OFFSETS, KERN_I64, I64(0), 1, KERN_I32, NULL, 0));
}
END_TEST

/* ---- Sharding ---- */

START_TEST(permutes_the_example)
{
    EXAMPLE("repeats", PERMUTE, .src = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(1, 2, 0, 1), I64(5, 6, 7, 8)),
            .permutation_type = KERN_I32, .permutation = I32(1, 0, 1), .needed = I64(5),
            .dst = JAGGED(3, KERN_BOUNDS_LENGTHS, I32(0, 1, 1, 2, 0, 1), I64(8, 5, 6, 7, 8)));
}
END_TEST

START_TEST(the_inverse_permutation_gives_back_the_input)
{
    for (int variant = 0; variant < LAYOUTS * LAYOUTS; variant += LAYOUTS + 1) {
        if (variant % 3 == KERN_BOUNDS_STARTS) /* which no output has */
            continue;
        const sparse_call there = check_random_call(PERMUTE, plain_plan(variant));
        int64_t *inverse = GUARDED(int64_t, there.src.features);
        for (int64_t f = 0; f < there.src.features; f++)
            inverse[ref_load_integer(there.permutation_type, there.permutation, f)] = f;
        EXAMPLE("the way back", PERMUTE, .src = there.dst, .permutation_type = KERN_I64,
                .permutation = inverse, .dst = there.src);
    }
}
END_TEST

/* A rank that owns no table has such an array. */
START_TEST(an_array_may_have_no_features)
{
    const kern_jagged none = {.size = sizeof none, .batch = 20, .bounds_type = KERN_I32, .type = KERN_I32};
    kern_jagged out = none;
    out.bounds = I32(0);
    EXAMPLE("concat", CONCAT, .srcs = {none, none}, .src_count = 2, .padded_batch = 30, .dst = out);
    EXAMPLE("permute", PERMUTE, .src = none, .permutation_type = KERN_I32, .dst = out, .needed = I64(0));
    EXAMPLE("bucketize", BUCKETIZE, .src = none, .ranks = 2, .dst = out);
    EXAMPLE("to dense", TO_DENSE, .jagged = none);
    EXAMPLE("product", PRODUCT,
            .jagged = {sizeof none, .batch = 20, .bounds_type = KERN_I32, .type = KERN_F32}, .heads = 1);
}
END_TEST

START_TEST(sizes_an_output_past_32_bits)
{
    enum { LENGTH = 1 << 20, REPEATS = 4099 };
    const kern_jagged src =
        jagged_of(2, KERN_BOUNDS_LENGTHS, KERN_I32, I32(LENGTH, 0), 2, KERN_U8, guarded(LENGTH), LENGTH);
    int64_t *offsets = GUARDED(int64_t, REPEATS + 1);
    for (int64_t f = 0; f <= REPEATS; f++)
        offsets[f] = f * LENGTH;
    EXAMPLE("the sizing call", PERMUTE, .src = src, .permutation_type = KERN_I32,
            .permutation = sparse_zeros(4 * REPEATS),
            .dst = jagged_of(REPEATS, KERN_BOUNDS_OFFSETS, KERN_I64, offsets, REPEATS + 1, KERN_U8, NULL, 0),
            .needed = I64((int64_t)REPEATS * LENGTH));
}
END_TEST

START_TEST(bucketizes_the_examples)
{
    EXAMPLE("two ranks", BUCKETIZE, .src = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3, 1), I64(7, 1, 13, 4)),
            .ranks = 2, .block_sizes = I64(5),
            .dst = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(1, 1, 2, 0), I64(1, 4, 2, 6)),
            .positions = I64(1, 0, 0, 2), .destinations = I64(2, 0, 3, 1));
    EXAMPLE("negative I32 indices", BUCKETIZE, .src = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3), I32(-3, -1, -2)),
            .ranks = 2, .block_sizes = I64(5),
            .dst = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(2, 1), I32(-1, INT32_MAX, INT32_MAX - 1)));
    EXAMPLE("negative I64 indices", BUCKETIZE, .src = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3), I64(-3, -1, -2)),
            .ranks = 2, .block_sizes = I64(5),
            .dst = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(2, 1), I64(-1, INT64_MAX, INT64_MAX - 1)));
}
END_TEST

START_TEST(bucketizes_among_the_most_ranks)
{
    enum { RANKS = 1 << 16 };
    const int64_t block = INT64_C(1) << 46, end = block * RANKS;
    sparse_call c = {BUCKETIZE, .ranks = RANKS, .block_sizes = I64(block)};
    c.src =
        JAGGED(1, KERN_BOUNDS_LENGTHS, I32(6), I64(end - 1, end, block, block - 1, INT64_MAX, 256 * block));
    c.dst = c.src;
    c.dst.features = RANKS;
    c.dst = new_jagged(c.dst, c.src.count, false);
    check_against_reference(&c, "2^16 blocks of 2^46");
}
END_TEST

enum { FEATURES = 2, RANKS = 3, BATCH = 6, DIM = 4 };

/* Looks up `FEATURES` features of `j` on the device, from number `first` on. The result is on the host. */
static float *look_up(const kern_rows rows[FEATURES], const kern_jagged *j, int64_t first,
                      kern_pooling pooling)
{
    kern_table tables[FEATURES];
    for (int t = 0; t < FEATURES; t++)
        tables[t] = (kern_table){.size = sizeof *tables, .rows = rows[t]};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = BATCH,
                            .indices = j->values,
                            .index_count = j->count,
                            .offsets = (int64_t *)j->bounds + first * BATCH,
                            .sample_weights = j->weights,
                            .index_type = KERN_I64,
                            .pooling = pooling};
    kern_rows out = pooling == KERN_POOL_NONE ? (kern_rows){KERN_ROW_F32, NULL, j->count, DIM, 0}
                                              : (kern_rows){KERN_ROW_F32, NULL, BATCH, FEATURES * DIM, 0};
    float *found = GUARDED(float, out.count *out.dim);
    ASSERT_OK(kern_alloc(device, 4 * out.count * out.dim, &out.data));
    ASSERT_OK(kern_embedding_forward(device, tables, FEATURES, &bags, &out));
    ASSERT_OK(kern_copy(device, out.data, found, 4 * out.count * out.dim));
    ASSERT_OK(kern_synchronize(device));
    kern_free(device, out.data);
    return found;
}

/* Small whole numbers, so that the order of a sum cannot matter. */
static float *whole_numbers(int64_t n)
{
    float *x = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        x[i] = (float)random_in(1, 99);
    return x;
}

START_TEST(the_shards_lookups_add_up_to_the_plain_one)
{
    const kern_pooling pooling = _i ? KERN_POOL_NONE : KERN_POOL_SUM;
    int64_t blocks[FEATURES] = {5, 16};
    sparse_call c = {BUCKETIZE, .ranks = RANKS, .block_sizes = blocks};
    c.src = jagged_of(FEATURES, KERN_BOUNDS_OFFSETS, KERN_I64,
                      I64(0, 9, 9, 10, 21, 25, 30, 32, 32, 45, 50, 57, 60), FEATURES * BATCH + 1, KERN_I64,
                      GUARDED(int64_t, 60), 60);
    c.src.weights = whole_numbers(c.src.count);
    for (int64_t i = 0; i < c.src.count; i++)
        ((int64_t *)c.src.values)[i] = i % 13 == 0 ? -1 : random_in(0, RANKS * blocks[i >= 30] - 1);
    c.dst = c.src;
    c.dst.features *= RANKS;
    c.dst = new_jagged(c.dst, c.src.count, true);
    int64_t *destinations = c.destinations = GUARDED(int64_t, c.src.count);
    expect_outputs(&c);
    const sparse_call on_device = call_on_device(device, &c);
    ASSERT_OK(run_call(device, &on_device));

    kern_rows whole[FEATURES], shards[RANKS][FEATURES];
    for (int t = 0; t < FEATURES; t++) {
        const int64_t n = blocks[t] * DIM;
        const float *x = whole_numbers(RANKS * n);
        float *rows = TYPED_ON_DEVICE(device, INPUT, x, RANKS * n);
        whole[t] = (kern_rows){KERN_ROW_F32, rows, RANKS * blocks[t], DIM, 0};
        for (int rank = 0; rank < RANKS; rank++)
            shards[rank][t] = (kern_rows){KERN_ROW_F32, rows + rank * n, blocks[t], DIM, 0};
    }
    const int64_t n = DIM * (pooling == KERN_POOL_NONE ? c.src.count : FEATURES * BATCH);
    float *sums = sparse_zeros(4 * n);
    for (int rank = 0; rank < RANKS; rank++) {
        const float *part = look_up(shards[rank], &on_device.dst, rank * FEATURES, pooling);
        for (int64_t i = 0; i < n; i++)
            sums[i] += part[pooling == KERN_POOL_NONE ? destinations[i / DIM] * DIM + i % DIM : i];
    }
    assert_same_array(KERN_F32, sums, look_up(whole, &on_device.src, 0, pooling), n, "the shards' sum");
    check_device_copies("the bucketized indices");
}
END_TEST

/* ---- Dense arrays ---- */

START_TEST(pads_the_examples)
{
    int64_t offsets[] = {0, 3, 3, 4};
    float dense[] = {1, 2, 9, 9, 4, 9};
    EXAMPLE("to dense", TO_DENSE, .jagged = JAGGED(1, KERN_BOUNDS_OFFSETS, offsets, F32(1, 2, 3, 4)),
            .widths = I64(2), .padding = 9, .dense = dense, .dense_count = 6);
    EXAMPLE("to jagged", TO_JAGGED, .jagged = JAGGED(1, KERN_BOUNDS_OFFSETS, offsets, F32(1, 2, 0, 4)),
            .widths = I64(2), .dense = dense, .dense_count = 6);
    EXAMPLE("stacked keys", TO_DENSE,
            .jagged = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(1, 2, 0, 1), I64(5, 6, 7, 8)), .widths = I64(2, 1),
            .dense = I64(5, 0, 6, 7, 0, 8), .dense_count = 6);
    kern_jagged pairs = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(1, 2, 0, 1), I32(5, -5, 6, -6, 7, -7, 8, -8));
    pairs.count /= pairs.dim = 2;
    EXAMPLE("stacked keys in 2-D", TO_DENSE, .jagged = pairs, .widths = I64(2, 1),
            .dense = I32(5, -5, 0, 0, 6, -6, 7, -7, 0, 0, 8, -8), .dense_count = 12);
}
END_TEST

START_TEST(a_wide_enough_dense_array_gives_back_the_values)
{
    for (int variant = 0; variant <= LAYOUTS; variant++) {
        sparse_call c = check_random_call(TO_DENSE, plain_plan(variant));
        c.op = TO_JAGGED;
        check_call(&c, "the round trip");
        release_device_copies();
    }
}
END_TEST

static double dot(const float *a, const float *b, int64_t n)
{
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* A linear map's gradient is its transpose: <to_dense(x), y> = <x, to_jagged(y)>. */
START_TEST(each_conversion_is_the_others_gradient)
{
    const kern_jagged x = jagged_of(2, KERN_BOUNDS_OFFSETS, KERN_I32, I32(2, 7, 7, 9, 10, 16, 18), 7,
                                    KERN_F32, whole_numbers(20), 20);
    const sparse_call there = {TO_DENSE, .jagged = x, .widths = I64(3, 2), .dense = GUARDED(float, 15),
                               .dense_count = 15};
    sparse_call back = there;
    back.op = TO_JAGGED;
    back.dense = whole_numbers(back.dense_count);
    back.jagged.values = GUARDED(float, x.count);
    check_against_reference(&there, "to dense");
    check_against_reference(&back, "to jagged");
    ck_assert_double_eq(dot(there.dense, back.dense, there.dense_count),
                        dot(x.values, back.jagged.values, x.count));
}
END_TEST

/* ---- Long segments ---- */

/* Values of these sizes leave sources and outputs aligned to each other in every way. The last plan has so
 * much that a warp takes several spans. */
START_TEST(copies_long_segments_at_every_alignment)
{
    static const sparse_operator operators[] = {CONCAT, PERMUTE, TO_DENSE, TO_JAGGED};
    static const int64_t plans[][4] = {{3, 4, 400, 1}, {5, 2, 60, 3}, {2, 9, 40, 16}, {2, 2, 1500, 67}};
    for (int round = 0; round < 8 * EFFORT * COUNT(plans); round++) {
        const int64_t *p = plans[round % COUNT(plans)];
        if (p[2] > 1000 && round >= 2 * COUNT(plans))
            continue;
        align_device_copies(round / COUNT(plans) % 2 ? ANY_ALIGNMENT : 16);
        check_random_call(operators[_i],
                          (sparse_plan){p[0], p[1], p[2], p[3], .variant = (int)random_in(0, 1000)});
        release_device_copies();
    }
}
END_TEST

SUITE(jagged, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, lengths_and_offsets_of_the_example);
    tcase_add_loop_test(tests, offsets_give_back_the_lengths, 0, 2);
    tcase_add_test(tests, combines_the_examples);
    tcase_add_test(tests, converts_the_extremes_of_i32);
    tcase_add_test(tests, ignores_the_bounds_of_an_input_with_no_segment);
    tcase_add_test(tests, permutes_the_example);
    tcase_add_test(tests, the_inverse_permutation_gives_back_the_input);
    tcase_add_test(tests, an_array_may_have_no_features);
    tcase_add_test(tests, sizes_an_output_past_32_bits);
    tcase_add_test(tests, bucketizes_the_examples);
    tcase_add_test(tests, bucketizes_among_the_most_ranks);
    tcase_add_loop_test(tests, the_shards_lookups_add_up_to_the_plain_one, 0, 2);
    tcase_add_test(tests, pads_the_examples);
    tcase_add_test(tests, a_wide_enough_dense_array_gives_back_the_values);
    tcase_add_test(tests, each_conversion_is_the_others_gradient);
    tcase_add_loop_test(tests, copies_long_segments_at_every_alignment, 0, 4);
}
