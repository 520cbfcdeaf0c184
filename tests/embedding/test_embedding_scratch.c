/* The memory that lookups and training take from their context. Loops run over the three calls. */
#include "batches.h"

static batch_plan plan_of(int64_t batch)
{
    return (batch_plan){.tables = 2,
                        .features = 3,
                        .rows = 500,
                        .format = KERN_ROW_F32,
                        .dim = 16,
                        .batch = batch,
                        .shortest = 10,
                        .longest = 10,
                        .pooling = KERN_POOL_MEAN,
                        .hot = true,
                        .plain = true,
                        .trainable = true,
                        .kind = ANY_CALL_KIND};
}

/* What one call allocates on a new context, without what creating the context took. */
static allocation_counts cost_of(int call, const ref_batch *b)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    ASSERT_OK(any_call(ctx, call, b));
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
    return counts;
}

START_TEST(does_not_grow_with_the_tables)
{
    enum { ROWS = 1 << 24 };
    const ref_batch small = random_batch(plan_of(1000)), large = copy_tables(&small, ANY_CALL_KIND);
    for (kern_table *table = large.tables; table < large.tables + large.table_count; table++) {
        const int64_t dim = table->rows.dim, bytes = ROWS * dim * 4;
        table->rows = (kern_rows){KERN_ROW_F32, sparse_zeros(bytes), ROWS, dim, 0};
        table->momentum = sparse_zeros(bytes);
        table->variance = sparse_zeros(bytes);
        table->momentum_count = table->variance_count = bytes / 4;
    }
    ck_assert_int_eq(cost_of(_i, &large).bytes, cost_of(_i, &small).bytes);
}
END_TEST

/* docs/embedding.md gives about 24 bytes for each index, and a copy of the gradient. Scratch comes in whole
 * huge pages. */
START_TEST(grows_with_the_batch_as_documented)
{
    const ref_batch b = random_batch(plan_of(10000));
    ck_assert_int_le(cost_of(_i, &b).bytes,
                     25 * b.bags.index_count + 4 * b.out_count * b.out_dim + (2 << 20));
}
END_TEST

/* One feature of many has nearly all the bags, so that padding the others to its batch would show. */
static ref_batch lopsided_batch(int64_t bag_count)
{
    enum { FEATURES = 40 };
    batch_plan plan = plan_of(bag_count);
    plan.tables = plan.features = 1;
    ref_batch b = random_batch(plan);
    int64_t *batches = GUARDED(int64_t, FEATURES);
    for (int f = 0; f < FEATURES; f++)
        batches[f] = f == 7 ? bag_count - (FEATURES - 1) : 1;
    b.bags.batch = 0;
    b.bags.features = FEATURES;
    b.bags.feature_tables = memset(GUARDED(int32_t, FEATURES), 0, FEATURES * sizeof(int32_t));
    b.bags.feature_batches = batches;
    ref_resolve(&b);
    return b;
}

START_TEST(grows_with_the_bags_and_not_with_the_largest_batch)
{
    for (int64_t bag_count = 3000; bag_count <= 30000; bag_count *= 10) {
        const ref_batch b = lopsided_batch(bag_count);
        ck_assert_int_le(cost_of(_i, &b).bytes, 25 * b.bags.index_count + 4 * b.out_dim + (2 << 20));
    }
}
END_TEST

START_TEST(a_steady_loop_allocates_nothing)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    ref_batch b = random_batch(plan_of(1000));
    int after_first_step = 0;
    for (int step = 0; step < 4; step++) {
        b.bags.sample_weights = NULL; /* so that the batches differ only in their indices */
        for (int call = 0; call < CALLS; call++)
            ASSERT_OK(any_call(ctx, call, &b));
        after_first_step = step == 0 ? counts.calls : after_first_step;
        draw_bags(&b, plan_of(1000));
    }
    ck_assert(counts.calls > 0 && counts.calls == after_first_step);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(each_allocation_may_fail)
{
    const ref_batch start = random_batch(plan_of(1000)), done = copy_tables(&start, ANY_CALL_KIND);
    const int calls = cost_of(_i, &done).calls;
    ck_assert(calls > 0 || _i == FORWARD);
    for (int fail_at = 1; fail_at <= calls; fail_at++) {
        allocation_counts counts = {0};
        kern_context *ctx = counting_context(&counts);
        counts.fail_at = fail_at;
        const ref_batch b = copy_tables(&start, ANY_CALL_KIND);
        ASSERT_FAILS(KERN_OUT_OF_MEMORY, any_call(ctx, _i, &b), "could not allocate");
        assert_same_tables(&b, &start, ANY_CALL_KIND);
        ASSERT_OK(any_call(ctx, _i, &b));
        assert_same_tables(&b, &done, ANY_CALL_KIND);
        kern_context_destroy(ctx);
        ck_assert_int_eq(counts.live, 0);
    }
}
END_TEST

SUITE(embedding_scratch, RUN_ONCE)
{
    tcase_add_loop_test(tests, does_not_grow_with_the_tables, 0, CALLS);
    tcase_add_loop_test(tests, grows_with_the_batch_as_documented, 0, CALLS);
    tcase_add_loop_test(tests, grows_with_the_bags_and_not_with_the_largest_batch, 0, CALLS);
    tcase_add_test(tests, a_steady_loop_allocates_nothing);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, CALLS);
}
