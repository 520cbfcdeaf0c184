/* The family cache, for GPUs only. Its tables are pinned copies of the usual ones, and its peer makes the
 * same calls on those, which are on the device. */
#include "bench/harness/gpu/gpu.h"
#include "traffic.h"

static bench_array pinned;
static kern_table tables[BENCH_MOST_TABLES];
static kern_cache *cache;   /* NULL if the case has none, and on the CPU that checks it */
static kern_table_set *set; /* of `tables` */
static int64_t held;        /* the ticket of this turn's batch */

static int64_t prefetch(kern_context *ctx, bench_args a, int64_t turn)
{
    a.turn = turn;
    const kern_bags bags = bench_bags(&a);
    int64_t ticket;
    if (a.traffic->uses_set)
        bench_check(kern_table_set_prefetch(ctx, a.traffic->set, &bags, &ticket));
    else
        bench_check(kern_cache_prefetch(ctx, tables, a.traffic->table_count, &bags, &ticket));
    return ticket;
}

static void hold_instead(const bench_args *a, int64_t ticket)
{
    bench_check(kern_cache_release(a->ctx, cache, held));
    held = ticket;
}

/* ---- What is timed ---- */

static void hold_batch(const bench_args *a) { hold_instead(a, prefetch(a->ctx, *a, a->turn)); }
static void forward(const bench_args *a) { bench_forward(a, tables, held); }
static void update(const bench_args *a) { bench_update(a, tables, held); }

static void pipelined_step(const bench_args *a)
{
    const int64_t next = cache ? prefetch(bench_second_context(), *a, a->turn + 1) : 0;
    forward(a);
    if (a->traffic->trains)
        update(a);
    hold_instead(a, next);
}

static void step_on_device(const bench_args *a)
{
    bench_plain_forward(a);
    if (a->traffic->trains)
        bench_plain_update(a);
}

/* ---- Data ---- */

static void create_cache(const bench_args *a)
{
    kern_rows rows[BENCH_MOST_TABLES];
    for (int64_t t = 0; t < a->traffic->table_count; t++)
        rows[t] = tables[t].rows;
    const kern_cache_options options = {
        .size = sizeof options, .share = a->traffic->cache_share, .policy = a->traffic->cache_policy};
    const kern_status status = kern_cache_create(a->ctx, rows, a->traffic->table_count, &options, &cache);
    if (status != KERN_UNSUPPORTED)
        bench_check(status);
    for (int64_t t = 0; t < a->traffic->table_count; t++)
        tables[t].cache = cache;
}

/* The cache sees the whole ring of batches, and is left holding that of turn 0. */
static void provide(bench_case *c)
{
    bench_args *a = &c->args;
    bench_provide_traffic(c);
    bench_reserve(a->ctx, &pinned, c->src_bytes, kern_alloc_host);
    bench_check(kern_copy(a->ctx, a->src, pinned.data, c->src_bytes));
    bench_check(kern_synchronize(a->ctx));
    for (int64_t t = 0; t < a->traffic->table_count; t++) {
        tables[t] = a->traffic->tables[t];
        tables[t].rows.data = (char *)pinned.data + ((char *)tables[t].rows.data - (const char *)a->src);
    }
    a->src = pinned.data;
    if (a->traffic->cache_share > 0)
        create_cache(a);
    bench_check(kern_table_set_create(a->ctx, tables, a->traffic->table_count, NULL, 0, &set));
    a->traffic->set = set;
    for (int64_t turn = 0; turn <= a->traffic->batches; turn++)
        hold_instead(a, prefetch(a->ctx, *a, turn));
}

static void finish(const bench_args *a)
{
    if (cache && a->traffic->cache_share == 1) {
        kern_cache_info stats = {.size = sizeof stats};
        bench_check(kern_cache_describe(a->ctx, cache, &stats));
        if (stats.conflict_misses + stats.evictions > 0)
            bench_die("a cache for all rows did not keep them all");
    }
    hold_instead(a, 0);
    kern_table_set_destroy(set);
    set = NULL;
    bench_check(kern_cache_destroy(a->ctx, cache));
    cache = NULL;
}

/* ---- Cases ---- */

/* A case that still lacks kern's call. It counts `passes` times the forward's bytes. */
static bench_case cached_case(bench_traffic traffic, const char *group, const char *prefix,
                              bench_fn *on_device, int passes)
{
    traffic.optimizer = KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    bench_case c = bench_lookup_case(&traffic, group, prefix);
    c.family = "cache";
    c.read_bytes = passes * (c.read_bytes + c.written_bytes) - c.written_bytes;
    c.level = traffic.cache_share < 1 ? "host" : c.level;
    c.provide = provide;
    c.finish = finish;
    c.peers[0] = (bench_peer){.name = "cache_off", .is_kern = true, .run = on_device, .on_gpu = true};
    return c;
}

/* Every lookup is a hit. A prefetch counts the bytes of the forward that it serves. */
static void add_resident(kern_row_format format, bool zipf)
{
    bench_traffic traffic = bench_default_shape(format, 32, zipf);
    traffic.cache_share = 1;
    bench_case c = cached_case(traffic, "cache, all hits: prefetch", "prefetch_", NULL, 1);
    c.kern = hold_batch;
    bench_add(&c);

    bench_traffic on_set = traffic;
    on_set.uses_set = true;
    c = cached_case(on_set, "cache, all hits: prefetch on a set", "set_prefetch_", NULL, 1);
    c.kern = hold_batch;
    bench_add(&c);

    c = cached_case(traffic, "cache, all hits: forward", "forward_", bench_plain_forward, 1);
    c.before = hold_batch;
    c.kern = forward;
    bench_add(&c);

    traffic.trains = true;
    c = cached_case(traffic, "cache, all hits: update", "update_", bench_plain_update, 2);
    c.before = hold_batch;
    c.kern = update;
    bench_add(&c);
}

/* With 8 tables the ring of batches names nearly every row, so no cache here can learn it by heart. */
static void add_steps(bool trains, kern_cache_policy policy, int percent)
{
    static const char *const groups[2][3] = {
        {"cache, inference: LRU", "cache, inference: LFU", "cache, inference: none"},
        {"cache, training: LRU", "cache, training: LFU", "cache, training: none"}};
    static const char *const names[] = {"lru", "lfu", "none"};
    const int kind = percent > 0 ? (int)policy : 2;
    bench_traffic traffic = bench_default_shape(KERN_ROW_F32, 8, true);
    traffic.trains = trains;
    traffic.cache_policy = policy;
    traffic.cache_share = percent / 100.0;
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s_%s_%d%%_", trains ? "train" : "infer", names[kind], percent);
    bench_case c = cached_case(traffic, groups[trains][kind], prefix, step_on_device, trains ? 3 : 1);
    c.kern = pipelined_step;
    c.back_to_back = true;
    bench_add(&c);
}

BENCH_CASES(add_cache_cases)
{
    static const int percents[] = {1, 5, 10, 20, 50};
    if (!bench_on_gpu())
        return;
    for (int zipf = 0; zipf < 2; zipf++)
        add_resident(KERN_ROW_F16, zipf);
    for (int zipf = 0; zipf < 2; zipf++)
        add_resident(KERN_ROW_F32, zipf);
    for (int trains = 0; trains < 2; trains++) {
        add_steps(trains, KERN_CACHE_LRU, 0);
        for (size_t i = 0; i < sizeof percents / sizeof *percents; i++) {
            add_steps(trains, KERN_CACHE_LRU, percents[i]);
            add_steps(trains, KERN_CACHE_LFU, percents[i]);
        }
    }
}
