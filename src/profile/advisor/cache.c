/* Two patterns with one match: a cache that mostly misses, and one whose tables would fit the device. */
#include "profile/advisor/lookups.h"

/* Every call on a cache matches, since it brings newer tallies, but only a lookup counts as work. */
static bool match(kerni_calls calls, kerni_match *m)
{
    kerni_lookup l;
    if (!calls[0]->cache)
        return false;
    m->key = (uint64_t)calls[0]->cache->number;
    m->work = kerni_read_lookup(calls[0], &l) ? (double)l.bags.index_count : 0;
    return true;
}

static double hit_rate(const kerni_logged_cache *cache)
{
    return cache->hits + cache->misses > 0 ? (double)cache->hits / (double)(cache->hits + cache->misses) : 1;
}

/* The misses that fill an empty cache do not count against it. */
static bool advise_on_misses(kerni_finding *f, kern_report *report)
{
    const kerni_logged_cache *cache = f->latest->cache;
    if (cache->hits + cache->misses == 0)
        kerni_note(report, "A cache's hit rate is unknown, since the device had not reached its calls. Log a "
                           "kern_cache_describe() after them.");
    kerni_say(f->problem,
              "A cache with %" PRId64 " slots for %" PRId64 " rows misses %s%% of those that batches name.",
              cache->slots, cache->rows, kerni_real_word(100 * (1 - hit_rate(cache)), 3).letters);
    kerni_say(f->advice,
              "Give it more slots or another policy, or read the tables from the host without it, which "
              "is what gets measured.");
    return 2 * cache->crowded_out > cache->hits + cache->misses;
}

/* Half of the free memory is left for the rest of the model. */
static bool advise_on_fit(kerni_finding *f, kern_report *report)
{
    (void)report;
    const kerni_logged_cache *cache = f->latest->cache;
    kerni_say(f->problem,
              "A cache stands in front of %s of tables, though the device had %s free when it was made.",
              kerni_bytes_word(cache->table_bytes).letters, kerni_bytes_word(cache->free_bytes).letters);
    kerni_say(f->advice, "Keep the tables on the device, in memory from kern_alloc(), and use no cache.");
    return cache->table_bytes <= cache->free_bytes / 2;
}

/* One table stands for all the cached tables. Its cache holds the share of its rows that gives uniform
 * indices the logged hit rate. The table is small enough that a few dozen batches fill the cache. */
static void prepare(kerni_trial *trial, const kerni_finding *f, kerni_lookups *l, kerni_place advised)
{
    enum { ROWS_PER_INDEX = 16, SLOT_OVERHEAD = 32 };
    const kerni_logged_cache *cache = f->latest->cache;
    kerni_lookup like;
    if (!kerni_read_lookup(f->example.calls[0], &like))
        return;
    kern_rows rows = {0};
    int64_t cached = 0;
    for (int64_t t = 0; t < like.table_count; t++)
        if (like.list->tables[t].cache && cached++ == 0)
            rows = kerni_table_in(&like, t);
    l->table_count = KERNI_WAYS;
    l->batch = kerni_max(1, like.bags.features * like.bags.batch / like.table_count * cached);
    l->indices_per_table = like.bags.index_count / like.table_count * cached;
    l->most_turns = 4 * ROWS_PER_INDEX;
    rows.count = kerni_max(1, kerni_min(cache->rows, ROWS_PER_INDEX * l->indices_per_table));
    const int64_t bytes = kerni_capped_product(rows.count, rows.stride_bytes);
    for (int as_advised = 0; as_advised < KERNI_WAYS; as_advised++) {
        rows.data = kerni_trial_memory(trial, as_advised ? advised : KERNI_ON_HOST, bytes);
        l->tables[as_advised].rows = rows;
    }
    kerni_prepare_lookups(trial, &like, l);
    trial->warm_ups = l->turns;

    const kern_cache_options options = {.size = sizeof options, .share = fmax(hit_rate(cache), 1e-9)};
    kerni_charge(trial, (int64_t)(options.share * (double)(bytes + SLOT_OVERHEAD * rows.count)));
    if (kerni_is_live(trial))
        trial->status =
            kern_cache_create(trial->ctx, &l->tables[KERNI_AS_IS].rows, 1, &options, &trial->cache);
    l->tables[KERNI_AS_IS].cache = trial->cache;
}

static void prepare_host(kerni_trial *trial, const kerni_finding *f, void *state)
{
    prepare(trial, f, state, KERNI_ON_HOST);
}

static void prepare_device(kerni_trial *trial, const kerni_finding *f, void *state)
{
    prepare(trial, f, state, KERNI_ON_DEVICE);
}

const kerni_pattern kerni_cache_misses = {
    .name = "cache_misses",
    .match = match,
    .advise = advise_on_misses,
    .state_bytes = sizeof(kerni_lookups),
    .prepare = prepare_host,
    .run = kerni_run_either_tables,
};
const kerni_pattern kerni_needless_cache = {
    .name = "needless_cache",
    .match = match,
    .advise = advise_on_fit,
    .state_bytes = sizeof(kerni_lookups),
    .prepare = prepare_device,
    .run = kerni_run_either_tables,
};
