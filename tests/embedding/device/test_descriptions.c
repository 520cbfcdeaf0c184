/* What sets and per-feature batches cost a GPU's stream and its host, which only the emulator can count. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_EMULATOR
#include "tests/gpu_emulator/control.h"
#include "tests/support/device/with_gpu.h"

static const kern_optimizer sgd = {.size = sizeof sgd};

static batch_plan plan_of(int64_t features, int64_t batch)
{
    return (batch_plan){.tables = 2,
                        .features = features,
                        .rows = 9,
                        .format = KERN_ROW_F32,
                        .dim = 4,
                        .batch = batch,
                        .shortest = 1,
                        .longest = 1,
                        .plain = true,
                        .trainable = true};
}

/* The calls of a step, on arrays that are on the device already. */
typedef struct step {
    ref_batch batch;
    kern_rows out, gradient;
} step;

static step prepare_step(ref_batch b)
{
    b.bags.skipped = NULL;
    const step s = {b, new_table(KERN_ROW_F32, b.out_count, b.out_dim), random_gradient(&b)};
    bags_on_device(device, b.bags, ref_bag_count(&b));
    ROWS_ON_DEVICE(device, OUTPUT, s.out);
    ROWS_ON_DEVICE(device, INPUT, s.gradient);
    return s;
}

static void take(kern_context *ctx, const step *s)
{
    ASSERT_OK(forward(ctx, &s->batch, s->out));
    ASSERT_OK(update(ctx, &s->batch, s->gradient, &sgd, NULL));
}

/* Takes a step on the device and on the host, and returns the device's stream operations. */
static int64_t count_operations(const step *s, bool may_allocate)
{
    const emulator_counts before = emulator_get_counts();
    take(device, s);
    const emulator_counts after = emulator_get_counts();
    take(NULL, s);
    ck_assert(may_allocate ||
              (after.allocations == before.allocations && after.synchronizations == before.synchronizations));
    return after.launches + after.copies_and_fills - before.launches - before.copies_and_fills;
}

/* There are more steps than a context keeps descriptions. The batch sizes take one launch for each call. */
START_TEST(new_batch_sizes_send_only_themselves)
{
    align_device_copies(16);
    batch_plan plan = plan_of(26, 3);
    plan.shortest = plan.longest = 12; /* so that every batch may have a long run, which takes a launch */
    ref_batch b = random_batch(plan);
    kern_table_set *set = create_set(device, &b, sgd.kind);
    use_set(_i ? set : NULL);
    const step even = prepare_step(b);
    count_operations(&even, true);
    const int64_t usual = count_operations(&even, false);
    plan.feature_tables = b.bags.feature_tables;
    plan.has_feature_batches = true;
    for (int number = 0; number < 70; number++) {
        draw_bags(&b, plan);
        const step uneven = prepare_step(b);
        const int64_t operations = count_operations(&uneven, number == 0);
        ck_assert(number == 0 || operations == usual + 2);
        check_device_copies("step %d", number);
    }
    const step again = prepare_step(even.batch);
    ck_assert_int_eq(count_operations(&again, false), usual);
    kern_table_set_destroy(set);
}
END_TEST

/* Together these descriptions are larger than a context's first room for them. */
START_TEST(many_sets_take_turns_without_being_sent_again)
{
    enum { SETS = 12 };
    align_device_copies(16);
    const step s = prepare_step(random_batch(plan_of(80, 1)));
    kern_table_set *sets[SETS];
    for (int i = 0; i < SETS; i++)
        sets[i] = create_set(device, &s.batch, sgd.kind);
    count_operations(&s, true);
    const int64_t usual = count_operations(&s, false);
    for (int turn = 0; turn < 3 * SETS; turn++) {
        const bool is_warm = turn >= 2 * SETS;
        use_set(sets[turn % SETS]);
        const int64_t operations = count_operations(&s, !is_warm);
        ck_assert(!is_warm || operations == usual);
    }
    check_device_copies("steps on many sets");
    for (int i = 0; i < SETS; i++)
        kern_table_set_destroy(sets[i]);
}
END_TEST

/* The emulator runs captured work at once, and aborts where CUDA would refuse a capture. In the loop's second
 * turn the set is first seen during the capture. */
START_TEST(a_step_with_its_own_batch_sizes_can_be_captured)
{
    cudaStream_t stream = new_stream();
    ASSERT_OK(kern_context_set_stream(device, stream));
    batch_plan plan = plan_of(5, 4);
    plan.has_feature_batches = true;
    const step s = prepare_step(random_batch(plan));
    kern_table_set *set = create_set(device, &s.batch, sgd.kind);
    use_set(_i ? NULL : set);
    count_operations(&s, true);
    use_set(set);
    emulator_pretend_capture(stream, 1);
    count_operations(&s, false);
    emulator_pretend_capture(stream, 0);
    kern_table_set_destroy(set);
    check_device_copies("a captured step");

    /* The graph's page of descriptions stays when later sets fill it. */
    const int64_t blocks = emulator_get_counts().live_allocations;
    use_new_sets(true);
    for (int i = 0; i < 130; i++) {
        ASSERT_OK(forward(device, &s.batch, s.out));
        ASSERT_OK(forward(NULL, &s.batch, s.out));
    }
    check_device_copies("lookups after the capture");
    ck_assert_int_eq(emulator_get_counts().live_allocations, blocks + 1);
    close_device();
    ASSERT_CUDA(cudaStreamDestroy(stream));
}
END_TEST

/* These tables need more room for their descriptions than a new context has. */
START_TEST(each_allocation_of_a_step_may_fail)
{
    batch_plan plan = plan_of(900, 1);
    plan.has_feature_batches = true;
    const step s = prepare_step(random_batch(plan));
    kern_table_set *set = create_set(device, &s.batch, sgd.kind);
    use_set(set);
    int failures = 0;
    for (int call = FORWARD; call <= UPDATE; call++) {
        kern_status status = KERN_OUT_OF_MEMORY;
        for (int64_t nth = 1; status != KERN_OK; nth++) {
            kern_context *fresh = NULL;
            ASSERT_OK(kern_synchronize(device));
            ASSERT_OK(create_gpu_context(device_number, NULL, &fresh));
            emulator_fail_allocation(nth);
            status = call == FORWARD ? forward(fresh, &s.batch, s.out)
                                     : update(fresh, &s.batch, s.gradient, &sgd, NULL);
            emulator_fail_allocation(0);
            ck_assert(status == KERN_OK || status == KERN_OUT_OF_MEMORY);
            failures += status != KERN_OK;
            if (status != KERN_OK && call == FORWARD)
                ASSERT_OK(forward(fresh, &s.batch, s.out));
            ASSERT_OK(kern_synchronize(fresh));
            kern_context_destroy(fresh);
        }
    }
    ck_assert_int_ge(failures, 3);
    take(NULL, &s);
    check_device_copies("the calls that did not fail");
    kern_table_set_destroy(set);
}
END_TEST

static size_t most_lent;

static void *lend(void *pool, size_t bytes, void *stream)
{
    (void)stream;
    most_lent = bytes > most_lent ? bytes : most_lent;
    return pool;
}

static void take_back(void *pool, void *memory, void *stream) { (void)pool, (void)memory, (void)stream; }

static size_t scratch_for(int64_t largest_batch)
{
    enum { FEATURES = 40 };
    int64_t *batches = GUARDED(int64_t, FEATURES);
    for (int f = 0; f < FEATURES; f++)
        batches[f] = f == 7 ? largest_batch + 1 : 1;
    ref_batch b = random_batch(plan_of(1, largest_batch + FEATURES));
    b.bags.features = FEATURES;
    b.bags.feature_tables = memset(GUARDED(int32_t, FEATURES), 0, FEATURES * sizeof(int32_t));
    b.bags.batch = 0;
    b.bags.feature_batches = batches;
    b.bags.bad_indices = KERN_BAD_INDICES_SKIP; /* they were drawn for either table */
    ref_resolve(&b);
    const step s = prepare_step(b);
    most_lent = 0;
    count_operations(&s, true);
    check_device_copies("a batch of %" PRId64, largest_batch);
    return most_lent;
}

/* One feature has nearly all the bags, so that padding the others would show. docs/gpu.md has the bound. */
START_TEST(scratch_grows_with_the_bags_and_not_with_the_largest_batch)
{
    enum { POOL_BYTES = 4 << 20 };
    void *pool = NULL;
    ASSERT_OK(kern_alloc(device, POOL_BYTES, &pool));
    ASSERT_OK(kern_context_set_allocator(
        device, &(kern_stream_allocator){sizeof(kern_stream_allocator), lend, take_back, pool}));
    const size_t small = scratch_for(600), large = scratch_for(6000);
    ck_assert_uint_le(large, 10 * small);
    ck_assert_uint_le(large, 100 * 6000);
    kern_free(device, pool);
}
END_TEST

SUITE(descriptions, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_loop_test(tests, new_batch_sizes_send_only_themselves, 0, 2);
    tcase_add_test(tests, many_sets_take_turns_without_being_sent_again);
    tcase_add_loop_test(tests, a_step_with_its_own_batch_sizes_can_be_captured, 0, 2);
    tcase_add_test(tests, each_allocation_of_a_step_may_fail);
    tcase_add_test(tests, scratch_grows_with_the_bags_and_not_with_the_largest_batch);
}
#endif
