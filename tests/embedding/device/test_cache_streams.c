/* A prefetch beside other work on the cache. The emulator tries every interleaving of the two streams, and a
 * GPU whichever comes about. The cache has one set, and batches are small, since each kernel runs once for
 * each of the other stream's. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"
#include "tests/gpu_emulator/control.h"

enum { WAYS = REF_WAYS, ROWS = 3 * WAYS };

/* When the prefetch is called, relative to two other calls. */
enum { BEFORE, BETWEEN, AFTER, MOMENTS };

static cudaStream_t training_stream, fetching_stream;

static ref_batch prefetch_rows(int64_t first, int64_t count)
{
    const ref_batch b = batch_of_rows(first, count);
    return prefetch(rig.fetcher, &b);
}

static void train_and_release(const ref_batch *held)
{
    train(held);
    release(rig.trainer, held);
}

/* Growing scratch memory waits for a stream, which would leave nothing to interleave. So it grows first, for
 * the most batches that a test holds, on rows that no test names. */
static void start(int policy)
{
    open_simple_rig(ROWS, 1, (kern_cache_policy)policy);
    ASSERT_OK(kern_context_set_stream(rig.trainer, training_stream = new_stream()));
    ASSERT_OK(kern_context_set_stream(rig.fetcher, fetching_stream = new_stream()));
    ref_batch held[3];
    for (int i = 0; i < COUNT(held); i++)
        held[i] = prefetch_rows(ROWS - WAYS, WAYS);
    train(held);
    for (int i = 0; i < COUNT(held); i++)
        release(rig.trainer, &held[i]);
    check_flush(rig.trainer);
    invalidate(rig.trainer);
    check_outputs();
}

/* Checks the counters against the model. The two expected counts show that the test met the case that it is
 * for. */
static void finish(int64_t conflict_misses, int64_t evictions)
{
    const kern_cache_info stats = check_stats(rig.trainer);
    ck_assert_int_eq(stats.conflict_misses, conflict_misses);
    ck_assert_int_eq(stats.evictions, evictions);
    check_flush(rig.trainer);
    close_rig();
    ASSERT_CUDA(cudaStreamDestroy(training_stream));
    ASSERT_CUDA(cudaStreamDestroy(fetching_stream));
}

/* ---- Interleavings ---- */

#ifdef KERN_TEST_EMULATOR
static int64_t launches(void) { return emulator_get_counts().launches; }

static void interleave(double at_least)
{
    ck_assert_double_ge(emulator_interleave(training_stream, fetching_stream), at_least);
}
#else
static int64_t launches(void) { return 0; }
static void interleave(double at_least) { (void)at_least; }
#endif

typedef struct prefetched {
    ref_batch batch;
    double interleavings; /* if each kernel of the prefetch may run beside each of the training's */
} prefetched;

static prefetched train_beside_prefetch(const ref_batch *held, int moment, int64_t first, int64_t count)
{
    static const int calls[] = {FORWARD, UPDATE};
    prefetched next = {.interleavings = 1};
    const int64_t at_start = launches();
    int64_t fetching = 0;
    for (int now = BEFORE; now < MOMENTS; now++) {
        if (now == moment) {
            const int64_t so_far = launches();
            next.batch = prefetch_rows(first, count);
            fetching = launches() - so_far;
        }
        if (now < AFTER)
            run(rig.trainer, calls[now], held);
    }
    for (int64_t all = launches() - at_start; fetching > 0; all--, fetching--)
        next.interleavings = next.interleavings * (double)all / (double)fetching;
    next.interleavings = round(next.interleavings);
    release(rig.trainer, held);
    return next;
}

/* ---- Tests. `_i % POLICIES` is the policy, and the quotient a moment or an order. ---- */

START_TEST(a_prefetch_evicts_no_row_of_the_batch_that_fills_the_set)
{
    start(_i % POLICIES);
    const ref_batch a = prefetch_rows(0, WAYS);
    check_outputs();
    const prefetched b = train_beside_prefetch(&a, _i / POLICIES, WAYS, 8);
    interleave(b.interleavings);
    train_and_release(&b.batch);
    finish(8, 0);
}
END_TEST

/* A batch of 8 rows that got no slot, in a set of updated rows that may now be evicted. */
static ref_batch hold_conflict_misses(void)
{
    const ref_batch filler = prefetch_rows(0, WAYS), held = prefetch_rows(WAYS, 8);
    train_and_release(&filler);
    return held;
}

START_TEST(an_update_is_not_lost_when_a_prefetch_caches_its_row)
{
    start(_i % POLICIES);
    const ref_batch a = hold_conflict_misses();
    check_outputs();
    const prefetched b = train_beside_prefetch(&a, _i / POLICIES, WAYS + 4, 8);
    interleave(b.interleavings);
    train_and_release(&b.batch);
    finish(8, 8);
}
END_TEST

/* Each of the three batches shares rows with both others. */
START_TEST(two_held_batches_train_in_either_order)
{
    start(_i % POLICIES);
    const ref_batch a = hold_conflict_misses(), b = prefetch_rows(WAYS + 4, 8);
    check_outputs();
    const bool a_first = _i / POLICIES == 0;
    const prefetched c = train_beside_prefetch(a_first ? &a : &b, BEFORE, WAYS + 2, 12);
    train_and_release(a_first ? &b : &a);
    interleave(c.interleavings);
    train_and_release(&c.batch);
    finish(8, 12);
}
END_TEST

/* The third batch evicts rows 0 to 7, which the first updated, and the fourth wants half of them back. */
START_TEST(a_pipelined_loop_keeps_the_updates_that_it_evicts)
{
    static const int64_t firsts[] = {24, 32, 4};
    start(_i);
    prefetched next = {prefetch_rows(0, 28), 1};
    double interleavings = 1;
    for (int step = 0; step < COUNT(firsts); step++) {
        next = train_beside_prefetch(&next.batch, BEFORE, firsts[step], 8);
        interleavings *= next.interleavings;
    }
    train_and_release(&next.batch);
    interleave(interleavings);
    finish(0, 12);
}
END_TEST

static void fill_with_updated_rows(void)
{
    const ref_batch all = prefetch_rows(0, WAYS);
    train_and_release(&all);
    check_outputs();
}

/* Unless it comes last, the prefetch hits 4 of the updated rows and evicts 4 others. */
START_TEST(a_flush_and_an_invalidation_lose_nothing_beside_a_prefetch)
{
    start(_i % POLICIES);
    fill_with_updated_rows();
    ref_batch held = {0};
    for (int now = BEFORE; now < MOMENTS; now++) {
        if (now == _i / POLICIES)
            held = prefetch_rows(WAYS - 4, 8);
        if (now == BEFORE)
            ASSERT_OK(kern_cache_flush(rig.trainer, rig.cache));
        if (now == BETWEEN)
            invalidate(rig.trainer);
    }
    train_and_release(&held);
    interleave(1);
    finish(0, _i / POLICIES == AFTER ? 0 : 4);
}
END_TEST

/* Gives a row new values, in the order of the training stream. */
static void load_row(int64_t row)
{
    const kern_rows loaded = uniform_table(KERN_ROW_F32, 1, rig.tables->rows.dim);
    const int64_t bytes = ref_row_bytes(loaded.format, loaded.dim);
    const void *device_copy = ROWS_ON_DEVICE(device, INPUT, loaded).data;
    ASSERT_OK(kern_synchronize(device));
    ASSERT_OK(kern_copy(rig.trainer, device_copy, row_of(&rig.tables->rows, row), bytes));
    memcpy(row_of(&rig.uncached.tables->rows, row), loaded.data, (size_t)bytes);
}

/* The loaded rows are one that the earlier prefetch hits, one that it fetches, and one that it evicts. */
START_TEST(loaded_rows_are_seen_by_batches_prefetched_before_and_after)
{
    start(_i);
    fill_with_updated_rows();
    const ref_batch earlier = prefetch_rows(WAYS - 1, 2);
    ASSERT_OK(kern_cache_flush(rig.trainer, rig.cache));
    load_row(WAYS - 1);
    load_row(WAYS);
    load_row(0);
    invalidate(rig.trainer);
    const prefetched later = train_beside_prefetch(&earlier, BEFORE, 0, WAYS);
    interleave(later.interleavings);
    train_and_release(&later.batch);
    finish(0, 1);
}
END_TEST

SUITE(cache_streams, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    const int each_moment = POLICIES * MOMENTS;
    tcase_add_loop_test(tests, a_prefetch_evicts_no_row_of_the_batch_that_fills_the_set, 0, each_moment);
    tcase_add_loop_test(tests, an_update_is_not_lost_when_a_prefetch_caches_its_row, 0, each_moment);
    tcase_add_loop_test(tests, two_held_batches_train_in_either_order, 0, POLICIES * 2);
    tcase_add_loop_test(tests, a_pipelined_loop_keeps_the_updates_that_it_evicts, 0, POLICIES);
    tcase_add_loop_test(tests, a_flush_and_an_invalidation_lose_nothing_beside_a_prefetch, 0, each_moment);
    tcase_add_loop_test(tests, loaded_rows_are_seen_by_batches_prefetched_before_and_after, 0, POLICIES);
}
#endif
