/* Where an id lives in a kern_slot_map, and which slot a new one takes. */
#ifndef KERNI_FORMULAS_SLOTS_H
#define KERNI_FORMULAS_SLOTS_H

#include "kern/ids.h"
#include "runtime/base.h"

/* Under HIP this is by_value() of gpu/platform.cuh. */
#ifndef KERNI_BY_VALUE
#define KERNI_BY_VALUE(x) (x)
#endif

enum { KERNI_FREE_SLOT = -1, KERNI_NO_SLOT = -1 };

KERNI_INLINE uint64_t kerni_rotate_left(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

KERNI_INLINE uint64_t kerni_avalanche(uint64_t x)
{
    x = (x ^ x >> 33) * UINT64_C(0xff51afd7ed558ccd);
    x = (x ^ x >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return x ^ x >> 33;
}

/* Austin Appleby's MurmurHash3_x64_128 with a seed of 0, of 16 bytes: the id and then zeros. The result is
 * the exclusive or of its two halves. Saved maps depend on every bit of it. */
KERNI_INLINE uint64_t kerni_hash_id(int64_t id)
{
    enum { BYTES = 16 };
    const uint64_t mixed =
        kerni_rotate_left((uint64_t)id * UINT64_C(0x87c37b91114253d5), 31) * UINT64_C(0x4cf5ad432745937f);
    const uint64_t first = 5 * kerni_rotate_left(mixed, 27) + 0x52dce729, second = 5 * first + 0x38495ab5;
    const uint64_t sum = (first ^ BYTES) + (second ^ BYTES);
    const uint64_t low = kerni_avalanche(sum), high = kerni_avalanche(sum + (second ^ BYTES));
    return (low + high) ^ (low + 2 * high);
}

/* The slots that one id tries, in order: `ahead` from `home` on, and then `wrapped` from `start` on. */
typedef struct kerni_search {
    int64_t home, ahead, start, wrapped;
} kerni_search;

KERNI_INLINE int64_t kerni_bucket_start(const kern_raw_ids *batch, int64_t i)
{
    return batch->bucket_starts ? batch->bucket_starts[i] : 0;
}

/* The slots of an id's bucket that are not reserved. */
KERNI_INLINE int64_t kerni_open_slots(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i)
{
    return (batch->bucket_sizes ? batch->bucket_sizes[i] : KERNI_BY_VALUE(map->count)) - map->reserved_slots;
}

KERNI_INLINE int64_t kerni_home_slot(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i,
                                     uint64_t hash)
{
    return kerni_bucket_start(batch, i) + (int64_t)(hash % (uint64_t)kerni_open_slots(map, batch, i));
}

KERNI_INLINE kerni_search kerni_search_from(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i,
                                            int64_t home)
{
    const int64_t start = kerni_bucket_start(batch, i), open = kerni_open_slots(map, batch, i);
    const int64_t probes = kerni_min(map->max_probes, open), ahead = kerni_min(probes, start + open - home);
    return (kerni_search){.home = home, .ahead = ahead, .start = start, .wrapped = probes - ahead};
}

KERNI_INLINE kerni_search kerni_search_of(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i)
{
    return kerni_search_from(map, batch, i, kerni_home_slot(map, batch, i, kerni_hash_id(batch->ids[i])));
}

KERNI_INLINE int64_t kerni_probed_slot(const kerni_search *s, int64_t probe)
{
    return probe < s->ahead ? s->home + probe : s->start + probe - s->ahead;
}

/* What the output has for an id that has no slot. */
KERNI_INLINE int64_t kerni_missing_slot(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i)
{
    if (map->missing == KERN_MISSING_SKIP && (!batch->admitted || batch->admitted[i]))
        return KERNI_NO_SLOT;
    const uint64_t hash = kerni_hash_id(batch->ids[i]);
    if (map->reserved_slots == 0)
        return kerni_home_slot(map, batch, i, hash);
    return kerni_bucket_start(batch, i) + kerni_open_slots(map, batch, i) +
           (int64_t)(hash % (uint64_t)map->reserved_slots);
}

KERNI_INLINE bool kerni_may_insert(const kern_raw_ids *batch, int64_t i)
{
    return batch->ids[i] != KERNI_FREE_SLOT && (!batch->admitted || batch->admitted[i]);
}

/* The slot for an id that the map lacked when the call began: the one that a repeat of it has taken since, or
 * the one that it takes now, or KERNI_NO_SLOT. No insertion passes a free slot, so this search ends at one.
 */
KERNI_INLINE int64_t kerni_choose_slot(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i,
                                       const kerni_search *s)
{
    const int64_t id = batch->ids[i];
    int64_t expired = KERNI_NO_SLOT, limit = map->scores ? kerni_min(batch->threshold, batch->scores[i]) : 0;
    for (int64_t probe = 0; probe < s->ahead + s->wrapped; probe++) {
        const int64_t slot = kerni_probed_slot(s, probe), held = map->ids[slot];
        if (held == id)
            return slot;
        if (held == KERNI_FREE_SLOT)
            return map->eviction == KERN_EVICT_FIRST && expired != KERNI_NO_SLOT ? expired : slot;
        if (map->scores && map->scores[slot] < limit) {
            expired = slot;
            limit = map->eviction == KERN_EVICT_LOWEST ? map->scores[slot] : INT64_MIN;
        }
    }
    return expired;
}

#endif
