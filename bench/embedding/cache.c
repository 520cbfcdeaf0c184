/* The family cache, for GPUs only. Its tables are pinned copies of the usual ones, and its peer makes the
 * same calls on those, which are on the device. */
#include "bench/harness/gpu/gpu.h"
#include "lookups.h"

static bench_array pinned;
static kern_table tables[BENCH_MOST_TABLES];
static kern_cache *cache; /* NULL if the case has none, and on the CPU that checks it */
static int64_t held;      /* the ticket of this turn's batch */

static int64_t prefetch(kern_context *ctx, bench_args a, int64_t turn)
{
    a.turn = turn;
    const kern_bags bags = bench_batch(&a);
    int64_t ticket;
    bench_check(kern_cache_prefetch(ctx, tables, a.outer, &bags, &ticket));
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
    if (a->bags.trains)
        update(a);
    hold_instead(a, next);
}

static void step_on_device(const bench_args *a)
{
    bench_plain_forward(a);
    if (a->bags.trains)
        bench_plain_update(a);
}

/* ---- Data ---- */

static void create_cache(const bench_args *a)
{
    kern_rows rows[BENCH_MOST_TABLES];
    for (int64_t t = 0; t < a->outer; t++)
        rows[t] = tables[t].rows;
    const kern_cache_options options = {
        .size = sizeof options, .share = a->bags.cache_share, .policy = a->bags.cache_policy};
    const kern_status status = kern_cache_create(a->ctx, rows, a->outer, &options, &cache);
    if (status != KERN_UNSUPPORTED)
        bench_check(status);
    for (int64_t t = 0; t < a->outer; t++)
        tables[t].cache = cache;
}

/* The cache sees the whole ring of batches, and is left holding that of turn 0. */
static void provide(bench_case *c)
{
    bench_args *a = &c->args;
    bench_provide_lookups(c);
    bench_reserve(a->ctx, &pinned, c->src_bytes, kern_alloc_host);
    bench_check(kern_copy(a->ctx, a->src, pinned.data, c->src_bytes));
    bench_check(kern_synchronize(a->ctx));
    a->src = pinned.data;
    for (int64_t t = 0; t < a->outer; t++) {
        tables[t] = bench_tables()[t];
        tables[t].rows.data = bench_table(a, t);
    }
    if (a->bags.cache_share > 0)
        create_cache(a);
    for (int64_t turn = 0; turn <= a->bags.batches; turn++)
        hold_instead(a, prefetch(a->ctx, *a, turn));
}

static void finish(const bench_args *a)
{
    if (cache && a->bags.cache_share == 1) {
        kern_cache_info stats = {.size = sizeof stats};
        bench_check(kern_cache_describe(a->ctx, cache, &stats));
        if (stats.conflict_misses + stats.evictions > 0)
            bench_die("a cache for all rows did not keep them all");
    }
    hold_instead(a, 0);
    bench_check(kern_cache_destroy(a->ctx, cache));
    cache = NULL;
}

/* ---- Cases ---- */

/* It counts `passes` times the forward's bytes. */
static void add(bench_case c, const char *prefix, bench_fn *on_device, int passes)
{
    c.family = "cache";
    c.args.bags.optimizer = KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    bench_describe_lookups(&c, prefix);
    c.read_bytes = passes * (c.read_bytes + c.written_bytes) - c.written_bytes;
    c.level = c.args.bags.cache_share < 1 ? "host" : c.level;
    c.provide = provide;
    c.finish = finish;
    c.peers[0] = (bench_peer){.name = "cache_off", .run = on_device, .on_gpu = true};
    bench_add(&c);
}

/* Every lookup is a hit. A prefetch counts the bytes of the forward that it serves. */
static void add_resident(kern_row_format format, bool zipf)
{
    bench_case c = bench_default_shape("cache, all hits: prefetch", format, 32, zipf);
    c.args.bags.cache_share = 1;
    c.kern = hold_batch;
    add(c, "prefetch_", NULL, 1);

    c.group = "cache, all hits: forward";
    c.before = hold_batch;
    c.kern = forward;
    add(c, "forward_", bench_plain_forward, 1);

    c.group = "cache, all hits: update";
    c.args.bags.trains = true;
    c.kern = update;
    add(c, "update_", bench_plain_update, 2);
}

/* With 8 tables the ring of batches names nearly every row, so no cache here can learn it by heart. */
static void add_steps(bool trains, kern_cache_policy policy, int percent)
{
    static const char *const groups[2][3] = {
        {"cache, inference: LRU", "cache, inference: LFU", "cache, inference: none"},
        {"cache, training: LRU", "cache, training: LFU", "cache, training: none"}};
    static const char *const names[] = {"lru", "lfu", "none"};
    const int kind = percent > 0 ? (int)policy : 2;
    bench_case c = bench_default_shape(groups[trains][kind], KERN_ROW_F32, 8, true);
    c.args.bags.trains = trains;
    c.args.bags.cache_policy = policy;
    c.args.bags.cache_share = percent / 100.0;
    c.kern = pipelined_step;
    c.back_to_back = true;
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s_%s_%d%%_", trains ? "train" : "infer", names[kind], percent);
    add(c, prefix, step_on_device, trains ? 3 : 1);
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
