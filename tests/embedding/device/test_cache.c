/* What cache.h promises, case by case. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"

enum { WAYS = REF_WAYS };

/* Checks the counters against written-out numbers, so that the test does not rest on the model alone. */
static void assert_counters(int64_t hits, int64_t misses, int64_t conflict_misses, int64_t evictions)
{
    const kern_cache_info stats = check_stats(rig.trainer);
    ck_assert_int_eq(stats.hits, hits);
    ck_assert_int_eq(stats.misses, misses);
    ck_assert_int_eq(stats.conflict_misses, conflict_misses);
    ck_assert_int_eq(stats.evictions, evictions);
}

static void look_up(int64_t first, int64_t count)
{
    const ref_batch b = batch_of_rows(first, count);
    run(rig.trainer, FORWARD, &b);
}

static void train_rows(int64_t first, int64_t count)
{
    const ref_batch b = batch_of_rows(first, count);
    train(&b);
}

static ref_batch hold(int64_t first, int64_t count)
{
    const ref_batch b = batch_of_rows(first, count);
    return prefetch(rig.fetcher, &b);
}

START_TEST(a_prefetch_spares_the_rows_of_a_held_batch)
{
    open_simple_rig(2 * WAYS, 1, (kern_cache_policy)_i);
    const ref_batch a = hold(0, WAYS), b = hold(WAYS, WAYS);
    train(&a);
    check_flush(rig.trainer);
    assert_counters(0, 2 * WAYS, WAYS, 0);
    train(&b);
    close_rig();
}
END_TEST

/* In the emulator, a prefetch that is not waited for runs after the update if it may. */
START_TEST(a_row_that_had_no_room_keeps_its_update)
{
    enum { BEFORE, DURING, AFTER, MOMENTS };
    for (int moment = 0; moment < MOMENTS; moment++) {
        open_simple_rig(2 * WAYS, 1, (kern_cache_policy)_i);
        const ref_batch filler = hold(0, WAYS), a = hold(WAYS, 1);
        release(rig.trainer, &filler);
        run(rig.trainer, FORWARD, &a);
        if (moment == AFTER)
            run(rig.trainer, UPDATE, &a);
        const ref_batch b = hold(WAYS, 1);
        if (moment != DURING)
            ASSERT_OK(kern_synchronize(rig.fetcher));
        if (moment != AFTER)
            run(rig.trainer, UPDATE, &a);
        release(rig.trainer, &a);
        train(&b);
        assert_counters(0, WAYS + 2, 1, 1);
        close_rig();
    }
}
END_TEST

/* One row of 1s, on `device` and without the rig. */
static struct {
    kern_table table;
    float *weights;
} single;

enum { DIM = 4 };

static void fill(float *x, float value)
{
    for (int i = 0; i < DIM; i++)
        x[i] = value;
}

static void assert_all(const float *x, float value)
{
    for (int i = 0; i < DIM; i++)
        ck_assert_float_eq(x[i], value);
}

static kern_bags the_single_row(void)
{
    static const int64_t index = 0;
    return bags_of(1, TYPED_ON_DEVICE(device, INPUT, &index, 1), 1, NULL, 2);
}

static void assert_looked_up(float value)
{
    float expected[DIM];
    fill(expected, value);
    const kern_bags bags = the_single_row();
    const kern_rows out = {KERN_ROW_F32, TYPED_ON_DEVICE(device, OUTPUT, expected, DIM), 1, DIM, 0};
    ASSERT_OK(kern_embedding_forward(device, &single.table, 1, &bags, &out));
    check_device_copies("the row");
}

/* Caches the row, and halves it there. */
static void train_the_single_row(void)
{
    static const float ones[DIM] = {1, 1, 1, 1};
    void *memory = NULL;
    ASSERT_OK(kern_alloc_host(device, sizeof ones, &memory));
    single.weights = memcpy(memory, ones, sizeof ones);
    single.table = (kern_table){.size = sizeof single.table, .rows = {KERN_ROW_F32, memory, 1, DIM, 0}};
    ASSERT_OK(kern_cache_create(device, &single.table.rows, 1, NULL, &single.table.cache));
    assert_looked_up(1);

    const kern_bags bags = the_single_row();
    const kern_rows gradient = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, ones, DIM), 1, DIM, 0};
    ASSERT_OK(kern_embedding_update(device, &single.table, 1, &bags, &gradient, NULL, 0.5, NULL));
    assert_looked_up(0.5F);
    assert_all(single.weights, 1);
}

static void assert_left_behind(float value)
{
    ASSERT_OK(kern_cache_destroy(device, single.table.cache));
    assert_all(single.weights, value);
    kern_free(device, single.weights);
}

START_TEST(saves_after_a_flush_and_loads_before_invalidating)
{
    train_the_single_row();
    ASSERT_OK(kern_cache_flush(device, single.table.cache));
    ASSERT_OK(kern_synchronize(device));
    assert_all(single.weights, 0.5F);
    fill(single.weights, 7);
    assert_looked_up(0.5F);
    ASSERT_OK(kern_cache_invalidate(device, single.table.cache));
    assert_looked_up(7);
    assert_left_behind(7);
}
END_TEST

START_TEST(destroying_flushes)
{
    train_the_single_row();
    assert_left_behind(0.5F);
}
END_TEST

START_TEST(invalidating_drops_what_was_not_flushed)
{
    train_the_single_row();
    ASSERT_OK(kern_cache_invalidate(device, single.table.cache));
    ASSERT_OK(kern_cache_flush(device, single.table.cache));
    assert_looked_up(1);
    assert_left_behind(1);
}
END_TEST

/* The host changes rows behind the cache's back, so writing one back would show. */
START_TEST(writes_back_only_what_was_updated_since_the_last_flush)
{
    open_simple_rig(3 * WAYS, 1, KERN_CACHE_LRU);
    train_rows(0, WAYS / 2);
    check_flush(rig.trainer);
    const ref_batch only_read = batch_of_rows(WAYS / 2, WAYS / 2);
    run(rig.trainer, FORWARD, &only_read);
    run(rig.trainer, BACKWARD, &only_read);
    check_outputs();
    for (int64_t r = 0; r < WAYS; r++)
        overwrite_row(0, r);
    check_flush(rig.trainer);

    train_rows(WAYS, WAYS);
    look_up(2 * WAYS, WAYS); /* into slots that held updates */
    check_outputs();
    for (int64_t r = 2 * WAYS; r < 3 * WAYS; r++)
        overwrite_row(0, r);
    assert_counters(0, 3 * WAYS, 0, 2 * WAYS);
    close_rig();
}
END_TEST

START_TEST(lru_evicts_the_row_unused_for_longest)
{
    open_simple_rig(2 * WAYS, 1, KERN_CACHE_LRU);
    look_up(0, WAYS);
    look_up(0, 5);
    look_up(6, WAYS - 6);
    const ref_batch uncounted = batch_of_rows(5, 1);
    run(rig.trainer, UPDATE, &uncounted);
    look_up(WAYS, 1);
    look_up(0, 5);
    assert_counters(WAYS + 4, WAYS + 1, 0, 1);
    look_up(5, 1);
    assert_counters(WAYS + 4, WAYS + 2, 0, 2);
    close_rig();
}
END_TEST

START_TEST(lfu_admits_a_row_once_it_is_as_frequent)
{
    open_simple_rig(2 * WAYS, 1, KERN_CACHE_LFU);
    look_up(0, WAYS);
    invalidate(rig.trainer); /* which keeps the counts */
    look_up(0, WAYS);
    look_up(WAYS, 1);
    assert_counters(0, 2 * WAYS + 1, 1, 0);
    look_up(WAYS, 1);
    assert_counters(0, 2 * WAYS + 2, 1, 1);
    close_rig();
}
END_TEST

START_TEST(a_share_of_one_holds_every_row)
{
    const ref_batch tables = random_batch(
        (batch_plan){.tables = 1, .features = 1, .rows = 400, .dim = 3, .plain = true, .trainable = true});
    const int64_t rows = tables.tables->rows.count;
    place_tables(&tables, (placement[]){_i ? CACHED : CACHED_MANAGED}, ANY_ALIGNMENT,
                 random_optimizer(KERN_OPTIMIZER_SGD));
    create_cache((kern_cache_options){.share = 1, .policy = (kern_cache_policy)_i});
    train_rows(0, rows);
    look_up(0, rows);
    assert_counters(rows, rows, 0, 0);
    close_rig();
}
END_TEST

/* A slot has 13 bytes beside its row. LFU counts equally many rows for each set. */
START_TEST(is_as_large_as_asked)
{
    enum { ROWS = 700 + 300, SLOT = 48 + 13, SET = WAYS * SLOT };
    static const struct {
        int64_t bytes;
        double share;
        int64_t sets;
    } sizes[] = {{SET, 0, 1},   {3 * SET - 1, 0, 2}, {INT64_C(1) << 50, 0, 32},
                 {0, 0, 7},     {0, 1e-300, 1},      {0, 0.125, 4},
                 {0, 0.129, 5}, {0, 1, 32}};
    kern_table tables[] = {{.size = sizeof *tables, .rows = uniform_table(KERN_ROW_F16, 700, 20)},
                           {.size = sizeof *tables, .rows = uniform_table(KERN_ROW_F32, 300, 9)}};
    place_tables(&(ref_batch){.tables = tables, .table_count = COUNT(tables)}, NULL, 16, rig.optimizer);
    int64_t count = 0;
    const kern_rows *rows = cached_rows(&count);
    for (int i = 0; i < COUNT(sizes); i++) {
        const kern_cache_options options = {sizeof options, sizes[i].bytes, sizes[i].share,
                                            .policy = (kern_cache_policy)_i};
        kern_cache_info stats = {.size = sizeof stats};
        kern_cache *cache = NULL;
        ASSERT_OK(kern_cache_create(device, rows, count, &options, &cache));
        ASSERT_OK(kern_cache_describe(device, cache, &stats));
        ck_assert_int_eq(stats.slots, sizes[i].sets * WAYS);
        const int64_t rows_of_full_sets = (ROWS + sizes[i].sets - 1) / sizes[i].sets * sizes[i].sets;
        const int64_t counters = options.policy == KERN_CACHE_LFU ? 4 * rows_of_full_sets : 0;
        ck_assert_int_eq(stats.bytes, sizes[i].sets * SET + counters);
        ASSERT_OK(kern_cache_destroy(device, cache));
    }
    close_rig();
}
END_TEST

START_TEST(counts_each_row_in_a_bag_once)
{
    open_simple_rig(WAYS, 1, KERN_CACHE_LRU);
    ref_batch b = batch_of_rows(0, 7);
    b.bags = bags_of(1, I64S(0, 1, 2, 1, -1, WAYS, 3), I64S(1, 3, 6));
    b.bags.bad_indices = KERN_BAD_INDICES_SKIP;
    ref_resolve(&b);
    train(&b);
    assert_counters(0, 2, 0, 0);
    close_rig();
}
END_TEST

START_TEST(serves_tables_without_rows)
{
    open_simple_rig(0, 1, (kern_cache_policy)_i);
    const ref_batch padding = hold(-1, 1);
    train(&padding);
    assert_counters(0, 0, 0, 0);
    close_rig();
}
END_TEST

/* One call names the first of two cached tables alone, and another names it twice. */
START_TEST(knows_a_table_by_its_rows)
{
    const ref_batch both = random_batch((batch_plan){.tables = 2,
                                                     .rows = 10,
                                                     .dim = 4,
                                                     .batch = 4,
                                                     .shortest = 3,
                                                     .longest = 3,
                                                     .plain = true,
                                                     .trainable = true});
    place_tables(&both, NULL, 16, random_optimizer(KERN_OPTIMIZER_SGD));
    create_cache(with_sets(1, KERN_CACHE_LRU));
    train(&rig.uncached);
    train_rows(0, 5);

    const int64_t hits = rig.model.hits;
    rig.tables[1] = rig.tables[0];
    rig.first_keys[1] = rig.first_keys[0];
    rig.uncached.tables[1] = rig.uncached.tables[0];
    ref_batch twice = rig.uncached;
    twice.bags = bags_of(2, I64S(1, 2, 2, 3), NULL, 3);
    ref_resolve(&twice);
    run(rig.trainer, FORWARD, &twice);
    ck_assert_int_eq(check_stats(rig.trainer).hits, hits + 3);
    close_rig();
}
END_TEST

START_TEST(a_prefetch_without_a_cache_does_nothing)
{
    open_simple_rig(WAYS, 1, KERN_CACHE_LRU);
    const ref_batch b = batch_of_rows(0, WAYS);
    cache_call call = prepare(PREFETCH, &b);
    call.on_device.tables->cache = NULL;
    call.ticket = 5;
    ASSERT_OK(launch(rig.fetcher, &call));
    ck_assert_int_eq(call.ticket, 0);
    ASSERT_OK(kern_cache_release(rig.fetcher, rig.cache, call.ticket));
    assert_counters(0, 0, 0, 0);
    close_rig();
}
END_TEST

SUITE(cache, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_loop_test(tests, a_prefetch_spares_the_rows_of_a_held_batch, 0, POLICIES);
    tcase_add_loop_test(tests, a_row_that_had_no_room_keeps_its_update, 0, POLICIES);
    tcase_add_test(tests, saves_after_a_flush_and_loads_before_invalidating);
    tcase_add_test(tests, destroying_flushes);
    tcase_add_test(tests, invalidating_drops_what_was_not_flushed);
    tcase_add_test(tests, writes_back_only_what_was_updated_since_the_last_flush);
    tcase_add_test(tests, lru_evicts_the_row_unused_for_longest);
    tcase_add_test(tests, lfu_admits_a_row_once_it_is_as_frequent);
    tcase_add_loop_test(tests, a_share_of_one_holds_every_row, 0, POLICIES);
    tcase_add_loop_test(tests, is_as_large_as_asked, 0, POLICIES);
    tcase_add_test(tests, counts_each_row_in_a_bag_once);
    tcase_add_loop_test(tests, serves_tables_without_rows, 0, POLICIES);
    tcase_add_test(tests, knows_a_table_by_its_rows);
    tcase_add_test(tests, a_prefetch_without_a_cache_does_nothing);
}
#endif
