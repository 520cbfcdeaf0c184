/* A plain model of the row cache's policies. It follows keys alone, and needs nothing but libc.
 *
 * A row's key is its number plus the row counts of the tables before its own. A batch is an array of keys in
 * any order, with repeats; negative ones are ignored. */
#ifndef TESTS_REFERENCE_CACHE_H
#define TESTS_REFERENCE_CACHE_H

#include <stdbool.h>
#include <stdint.h>

enum { REF_WAYS = 32 };

typedef enum ref_policy { REF_LRU, REF_LFU } ref_policy;

typedef struct ref_cache {
    ref_policy policy;
    int64_t sets;
    int64_t hits, misses, conflict_misses, evictions;

    int64_t clock;
    int64_t (*ways)[REF_WAYS]; /* each set's keys, and -1 in an empty way */
    struct ref_key *keys;
} ref_cache;

/* The bytes of a set; and how many sets a cache has for a share of `rows`, or for `bytes`. The widest row
 * takes `row_bytes`. */
int64_t ref_set_bytes(int64_t row_bytes);
int64_t ref_sets_for_share(int64_t rows, double share);
int64_t ref_sets_for_bytes(int64_t rows, int64_t bytes, int64_t row_bytes);

/* An empty cache for the keys below `rows`. The model aborts if it runs out of memory. */
ref_cache ref_cache_create(ref_policy policy, int64_t rows, int64_t sets);
void ref_cache_destroy(ref_cache *c);

/* Looks a batch up and inserts its misses, as a prefetch does, or a forward without a ticket. */
void ref_cache_fetch(ref_cache *c, const int64_t *keys, int64_t count);

/* No key of a batch is evicted between these two calls. A prefetch is a fetch and a hold. */
void ref_cache_hold(ref_cache *c, const int64_t *keys, int64_t count);
void ref_cache_release(ref_cache *c, const int64_t *keys, int64_t count);

void ref_cache_invalidate(ref_cache *c);

bool ref_cache_has(const ref_cache *c, int64_t key);

#endif
