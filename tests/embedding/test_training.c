/* The optimizers, applied by kern_embedding_update(). */
#include "batches.h"
#include "cpu/tier.h"

static kern_optimizer optimizer_of(int kind, int decay)
{
    kern_optimizer o = {
        .size = sizeof o, .kind = (kern_optimizer_kind)kind, .step = 1, .rounding = KERN_WEIGHT_NEAREST};
    set_decay(&o, decay, 0.25); /* exact products, since their sum with g may cancel */
    return o;
}

static void update(kern_context *ctx, const ref_batch *b, const kern_rows *gradient, const kern_optimizer *o,
                   double rate, float *weight_gradient)
{
    ASSERT_OK(
        kern_embedding_update(ctx, b->tables, b->table_count, &b->bags, gradient, o, rate, weight_gradient));
    check_skipped(b);
}

/* `g` is the row's gradient, or NULL if the row must stay as it was. */
static void check_row(const kern_table *before, const kern_table *after, int64_t row, const float *g,
                      const kern_optimizer *o, double rate)
{
    static double x[PARTS][REF_MAX_DIM];
    for (int part = 0; part < PARTS; part++) {
        const kern_rows old = part_of(before, o->kind, part);
        for (int64_t i = 0; i < old.dim; i++)
            x[part][i] = ref_load((kern_dtype)old.format, row_of(&old, row), i);
    }
    if (g)
        ref_optimize(*o, rate, g, before->rows.dim, x[WEIGHTS], x[MOMENTUM], x[VARIANCE]);
    for (int part = 0; part < PARTS; part++) {
        const kern_rows now = part_of(after, o->kind, part);
        const kern_dtype type = (kern_dtype)now.format;
        for (int64_t i = 0; i < now.dim; i++) {
            /* Terms of about 1 may cancel. */
            const double wanted = x[part][i], slack = g ? 1e-6 * (1 + fabs(wanted)) : 0;
            const double got = ref_load(type, row_of(&now, row), i);
            if (!(got >= ref_round(type, wanted - slack) && got <= ref_round(type, wanted + slack)))
                ck_abort_msg(
                    "optimizer %d, decay %d, step %d: part %d of row %d, column %d of %d, is %.9g, not %.9g",
                    o->kind, o->decay, (int)o->step, part, (int)row, (int)i, (int)now.dim, got, wanted);
        }
    }
}

/* Each step is checked from where kern's last one ended, so that errors do not add up. */
static void check_step(kern_context *ctx, const ref_batch *b, kern_rows gradient, const kern_optimizer *o,
                       double rate)
{
    const ref_batch before = copy_tables(b, o->kind);
    const float *upstream = values_of(&gradient),
                limit = o->max_gradient != 0 ? (float)o->max_gradient : INFINITY;
    float *weight_gradient = random_in(0, 1) ? GUARDED(float, b->bags.index_count) : NULL;
    update(ctx, b, &gradient, o, rate, weight_gradient);
    if (weight_gradient)
        assert_weight_gradients(&before, upstream, limit, weight_gradient);
    for (int64_t t = 0; t < b->table_count; t++) {
        const kern_rows *rows = &b->tables[t].rows;
        float *sums = GUARDED(float, rows->count * rows->dim);
        int64_t *uses = GUARDED(int64_t, rows->count);
        ref_row_gradients(b, upstream, limit, t, sums, uses);
        for (int64_t r = 0; r < rows->count; r++)
            check_row(&before.tables[t], &b->tables[t], r, uses[r] ? sums + r * rows->dim : NULL, o, rate);
        assert_gaps_untouched(rows);
    }
}

static void check_steps(batch_plan plan, kern_optimizer o, int steps)
{
    plan.trainable = true;
    plan.kind = o.kind;
    ref_batch b = random_batch(plan);
    for (int step = 0; step < steps; step++, o.step++) {
        kern_context *ctx = use_context_kind((int)random_in(0, CONTEXT_KINDS - 1));
        const double rate = random_real(0.05, 0.5);
        check_step(ctx, &b, random_gradient(&b), &o, rate);
        draw_bags(&b, plan);
    }
    release_guarded();
}

/* The default, zero, or something else. */
static double any_setting(double least, double most)
{
    const double settings[] = {0, KERN_ZERO, random_real(least, most), (least + most) / 2};
    return RANDOM_OF(settings);
}

START_TEST(follows_the_formulas)
{
    for (int round = 0; round < 4 * FLOAT_FORMATS; round++) {
        kern_optimizer o = optimizer_of(_i / DECAYS, _i % DECAYS);
        if (round >= FLOAT_FORMATS) {
            o.epsilon = any_setting(1e-3, 0.1);
            o.beta1 = any_setting(0.3, 0.95);
            o.beta2 = any_setting(0.3, 0.99);
            o.trust = random_real(0.1, 1);
            o.max_gradient = round % 2 ? 0 : any_setting(0.1, 0.9);
            o.step = round % 4 ? 1 : INT64_C(1) << random_in(1, 40);
        }
        batch_plan plan = small_plan(true);
        plan.format = (kern_row_format)(1 + round % FLOAT_FORMATS);
        plan.batch = random_in(1, 5);
        check_steps(plan, o, 3);
    }
}
END_TEST

START_TEST(takes_rows_of_any_width)
{
    static const int64_t wide[] = {127, 128, 129, 256, 300, 513, 1024, 2100};
    batch_plan plan = {.tables = 1, .rows = 4, .batch = 3, .longest = 3};
    for (int i = -70; i < COUNT(wide); i++) {
        plan.dim = i < 0 ? -i : wide[i];
        check_steps(plan, optimizer_of(_i, (int)random_in(0, DECAYS - 1)), 1);
    }
}
END_TEST

START_TEST(updates_a_hot_row_once)
{
    const batch_plan plan = {
        .tables = 2, .features = 3, .rows = 300, .dim = 40, .batch = 400, .longest = 16, .hot = true};
    check_steps(plan, optimizer_of(_i, _i % DECAYS), 1);
}
END_TEST

/* Rows 0 and 1 are zeros, and so are the gradients of rows 0 and 2. */
START_TEST(zero_norms_give_no_nan)
{
    kern_optimizer o = optimizer_of(_i / DECAYS, _i % DECAYS);
    o.epsilon = KERN_ZERO;
    kern_table table = {.size = sizeof table,
                        .rows = table_of(KERN_ROW_F32, 3, 2, (float[]){0, 0, 0, 0, 1, -2})};
    add_state(&table, o.kind);
    ref_batch b = {&table, 1, bags_of(1, I64S(0, 1, 2), I64S(0, 1, 2, 3)), .lookups = GUARDED(ref_lookup, 3)};
    ref_resolve(&b);
    check_step(NULL, &b, table_of(KERN_ROW_F32, 3, 2, (float[]){0, 0, 3, -1, 0, 0}), &o, 0.1);
}
END_TEST

/* Small batches of every kind, and large ones in which one row takes half of the lookups. */
START_TEST(gives_the_same_bits_on_any_tier_and_threads)
{
    for (int round = 0; round < 10; round++) {
        kern_optimizer o = optimizer_of(_i, round % DECAYS);
        o.rounding = (kern_weight_rounding)random_in(0, 1);
        o.max_gradient = round % 2 ? 0.7 : 0;
        batch_plan plan = small_plan(true);
        if (round == 0)
            plan = (batch_plan){.tables = 1 + _i % 2,
                                .rows = 400,
                                .dim = 64 + _i,
                                .batch = 600,
                                .longest = 20,
                                .pooling = (kern_pooling)(_i % POOLINGS),
                                .hot = true,
                                .trainable = true};
        plan.kind = o.kind;
        const ref_batch start = random_batch(plan), scalar = copy_tables(&start, o.kind);
        const kern_rows gradient = random_gradient(&start);
        const int64_t n = start.bags.index_count;
        float *expected = GUARDED(float, n);
        kerni_mask_features(KERNI_BUILT_FEATURES);
        for (o.step = 1; o.step <= 2; o.step++)
            update(NULL, &scalar, &gradient, &o, 0.1, expected);

        for (int context_kind = 0; context_kind < CONTEXT_KINDS;
             context_kind += round == 0 ? 1 : CONTEXT_KINDS) {
            kern_context *ctx = use_context_kind(context_kind); /* which detects the tier anew */
            const ref_batch b = copy_tables(&start, o.kind);
            float *weight_gradient = GUARDED(float, n);
            for (o.step = 1; o.step <= 2; o.step++)
                update(ctx, &b, &gradient, &o, 0.1, weight_gradient);
            assert_same_tables(&b, &scalar, o.kind);
            assert_same_array(KERN_F32, weight_gradient, expected, n, "sample weights' gradient");
        }
        release_guarded();
    }
}
END_TEST

/* Trains one bag with a gradient of 4 values, and returns the table's values. */
static const float *train(kern_table table, kern_bags bags, const float *gradient, const kern_optimizer *o,
                          double rate)
{
    const kern_rows rows = table_of(KERN_ROW_F32, 1, 4, gradient);
    ASSERT_OK(kern_embedding_update(NULL, &table, 1, &bags, &rows, o, rate, NULL));
    return values_of(&table.rows);
}

static const float ones[] = {1, 1, 1, 1};

START_TEST(sums_duplicates_before_the_update)
{
    float state = 0;
    const kern_table table = {.size = sizeof table,
                              .rows = table_of(KERN_ROW_F32, 1, 4, ones),
                              .variance = &state,
                              .variance_count = 1};
    const kern_optimizer o = {.size = sizeof o, .kind = KERN_OPTIMIZER_ROWWISE_ADAGRAD, .epsilon = KERN_ZERO};
    assert_same_array(KERN_F32, train(table, bags_of(1, I64S(0, 0), I64S(0, 2)), ones, &o, 0.1),
                      (float[]){0.9F, 0.9F, 0.9F, 0.9F}, 4, "weights");
    ck_assert(state == 4);
}
END_TEST

START_TEST(a_skipped_index_does_not_train_row_0)
{
    int64_t skipped = 0;
    kern_bags bags = bags_of(1, I64S(1, 99), I64S(0, 2));
    bags.bad_indices = KERN_BAD_INDICES_SKIP;
    bags.skipped = &skipped;
    assert_same_array(KERN_F32, train(counting_table(KERN_ROW_F32), bags, ones, NULL, 1),
                      (float[]){0, 1, 2, 3, 3, 4, 5, 6, 8, 9, 10, 11}, 12, "weights");
    ck_assert_int_eq(skipped, 1);
}
END_TEST

START_TEST(clamping_tames_large_gradients)
{
    const float gradient[] = {0, 3e38F, -3e38F, 1};
    const kern_optimizer clamping = {.size = sizeof clamping, .max_gradient = 2};
    assert_same_array(
        KERN_F32,
        train(counting_table((kern_row_format)_i), bags_of(1, I64S(1), I64S(0, 1)), gradient, &clamping, 1),
        (float[]){0, 1, 2, 3, 4, 3, 8, 6, 8, 9, 10, 11}, 12, "weights");
}
END_TEST

START_TEST(a_weight_decay_needs_no_mode)
{
    const kern_optimizer o = {.size = sizeof o, .weight_decay = 0.5};
    assert_same_array(KERN_F32,
                      train(counting_table(KERN_ROW_F32), bags_of(1, I64S(1), I64S(0, 1)), ones, &o, 1),
                      (float[]){0, 1, 2, 3, 1, 1.5F, 2, 2.5F, 8, 9, 10, 11}, 12, "weights");
}
END_TEST

START_TEST(without_decay_an_infinite_weight_spoils_no_other)
{
    float state = 0;
    const kern_table table = {.size = sizeof table,
                              .rows = table_of(KERN_ROW_F32, 1, 4, (float[]){-INFINITY, 1, 1, 1}),
                              .variance = &state,
                              .variance_count = 1};
    const kern_optimizer o = {.size = sizeof o,
                              .kind = (kern_optimizer_kind)(_i * KERN_OPTIMIZER_ROWWISE_ADAGRAD)};
    assert_same_array(KERN_F32, train(table, bags_of(1, I64S(0), I64S(0, 1)), ones, &o, 0.5),
                      (float[]){-INFINITY, 0.5F, 0.5F, 0.5F}, 4, "weights");
}
END_TEST

SUITE(training, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, follows_the_formulas, 0, OPTIMIZERS * DECAYS);
    tcase_add_loop_test(tests, takes_rows_of_any_width, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, updates_a_hot_row_once, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, zero_norms_give_no_nan, 0, OPTIMIZERS * DECAYS);
    tcase_add_loop_test(tests, gives_the_same_bits_on_any_tier_and_threads, 0, OPTIMIZERS);
    tcase_add_test(tests, sums_duplicates_before_the_update);
    tcase_add_loop_test(tests, without_decay_an_infinite_weight_spoils_no_other, 0, 2);
    tcase_add_test(tests, a_skipped_index_does_not_train_row_0);
    tcase_add_test(tests, a_weight_decay_needs_no_mode);
    tcase_add_loop_test(tests, clamping_tames_large_gradients, 1, FLOAT_FORMATS + 1);
}
