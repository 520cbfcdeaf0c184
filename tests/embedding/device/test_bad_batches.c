/* Bad indices and offsets: every call names the first, changes no table, and leaves the context usable. */
#include "tests/support/device/device.h"

static const kern_optimizer optimizer = {.size = sizeof optimizer, .kind = KERN_OPTIMIZER_ADAM, .step = 1};

static ref_batch batch_of(int64_t batch, kern_pooling pooling, bool has_feature_batches)
{
    return random_batch((batch_plan){.tables = 2,
                                     .features = 3,
                                     .rows = 20,
                                     .dim = 8,
                                     .batch = batch,
                                     .shortest = 1,
                                     .longest = 3,
                                     .pooling = pooling,
                                     .plain = true,
                                     .trainable = true,
                                     .kind = optimizer.kind,
                                     .has_feature_batches = has_feature_batches});
}

static ref_batch good_batch(int64_t batch, kern_pooling pooling) { return batch_of(batch, pooling, false); }

static ref_batch with_bad_indices(ref_batch b, int64_t first)
{
    const kern_dtype type = b.bags.index_type;
    const int64_t n = b.bags.index_count;
    void *indices = writable_copy(type, b.bags.indices, n);
    for (int64_t p = first; p < n; p += random_in(1, n / 4))
        ref_store_integer(type, indices, p, random_bad_index(type, b.tables[b.lookups[p].table].rows.count));
    b.bags.indices = indices;
    return b;
}

static ref_batch with_bad_offsets(ref_batch b, int64_t first)
{
    const kern_dtype type = b.bags.offset_type ? b.bags.offset_type : b.bags.index_type;
    const int64_t last = ref_bag_count(&b);
    void *offsets = writable_copy(type, b.bags.offsets, last + 1);
    for (int64_t n = first; n <= last; n += random_in(1, last / 4)) {
        const int64_t too_low = n == 0 ? -1 : ref_load_integer(type, b.bags.offsets, n - 1) - 1;
        ref_store_integer(type, offsets, n,
                          random_in(0, 1) ? too_low : random_bad_index(type, b.bags.index_count + 1));
    }
    b.bags.offsets = offsets;
    return b;
}

static void assert_refused(const ref_batch *b)
{
    const kern_rows gradient = random_gradient(b);
    const kern_row_gradients room = room_for_gradients(b, b->bags.index_count);
    float *weight_gradient = random_in(0, 1) ? GUARDED(float, b->bags.index_count) : NULL;
    ASSERT_SAME_FAULT(forward, b, new_table(KERN_ROW_F32, b->out_count, b->out_dim));
    ASSERT_SAME_FAULT(update, b, gradient, &optimizer, weight_gradient);
    ASSERT_SAME_FAULT(backward, b, gradient, weight_gradient && random_in(0, 1) ? NULL : &room,
                      weight_gradient);
}

static void assert_trains(const ref_batch *b)
{
    const kern_rows gradient = random_gradient(b);
    ASSERT_OK(update(device, b, gradient, &optimizer, NULL));
    ASSERT_OK(update(NULL, b, gradient, &optimizer, NULL));
    check_device_copies("a good step after a fault");
    release_device_copies();
}

/* The first three rounds spoil the last place, the next three the first, and round 6 is large. */
enum { ROUNDS = 7 + 2 * EFFORT };

/* With `has_feature_batches`, every other round also calls on sets. */
static ref_batch batch_for(int round, bool has_feature_batches)
{
    use_new_sets(has_feature_batches && round % 2);
    return batch_of(round == 6 ? 800 : 6, (kern_pooling)(round % POOLINGS), has_feature_batches);
}

static int64_t place_for(int round, int64_t last)
{
    return round < 3 ? last : round < 6 ? 0 : random_in(last / 2, last);
}

START_TEST(names_the_first_bad_index)
{
    for (int round = 0; round < ROUNDS; round++) {
        const ref_batch good = batch_for(round, _i),
                        bad = with_bad_indices(good, place_for(round, good.bags.index_count - 1));
        assert_refused(&bad);
        assert_trains(&good);
    }
}
END_TEST

START_TEST(names_the_first_bad_offset_before_any_index_and_even_when_skipping)
{
    for (int round = 0; round < ROUNDS; round++) {
        const ref_batch good = batch_for(round, _i);
        ref_batch bad = with_bad_offsets(round % 2 ? good : with_bad_indices(good, 0),
                                         place_for(round, ref_bag_count(&good)));
        bad.bags.bad_indices = round % 4 < 2 ? KERN_BAD_INDICES_FAIL : KERN_BAD_INDICES_SKIP;
        assert_refused(&bad);
        assert_trains(&good);
    }
}
END_TEST

static void assert_bags_refused(kern_table table, kern_bags bags)
{
    add_state(&table, optimizer.kind);
    for (bags.pooling = KERN_POOL_SUM; bags.pooling <= KERN_POOL_NONE; bags.pooling++) {
        const int64_t out_count = bags.pooling == KERN_POOL_NONE ? bags.index_count : bags.batch;
        assert_refused(&(ref_batch){&table, 1, bags, .out_count = out_count, .out_dim = 4, .widest = 4});
    }
    release_device_copies();
}

START_TEST(names_faults_of_empty_arrays_and_remappings)
{
    use_new_sets(_i);
    assert_bags_refused(counting_table(KERN_ROW_F32), bags_of(1, NULL, 0, I64S(0, 2, 0)));

    kern_table table = counting_table(KERN_ROW_F32);
    table.rows.count = 0;
    assert_bags_refused(table, bags_of(1, I64S(-1, 0), I64S(0, 2)));

    for (int64_t index = 1; index <= 3; index += 2) { /* to a bad row, and past the remapping */
        table = counting_table(KERN_ROW_F16);
        table.remap = (int32_t[]){2, 7, -1};
        table.remap_count = 3;
        table.remap_type = KERN_I32;
        assert_bags_refused(table, bags_of(1, I64S(0, 2, index), I64S(0, 3)));
    }
}
END_TEST

/* A bag's number counts within its feature, and a feature without bags is never the one that is named. */
START_TEST(names_the_feature_and_the_bag_among_batches_of_their_own)
{
    static const int32_t feature_tables[5];
    static const int64_t batches[] = {0, 1, 0, 2, 0}, no_bags[5];
    const struct {
        kern_bags bags;
        const int64_t *batches;
        const char *message;
    } cases[] = {
        {bags_of(5, I64S(0, 1, 2), I64S(-1, 1, 2, 3)), batches, "feature 1, bag 0: offsets[0] is -1"},
        {bags_of(5, I64S(0, 1, 2), I64S(0, 1, 0, 3)), batches, "feature 3, bag 0: offsets[2] is 0"},
        {bags_of(5, I64S(0, 1, 2), I64S(0, 1, 2, 4)), batches, "feature 3, bag 1: offsets[3] is 4"},
        {bags_of(5, I64S(0, 7, 2), I64S(0, 1, 2, 3)), batches, "feature 3, position 1: index 7"},
        {bags_of(5, I64S(0, 1, 2), I64S(0, 1, 2, 2)), batches, "offsets run from 0 to 2"},
        {bags_of(5, I64S(0, 1, 2), I64S(4)), no_bags, "feature 0, bag 0: offsets[0] is 4"}};
    kern_table table = counting_table(KERN_ROW_F32);
    add_state(&table, optimizer.kind);
    for (int i = 0; i < COUNT(cases); i++) {
        ref_batch b = {&table, 1, cases[i].bags, .widest = 4};
        b.bags.feature_tables = feature_tables;
        b.bags.feature_batches = cases[i].batches;
        b.bags.coverage = KERN_COVER_ALL;
        b.bags.pooling = (kern_pooling)_i;
        const int64_t values = 4 * ref_bag_count(&b);
        b.out_count = _i == KERN_POOL_NONE ? 3 : values > 0;
        b.out_dim = _i == KERN_POOL_NONE ? 4 : values > 0 ? values : 1;
        assert_refused(&b);
        assert_message_starts("%s", cases[i].message);
    }
}
END_TEST

START_TEST(says_how_much_room_the_gradients_need)
{
    for (int round = 0; round < 4; round++) {
        const ref_batch b = good_batch(round % 2 ? 300 : 6, random_pooling());
        const kern_rows gradient = random_gradient(&b);
        const int64_t entries = expected_gradients(&b, values_of(&gradient), INFINITY).values.count;
        const kern_row_gradients cramped = room_for_gradients(&b, round < 2 ? entries - 1 : 0);
        ASSERT_SAME_FAULT(backward, &b, gradient, &cramped, NULL);
        assert_trains(&b);
    }
}
END_TEST

START_TEST(offsets_that_must_cover_the_indices_leave_none_out)
{
    kern_bags partial[] = {bags_of(1, I64S(0, 1, 2), I64S(0, 2)), bags_of(1, I64S(0, 9, 2), I64S(1, 3)),
                           bags_of(1, I64S(0), I64S(0))};
    for (int i = 0; i < COUNT(partial); i++) {
        partial[i].coverage = KERN_COVER_ALL;
        assert_bags_refused(counting_table(KERN_ROW_F32), partial[i]);
        assert_message_starts("offsets run from %d to", i == 1);
    }
    kern_bags disordered = bags_of(1, I64S(0, 1, 2), I64S(1, 0));
    disordered.coverage = KERN_COVER_ALL;
    assert_bags_refused(counting_table(KERN_ROW_F32), disordered);
    assert_message_starts("feature 0, bag 0: offsets[1] is 0");

    ref_batch whole = good_batch(6, KERN_POOL_SUM);
    whole.bags.coverage = KERN_COVER_ALL;
    assert_trains(&whole);
}
END_TEST

/* On a GPU, later work may read the output before the fault is reported. */
START_TEST(bad_offsets_give_an_output_of_zeros)
{
    static const float zeros[12 * 3 * 8 * 3];
    const ref_batch bad = with_bad_offsets(batch_of(4, (kern_pooling)(_i % POOLINGS), _i >= POOLINGS), 2);
    ASSERT_OK(forward(device, &bad, table_of(random_float_format(), bad.out_count, bad.out_dim, zeros)));
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "offsets[2]");
    check_device_copies("the output of bad offsets");
}
END_TEST

START_TEST(keeps_the_steps_before_a_fault)
{
    const ref_batch good = good_batch(6, KERN_POOL_MEAN), bad = with_bad_indices(good, 3);
    const kern_rows gradient = random_gradient(&good);
    ASSERT_OK(update(device, &good, gradient, &optimizer, NULL));
    ASSERT_OK(update(NULL, &good, gradient, &optimizer, NULL));
    ASSERT_SAME_FAULT(update, &bad, gradient, &optimizer, NULL);
}
END_TEST

SUITE(bad_batches, RUN_ONCE)
{
    tcase_add_loop_test(tests, names_the_first_bad_index, 0, 2);
    tcase_add_loop_test(tests, names_the_first_bad_offset_before_any_index_and_even_when_skipping, 0, 2);
    tcase_add_loop_test(tests, names_faults_of_empty_arrays_and_remappings, 0, 2);
    tcase_add_loop_test(tests, names_the_feature_and_the_bag_among_batches_of_their_own, 0, POOLINGS);
    tcase_add_test(tests, says_how_much_room_the_gradients_need);
    tcase_add_test(tests, keeps_the_steps_before_a_fault);
    tcase_add_test(tests, offsets_that_must_cover_the_indices_leave_none_out);
    if (device_number != CPU)
        tcase_add_loop_test(tests, bad_offsets_give_an_output_of_zeros, 0, 2 * POOLINGS);
}
