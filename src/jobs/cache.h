/* The part of a row cache that is the same on any device: which tables it stands in front of. */
#ifndef KERNI_JOBS_CACHE_H
#define KERNI_JOBS_CACHE_H

#include "formulas/row_format.h"
#include "kern/cache.h"

/* A row's key is its number among the rows of all the cache's tables. */
typedef struct kerni_cached_table {
    kern_rows rows;
    int64_t row_bytes, first_key;
} kerni_cached_table;

/* Counts since the cache's creation, in the type that CUDA's atomics take. */
typedef struct kerni_cache_tallies {
    unsigned long long hits, misses, insertions, evictions;
} kerni_cache_tallies;

/* No field changes once the cache is created. */
struct kern_cache {
    int32_t device;
    int64_t number; /* among the caches that this process has made */
    int64_t key_count, table_count;
    kerni_cached_table *tables;
    const kerni_cached_table **by_address; /* the tables that have rows, sorted by address */
    int64_t address_count;                 /* the length of `by_address` */

    /* For logs. After a logged fetch the device copies its tallies to `seen`, on the host, without waiting.
     */
    int64_t slots, table_bytes;
    int64_t free_bytes; /* on the device, before the cache took its share */
    kerni_cache_tallies *seen;
};

/* The address after a table's last byte. The table must have rows. */
static inline uintptr_t kerni_end_of_rows(const kern_rows *rows)
{
    return (uintptr_t)kerni_row(rows, rows->count - 1) +
           (uintptr_t)kerni_layout(rows->format, rows->dim).bytes;
}

/* A table of the cache that overlaps `rows`, or NULL. */
static inline const kerni_cached_table *kerni_cached_table_at(const kern_cache *cache, const kern_rows *rows)
{
    if (rows->count == 0 || cache->address_count == 0)
        return NULL;
    const uintptr_t end = kerni_end_of_rows(rows);
    /* A binary search for the last table that starts before `end`. */
    const kerni_cached_table **last = cache->by_address;
    for (int64_t count = cache->address_count; count > 1; count -= count / 2)
        if ((uintptr_t)last[count / 2]->rows.data < end)
            last += count / 2;
    const kern_rows *found = &(*last)->rows;
    return (uintptr_t)found->data < end && kerni_end_of_rows(found) > (uintptr_t)rows->data ? *last : NULL;
}

#endif
