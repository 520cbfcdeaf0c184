/* A row cache.
 *
 * A fetch lists a batch's distinct rows, and finds or makes a slot for each. Fetches run one after another,
 * and so do uses: lookups, updates, releases and flushes. A fetch may overlap a use, because of two rules:
 * - It evicts no row that a held batch names.
 * - If it gives a slot to a row that a held batch is using at home, it leaves that slot unfilled. The first
 * use of the new batch adopts the row: it fills the slot, and points the older batches to it. */
#ifndef KERNI_GPU_EMBEDDING_CACHE_CACHE_CUH
#define KERNI_GPU_EMBEDDING_CACHE_CACHE_CUH

#include "gpu/embedding/cache/view.cuh"
#include "runtime/os.h"

namespace kerni
{

constexpr int WAYS = 32, MOST_HELD = 8;
static_assert(WARP % WAYS == 0, "a group of lanes takes a set, a lane to a way");
constexpr int64_t EMPTY = -1;
constexpr int32_t NO_SLOT = -1;

/* The cache's memory on the device. A row goes by a name, set * depth + tag, so names sort by set. */
struct directory {
    divisor sets, depth;
    int64_t slot_bytes;
    char *slots;
    int64_t *names; /* of each slot's row, or EMPTY */
    uint32_t
        *stamps; /* when it was last fetched. The clock wraps, which can spoil only the choice of a victim. */
    uint8_t *dirty;
    uint32_t *counts; /* LFU's, for each name; or NULL */
    kerni_cache_tallies *totals;
    kerni_cached_table *tables;
    int64_t table_count;

    __host__ __device__ int64_t slot_count() const { return sets.value * WAYS; }
    __host__ __device__ int64_t no_name() const { return sets.value * depth.value; }
    __device__ char *slot(int64_t number) const { return slots + number * slot_bytes; }

    /* Keys are dealt to the sets in rounds, each starting at a random set. So the sets are equally loaded,
     * neighbours do not collide, and no stride of keys collides more than by chance. */
    __device__ int64_t first_set(int64_t tag) const
    {
        return (int64_t)((kerni_random(0, (uint64_t)tag) >> 32) * (uint64_t)sets.value >> 32);
    }
    __device__ int64_t name_of(int64_t key) const
    {
        const int64_t tag = sets.quotient(key);
        return sets.remainder(key + first_set(tag)) * depth.value + tag;
    }
    __device__ int64_t key_of(int64_t name) const
    {
        const int64_t tag = depth.remainder(name);
        return tag * sets.value + sets.remainder(depth.quotient(name) + sets.value - first_set(tag));
    }
};

/* A batch's distinct names, in ascending order: its entries. The last may be no_name(). */
struct name_list {
    int64_t *names;
    int32_t *count;

    /* The entry that has this name, or -1. */
    __device__ int64_t find(int64_t name) const
    {
        const int64_t entry = last_at_most(*count, name, [&](int64_t i) { return names[i]; });
        return names[entry] == name ? entry : -1;
    }
};

enum entry_state : uint8_t { SETTLED, MISSED, MISSED_IN_USE };

/* What a fetch leaves on the device. Every array has room for `n`. */
struct fetched_batch : name_list {
    int64_t n;
    int32_t *slots; /* of each entry, or NO_SLOT */
    entry_state *states;
    int32_t *entries; /* of each position */
    row_place *places;
    int32_t *inserted, *inserted_count; /* the entries that were given a slot, in any order */
    sorted_lookups sorted;              /* by name */
    bool has_only_cached_tables;        /* so that every row has a name */
};

struct holder {
    int64_t ticket; /* 0 if it is free */
    bool is_adopted, may_defer;
    cudaEvent_t ready;
    kerni_block memory;
    fetched_batch batch;
};

struct cache : kern_cache {
    kerni_mutex mutex; /* for all that follows */
    directory on_device;
    kerni_block memory;
    int64_t ticket_base, last_ticket; /* the base tells its tickets from those of other caches */
    uint32_t clock;
    bool is_broken;
    holder holders[MOST_HELD + 1]; /* one is left for a call without a ticket */

    /* After the latest fetch, the latest use, and the latest use that no fetch may overlap. */
    cudaEvent_t fetched, used, settled;
};

/* ---- order.cu ---- */

/* Marks the cache as broken unless all is well. It is for work that cannot be left half done. */
kern_status break_unless(cache *c, kern_status status);

/* Makes the context's stream wait for the fetches so far. */
kern_status follow_fetches(context *ctx, kern_cache *base);

/* ---- fetch.cu ---- */

/* Unless it `counts`, a fetch only finds the rows that are there. The cache is unchanged if memory runs
 * out. */
kern_status fetch(context *ctx, cache *c, const kerni_lookup_job &job, bool counts, holder *into);

/* Gives `older` the slots that `newer` has for its rows. */
kern_status follow(context *ctx, const directory &d, const fetched_batch &older, const fetched_batch &newer);

/* Sends all of a batch's positions home. */
kern_status forget_slots(context *ctx, const directory &d, const fetched_batch &batch);

/* ---- move.cu ---- */

/* Writes back the rows that are `evicted`, by entry, and fills the slots of the entries that MISSED. */
kern_status exchange_rows(context *ctx, const directory &d, const fetched_batch &batch,
                          const int64_t *evicted);

/* Fills the slots of those that MISSED_IN_USE. */
kern_status fill_deferred(context *ctx, const directory &d, const fetched_batch &batch);

kern_status write_back_all(context *ctx, const directory &d);

} // namespace kerni

#endif
