/* Lookups. Equality with the reference's bits also shows that all tiers and thread counts agree. */
#include <stdio.h>

#include "batches.h"

static kern_rows look_up(kern_context *ctx, const ref_batch *b, kern_row_format format)
{
    const kern_rows out = new_table(format, b->out_count, b->out_dim);
    ASSERT_OK(kern_embedding_forward(ctx, b->tables, b->table_count, &b->bags, &out));
    check_skipped(b);
    return out;
}

static void check_forward(batch_plan plan, int context_kinds)
{
    const ref_batch b = random_batch(plan);
    const kern_rows expected = table_of(random_float_format(), b.out_count, b.out_dim, expected_sums(&b));
    const int first = (int)random_in(0, CONTEXT_KINDS - 1);
    for (int i = 0; i < context_kinds; i++) {
        char what[100];
        const int context_kind = (first + i) % CONTEXT_KINDS;
        snprintf(what, sizeof what, "context kind %d, format %d, pooling %d, %s", context_kind, plan.format,
                 plan.pooling, b.bags.sample_weights ? "weighted" : "unweighted");
        const kern_rows out = look_up(use_context_kind(context_kind), &b, expected.format);
        assert_same_rows(&out, &expected, what);
    }
    release_guarded();
}

START_TEST(takes_rows_of_any_width)
{
    static const int64_t wide[] = {144, 160, 192, 255, 256, 257, 300, 384, 512, 513, 1024, 2100};
    batch_plan plan = {.tables = 1, .rows = 5, .format = (kern_row_format)_i, .batch = 5, .longest = 6};
    for (int i = -136; i < COUNT(wide); i++) {
        plan.dim = i < 0 ? -i : wide[i];
        for (int round = 0; round < (plan.dim % 32 ? 1 : 4); round++) {
            plan.pooling = random_pooling();
            check_forward(plan, 1);
        }
    }
}
END_TEST

START_TEST(takes_any_mix_of_tables_and_features)
{
    for (int round = 0; round < 400; round++)
        check_forward(small_plan(false), 1);
    for (int64_t features = 0; features <= 300; features += 300)
        check_forward((batch_plan){.tables = 130, .features = features, .rows = 3, .batch = 9, .longest = 4},
                      CONTEXT_KINDS);
}
END_TEST

START_TEST(takes_bags_of_several_pieces)
{
    static const int64_t lengths[][2] = {{511, 513}, {512, 512}, {1023, 1026}, {0, 1700}};
    for (int i = 0; i < COUNT(lengths); i++) {
        batch_plan plan = {.tables = 1, .rows = 30, .format = (kern_row_format)_i, .batch = 4};
        plan.shortest = lengths[i][0];
        plan.longest = lengths[i][1];
        plan.dim = i == 0 ? 140 : random_in(1, 40);
        plan.pooling = random_pooling();
        check_forward(plan, 1);
    }
}
END_TEST

START_TEST(takes_thousands_of_tiny_bags)
{
    batch_plan plan = {.tables = 2, .rows = 30, .batch = 2600, .pooling = (kern_pooling)_i};
    for (plan.longest = 0; plan.longest <= 2; plan.longest++) {
        for (plan.shortest = 0; plan.shortest <= plan.longest; plan.shortest++) {
            plan.dim = random_in(1, 20);
            check_forward(plan, 2);
        }
    }
}
END_TEST

static const batch_plan large_plans[] = {
    {.tables = 1, .format = KERN_ROW_F32, .dim = 128, .batch = 300, .longest = 30},
    {.tables = 1, .format = KERN_ROW_Q8, .dim = 48, .batch = 3, .longest = 15000},
    {.tables = 1, .format = KERN_ROW_TBE_Q4, .dim = 32, .batch = 700, .longest = 40},
    {.tables = 5, .features = 7, .batch = 200, .longest = 20},
    {.tables = 20, .batch = 1, .longest = 1200},
    {.tables = 3, .dim = 64, .batch = 2000, .shortest = 1, .longest = 1},
};

START_TEST(works_on_threads)
{
    batch_plan plan = large_plans[_i / POOLINGS];
    plan.rows = 60;
    plan.pooling = (kern_pooling)(_i % POOLINGS);
    check_forward(plan, CONTEXT_KINDS);
}
END_TEST

START_TEST(is_close_to_the_sum_in_double)
{
    for (int round = 0; round < 100; round++) {
        batch_plan plan = small_plan(false);
        plan.longest = round % 25 ? plan.longest : 1100;
        plan.batch = round % 25 ? plan.batch : 2;
        const ref_batch b = random_batch(plan);
        const int64_t n = b.out_count * b.out_dim;
        double *exact = GUARDED(double, n), *error = GUARDED(double, n);
        ref_forward_in_double(&b, exact, error);
        const kern_rows out = look_up(NULL, &b, KERN_ROW_F32);
        const float *sums = values_of(&out);
        for (int64_t i = 0; i < n; i++)
            if (!(fabs(sums[i] - exact[i]) <= error[i]))
                ck_abort_msg("round %d: element %" PRId64 " is %.9g, not %.9g", round, i, sums[i], exact[i]);
        release_guarded();
    }
}
END_TEST

START_TEST(the_short_call_looks_up_one_table)
{
    for (int round = 0; round < 60; round++) {
        ref_batch b = random_batch((batch_plan){.tables = 1,
                                                .rows = 9,
                                                .batch = round % 7,
                                                .longest = 5,
                                                .pooling = random_pooling(),
                                                .plain = true});
        kern_bags *bags = &b.bags;
        bags->sample_weights = NULL;
        if (bags->offset_type &&
            bags->offset_type != bags->index_type) { /* kern_embedding_bag() has one type for both */
            bags->offsets = NULL;
            bags->index_count -= bags->batch ? bags->index_count % bags->batch : 0;
        }
        ref_resolve(&b);
        float *out = GUARDED(float, b.out_count *b.out_dim);
        ASSERT_OK(kern_embedding_bag(use_context_kind(round % CONTEXT_KINDS), &b.tables->rows, bags->pooling,
                                     bags->index_type, bags->indices, bags->index_count, bags->offsets,
                                     bags->batch, out));
        assert_same_array(KERN_F32, out, expected_sums(&b), b.out_count * b.out_dim, "out");
        release_guarded();
    }
}
END_TEST

START_TEST(a_bag_of_one_is_the_unpacked_row)
{
    enum { ROWS = 60, DIM = 37 };
    const kern_rows table = random_table((kern_row_format)_i, ROWS, DIM);
    int32_t indices[ROWS];
    float out[ROWS * DIM], unpacked[ROWS * DIM];
    for (int r = 0; r < ROWS; r++)
        indices[r] = r;
    ASSERT_OK(kern_embedding_bag(NULL, &table, KERN_POOL_SUM, KERN_I32, indices, ROWS, NULL, ROWS, out));
    ASSERT_OK(kern_rows_convert(NULL, &table, &(kern_rows){KERN_ROW_F32, unpacked, ROWS, DIM, 0}, NULL));
    for (int i = 0; i < ROWS * DIM; i++)
        unpacked[i] += 0.0F; /* a sum starts at +0 */
    assert_same_array(KERN_F32, out, unpacked, ROWS * DIM, "out");
}
END_TEST

/* `expected` has `count` rows of 4. */
static void assert_gives(kern_table table, kern_bags bags, kern_pooling pooling, kern_row_format format,
                         int64_t count, const float *expected)
{
    const kern_rows out = new_table(format, count, 4), wanted = table_of(format, count, 4, expected);
    bags.pooling = pooling;
    ASSERT_OK(kern_embedding_forward(NULL, &table, 1, &bags, &out));
    assert_same_rows(&out, &wanted, "out");
}

START_TEST(leaves_out_unused_indices_and_pruned_rows)
{
    const kern_pooling pooling = (kern_pooling)_i;
    const bool pooled = pooling != KERN_POOL_NONE;
    kern_table table = counting_table(KERN_ROW_F32);
    assert_gives(table, bags_of(1, I64S(0, 1, 2), I64S(0)), pooling, KERN_ROW_F32, pooled ? 0 : 3,
                 (float[12]){0});
    assert_gives(table, bags_of(1, I64S(0, 1, 2), I64S(0, 1, 2)), pooling, KERN_ROW_F32, pooled ? 2 : 3,
                 (float[12]){0, 1, 2, 3, 4, 5, 6, 7});

    table.remap = (int32_t[]){-1, 2, -1};
    table.remap_count = 3;
    table.remap_type = KERN_I32;
    const float sums[12] = {0, 0, 0, 0, 8, 9, 10, 11}, means[] = {0, 0, 0, 0, 4, 4.5F, 5, 5.5F};
    assert_gives(table, bags_of(1, I64S(0, 1, 2), I64S(0, 1, 3)), pooling, KERN_ROW_F32, pooled ? 2 : 3,
                 pooling == KERN_POOL_MEAN ? means : sums);
}
END_TEST

START_TEST(takes_means)
{
    assert_gives(counting_table(KERN_ROW_F32), bags_of(1, I64S(0, 1), I64S(0, 1, 1, 2, 2)), KERN_POOL_MEAN,
                 KERN_ROW_F32, 4, (float[16]){0, 1, 2, 3, 0, 0, 0, 0, 4, 5, 6, 7});
    for (kern_row_format format = KERN_ROW_Q8; format <= KERN_ROW_TBE_Q2;
         format++) /* bf16 hides their error */
        assert_gives(counting_table(format), bags_of(1, I64S(0, 1), I64S(0, 2)), KERN_POOL_MEAN,
                     KERN_ROW_BF16, 1, (float[]){2, 3, 4, 5});
}
END_TEST

START_TEST(nans_and_overflows_reach_only_their_own_bags)
{
    const float rows[] = {NAN, INFINITY, INFINITY, 4e4F, 1, 1, -INFINITY, 4e4F, 1, 2, 3, 4};
    const kern_table table = {.size = sizeof table, .rows = table_of((kern_row_format)_i, 3, 4, rows)};
    assert_gives(table, bags_of(1, I64S(0, 1, -1, 2, -1), I64S(0, 2, 3, 5)), KERN_POOL_SUM, KERN_ROW_F16, 3,
                 (float[]){NAN, INFINITY, NAN, INFINITY, 0, 0, 0, 0, 1, 2, 3, 4});
}
END_TEST

START_TEST(a_plain_gather_needs_no_bags)
{
    const kern_table table = counting_table(KERN_ROW_F32);
    float out[8];
    ASSERT_OK(kern_embedding_bag(NULL, &table.rows, KERN_POOL_NONE, KERN_I64, I64S(2, 0), NULL, 0, out));
    assert_same_array(KERN_F32, out, (float[]){8, 9, 10, 11, 0, 1, 2, 3}, 8, "rows");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_embedding_bag(NULL, &table.rows, KERN_POOL_NONE, KERN_I64, I64S(2, 99), NULL, 0, out),
                 "position 1");
}
END_TEST

SUITE(embedding, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, takes_rows_of_any_width, 1, FORMATS + 1);
    tcase_add_test(tests, takes_any_mix_of_tables_and_features);
    tcase_add_loop_test(tests, takes_bags_of_several_pieces, 1, FORMATS + 1);
    tcase_add_loop_test(tests, takes_thousands_of_tiny_bags, 0, POOLINGS);
    tcase_add_loop_test(tests, works_on_threads, 0, COUNT(large_plans) * POOLINGS);
    tcase_add_test(tests, is_close_to_the_sum_in_double);
    tcase_add_test(tests, the_short_call_looks_up_one_table);
    tcase_add_loop_test(tests, a_bag_of_one_is_the_unpacked_row, 1, FORMATS + 1);
    tcase_add_loop_test(tests, leaves_out_unused_indices_and_pruned_rows, 0, POOLINGS);
    tcase_add_test(tests, takes_means);
    tcase_add_test(tests, a_plain_gather_needs_no_bags);
    tcase_add_loop_test(tests, nans_and_overflows_reach_only_their_own_bags, 1, FLOAT_FORMATS + 1);
}
