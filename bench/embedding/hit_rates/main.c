/* Usage: hit-rates [LOG.tsv...]
 *
 * Prints a Markdown table of LRU against LFU. It runs the tests' model, whose counters the cache must equal,
 * so it needs no GPU. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/reference/cache.h"
#include "workloads.h"

/* In percent. */
typedef struct rates {
    double hits;       /* of each batch's distinct rows, as kern_cache_info counts them */
    double found;      /* of the lookups, those whose row was cached before its prefetch */
    double from_slots; /* and after it */
} rates;

static int64_t cached_lookups(const ref_cache *cache, batch b)
{
    int64_t count = 0;
    for (int64_t i = 0; i < b.count; i++)
        count += ref_cache_has(cache, b.keys[i]);
    return count;
}

static double percent(int64_t part, int64_t whole) { return 100 * (double)part / (double)whole; }

/* Each batch is prefetched while the one before it is held. The first quarter only warms the cache. */
static rates replay(const workload *w, ref_policy policy, int64_t sets)
{
    ref_cache cache = ref_cache_create(policy, w->rows, sets);
    int64_t lookups = 0, found = 0, from_slots = 0;
    batch held = {0};
    for (int64_t n = 0; n < w->count; n++) {
        if (n == w->count / 4)
            cache.hits = cache.misses = lookups = found = from_slots = 0;
        const batch next = w->batches[n];
        lookups += next.count;
        found += cached_lookups(&cache, next);
        ref_cache_fetch(&cache, next.keys, next.count);
        ref_cache_hold(&cache, next.keys, next.count);
        from_slots += cached_lookups(&cache, next);
        ref_cache_release(&cache, held.keys, held.count);
        held = next;
    }
    const rates result = {percent(cache.hits, cache.hits + cache.misses), percent(found, lookups),
                          percent(from_slots, lookups)};
    ref_cache_destroy(&cache);
    return result;
}

static void print_rows(workload w)
{
    for (int share = 5; share <= 20; share *= 2) {
        const int64_t sets = ref_sets_for_share(w.rows, share / 100.0);
        const rates lru = replay(&w, REF_LRU, sets), lfu = replay(&w, REF_LFU, sets);
        printf("| %s | %d%% | %" PRId64 " | %.1f / %.1f | %.1f / %.1f | %.1f / %.1f |\n", w.name, share,
               sets * REF_WAYS, lru.hits, lfu.hits, lru.found, lfu.found, lru.from_slots, lfu.from_slots);
    }
    free_workload(&w);
}

int main(int argc, char **argv)
{
    puts("| Indices | Cache | Slots | Hit rate | Lookups already cached | Lookups served from a slot |\n"
         "|---|--:|--:|--:|--:|--:|");
    for (int i = 1; i < argc; i++)
        print_rows(log_workload(argv[i]));
    for (int folded = 0; folded < 2; folded++) {
        print_rows(zipf_workload(1.05, folded));
        print_rows(zipf_workload(1.15, folded));
    }
    return 0;
}
