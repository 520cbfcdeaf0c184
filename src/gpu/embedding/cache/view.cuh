/* All that the embedding kernels know of a cache. The kernels that look for rows take a cache_view as their
 * last argument, and never read it unless they are compiled as CACHED. */
#ifndef KERNI_GPU_EMBEDDING_CACHE_VIEW_CUH
#define KERNI_GPU_EMBEDDING_CACHE_VIEW_CUH

#include "gpu/embedding/batch.cuh"
#include "gpu/embedding/lookup_sort.cuh"

namespace kerni
{

/* Where the row that a position names is. The fetch decides that once for the batch. */
struct alignas(16) row_place {
    const char *home; /* in its table; NULL for no row */
    char *address;    /* a slot, or the home again */
};

struct cache_view {
    const row_place *places; /* of each position */
    const char *slots;
    int64_t slot_bytes;
    uint8_t *dirty; /* NULL unless the call updates */

    /* The batch as the fetch sorted it, in which the lookups of each row are together. Its `words` are NULL
     * if some table is not cached. */
    sorted_lookups sorted;
};

struct found_row {
    int64_t number;
    const char *address; /* NULL for no row */
};

/* row_at(), with the row's address. An index that has changed since its prefetch counts as bad. */
template <bool CACHED>
DEVICE found_row find_row(const batch &b, const cache_view &cache, const kern_table *table, int64_t position,
                          bool reports)
{
    const row_place known = CACHED ? cache.places[position] : row_place{}; /* in flight with the index */
    const int64_t row = row_at(b, table, position, reports);
    const char *home = row < 0 ? nullptr : kerni_row(&table->rows, row);
    if (!CACHED || known.home == home)
        return {row, CACHED ? known.address : home};
    if (reports)
        note_bad(b.faults, BAD_INDEX, position);
    return {};
}

DEVICE void mark_updated(const cache_view &cache, const row_place &place)
{
    if (cache.dirty && place.address != place.home)
        cache.dirty[(place.address - cache.slots) / cache.slot_bytes] = 1;
}

/* Calls `work`, which enqueues kernels, with the job's rows in place; or directly if the job has no cache.
 * Without a ticket, only a forward brings rows into the cache. */
using cached_work = kern_status(context *ctx, const void *whole_job, const cache_view &view);
kern_status through_cache(context *ctx, const kerni_lookup_job &job, bool is_forward, cached_work *work,
                          const void *whole_job);

} // namespace kerni

#endif
