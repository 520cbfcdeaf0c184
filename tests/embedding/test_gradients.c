/* The gradients of rows and sample weights, from kern_embedding_backward(). */
#include "batches.h"

static kern_status backward(kern_context *ctx, const ref_batch *b, const kern_rows *gradient,
                            const kern_row_gradients *found, float *weight_gradient)
{
    return kern_embedding_backward(ctx, b->tables, b->table_count, &b->bags, gradient, found,
                                   weight_gradient);
}

static void assert_same_entries(const ref_batch *b, const kern_row_gradients *found,
                                const kern_row_gradients *expected)
{
    const int64_t entries = expected->values.count, spare = found->values.count - entries;
    ck_assert_mem_eq(found->offsets, expected->offsets, (size_t)(b->table_count + 1) * sizeof(int64_t));
    ck_assert(memcmp(found->rows, expected->rows, (size_t)entries * sizeof(int64_t)) == 0);
    assert_same_rows(&found->values, &expected->values, "row gradients");
    ck_assert(is_untouched(found->rows + entries, 8 * spare));
    ck_assert(spare == 0 || is_untouched(row_of(&found->values, entries), 4 * b->widest));
}

static void check_backward(batch_plan plan, int context_kinds)
{
    plan.trainable = true;
    const ref_batch b = random_batch(plan);
    for (int64_t t = 0; t < b.table_count; t++)
        make_read_only(b.tables[t].rows.data);
    const kern_rows gradient = random_gradient(&b);
    const float *upstream = values_of(&gradient);
    const kern_row_gradients expected = expected_gradients(&b, upstream, INFINITY);
    const int64_t n = b.bags.index_count, entries = expected.values.count;

    float *alone = GUARDED(float, n);
    ASSERT_OK(backward(NULL, &b, &gradient, NULL, alone));
    check_skipped(&b);
    assert_weight_gradients(&b, upstream, INFINITY, alone);
    for (int i = 0, first = (int)random_in(0, CONTEXT_KINDS - 1); i < context_kinds; i++) {
        kern_context *ctx = use_context_kind((first + i) % CONTEXT_KINDS);
        if (entries > 0) {
            const kern_row_gradients cramped = room_for_gradients(&b, entries - 1);
            ASSERT_FAILS(KERN_OUT_OF_RANGE, backward(ctx, &b, &gradient, &cramped, NULL), "row_gradients");
        }
        const kern_row_gradients found = room_for_gradients(&b, random_in(0, 1) ? entries : n);
        float *weight_gradient = random_in(0, 1) ? GUARDED(float, n) : NULL;
        ASSERT_OK(backward(ctx, &b, &gradient, &found, weight_gradient));
        check_skipped(&b);
        assert_same_entries(&b, &found, &expected);
        if (weight_gradient)
            assert_same_array(KERN_F32, weight_gradient, alone, n, "sample weights' gradient");
    }
    release_guarded();
}

START_TEST(takes_any_mix_of_tables_and_features)
{
    for (int round = 0; round < 300; round++)
        check_backward(small_plan(true), 1);
}
END_TEST

START_TEST(takes_rows_of_any_width)
{
    batch_plan plan = {.tables = 1, .rows = 4, .batch = 3, .longest = 5};
    for (plan.dim = 1; plan.dim < REF_MAX_DIM; plan.dim += plan.dim < 260 ? 1 : 383) {
        plan.pooling = random_pooling();
        check_backward(plan, 1);
    }
}
END_TEST

START_TEST(sums_a_row_in_pieces)
{
    static const int64_t uses[] = {511, 512, 513, 1024, 1025, 3000};
    batch_plan plan = {.tables = 2, .rows = 1, .shortest = 1, .longest = 1, .plain = true};
    for (int i = 0; i < COUNT(uses); i++) {
        plan.batch = uses[i];
        check_backward(plan, 2);
    }
}
END_TEST

static const batch_plan large_plans[] = {
    {.tables = 1, .rows = 500, .dim = 128, .batch = 300, .longest = 30, .hot = true},
    {.tables = 1, .rows = 2, .dim = 40, .batch = 3, .shortest = 2000, .longest = 6000},
    {.tables = 4, .features = 7, .rows = 200, .batch = 150, .longest = 16, .hot = true},
    {.tables = 2, .rows = 150000, .dim = 2, .batch = 5000, .longest = 8}, /* rows of several digits to sort */
    {.tables = 130, .features = 300, .rows = 9, .dim = 20, .batch = 9, .longest = 8},
};

START_TEST(works_on_threads)
{
    batch_plan plan = large_plans[_i / POOLINGS];
    plan.pooling = (kern_pooling)(_i % POOLINGS);
    check_backward(plan, CONTEXT_KINDS);
}
END_TEST

START_TEST(applying_the_entries_equals_the_fused_update)
{
    const kern_optimizer o = {.size = sizeof o,
                              .kind = (kern_optimizer_kind)_i,
                              .decay = KERN_DECAY_L2,
                              .weight_decay = 0.1,
                              .step = 3,
                              .rounding = KERN_WEIGHT_STOCHASTIC};
    for (int round = 0; round < 10; round++) {
        batch_plan plan = small_plan(true);
        plan.kind = o.kind;

        plan.batch = round == 0 ? 400 : plan.batch;
        plan.hot = true;
        const ref_batch fused = random_batch(plan), later = copy_tables(&fused, o.kind);
        const kern_rows gradient = random_gradient(&fused);
        const kern_row_gradients found = room_for_gradients(&fused, fused.bags.index_count);
        kern_context *ctx = use_context_kind(round % CONTEXT_KINDS);
        ASSERT_OK(backward(ctx, &fused, &gradient, &found, NULL));
        ASSERT_OK(
            kern_embedding_update(ctx, fused.tables, plan.tables, &fused.bags, &gradient, &o, 0.1, NULL));

        kern_bags entries =
            bags_of(plan.tables, found.rows, found.values.count, found.offsets, plan.tables + 1);
        entries.pooling = KERN_POOL_NONE;
        for (int64_t t = 0; t < plan.tables; t++)
            later.tables[t].remap_count = 0;
        ASSERT_OK(
            kern_embedding_update(ctx, later.tables, plan.tables, &entries, &found.values, &o, 0.1, NULL));
        assert_same_tables(&later, &fused, o.kind);
        release_guarded();
    }
}
END_TEST

START_TEST(the_gradient_of_a_bag_without_rows_reaches_nothing)
{
    kern_table table = counting_table(KERN_ROW_F32);
    const ref_batch b = {&table, 1, bags_of(1, I64S(-1, 1), I64S(0, 1, 2)), .widest = 4};
    const kern_rows gradient = table_of(KERN_ROW_F32, 2, 4, (float[]){NAN, INFINITY, 0, 0, 1, 1, 1, 1});
    const kern_row_gradients found = room_for_gradients(&b, 1);
    float weight_gradient[2];
    ASSERT_OK(backward(NULL, &b, &gradient, &found, weight_gradient));
    assert_same_array(KERN_F32, weight_gradient, (float[]){0, 22}, 2, "sample weights' gradient");
    assert_same_array(KERN_F32, found.values.data, (float[]){1, 1, 1, 1}, 4, "row gradient");
}
END_TEST

/* The recipe of docs/embedding.md, with a batch that is taken twice. */
START_TEST(accumulates_clamped_gradients)
{
    kern_table table = counting_table(KERN_ROW_F32);
    const ref_batch b = {&table, 1, bags_of(1, I64S(1, 1, 1), I64S(0, 3)), .widest = 4};
    const kern_rows gradient = table_of(KERN_ROW_F32, 1, 4, (float[]){5, -5, 0.5F, 0});
    int64_t rows[2], offsets[3] = {0};
    float values[2][4];
    for (int i = 0; i < 2; i++) {
        int64_t own[2];
        const kern_row_gradients found = {
            sizeof found, own, rows + offsets[i], {KERN_ROW_F32, values[offsets[i]], 1, 4, 0}, 1};
        ASSERT_OK(backward(NULL, &b, &gradient, &found, NULL));
        offsets[i + 1] = offsets[i] + own[1];
    }
    kern_bags entries = bags_of(2, rows, 2, offsets, 3);
    entries.features = 2;
    entries.feature_tables = (int32_t[]){0, 0};
    entries.pooling = KERN_POOL_NONE;
    ASSERT_OK(kern_embedding_update(NULL, &table, 1, &entries, &(kern_rows){KERN_ROW_F32, values, 2, 4, 0},
                                    NULL, 1, NULL));
    assert_same_array(KERN_F32, row_of(&table.rows, 1), (float[]){-2, 11, 3, 7}, 4, "weights");
}
END_TEST

/* The derivative, by one f32 `variable`, of the loss whose gradient is `upstream`. The loss is linear, so a
 * long step is exact. */
static double slope(const ref_batch *b, const float *upstream, void *variable)
{
    const double start = ref_load(KERN_F32, variable, 0);
    float *out = GUARDED(float, b->out_count * b->out_dim);
    const kern_rows rows = {KERN_ROW_F32, out, b->out_count, b->out_dim, 0};
    double rise = 0;
    for (int side = -1; side <= 1; side += 2) {
        ref_store(KERN_F32, variable, 0, start + side);
        ASSERT_OK(kern_embedding_forward(NULL, b->tables, b->table_count, &b->bags, &rows));
        for (int64_t i = 0; i < b->out_count * b->out_dim; i++)
            rise += (double)side * out[i] * upstream[i];
    }
    ref_store(KERN_F32, variable, 0, start);
    return rise / 2;
}

START_TEST(matches_finite_differences_of_the_forward)
{
    for (int round = 0; round < 8; round++) {
        ref_batch b = random_batch((batch_plan){.tables = 2,
                                                .features = 3,
                                                .rows = 5,
                                                .format = KERN_ROW_F32,
                                                .dim = 5,
                                                .batch = 3,
                                                .longest = 4,
                                                .pooling = (kern_pooling)_i,
                                                .trainable = true});
        const int64_t n = b.bags.index_count;
        float *weights = GUARDED(float, n), *weight_gradient = GUARDED(float, n);
        for (int64_t p = 0; p < n; p++)
            weights[p] = (float)random_real(-2, 2);
        b.bags.sample_weights = weights;
        const kern_rows gradient = random_gradient(&b);
        const float *upstream = values_of(&gradient);
        const kern_row_gradients found = room_for_gradients(&b, n);
        ASSERT_OK(backward(NULL, &b, &gradient, &found, weight_gradient));

        for (int64_t p = 0; p < n; p++)
            ck_assert_double_eq_tol(weight_gradient[p], slope(&b, upstream, &weights[p]), 1e-5);
        for (int64_t t = 0, entry = 0; t < b.table_count; t++) {
            const kern_rows *rows = &b.tables[t].rows;
            for (int64_t r = 0; r < rows->count; r++) {
                const int64_t column = random_in(0, rows->dim - 1);
                const bool listed = entry < found.offsets[t + 1] && found.rows[entry] == r;
                const double g = listed ? ref_load(KERN_F32, row_of(&found.values, entry++), column) : 0;
                ck_assert_double_eq_tol(g, slope(&b, upstream, row_of(rows, r) + 4 * column), 1e-5);
            }
        }
        release_guarded();
    }
}
END_TEST

SUITE(gradients, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, takes_any_mix_of_tables_and_features);
    tcase_add_test(tests, accumulates_clamped_gradients);
    tcase_add_test(tests, takes_rows_of_any_width);
    tcase_add_test(tests, sums_a_row_in_pieces);
    tcase_add_loop_test(tests, works_on_threads, 0, COUNT(large_plans) * POOLINGS);
    tcase_add_loop_test(tests, applying_the_entries_equals_the_fused_update, 0, OPTIMIZERS);
    tcase_add_test(tests, the_gradient_of_a_bag_without_rows_reaches_nothing);
    tcase_add_loop_test(tests, matches_finite_differences_of_the_forward, 0, POOLINGS);
}
