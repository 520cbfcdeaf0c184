/* A cache's allocations and waits, which only the emulator can count or make fail. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_EMULATOR
#include "cache_rig.h"
#include "tests/gpu_emulator/control.h"

static const batch_plan plan = {.tables = 2,
                                .rows = 60,
                                .dim = 4,
                                .batch = 4,
                                .shortest = 6,
                                .longest = 6,
                                .plain = true,
                                .trainable = true};

static void place_planned_tables(void)
{
    const ref_batch tables = random_batch(plan);
    place_tables(&tables, NULL, 16, random_optimizer(KERN_OPTIMIZER_ROWWISE_ADAGRAD));
}

/* One call of each kind on a new batch. */
typedef struct step {
    cache_call calls[CACHE_CALLS];
} step;

static step prepare_step(void)
{
    step s;
    ref_batch b = rig.uncached;
    draw_bags(&b, plan);
    for (int kind = 0; kind < CACHE_CALLS; kind++) {
        s.calls[kind] = prepare(kind, &b);
        s.calls[kind].on_device.tables = rig.tables; /* which may get their cache later */
    }
    return s;
}

static void use_ticket(step *s, int64_t ticket)
{
    for (int kind = 0; kind < CALLS; kind++)
        s->calls[kind].batch.bags.ticket = s->calls[kind].on_device.bags.ticket = ticket;
}

static int failures;

/* Makes the call again if an allocation failed. */
static void make_call(kern_context *ctx, cache_call *call)
{
    const kern_status status = launch(ctx, call);
    if (status != KERN_OK) {
        failures++;
        ck_assert_int_eq(status, KERN_OUT_OF_MEMORY);
        ck_assert_int_eq(call->ticket, 0);
        ASSERT_OK(launch(ctx, call));
    }
    ASSERT_OK(mirror(call));
}

static void start_step(step *s)
{
    make_call(rig.fetcher, &s->calls[PREFETCH]);
    use_ticket(s, s->calls[PREFETCH].ticket);
}

static void finish_step(step *s)
{
    for (int kind = 0; kind < CALLS; kind++)
        make_call(rig.trainer, &s->calls[kind]);
    release(rig.trainer, &s->calls[FORWARD].batch);
}

/* The loop runs on for longer than a cache has places for batches. */
START_TEST(a_steady_pipeline_neither_allocates_nor_waits)
{
    enum { WARM_UP = 2, STEPS = MOST_HELD + 2 };
    place_planned_tables();
    create_cache(with_sets(1, (kern_cache_policy)_i));
    step steps[STEPS + 1], unheld = prepare_step();
    for (int i = 0; i <= STEPS; i++)
        steps[i] = prepare_step();

    emulator_counts before = {0};
    start_step(&steps[0]);
    for (int i = 0; i < STEPS; i++) {
        if (i == WARM_UP)
            before = emulator_get_counts();
        start_step(&steps[i + 1]);
        finish_step(&steps[i]);
        if (i % WARM_UP == 0)
            make_call(rig.trainer, &unheld.calls[FORWARD]);
    }
    ASSERT_OK(kern_cache_flush(rig.trainer, rig.cache));
    invalidate(rig.trainer);
    const emulator_counts after = emulator_get_counts();
    ck_assert_int_eq(after.allocations, before.allocations);
    ck_assert_int_eq(after.synchronizations, before.synchronizations);
    ck_assert_int_eq(failures, 0);
    check_stats(rig.trainer);
    close_rig();
}
END_TEST

static void create_despite_failure(kern_cache_policy policy)
{
    const kern_cache_options options = with_sets(1, policy);
    int64_t count = 0;
    const kern_rows *rows = cached_rows(&count);
    kern_cache *cache = NULL;
    const kern_status status = kern_cache_create(rig.trainer, rows, count, &options, &cache);
    if (status != KERN_OK) {
        failures++;
        ck_assert_int_eq(status, KERN_OUT_OF_MEMORY);
        ck_assert_ptr_null(cache);
        ASSERT_OK(kern_cache_create(rig.trainer, rows, count, &options, &cache));
    }
    attach_cache(cache, options);
}

/* A call that failed must have counted, held and updated nothing. */
START_TEST(each_allocation_of_a_cache_may_fail)
{
    int64_t nth = 0;
    do {
        place_planned_tables();
        step unheld = prepare_step(), held = prepare_step();
        emulator_fail_allocation(++nth);
        create_despite_failure((kern_cache_policy)_i);
        for (int kind = 0; kind < CALLS; kind++)
            make_call(rig.trainer, &unheld.calls[kind]);
        start_step(&held);
        finish_step(&held);
        emulator_fail_allocation(0);
        check_stats(rig.trainer);
        close_rig();
    } while (failures == nth);
    ck_assert_int_gt(failures, 2);
}
END_TEST

SUITE(cache_allocations, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_loop_test(tests, a_steady_pipeline_neither_allocates_nor_waits, 0, POLICIES);
    tcase_add_loop_test(tests, each_allocation_of_a_cache_may_fail, 0, POLICIES);
}
#endif
