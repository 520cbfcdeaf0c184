/* Features that have batch sizes of their own, in plain calls and in calls on sets. */
#include "tests/support/device/device.h"

static batch_plan with_feature_batches(batch_plan plan)
{
    plan.has_feature_batches = true;
    use_new_sets(random_in(0, 1));
    return plan;
}

/* The layout is written out here, so that it does not rest on the reference alone. */
START_TEST(each_feature_has_a_dense_block_in_the_given_order)
{
    kern_table tables[] = {counting_table(KERN_ROW_F32), counting_table(KERN_ROW_F32)};
    tables[1].rows = table_of(KERN_ROW_F16, 2, 1, (float[]){100, 200});
    ref_batch b = {tables, 2, .bags = bags_of(4, I64S(0, 1, 2, 1, 0, 1, 2), I64S(0, 2, 3, 4, 4, 6, 7))};
    b.bags.batch = 0;
    b.bags.feature_tables = (int32_t[]){0, 0, 1, 0};
    b.bags.feature_batches = (int64_t[]){2, 0, 3, 1};
    const float in_own_order[] = {4, 6, 8, 10, 8, 9, 10, 11, 200, 0, 300, 8, 9, 10, 11},
                reordered[] = {200, 0, 300, 8, 9, 10, 11, 4, 6, 8, 10, 8, 9, 10, 11};
    use_new_sets(_i);
    ASSERT_OK(forward(device, &b, table_of(KERN_ROW_F32, 1, 15, in_own_order)));
    b.bags.feature_order = (int32_t[]){2, 3, 1, 0};
    ASSERT_OK(forward(device, &b, table_of(KERN_ROW_F32, 1, 15, reordered)));
    check_device_copies("the blocks");
}
END_TEST

START_TEST(looks_up_any_mix_of_tables_and_features)
{
    for (int round = 0; round < 60 * EFFORT; round++) {
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        check_forward(with_feature_batches(small_plan(false)));
    }
}
END_TEST

/* With these widths a block starts at a multiple of 16 bytes always, sometimes, or hardly ever. */
START_TEST(looks_up_blocks_of_any_alignment)
{
    static const int64_t dims[][2] = {{64, 32}, {64, 4}, {32, 6}, {16, 7}, {1040, 16}};
    align_device_copies(16);
    for (int round = 0; round < EFFORT * COUNT(dims); round++) {
        ref_batch b = {.tables = GUARDED(kern_table, 2), .table_count = 2};
        for (int t = 0; t < 2; t++)
            b.tables[t] =
                (kern_table){.size = sizeof(kern_table),
                             .rows = random_table((kern_row_format)_i, 9, dims[round % COUNT(dims)][t])};
        draw_bags(&b, with_feature_batches((batch_plan){.tables = 2,
                                                        .features = 4,
                                                        .feature_tables = (int32_t[]){1, 0, 1, 0},
                                                        .batch = 7,
                                                        .longest = 5,
                                                        .pooling = (kern_pooling)random_in(0, 1),
                                                        .plain = true}));
        ASSERT_OK(forward(device, &b, table_of(random_float_format(), 1, b.out_dim, expected_sums(&b))));
        check_device_copies("forward, " BATCH_FORMAT, BATCH_FIELDS(&b));
        release_device_copies();
    }
}
END_TEST

static const batch_plan large_plans[] = {
    /* several tiles of bags of one for each feature, and work for several threads */
    {.tables = 2, .features = 4, .rows = 300, .dim = 32, .batch = 1500, .shortest = 1, .longest = 1},
    /* bags too long to stage, and runs of several pieces */
    {.tables = 2,
     .features = 3,
     .rows = 20,
     .dim = 12,
     .batch = 9,
     .shortest = 90,
     .longest = 600,
     .hot = true},
    /* more blocks than one launch can carry, and more tiles than the emulator's grid has blocks */
    {.tables = 3, .features = 700, .rows = 9, .format = KERN_ROW_F32, .dim = 256, .batch = 12, .longest = 2},
    /* tables of their own widths and formats */
    {.tables = 40, .rows = 30, .batch = 20, .longest = 4},
    /* no bags at all, and empty ones */
    {.tables = 3, .rows = 3},
    {.tables = 3, .rows = 3, .batch = 5}};

static batch_plan large_plan(int number, kern_pooling pooling)
{
    batch_plan plan = with_feature_batches(large_plans[number]);
    plan.pooling = pooling;
    align_device_copies(16);
    return plan;
}

START_TEST(looks_up_large_and_empty_batches)
{
    for (kern_pooling pooling = KERN_POOL_SUM; pooling <= KERN_POOL_NONE; pooling++)
        check_forward(large_plan(_i, pooling));
}
END_TEST

START_TEST(finds_the_gradients_of_any_mix)
{
    for (int round = 0; round < 30 * EFFORT; round++) {
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        check_backward(with_feature_batches(small_plan(true)));
    }
}
END_TEST

/* The same lookups in a batch of one size, which empty bags fill up. */
static ref_batch padded(const ref_batch *b)
{
    const int64_t features = ref_feature_count(b);
    int64_t batch = 0;
    for (int64_t f = 0; f < features; f++)
        batch = ref_batch_of(b, f) > batch ? ref_batch_of(b, f) : batch;
    int64_t *offsets = GUARDED(int64_t, features * batch + 1), bag = 0;
    for (int64_t n = 0; n <= features * batch; n++) {
        offsets[n] = ref_bag_count(b) > 0 ? ref_offset_of(b, bag) : 0;
        bag += n < features * batch && n % batch < ref_batch_of(b, n / batch);
    }
    ref_batch same = *b;
    same.bags.feature_batches = NULL;
    same.bags.feature_order = NULL;
    same.bags.batch = batch;
    same.bags.offsets = offsets;
    same.bags.offset_type = KERN_I64;
    same.lookups = GUARDED(ref_lookup, b->bags.index_count);
    ref_resolve(&same);
    return same;
}

/* Moves each lookup's gradient from its place in `from` to its place in `to`. */
static kern_rows moved_gradient(const ref_batch *from, const kern_rows *gradient, const ref_batch *to)
{
    const size_t bytes = (size_t)(to->out_count * to->out_dim) * sizeof(float);
    const float *values = values_of(gradient);
    float *moved = memset(GUARDED(float, to->out_count * to->out_dim), 0, bytes);
    for (int64_t p = 0; p < from->bags.index_count; p++)
        if (from->lookups[p].row >= 0)
            memcpy(moved + to->lookups[p].out, values + from->lookups[p].out,
                   (size_t)from->tables[from->lookups[p].table].rows.dim * sizeof *moved);
    return table_of(gradient->format, to->out_count, to->out_dim, moved);
}

/* The device's tables must end as the host's, which are updated by the padded batch. */
static void check_update_against_padding(batch_plan plan, kern_optimizer_kind kind)
{
    const kern_optimizer o = random_optimizer(kind);
    plan.trainable = true;
    plan.kind = kind;
    const ref_batch b = random_batch(plan), same = padded(&b);
    const kern_rows gradient = random_gradient(&b);
    float *weight_gradient = random_in(0, 1) ? GUARDED(float, b.bags.index_count) : NULL;
    ASSERT_OK(update(device, &b, gradient, &o, weight_gradient));
    ASSERT_OK(update(NULL, &same, moved_gradient(&b, &gradient, &same), &o, weight_gradient));
    check_device_copies("optimizer %d, " BATCH_FORMAT, kind, BATCH_FIELDS(&b));
    release_device_copies();
}

START_TEST(an_update_has_the_bits_of_a_padded_batch)
{
    for (int round = 0; round < 6 * EFFORT; round++) {
        batch_plan plan = with_feature_batches(small_plan(true));
        if (round % 2) { /* so that a GPU takes its aligned kernels */
            plan.format = random_float_format();
            plan.dim = 4 * random_in(1, 40);
        }
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        check_update_against_padding(plan, (kern_optimizer_kind)_i);
    }
}
END_TEST

START_TEST(trains_large_and_empty_batches)
{
    for (int round = 0; round < EFFORT; round++) {
        batch_plan plan = large_plan(_i, (kern_pooling)((round + _i) % POOLINGS));
        plan.dim = plan.dim > 32 ? 8 : plan.dim;
        check_backward(plan);
        check_update_against_padding(plan, (kern_optimizer_kind)((round + _i) % OPTIMIZERS));
    }
}
END_TEST

SUITE(feature_batches, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, each_feature_has_a_dense_block_in_the_given_order, 0, 2);
    tcase_add_test(tests, looks_up_any_mix_of_tables_and_features);
    tcase_add_loop_test(tests, looks_up_blocks_of_any_alignment, 1, FORMATS + 1);
    tcase_add_loop_test(tests, looks_up_large_and_empty_batches, 0, COUNT(large_plans));
    tcase_add_test(tests, finds_the_gradients_of_any_mix);
    tcase_add_loop_test(tests, an_update_has_the_bits_of_a_padded_batch, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, trains_large_and_empty_batches, 0, COUNT(large_plans));
}
