/* The memory that the sparse operators take from their context. Loops run over the operators. */
#include "calls.h"

static sparse_call call_of(sparse_operator op, int64_t batch)
{
    return random_call(
        op,
        (sparse_plan){.features = 2, .batch = batch, .longest = 2, .dim = 1, .variant = 7, .plain = true});
}

/* What one call allocates on a new context, without what creating the context took. */
static allocation_counts cost_of(const sparse_call *c)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    ASSERT_OK(run_call(ctx, c));
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
    return counts;
}

/* Large scratch comes in huge pages. */
START_TEST(grows_no_faster_than_the_input)
{
    const sparse_call small = call_of(_i, 5000), large = call_of(_i, 50000);
    ck_assert_int_le(cost_of(&large).bytes, 10 * cost_of(&small).bytes + (2 << 20));
}
END_TEST

START_TEST(a_steady_loop_allocates_nothing)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    int after_first_step = 0;
    for (int step = 0; step < 3; step++) {
        for (sparse_operator op = 0; op < OPERATORS; op++) {
            const sparse_call c = call_of(op, step == 0 ? 2200 : 2000); /* the lengths vary */
            ASSERT_OK(run_call(ctx, &c));
        }
        after_first_step = step == 0 ? counts.calls : after_first_step;
    }
    ck_assert(counts.calls > 0 && counts.calls == after_first_step);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(each_allocation_may_fail)
{
    const sparse_call c = call_of(_i, 2000);
    const int calls = cost_of(&c).calls;
    for (int fail_at = 1; fail_at <= calls; fail_at++) {
        allocation_counts counts = {0};
        kern_context *ctx = counting_context(&counts);
        counts.fail_at = fail_at;
        ASSERT_FAILS(KERN_OUT_OF_MEMORY, run_call(ctx, &c), "could not allocate");
        ASSERT_OK(run_call(ctx, &c));
        kern_context_destroy(ctx);
        ck_assert_int_eq(counts.live, 0);
    }
}
END_TEST

SUITE(sparse_scratch, RUN_ONCE)
{
    tcase_add_loop_test(tests, grows_no_faster_than_the_input, 0, OPERATORS);
    tcase_add_test(tests, a_steady_loop_allocates_nothing);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, OPERATORS);
}
