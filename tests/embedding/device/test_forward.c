/* Lookups on any device, against the reference. */
#include "tests/support/device/device.h"

static void check_batch(const ref_batch *b, kern_row_format out_format)
{
    ASSERT_OK(forward(device, b, table_of(out_format, b->out_count, b->out_dim, expected_sums(b))));
    check_device_copies("forward, " BATCH_FORMAT, BATCH_FIELDS(b));
    release_device_copies();
}

void check_forward(batch_plan plan)
{
    const ref_batch b = random_batch(plan);
    check_batch(&b, random_float_format());
}

/* From 4 to 64 values fit in 16 bytes, so each format needs other widths to fill each size of group, and to
 * take several passes. */
START_TEST(takes_rows_of_any_width_and_alignment)
{
    static const int64_t dims[] = {1, 7, 16, 32, 33, 64, 100, 128, 131, 256, 512, 1024, 1101, 2112};
    static const int64_t alignments[] = {16, 16, 4, 1};
    for (int round = 0; round < EFFORT * COUNT(dims) * COUNT(alignments); round++) {
        batch_plan plan = {
            .tables = 1, .rows = 5, .format = (kern_row_format)_i, .batch = 3, .pooling = random_pooling()};
        plan.dim = dims[round / COUNT(alignments) % COUNT(dims)];
        plan.longest = plan.dim > 200 ? 5 : 11;
        align_device_copies(alignments[round % COUNT(alignments)]);
        check_forward(plan);
    }
}
END_TEST

START_TEST(takes_any_mix_of_tables_and_features)
{
    for (int round = 0; round < 80 * EFFORT; round++) {
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        check_forward(small_plan(false));
    }
}
END_TEST

START_TEST(takes_many_features)
{
    for (kern_pooling pooling = KERN_POOL_SUM; pooling <= KERN_POOL_NONE; pooling++) {
        check_forward((batch_plan){.tables = 70, .rows = 3, .batch = 3, .longest = 3, .pooling = pooling});
        check_forward((batch_plan){.tables = 3,
                                   .features = 135,
                                   .rows = 9,
                                   .format = KERN_ROW_F16,
                                   .dim = 8,
                                   .batch = 2,
                                   .longest = 3,
                                   .pooling = pooling});
    }
}
END_TEST

START_TEST(takes_bags_of_several_pieces)
{
    static const int64_t lengths[][2] = {{30, 70}, {511, 513}, {1023, 1100}};
    for (int round = 0; round < FORMATS * COUNT(lengths); round++) {
        const int64_t *length = lengths[round % COUNT(lengths)];
        batch_plan plan = {.tables = 1,
                           .rows = 30,
                           .format = (kern_row_format)(1 + round % FORMATS),
                           .batch = 2,
                           .shortest = length[0],
                           .longest = length[1]};
        plan.dim = random_in(0, 1) ? 32 : random_in(1, 20);
        plan.pooling = round == 1 ? KERN_POOL_NONE : (kern_pooling)(round % 2);
        check_forward(plan);
    }
}
END_TEST

/* A GPU takes bags by the tile, in one of three ways. */
static const batch_plan tile_plans[] = {
    {.batch = 700, .shortest = 1, .longest = 1},  /* bags of one, several to a thread */
    {.batch = 300, .shortest = 0, .longest = 2},  /* as many lookups as bags, yet not one in each */
    {.batch = 70, .shortest = 0, .longest = 90},  /* too many to stage, in short windows */
    {.batch = 3, .shortest = 300, .longest = 700} /* in long windows, and past the end of a piece */
};

START_TEST(takes_tiles_of_every_kind)
{
    static const int64_t dims[] = {16, 80, 13};
    for (int round = 0; round < EFFORT * FORMATS; round++) {
        batch_plan plan = tile_plans[_i];
        plan.tables = 1;
        plan.rows = 40;
        plan.format = (kern_row_format)(1 + round % FORMATS);
        plan.dim = dims[(round + _i) % COUNT(dims)];
        plan.pooling = (kern_pooling)random_in(0, _i < 2 ? POOLINGS - 1 : 1);
        plan.plain = round % 2;
        align_device_copies(16);
        check_forward(plan);
    }
}
END_TEST

/* A GPU keeps the descriptions of tables. These calls bring more than it keeps, and return to old ones. */
START_TEST(notices_that_a_table_has_changed)
{
    enum { ROWS = 150 };
    const kern_rows all = uniform_table(KERN_ROW_F32, ROWS, 4);
    const float *values = values_of(&all);
    const int32_t first = 0;
    for (int call = 0; call < 2 * ROWS; call++) {
        const int row = call % 3 ? call * 7 % ROWS : 0;
        kern_rows table = ROWS_ON_DEVICE(device, INPUT, all);
        table.data = (char *)table.data + row * (table.stride_bytes ? table.stride_bytes : 16);
        table.count = 1;
        ASSERT_OK(kern_embedding_bag(device, &table, KERN_POOL_SUM, KERN_I32,
                                     TYPED_ON_DEVICE(device, INPUT, &first, 1), 1, NULL, 1,
                                     TYPED_ON_DEVICE(device, OUTPUT, values + 4 * row, 4)));
        check_device_copies("row %d", row);
    }
    release_device_copies();
    /* This call's description alone is larger than the room for all kept descriptions. */
    check_forward((batch_plan){.tables = 2, .features = 800, .rows = 3, .dim = 4, .batch = 1, .longest = 2});
}
END_TEST

START_TEST(takes_no_bags_and_thousands)
{
    for (kern_pooling pooling = KERN_POOL_SUM; pooling <= KERN_POOL_NONE; pooling++) {
        for (int round = 0; round < 6; round++) /* no bags, or empty ones */
            check_forward((batch_plan){.tables = 2, .rows = 3, .batch = round % 2 * 5, .pooling = pooling});
        check_forward(
            (batch_plan){.tables = 3, .rows = 30, .dim = 4, .batch = 1401, .longest = 2, .pooling = pooling});
    }
}
END_TEST

START_TEST(nans_and_overflows_reach_only_their_own_bags)
{
    const float rows[] = {NAN, INFINITY, INFINITY, 4e4F, 1, 1, -INFINITY, 4e4F, 1, 2, 3, -0.0F};
    for (kern_row_format format = KERN_ROW_F32; format <= KERN_ROW_BF16; format++) {
        kern_table table = {.size = sizeof table, .rows = table_of(format, 3, 4, rows)};
        ref_batch b = {&table, 1, bags_of(1, I64S(0, 1, -1, 2, -1), I64S(0, 2, 3, 5)),
                       .lookups = GUARDED(ref_lookup, 5)};
        ref_resolve(&b);
        check_batch(&b, KERN_ROW_F16);
    }
}
END_TEST

START_TEST(the_short_call_looks_up_one_table)
{
    const int32_t indices[] = {0, 1, 2}, offsets[] = {0, 2, 2, 3};
    const float means[] = {2, 3, 4, 5, 0, 0, 0, 0, 8, 9, 10, 11};
    const kern_rows table = ROWS_ON_DEVICE(device, INPUT, counting_table(KERN_ROW_F32).rows);
    ASSERT_OK(kern_embedding_bag(
        device, &table, KERN_POOL_MEAN, KERN_I32, TYPED_ON_DEVICE(device, INPUT, indices, 3), 3,
        TYPED_ON_DEVICE(device, INPUT, offsets, 4), 3, TYPED_ON_DEVICE(device, OUTPUT, means, 12)));
    check_device_copies("the short call");

    const float gathered[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    ASSERT_OK(kern_embedding_bag(device, &table, KERN_POOL_NONE, KERN_I32,
                                 TYPED_ON_DEVICE(device, INPUT, indices, 3), 3, NULL, 0,
                                 TYPED_ON_DEVICE(device, OUTPUT, gathered, 12)));
    check_device_copies("a gather without bags");
}
END_TEST

SUITE(forward, RUN_ONCE)
{
    tcase_add_loop_test(tests, takes_rows_of_any_width_and_alignment, 1, FORMATS + 1);
    tcase_add_test(tests, takes_any_mix_of_tables_and_features);
    tcase_add_test(tests, takes_many_features);
    tcase_add_test(tests, takes_bags_of_several_pieces);
    tcase_add_loop_test(tests, takes_tiles_of_every_kind, 0, COUNT(tile_plans));
    tcase_add_test(tests, notices_that_a_table_has_changed);
    tcase_add_test(tests, takes_no_bags_and_thousands);
    tcase_add_test(tests, nans_and_overflows_reach_only_their_own_bags);
    tcase_add_test(tests, the_short_call_looks_up_one_table);
}
