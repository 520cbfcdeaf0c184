/* The backward pass. Rows' gradients are held to the reference, and the optimizers to a NULL context. */
#include "tests/support/device/device.h"

static float *perhaps_weight_gradient(const ref_batch *b)
{
    return random_in(0, 1) ? GUARDED(float, b->bags.index_count) : NULL;
}

void check_backward(batch_plan plan)
{
    plan.trainable = true;
    const ref_batch b = random_batch(plan);
    const kern_rows gradient = random_gradient(&b);
    const float limit = random_in(0, 2) ? INFINITY : 0.7F;
    kern_row_gradients expected = expected_gradients(&b, values_of(&gradient), limit);
    kern_row_gradients discarded = room_for_gradients(&b, b.bags.index_count);
    discarded.max_gradient = limit;
    if (random_in(0, 1))
        expected.values.count = b.bags.index_count;
    float *weight_gradient = perhaps_weight_gradient(&b);
    const bool wants_rows = !weight_gradient || random_in(0, 5) > 0;
    if (weight_gradient)
        ASSERT_OK(backward(NULL, &b, gradient, wants_rows ? &discarded : NULL, weight_gradient));
    ASSERT_OK(backward(device, &b, gradient, wants_rows ? &expected : NULL, weight_gradient));
    check_device_copies("backward, " BATCH_FORMAT, BATCH_FIELDS(&b));
    release_device_copies();
}

static void check_update(const ref_batch *b, kern_rows gradient, const kern_optimizer *o)
{
    float *weight_gradient = perhaps_weight_gradient(b);
    ASSERT_OK(update(device, b, gradient, o, weight_gradient));
    ASSERT_OK(update(NULL, b, gradient, o, weight_gradient));
    check_device_copies("optimizer %d, decay %d, rounding %d, step %" PRId64 ", " BATCH_FORMAT, o->kind,
                        o->decay, o->rounding, o->step, BATCH_FIELDS(b));
}

void check_training(batch_plan plan, kern_optimizer optimizer, int steps)
{
    plan.trainable = true;
    plan.kind = optimizer.kind;
    ref_batch b = random_batch(plan);
    for (int step = 0; step < steps; step++, optimizer.step++) {
        if (step > 0)
            draw_bags(&b, plan);
        check_update(&b, random_gradient(&b), &optimizer);
    }
    release_device_copies();
}

START_TEST(updates_with_every_decay_and_type)
{
    for (int round = 0; round < EFFORT * DECAYS * FLOAT_FORMATS; round++) {
        kern_optimizer o = random_optimizer((kern_optimizer_kind)_i);
        set_decay(&o, round % DECAYS, 0.1);
        batch_plan plan = small_plan(true);
        plan.format = (kern_row_format)(1 + round / DECAYS % FLOAT_FORMATS);
        plan.batch = random_in(1, 4);
        align_device_copies((round + _i) % 2 ? 16 : ANY_ALIGNMENT);
        check_training(plan, o, 2);
    }
}
END_TEST

START_TEST(updates_rows_of_any_width)
{
    static const int64_t dims[] = {1, 7, 32, 33, 64, 128, 131, 256, 600, 2100};
    for (int round = 0; round < EFFORT * COUNT(dims); round++) {
        const batch_plan plan = {.tables = 1,
                                 .rows = 4,
                                 .format = (kern_row_format)(1 + (round + _i) % FLOAT_FORMATS),
                                 .dim = dims[round % COUNT(dims)],
                                 .batch = 3,
                                 .shortest = 1,
                                 .longest = 3,
                                 .pooling = random_pooling()};
        align_device_copies((round + _i) % 4 ? 16 : 1);
        check_training(plan, random_optimizer((kern_optimizer_kind)_i), 1);
    }
}
END_TEST

/* One row takes over 512 lookups, and the others lie on both sides of 32. */
START_TEST(updates_hot_rows_once)
{
    static const int64_t dims[] = {5, 32, 64, 132};
    for (int round = 0; round < OPTIMIZERS * FLOAT_FORMATS; round++) {
        const batch_plan plan = {.tables = 1,
                                 .features = 2,
                                 .rows = 24,
                                 .format = (kern_row_format)(1 + round % FLOAT_FORMATS),
                                 .dim = dims[round % COUNT(dims)],
                                 .batch = 30,
                                 .shortest = 15,
                                 .longest = 25,
                                 .pooling = (kern_pooling)random_in(0, 1),
                                 .hot = true,
                                 .plain = true};
        align_device_copies(round % 5 ? 16 : 1);
        check_training(plan, random_optimizer((kern_optimizer_kind)(round % OPTIMIZERS)), 1);
    }
}
END_TEST

START_TEST(sums_runs_of_any_length)
{
    static const int64_t uses[] = {31, 32, 33, 511, 512, 513, 1024, 1025, 2600};
    batch_plan plan = {.tables = 1, .rows = 1, .shortest = 1, .longest = 1, .plain = true};
    for (int i = 0; i < COUNT(uses); i++) {
        plan.batch = uses[i];
        plan.dim = i % 2 ? 16 : 7;
        plan.pooling = random_pooling();
        check_backward(plan);
        check_training(plan, random_optimizer((kern_optimizer_kind)(i % OPTIMIZERS)), 1);
    }
}
END_TEST

static const batch_plan crowded_plans[] = {
    {.tables = 2, .rows = 3000, .dim = 2, .batch = 1100, .shortest = 1, .longest = 3}, /* many short runs */
    {.tables = 1,
     .rows = 60,
     .dim = 8,
     .batch = 80,
     .shortest = 40,
     .longest = 60,
     .plain = true}, /* many long ones */
    {.tables = 1,
     .rows = 18,
     .dim = 3,
     .batch = 220,
     .shortest = 50,
     .longest = 50,
     .plain = true}, /* many pieces */
    {.tables = 1,
     .rows = 3,
     .dim = 1100,
     .batch = 4,
     .shortest = 30,
     .longest = 40,
     .plain = true}, /* long and wide */
    {.tables = 1,
     .rows = 1,
     .dim = 300,
     .batch = 2,
     .shortest = 260,
     .longest = 280,
     .plain = true}, /* longer still */
    {.tables = 70, .features = 135, .rows = 4, .dim = 6, .batch = 2, .longest = 3},
};

START_TEST(takes_crowded_batches)
{
    check_backward(crowded_plans[_i]);
    check_training(crowded_plans[_i], random_optimizer((kern_optimizer_kind)(OPTIMIZERS - 1 - _i)), 1);
}
END_TEST

START_TEST(takes_any_mix_of_tables_and_features)
{
    for (int round = 0; round < 40 * EFFORT; round++) {
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        check_backward(small_plan(true));
        if (round % 2 == 0)
            check_training(small_plan(true), random_optimizer((kern_optimizer_kind)(round % OPTIMIZERS)), 1);
    }
}
END_TEST

/* Rows and gradients with norms of zero and with subnormals, and rows that are or become infinite. */
START_TEST(updates_with_special_values)
{
    const float weights[] = {0, 0, 0, -0.0F, 1, -2, 1e-7F, 1e-40F, 1, 2, 65504, 3, INFINITY, 1};
    const float gradient[] = {0, 0, 3, -1, 0, -0.0F, 1e-7F, 1e-40F, 1e12F, 1, -1e5F, -1e12F, 1, 1};
    for (int round = 0; round < OPTIMIZERS * FLOAT_FORMATS; round++) {
        kern_optimizer o = random_optimizer((kern_optimizer_kind)(round % OPTIMIZERS));
        o.epsilon = KERN_ZERO;
        kern_table table = {.size = sizeof table,
                            .rows = table_of((kern_row_format)(1 + round % FLOAT_FORMATS), 7, 2, weights)};
        add_state(&table, o.kind);
        const ref_batch b = {&table, 1,
                             .bags = bags_of(1, I64S(0, 1, 2, 3, 4, 5, 6), I64S(0, 1, 2, 3, 4, 5, 6, 7))};
        check_update(&b, table_of(KERN_ROW_F32, 7, 2, gradient), &o);
        release_device_copies();
    }
}
END_TEST

/* Rows of several widths share a warp, and some take several passes. */
START_TEST(updates_aligned_rows_of_each_type)
{
    static const int64_t dims[] = {4, 36, 128, 132, 264};
    align_device_copies(16);
    for (kern_row_format format = KERN_ROW_F32; format <= KERN_ROW_BF16; format++) {
        const batch_plan plan = {.tables = COUNT(dims), .batch = 12, .longest = 12, .hot = true};
        ref_batch b = {.tables = GUARDED(kern_table, COUNT(dims)), .table_count = COUNT(dims)};
        const kern_optimizer o = random_optimizer((kern_optimizer_kind)_i);
        for (int t = 0; t < COUNT(dims); t++) {
            b.tables[t] = (kern_table){.size = sizeof(kern_table), .rows = uniform_table(format, 5, dims[t])};
            add_state(&b.tables[t], o.kind);
        }
        draw_bags(&b, plan);
        check_update(&b, random_gradient(&b), &o);
        release_device_copies();
    }
}
END_TEST

/* One block sorts up to 4096 lookups, and a pass takes up to 9 bits of a row's number. */
START_TEST(sorts_any_number_of_lookups_and_rows)
{
    static const int64_t sizes[][2] = {
        {4096, 400}, {4097, 400}, {3000, 600000}, {5000, 600000}, {17001, 3000}};
    const batch_plan plan = {.tables = 1,
                             .rows = sizes[_i][1],
                             .dim = 1,
                             .batch = sizes[_i][0],
                             .shortest = 1,
                             .longest = 1,
                             .hot = _i % 2,
                             .plain = true};
    check_backward(plan);
}
END_TEST

SUITE(training, RUN_ONCE)
{
    tcase_add_loop_test(tests, updates_with_every_decay_and_type, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, updates_rows_of_any_width, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, updates_aligned_rows_of_each_type, 0, OPTIMIZERS);
    tcase_add_loop_test(tests, sorts_any_number_of_lookups_and_rows, 0, 5);
    tcase_add_test(tests, updates_hot_rows_once);
    tcase_add_test(tests, sums_runs_of_any_length);
    tcase_add_loop_test(tests, takes_crowded_batches, 0, COUNT(crowded_plans));
    tcase_add_test(tests, takes_any_mix_of_tables_and_features);
    tcase_add_test(tests, updates_with_special_values);
}
