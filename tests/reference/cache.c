/* Which rows a cache keeps, under LRU and LFU. */
#include "cache.h"

#include <stdlib.h>

enum { EMPTY = -1, SLOT_ALIGNMENT = 16, BYTES_BESIDE_A_ROW = 13 };

typedef struct ref_key {
    int64_t stamp;   /* of the last fetch that named it */
    int64_t lookups; /* in all fetches */
    int32_t holds;
    bool is_resident;
} ref_key;

typedef struct miss {
    int64_t key, priority;
} miss;

static void *zeros(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count + 1, size);
    if (!memory)
        abort();
    return memory;
}

int64_t ref_set_bytes(int64_t row_bytes)
{
    const int64_t padded = (row_bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    return REF_WAYS * (padded + BYTES_BESIDE_A_ROW);
}

int64_t ref_sets_for_share(int64_t rows, double share)
{
    int64_t sets = 1;
    while ((double)(sets * REF_WAYS) < share * (double)rows)
        sets++;
    return sets;
}

int64_t ref_sets_for_bytes(int64_t rows, int64_t bytes, int64_t row_bytes)
{
    const int64_t affordable = bytes / ref_set_bytes(row_bytes), useful = ref_sets_for_share(rows, 1);
    return affordable < useful ? affordable : useful;
}

ref_cache ref_cache_create(ref_policy policy, int64_t rows, int64_t sets)
{
    ref_cache c = {.policy = policy, .sets = sets};
    c.keys = zeros(rows, sizeof *c.keys);
    c.ways = zeros(sets, sizeof *c.ways);
    ref_cache_invalidate(&c);
    return c;
}

void ref_cache_destroy(ref_cache *c)
{
    free(c->keys);
    free(c->ways);
}

void ref_cache_invalidate(ref_cache *c)
{
    for (int64_t set = 0; set < c->sets; set++) {
        for (int64_t *way = c->ways[set]; way < c->ways[set] + REF_WAYS; way++) {
            if (*way != EMPTY)
                c->keys[*way].is_resident = false;
            *way = EMPTY;
        }
    }
}

static uint64_t splitmix(uint64_t n)
{
    uint64_t x = (n + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Each run of `sets` keys goes once around the sets, from a start of its own. */
static int64_t set_of(const ref_cache *c, int64_t key)
{
    const uint64_t start = (splitmix((uint64_t)(key / c->sets)) >> 32) * (uint64_t)c->sets >> 32;
    return (key + (int64_t)start) % c->sets;
}

bool ref_cache_has(const ref_cache *c, int64_t key) { return c->keys[key].is_resident; }

/* The resident that is worth the least gives way first. */
static int64_t worth_of(const ref_cache *c, int64_t key)
{
    return c->policy == REF_LFU ? c->keys[key].lookups : c->keys[key].stamp;
}

static bool goes_before(const ref_cache *c, int64_t key, int64_t other)
{
    return worth_of(c, key) != worth_of(c, other) ? worth_of(c, key) < worth_of(c, other) : key < other;
}

/* The way that a key would take, or NULL if its set has no room. Under LRU a new key is worth more than any
 * that can be evicted. */
static int64_t *way_for(const ref_cache *c, int64_t key)
{
    int64_t *ways = c->ways[set_of(c, key)], *victim = NULL;
    for (int64_t *way = ways; way < ways + REF_WAYS; way++) {
        if (*way == EMPTY)
            return way;
        const bool evictable = c->keys[*way].stamp < c->clock && c->keys[*way].holds == 0;
        if (evictable && (!victim || goes_before(c, *way, *victim)))
            victim = way;
    }
    return victim && worth_of(c, *victim) <= worth_of(c, key) ? victim : NULL;
}

static void insert(ref_cache *c, int64_t key)
{
    int64_t *way = way_for(c, key);
    if (!way) {
        c->conflict_misses++;
        return;
    }
    if (*way != EMPTY) {
        c->keys[*way].is_resident = false;
        c->evictions++;
    }
    *way = key;
    c->keys[key].is_resident = true;
}

static int by_priority(const void *first, const void *second)
{
    const miss *a = first, *b = second;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

void ref_cache_fetch(ref_cache *c, const int64_t *keys, int64_t count)
{
    miss *misses = zeros(count, sizeof *misses);
    int64_t miss_count = 0;
    c->clock++;
    for (int64_t i = 0; i < count; i++) {
        if (keys[i] < 0)
            continue;
        ref_key *k = &c->keys[keys[i]];
        if (k->stamp < c->clock && k->is_resident)
            c->hits++;
        else if (k->stamp < c->clock)
            misses[miss_count++].key = keys[i];
        k->stamp = c->clock;
        k->lookups++;
    }
    c->misses += miss_count;

    for (int64_t i = 0; i < miss_count; i++)
        misses[i].priority = worth_of(c, misses[i].key);
    qsort(misses, (size_t)miss_count, sizeof *misses, by_priority);
    for (int64_t i = 0; i < miss_count; i++)
        insert(c, misses[i].key);
    free(misses);
}

static void add_holds(ref_cache *c, const int64_t *keys, int64_t count, int32_t holds)
{
    for (int64_t i = 0; i < count; i++)
        if (keys[i] >= 0)
            c->keys[keys[i]].holds += holds;
}

void ref_cache_hold(ref_cache *c, const int64_t *keys, int64_t count) { add_holds(c, keys, count, 1); }
void ref_cache_release(ref_cache *c, const int64_t *keys, int64_t count) { add_holds(c, keys, count, -1); }
