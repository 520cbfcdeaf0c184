/* A set-associative cache of rows on the device. A row's home is its place in its table.
 *
 * A fetch lists a batch's distinct rows, and finds or makes a slot for each. The batch is then held until its
 * ticket is released. Fetches run one after another, and so do uses: lookups, updates, releases and flushes.
 * A fetch may overlap a use, because of two rules:
 * - A fetch evicts no row that a held batch names.
 * - If a fetch gives a slot to a row that a held batch is using at home, the slot stays unfilled. The first
 *   use of the new batch adopts the row: it fills the slot, and points the older batches to the slot. */
#ifndef KERNI_GPU_EMBEDDING_CACHE_CACHE_CUH
#define KERNI_GPU_EMBEDDING_CACHE_CACHE_CUH

#include "gpu/embedding/cache/view.cuh"
#include "runtime/os.h"

namespace kerni
{

constexpr int WAYS = 32;     /* the slots of a set */
constexpr int MOST_HELD = 8; /* batches with tickets */
static_assert(WARP % WAYS == 0, "a group of lanes takes a set, a lane to a way");
constexpr int64_t EMPTY = -1;
constexpr int32_t NO_SLOT = -1;

/* The cache's memory on the device. A row's key is its number among the rows of all the cache's tables. Its
 * name is set * depth + tag, so that names sort by set. */
struct directory {
    divisor sets, depth;
    int64_t slot_bytes;
    char *slots;
    int64_t *names;   /* of each slot's row, or EMPTY */
    uint32_t *stamps; /* the clock at each slot's last fetch; a wrap can only spoil the choice of a victim */
    uint8_t *dirty;
    uint32_t *counts; /* of each name's lookups under LFU; NULL under LRU */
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

/* SETTLED needs no slot: the row is cached, or is not to be. MISSED_IN_USE is a miss that a held batch is
 * using at home. */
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

/* The host's record of a held batch. */
struct holder {
    int64_t ticket; /* 0 if the holder is free */
    bool is_adopted;
    bool may_defer;    /* whether its fetch may have left slots unfilled */
    cudaEvent_t ready; /* after its fetch */
    kerni_block memory;
    fetched_batch batch;
};

struct cache : kern_cache {
    kerni_mutex mutex; /* guards all the members below */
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

/* Takes the status of work that cannot be left half done. A failure marks the cache as broken, and becomes
 * KERN_DEVICE_ERROR. */
kern_status break_on_failure(cache *c, kern_status status);

/* Makes the context's stream wait for the fetches so far. */
kern_status follow_fetches(context *ctx, kern_cache *base);

/* ---- fetch.cu ---- */

/* Fetches a batch into a holder. Unless it `inserts`, a fetch only finds the rows that are cached, and
 * changes no slot and no statistic. The cache is unchanged if memory runs out. */
kern_status fetch(context *ctx, cache *c, const kerni_lookup_job &job, bool inserts, holder *into);

/* Gives `older` the slots that `newer` has for its rows. */
kern_status share_slots(context *ctx, const directory &d, const fetched_batch &older,
                        const fetched_batch &newer);

/* Points all of a batch's positions to their rows' homes. */
kern_status forget_slots(context *ctx, const directory &d, const fetched_batch &batch);

/* ---- move.cu ---- */

/* Writes back the rows that are `evicted`, by entry, and fills the slots of the entries that MISSED. */
kern_status exchange_rows(context *ctx, const directory &d, const fetched_batch &batch,
                          const int64_t *evicted);

/* Fills the slots of the entries that MISSED_IN_USE. */
kern_status fill_deferred(context *ctx, const directory &d, const fetched_batch &batch);

kern_status write_back_all(context *ctx, const directory &d);

} // namespace kerni

#endif
