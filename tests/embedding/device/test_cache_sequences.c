/* Random calls through a cache give the bits of the same calls without one, and the counters of its model. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"

enum { POOL = 6 };

/* What a test's sequences have brought about. */
static struct {
    int64_t hits, evictions, conflict_misses;
    int64_t
        late_arrivals; /* rows that a ticket's prefetch found no room for, and that were cached by its use */
} seen;

typedef struct held_batch {
    ref_batch batch;
    bool *had_no_room; /* for each position */
} held_batch;

typedef struct sequence {
    bool trains;
    ref_batch pool[POOL];
    held_batch held[MOST_HELD];
    int held_count;
} sequence;

static kern_context *any_context(void) { return random_in(0, 1) ? rig.trainer : rig.fetcher; }
static kern_context *mostly(kern_context *ctx) { return random_in(0, 2) ? ctx : any_context(); }

static bool is_cached_at(const ref_batch *b, int64_t position)
{
    return key_at(b, position) >= 0 && ref_cache_has(&rig.model, key_at(b, position));
}

static void hold(sequence *s, const ref_batch *batch)
{
    const ref_batch b = prefetch(mostly(rig.fetcher), batch);
    bool *had_no_room = GUARDED(bool, b.bags.index_count);
    for (int64_t p = 0; p < b.bags.index_count; p++)
        had_no_room[p] = !is_cached_at(&b, p);
    s->held[s->held_count++] = (held_batch){b, had_no_room};
}

static void hold_one(sequence *s)
{
    if (s->held_count < MOST_HELD)
        hold(s, &RANDOM_OF(s->pool));
}

static void release_one(sequence *s)
{
    if (s->held_count == 0)
        return;
    held_batch *h = &s->held[random_in(0, s->held_count - 1)];
    release(any_context(), &h->batch);
    *h = s->held[--s->held_count];
}

static void call_on_one(sequence *s, int kind)
{
    if (s->held_count == 0 || random_in(0, 3) == 0) {
        run(mostly(rig.trainer), kind, &RANDOM_OF(s->pool));
        return;
    }
    const held_batch *h = &s->held[random_in(0, s->held_count - 1)];
    run(mostly(rig.trainer), kind, &h->batch);
    for (int64_t p = 0; p < h->batch.bags.index_count; p++)
        seen.late_arrivals +=
            (kind == UPDATE || !s->trains) && h->had_no_room[p] && is_cached_at(&h->batch, p);
}

static void look_up_one(sequence *s) { call_on_one(s, FORWARD); }
static void update_one(sequence *s) { call_on_one(s, s->trains ? UPDATE : FORWARD); }
static void differentiate_one(sequence *s) { call_on_one(s, s->trains ? BACKWARD : FORWARD); }

/* Saves the cached tables, and loads new values for half of their rows. */
static void save_and_load(void)
{
    check_flush(any_context());
    for (int64_t t = 0; t < rig.uncached.table_count; t++)
        for (int64_t r = 0; rig.first_keys[t] >= 0 && r < rig.tables[t].rows.count; r += random_in(1, 3))
            overwrite_row(t, r);
}

static void interrupt(void)
{
    switch (random_in(0, 4)) {
    case 0: ASSERT_OK(kern_cache_flush(any_context(), rig.cache)); break;
    case 1: ASSERT_OK(kern_synchronize(any_context())); break;
    case 2: check_stats(any_context()); break;
    case 3:
        ASSERT_OK(kern_cache_flush(any_context(), rig.cache));
        invalidate(any_context());
        break;
    default: save_and_load(); invalidate(any_context());
    }
}

static void act(sequence *s, int actions)
{
    static void (*const choices[])(sequence *) = {hold_one,    hold_one,    hold_one,         release_one,
                                                  release_one, look_up_one, update_one,       update_one,
                                                  update_one,  look_up_one, differentiate_one};
    for (int i = 0; i < actions; i++) {
        RANDOM_OF(choices)(s);
        if (random_in(0, 7) == 0)
            interrupt();
    }
}

static void count_what_was_seen(void)
{
    const kern_cache_info stats = check_stats(any_context());
    seen.hits += stats.hits;
    seen.evictions += stats.evictions;
    seen.conflict_misses += stats.conflict_misses;
}

static void assert_all_was_seen(void)
{
    ck_assert_int_gt(seen.hits, 0);
    ck_assert_int_gt(seen.evictions, 0);
    ck_assert_int_gt(seen.conflict_misses, 0);
    ck_assert_int_gt(seen.late_arrivals, 0);
}

/* Runs random actions on a rig that has its cache. The cache is then destroyed with batches held and calls
 * pending. After inference the host first changes cached rows, which the cache must not write back. */
static void check_sequence(batch_plan plan, int actions)
{
    sequence s = {.trains = plan.trainable};
    for (int i = 0; i < POOL; i++) {
        s.pool[i] = rig.uncached;
        plan.pooling = random_pooling();
        draw_bags(&s.pool[i], plan);
    }
    act(&s, actions);
    count_what_was_seen();
    act(&s, 3);
    if (!s.trains)
        save_and_load();
    close_rig();
}

/* One table at least is cached. */
static void place_at_random(batch_plan plan, kern_optimizer_kind kind, int64_t alignment)
{
    static const placement choices[] = {IN_DEVICE_MEMORY, IN_HOST_MEMORY, CACHED, CACHED, CACHED_MANAGED};
    const ref_batch b = random_batch(plan);
    placement *places = GUARDED(placement, plan.tables);
    for (int64_t t = 0; t < plan.tables; t++)
        places[t] = RANDOM_OF(choices);
    places[random_in(0, plan.tables - 1)] = CACHED;
    place_tables(&b, places, alignment, random_optimizer(kind));
}

static void check_random_sequences(bool trains, kern_cache_policy policy, int rounds)
{
    static const int64_t sets[] = {1, 2, 1, 3, 1, 2, 1000};
    for (int round = 0; round < rounds; round++) {
        batch_plan plan = {.rows = 120, .batch = 6, .longest = 9, .trainable = trains};
        plan.tables = random_in(2, 4);
        plan.features = random_in(0, 1) ? 0 : random_in(2, 5);
        plan.hot = random_in(0, 3) == 0;
        place_at_random(plan, (kern_optimizer_kind)(trains ? round % OPTIMIZERS : 0),
                        (round + policy) % 2 ? 16 : ANY_ALIGNMENT);
        create_cache(with_sets(sets[(round + 3 * policy) % COUNT(sets)], policy));
        check_sequence(plan, 24);
    }
    assert_all_was_seen();
}

START_TEST(training_keeps_its_bits)
{
    check_random_sequences(true, (kern_cache_policy)_i, EFFORT * OPTIMIZERS);
}
END_TEST

START_TEST(inference_keeps_its_bits) { check_random_sequences(false, (kern_cache_policy)_i, EFFORT * 4); }
END_TEST

/* The first round's batches have one size for all features, and the second round has no set. */
START_TEST(sets_and_feature_batches_keep_their_bits)
{
    for (int round = 0; round < 4 * EFFORT; round++) {
        batch_plan plan = {.tables = 3, .rows = 120, .batch = 12, .longest = 9, .trainable = round != 2};
        plan.features = round % 2 * 5;
        plan.has_feature_batches = round != 0;
        place_at_random(plan, (kern_optimizer_kind)(plan.trainable ? round % OPTIMIZERS : 0), 16);
        create_cache(with_sets(1 + round % 2, (kern_cache_policy)_i));
        plan.feature_tables = rig.uncached.bags.feature_tables;
        kern_table_set *set = NULL;
        if (round != 1)
            ASSERT_OK(kern_table_set_create(rig.fetcher, rig.tables, plan.tables, plan.feature_tables,
                                            plan.features, &set));
        rig.set = set;
        check_sequence(plan, 24);
        kern_table_set_destroy(set);
    }
    ck_assert(seen.hits > 0 && seen.evictions > 0 && seen.conflict_misses > 0);
}
END_TEST

/* Fetches without lookups are quick, so these sequences are long enough for stamps and counts to spread. */
START_TEST(the_counters_follow_the_policy)
{
    const batch_plan plan = {.tables = 2, .rows = 150, .dim = 1, .batch = 5, .longest = 7, .plain = true};
    const ref_batch tables = random_batch(plan);
    place_tables(&tables, NULL, ANY_ALIGNMENT, rig.optimizer);
    create_cache(with_sets(3, (kern_cache_policy)_i));
    sequence s = {0};
    for (int round = 0; round < 60; round++) {
        ref_batch b = rig.uncached;
        draw_bags(&b, plan);
        hold(&s, &b);
        while (s.held_count > random_in(0, 5))
            release_one(&s);
        check_stats(any_context());
    }
    close_rig();
}
END_TEST

/* Two batches through one set. Each finds some rows in the cache and some in the table, and the second evicts
 * what the first updated. */
static void check_two_batches(batch_plan plan, kern_optimizer_kind kind, int64_t alignment, int64_t sets)
{
    plan.pooling = random_pooling();
    place_at_random(plan, kind, alignment);
    create_cache(with_sets(sets, (kern_cache_policy)random_in(0, POLICIES - 1)));
    ref_batch b = rig.uncached;
    const ref_batch held = prefetch(rig.fetcher, &b);
    run(rig.trainer, plan.trainable ? UPDATE : FORWARD, &held);
    release(rig.trainer, &held);
    draw_bags(&b, plan);
    run(rig.trainer, FORWARD, &b);
    if (plan.trainable)
        run(rig.trainer, random_in(0, 1) ? UPDATE : BACKWARD, &b);
    count_what_was_seen();
    close_rig();
}

static batch_plan overflowing_plan(kern_row_format format, int64_t dim, bool trainable)
{
    return (batch_plan){.tables = 1,
                        .rows = 110,
                        .format = format,
                        .dim = dim,
                        .batch = 8,
                        .shortest = 5,
                        .longest = 7,
                        .plain = true,
                        .trainable = trainable};
}

START_TEST(looks_up_rows_of_any_format_and_width)
{
    static const int64_t dims[] = {7, 64, 300};
    for (int round = 0; round < FORMATS * COUNT(dims); round++) {
        const batch_plan plan =
            overflowing_plan((kern_row_format)(1 + round / COUNT(dims)), dims[round % COUNT(dims)], false);
        check_two_batches(plan, KERN_OPTIMIZER_SGD, plan.dim == 64 || random_in(0, 2) ? 16 : 1, 1);
    }
    ck_assert(seen.evictions > 0 && seen.conflict_misses > 0);
}
END_TEST

START_TEST(trains_rows_of_any_format_and_width)
{
    static const int64_t dims[] = {7, 64, 128, 131, 260};
    for (int round = 0; round < OPTIMIZERS * FLOAT_FORMATS; round++) {
        const batch_plan plan =
            overflowing_plan((kern_row_format)(1 + round % FLOAT_FORMATS), dims[round % COUNT(dims)], true);
        check_two_batches(plan, (kern_optimizer_kind)(round % OPTIMIZERS), round % 4 ? 16 : 1, 1);
    }
    ck_assert(seen.evictions > 0 && seen.conflict_misses > 0);
}
END_TEST

static const struct {
    batch_plan plan;
    int64_t sets;
} crowds[] = {
    /* more sets and more indices than the emulator's grids have warps and threads */
    {{.tables = 1, .rows = 12000, .dim = 1, .batch = 130, .shortest = 30, .longest = 30, .plain = true}, 101},
    /* hundreds of misses in one set */
    {{.tables = 1, .rows = 2000, .dim = 2, .batch = 20, .shortest = 20, .longest = 30, .plain = true}, 1},
    /* a run of several pieces */
    {{.tables = 1,
      .rows = 80,
      .dim = 5,
      .batch = 40,
      .shortest = 28,
      .longest = 30,
      .hot = true,
      .plain = true},
     1},
    {{.tables = 70, .features = 135, .rows = 4, .dim = 6, .batch = 1, .longest = 3}, 2},
    /* no bags, and empty ones */
    {{.tables = 2, .rows = 3}, 1},
    {{.tables = 2, .rows = 3, .batch = 5}, 1},
};

START_TEST(takes_crowded_and_empty_batches)
{
    batch_plan plan = crowds[_i].plan;
    plan.trainable = true;
    check_two_batches(plan, (kern_optimizer_kind)(_i + 1), ANY_ALIGNMENT, crowds[_i].sets);
}
END_TEST

SUITE(cache_sequences, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_loop_test(tests, training_keeps_its_bits, 0, POLICIES);
    tcase_add_loop_test(tests, inference_keeps_its_bits, 0, POLICIES);
    tcase_add_loop_test(tests, sets_and_feature_batches_keep_their_bits, 0, POLICIES);
    tcase_add_loop_test(tests, the_counters_follow_the_policy, 0, POLICIES);
    tcase_add_test(tests, looks_up_rows_of_any_format_and_width);
    tcase_add_test(tests, trains_rows_of_any_format_and_width);
    tcase_add_loop_test(tests, takes_crowded_and_empty_batches, 0, COUNT(crowds));
}

/* ---- Sizes at which a real GPU's streams overlap ---- */

START_TEST(large_batches_keep_their_bits)
{
    const batch_plan plan = {.tables = 3,
                             .features = 4,
                             .rows = 40000,
                             .dim = 32,
                             .batch = 1000,
                             .longest = 20,
                             .hot = _i % 2,
                             .plain = true,
                             .trainable = _i < POLICIES};
    place_at_random(plan, plan.trainable ? KERN_OPTIMIZER_ROWWISE_ADAGRAD : KERN_OPTIMIZER_SGD, 16);
    create_cache((kern_cache_options){.share = 0.25, .policy = (kern_cache_policy)(_i % POLICIES)});
    check_sequence(plan, 60);
    assert_all_was_seen();
}
END_TEST

SUITE(large_cache, RUN_IF_NATIVE)
{
    if (device_number != CPU)
        tcase_add_loop_test(tests, large_batches_keep_their_bits, 0, POLICIES + 1);
}
#endif
