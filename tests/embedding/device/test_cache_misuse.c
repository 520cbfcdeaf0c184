/* Bad arguments and bad data: each is named, changes nothing, and leaves the cache usable. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"

enum { ROWS = 100 };

static ref_batch good;

/* Two cached tables and one that is not, with updates that are still in the cache. */
static void open_trained_rig(void)
{
    kern_table tables[3];
    for (int t = 0; t < COUNT(tables); t++)
        tables[t] = (kern_table){.size = sizeof *tables, .rows = uniform_table(KERN_ROW_F32, ROWS, 4)};
    place_tables(&(ref_batch){.tables = tables, .table_count = COUNT(tables)},
                 (placement[]){CACHED, CACHED, IN_HOST_MEMORY}, 16, random_optimizer(KERN_OPTIMIZER_ADAGRAD));
    create_cache(with_sets(1, KERN_CACHE_LRU));
    good = rig.uncached;
    draw_bags(&good, (batch_plan){.tables = 3, .batch = 4, .shortest = 5, .longest = 6, .plain = true});
    train(&good);
}

static void train_and_close(void)
{
    train(&good);
    check_stats(rig.trainer);
    close_rig();
}

START_TEST(a_set_is_held_to_its_cache_and_its_device)
{
    open_trained_rig();
    const kern_status bad = KERN_INVALID_ARGUMENT;
    kern_table_set *set = NULL;
    ASSERT_FAILS(bad, kern_table_set_create(NULL, rig.tables, 3, NULL, 0, &set), "but ctx is not");
    rig.tables[1].cache = NULL;
    ASSERT_FAILS(bad, kern_table_set_create(device, rig.tables, 3, NULL, 0, &set), "tables[1].cache is NULL");
    rig.tables[1].cache = rig.cache;
    ck_assert_ptr_null(set);

    ASSERT_OK(kern_table_set_create(device, rig.tables, 3, NULL, 0, &set));
    rig.set = set;
    for (int kind = 0; kind < CACHE_CALLS; kind++) {
        cache_call call = prepare(kind, &good);
        ASSERT_FAILS(bad, launch(NULL, &call), "but ctx is not");
    }
    train_and_close();
    kern_table_set_destroy(set);
}
END_TEST

/* ---- Creating ---- */

/* Good arguments, of which each case changes one. */
static struct {
    kern_context *ctx;
    kern_rows tables[2], *tables_given;
    int64_t table_count;
    kern_cache_options options;
    kern_cache *cache, **cache_given;
} creation;

static void reset_creation(void)
{
    creation.ctx = device;
    creation.tables[0] = rig.tables[0].rows;
    creation.tables[1] = rig.tables[1].rows;
    creation.tables_given = creation.tables;
    creation.table_count = 2;
    creation.options = (kern_cache_options){.size = sizeof creation.options};
    creation.cache = rig.cache;
    creation.cache_given = &creation.cache;
}

static kern_status create(void)
{
    return kern_cache_create(creation.ctx, creation.tables_given, creation.table_count, &creation.options,
                             creation.cache_given);
}

#define NOT_CREATED_AS(status, change, words)                                                                \
    do {                                                                                                     \
        reset_creation();                                                                                    \
        (change);                                                                                            \
        ASSERT_FAILS(status, create(), words);                                                               \
        ck_assert_ptr_eq(creation.cache, rig.cache);                                                         \
    } while (0)

#define NOT_CREATED(change, words) NOT_CREATED_AS(KERN_INVALID_ARGUMENT, change, words)

START_TEST(bad_options)
{
    open_trained_rig();
    kern_cache_options *o = &creation.options;
    const int64_t one_set = with_sets(1, KERN_CACHE_LRU).bytes;
    NOT_CREATED(o->size = 0, "options->size");
    NOT_CREATED(o->bytes = -1, "options->bytes");
    NOT_CREATED(o->bytes = 1, "one set");
    NOT_CREATED(o->bytes = one_set - 1, "one set");
    NOT_CREATED((o->bytes = one_set, o->share = 0.5), "together");
    const double bad_shares[] = {-0.1, 1.01, NAN, INFINITY};
    for (int i = 0; i < COUNT(bad_shares); i++)
        NOT_CREATED(o->share = bad_shares[i], "options->share");
    NOT_CREATED(o->policy = 2, "options->policy");
    NOT_CREATED_AS(KERN_UNSUPPORTED, o->reserved = 1, "options->reserved");
    train_and_close();
}
END_TEST

START_TEST(bad_tables_to_cache)
{
    open_trained_rig();
    kern_rows *second = &creation.tables[1];
    NOT_CREATED(creation.cache_given = NULL, "cache must not be NULL");
    NOT_CREATED(creation.tables_given = NULL, "tables");
    NOT_CREATED(creation.table_count = -1, "table_count");
    NOT_CREATED(second->format = 0, "tables[1].format");
    NOT_CREATED(second->data = NULL, "tables[1].data");
    NOT_CREATED(second->count = -1, "tables[1].count");
    NOT_CREATED(second->dim = 0, "tables[1].dim");
    NOT_CREATED(second->stride_bytes = 15, "tables[1].stride_bytes");
    NOT_CREATED(*second = creation.tables[0], "overlap");
    NOT_CREATED((second->data = row_of(creation.tables, ROWS - 1) + 15, second->count = 1), "overlap");
    NOT_CREATED_AS(KERN_UNSUPPORTED, creation.ctx = NULL, "CPU");

    /* The table claims memory that it lacks, which a refusal never reads. */
    NOT_CREATED_AS(KERN_UNSUPPORTED, (creation.table_count = 1, creation.tables->count = INT64_C(1) << 34),
                   "2^31");
    train_and_close();
}
END_TEST

/* The emulator has a device of each kind. */
START_TEST(pageable_tables_need_a_device_that_can_read_them)
{
    const int first = device_number;
    for (int i = 0; i < (EMULATED ? 2 : 1); i++) {
        close_device();
        device_number = (first + i) % device_count();
        ASSERT_OK(create_gpu_context(device_number, NULL, &device));
        int can_read = 0;
        ASSERT_CUDA(cudaDeviceGetAttribute(&can_read, cudaDevAttrPageableMemoryAccess, device_number));
        const kern_rows pageable = uniform_table(KERN_ROW_F32, ROWS, 4);
        kern_cache *cache = NULL;
        if (can_read)
            ASSERT_OK(kern_cache_create(device, &pageable, 1, NULL, &cache));
        else
            ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cache_create(device, &pageable, 1, NULL, &cache),
                         "tables[0]");
        ASSERT_OK(kern_cache_destroy(device, cache));
    }
    device_number = first;
}
END_TEST

/* ---- Calls on tables ---- */

/* The call is number `_i`, and `a` holds its arguments. */
#define REFUSED(change, words)                                                                               \
    do {                                                                                                     \
        cache_call call = prepare(_i, &good);                                                                \
        call_arguments *a = &call.on_device;                                                                 \
        (change);                                                                                            \
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, launch(rig.trainer, &call), words);                              \
        ck_assert_int_eq(call.ticket, 0);                                                                    \
    } while (0)

START_TEST(tables_that_do_not_match_their_cache)
{
    open_trained_rig();
    REFUSED(a->tables[2].cache = rig.cache, "tables[2]");
    REFUSED(a->tables[1].rows.count--, "tables[1]");
    REFUSED(a->tables[1].rows.format = KERN_ROW_F16, "tables[1]");
    REFUSED((a->tables[1].rows.data = row_of(&a->tables[1].rows, 1), a->tables[1].rows.count--), "tables[1]");
    REFUSED(a->tables[0].cache = NULL, "tables[0]");
    REFUSED(a->tables[1].cache = NULL, "tables[1]");

    kern_cache *another = NULL;
    ASSERT_OK(kern_cache_create(device, &rig.tables[2].rows, 1, NULL, &another));
    REFUSED(a->tables[2].cache = another, "tables[2]");
    ASSERT_OK(kern_cache_destroy(device, another));
    train_and_close();
}
END_TEST

START_TEST(bad_tickets)
{
    open_trained_rig();
    const ref_batch released = prefetch(rig.fetcher, &good);
    release(rig.trainer, &released);
    REFUSED(a->bags.ticket = released.bags.ticket, "released");

    /* A later batch takes the released batch's place, but not its ticket. */
    const ref_batch held = prefetch(rig.fetcher, &good);
    const int64_t ticket = held.bags.ticket;
    const int64_t bad[] = {released.bags.ticket, ticket + 1, ticket + MOST_HELD, -1, INT64_MIN, INT64_MAX};
    for (int i = 0; i < COUNT(bad); i++) {
        REFUSED(a->bags.ticket = bad[i], "ticket");
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cache_release(rig.trainer, rig.cache, bad[i]), "ticket");
    }
    REFUSED((a->bags.ticket = ticket, a->bags.index_count--), "index_count");
    REFUSED((a->bags.ticket = ticket, a->tables[0].cache = a->tables[1].cache = NULL), "ticket");
    run(rig.trainer, _i, &held);
    train_and_close();
}
END_TEST

START_TEST(bad_prefetches)
{
    open_trained_rig();
    REFUSED(a->tables = NULL, "tables");
    REFUSED(a->bags.size = 0, "bags->size");
    REFUSED(a->bags.indices = NULL, "bags->indices");
    cache_call vast = prepare(PREFETCH, &good);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_cache_prefetch(rig.fetcher, rig.tables, good.table_count, &vast.on_device.bags, NULL),
                 "ticket must not be NULL");
    vast.on_device.bags.index_count = INT32_MAX;
    vast.on_device.bags.skipped = NULL; /* which so many indices would overlap */
    ASSERT_FAILS(KERN_UNSUPPORTED, launch(rig.fetcher, &vast), "2^31 - 1");

    ref_batch held[MOST_HELD];
    good.bags.ticket = 12345; /* which a prefetch ignores */
    for (int i = 0; i < MOST_HELD; i++)
        held[i] = prefetch(rig.fetcher, &good);
    good.bags.ticket = 0;
    REFUSED((void)a, "8 batches");
    train(&good); /* which needs no ninth place */
    release(rig.trainer, &held[3]);
    held[3] = prefetch(rig.fetcher, &good);
    train(&held[3]);
    train(&held[0]);
    train_and_close();
}
END_TEST

/* ---- Calls on a cache ---- */

static void assert_cache_calls_fail(kern_status status, kern_context *ctx, int64_t ticket, const char *words)
{
    kern_cache_info stats = {.size = sizeof stats, .hits = -1};
    ASSERT_FAILS(status, kern_cache_release(ctx, rig.cache, ticket), words);
    ASSERT_FAILS(status, kern_cache_flush(ctx, rig.cache), words);
    ASSERT_FAILS(status, kern_cache_invalidate(ctx, rig.cache), words);
    ASSERT_FAILS(status, kern_cache_describe(ctx, rig.cache, &stats), words);
    ASSERT_FAILS(status, kern_cache_destroy(ctx, rig.cache), words);
    ck_assert_int_eq(stats.hits, -1);
}

static void prepare_each_call(cache_call calls[CACHE_CALLS], const ref_batch *b)
{
    for (int kind = 0; kind < CACHE_CALLS; kind++)
        calls[kind] = prepare(kind, b);
}

START_TEST(contexts_of_other_devices)
{
    open_trained_rig();
    const ref_batch held = prefetch(rig.fetcher, &good);
    cache_call calls[CACHE_CALLS];
    prepare_each_call(calls, &good);
    enum { NO_CONTEXT, ON_THE_CPU, ON_ANOTHER_GPU, OTHERS };
    kern_context *others[OTHERS] = {NULL};
    ASSERT_OK(kern_cpu_context_create(NULL, &others[ON_THE_CPU]));
    if (device_count() > 1)
        ASSERT_OK(create_gpu_context((device_number + 1) % device_count(), NULL, &others[ON_ANOTHER_GPU]));
    for (int i = NO_CONTEXT; i < OTHERS; i++) {
        for (int kind = 0; kind < CACHE_CALLS; kind++)
            ASSERT_FAILS(KERN_INVALID_ARGUMENT, launch(others[i], &calls[kind]), "device");
        assert_cache_calls_fail(KERN_INVALID_ARGUMENT, others[i], held.bags.ticket, "device");
        kern_context_destroy(others[i]);
    }
    train(&held);
    train_and_close();
}
END_TEST

START_TEST(bad_stats)
{
    open_trained_rig();
    kern_cache_info stats = {.size = 0, .hits = -1};
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cache_describe(device, rig.cache, NULL), "info");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cache_describe(device, rig.cache, &stats), "info->size");
    ck_assert_int_eq(stats.hits, -1);
    train_and_close();
}
END_TEST

#ifndef KERN_TEST_EMULATOR
START_TEST(no_call_can_be_captured)
{
    open_trained_rig();
    const ref_batch held = prefetch(rig.fetcher, &good);
    cache_call calls[CACHE_CALLS];
    prepare_each_call(calls, &held);
    cudaStream_t stream = new_stream();
    kern_context *ctx = NULL;
    ASSERT_OK(create_gpu_context(device_number, stream, &ctx));

    cudaGraph_t graph = NULL;
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int kind = 0; kind < CACHE_CALLS; kind++)
        ASSERT_FAILS(KERN_UNSUPPORTED, launch(ctx, &calls[kind]), "captur");
    assert_cache_calls_fail(KERN_UNSUPPORTED, ctx, held.bags.ticket, "captur");
    ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));

    ASSERT_CUDA(cudaGraphDestroy(graph));
    kern_context_destroy(ctx);
    ASSERT_CUDA(cudaStreamDestroy(stream));
    train(&held);
    train_and_close();
}
END_TEST
#endif

/* ---- Bad data. These calls are made on `device`, where take_fault() looks. ---- */

static const int64_t position = 7; /* in the first table's bags */

static ref_batch with_index(ref_batch b, int64_t index)
{
    void *indices = writable_copy(b.bags.index_type, b.bags.indices, b.bags.index_count);
    ref_store_integer(b.bags.index_type, indices, position, index);
    b.bags.indices = indices;
    b.lookups = GUARDED(ref_lookup, b.bags.index_count);
    ref_resolve(&b);
    return b;
}

static void assert_faults_like_the_cpu(int kind, const ref_batch *b)
{
    check_outputs();
    cache_call call = prepare(kind, b);
    take_fault(launch(device, &call));
    assert_taken_fault(mirror(&call));
    check_flush(rig.trainer);
}

START_TEST(a_bad_index)
{
    open_trained_rig();
    const ref_batch bad = with_index(good, ROWS), held = prefetch(rig.fetcher, &bad);
    assert_faults_like_the_cpu(_i, &bad);
    assert_faults_like_the_cpu(_i, &held);
    train_and_close();
}
END_TEST

/* The rows that such a batch names are unspecified, and so are the counters. */
START_TEST(a_bad_offset)
{
    open_trained_rig();
    ref_batch bad = good;
    const kern_dtype type = good.bags.offset_type ? good.bags.offset_type : good.bags.index_type;
    void *offsets = writable_copy(type, good.bags.offsets, ref_bag_count(&good) + 1);
    ref_store_integer(type, offsets, 2, INT32_MAX);
    ref_store_integer(type, offsets, 5, -9);
    bad.bags.offsets = offsets;
    const ref_batch held = prefetch(rig.fetcher, &bad);
    assert_faults_like_the_cpu(_i, &bad);
    assert_faults_like_the_cpu(_i, &held);
    release(rig.trainer, &held);
    train(&good);
    close_rig();
}
END_TEST

/* The index changes to a row that the batch names anyway, to another row, from no row, and to no row. */
START_TEST(an_index_that_changed_after_the_prefetch)
{
    open_trained_rig();
    const int64_t named = good.lookups[0].row, other = (named + 1) % ROWS;
    const int64_t changes[][2] = {{other, named}, {named, other}, {-1, named}, {named, -1}};
    for (int i = 0; i < COUNT(changes); i++) {
        const ref_batch before = with_index(good, changes[i][0]), held = prefetch(rig.fetcher, &before);
        const ref_batch after = with_index(held, changes[i][1]);
        check_outputs();
        cache_call call = prepare(_i, &after);
        ASSERT_OK(launch(device, &call));
        ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "position 7");
        check_device_copies_after_fault("a changed index");
        check_flush(rig.trainer);
        train(&held);
        release(rig.trainer, &held);
    }
    train_and_close();
}
END_TEST

/* Updates from before a fault must still reach their table. On a GPU the prefetch might report the fault, so
 * only the emulator evicts. */
START_TEST(a_pending_fault_loses_no_earlier_update)
{
    enum { FLUSHING, DESTROYING, EVICTING };
    open_trained_rig();
    check_outputs();
    const ref_batch bad = with_index(good, -2), others = batch_of_rows(0, ROWS / 2);
    cache_call faulty = prepare(UPDATE, &bad);
    ASSERT_OK(launch(rig.trainer, &faulty));
    if (_i == EVICTING)
        prefetch(rig.trainer, &others);
    if (_i == FLUSHING) {
        ASSERT_OK(kern_cache_flush(rig.trainer, rig.cache));
        invalidate(rig.trainer);
    }
    if (_i == DESTROYING) {
        ASSERT_OK(kern_cache_destroy(rig.trainer, rig.cache));
        rig.cache = NULL;
    }
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(rig.trainer), "index -2");
    check_device_copies_after_fault("a pending fault");
    if (rig.cache)
        train(&others);
    close_rig();
}
END_TEST

SUITE(cache_misuse, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_test(tests, a_set_is_held_to_its_cache_and_its_device);
    tcase_add_test(tests, bad_options);
    tcase_add_test(tests, bad_tables_to_cache);
    tcase_add_test(tests, pageable_tables_need_a_device_that_can_read_them);
    tcase_add_loop_test(tests, tables_that_do_not_match_their_cache, 0, CACHE_CALLS);
    tcase_add_loop_test(tests, bad_tickets, 0, CALLS);
    tcase_add_loop_test(tests, bad_prefetches, PREFETCH, PREFETCH + 1);
    tcase_add_test(tests, contexts_of_other_devices);
    tcase_add_test(tests, bad_stats);
#ifndef KERN_TEST_EMULATOR
    tcase_add_test(tests, no_call_can_be_captured);
#endif
    tcase_add_loop_test(tests, a_bad_index, 0, CALLS);
    tcase_add_loop_test(tests, a_bad_offset, 0, CALLS);
    tcase_add_loop_test(tests, an_index_that_changed_after_the_prefetch, 0, CALLS);
    tcase_add_loop_test(tests, a_pending_fault_loses_no_earlier_update, 0, EMULATED ? 3 : 2);
}
#endif
