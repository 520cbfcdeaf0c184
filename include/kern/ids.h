/** @file
 *  Preparing ids for a lookup: removing repeats, and giving raw ids rows of their own. See docs/sparse.md.
 */
#ifndef KERN_IDS_H
#define KERN_IDS_H

#include "sparse.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Unique indices ---- */

typedef struct kern_unique_options {
    size_t size;
    /** In host memory: how many consecutive features each group has, such as those that share a table. They
     *  add up to `src->features`. With NULL each feature is a group. */
    const int64_t *group_sizes;
    int64_t group_count;
    int64_t *needed; /**< If not NULL, receives the number of values in `dst`. */
} kern_unique_options;

/** Lists the distinct indices of each group of features, in ascending order. They are spread evenly over the
 *  group's segments of `dst`, and the first segments take the remainder. So `dst` suits only a lookup without
 *  pooling. Bad bounds and too little room are reported as in sparse.h.
 *
 *  @param src     Of I32 or I64 indices, with a `dim` of 1. With I32, or on CUDA, there must be under 2^31 of
 *                 them. Its `weights` are ignored.
 *  @param dst     With the `features`, `batch` and `type` of `src`, and no `weights`. `src->count` is always
 *                 enough room.
 *  @param inverse Receives the place in `dst` of each of the `src->count` indices, or -1 if it is in no
 *                 segment. It has the indices' type.
 *  @param options NULL for the defaults.
 */
KERN_API kern_status kern_jagged_unique(kern_context *ctx, const kern_jagged *src, const kern_jagged *dst,
                                        void *inverse, const kern_unique_options *options);

/* ---- Slots for raw ids ---- */

/** Which slot of its search a new id takes. */
typedef enum kern_eviction {
    KERN_EVICT_FIRST = 0, /**< The first that is free or has expired. */
    KERN_EVICT_LOWEST = 1 /**< The first that is free, or else the first expired one with the lowest score. */
} kern_eviction;

/** What an id without a slot gets. */
typedef enum kern_missing_ids {
    /** A slot that it shares, which its hash picks: among its bucket's reserved slots, if there are any. */
    KERN_MISSING_SHARE = 0,
    KERN_MISSING_SKIP = 1 /**< -1, which a lookup skips. */
} kern_missing_ids;

/** A hash table in the caller's memory, whose slots stand for the rows of an embedding table. An id's search
 *  starts at the slot that its hash picks, and goes on through the next ones, wrapping around its bucket.
 *  The hash and the search are those of FBGEMM's zero-collision hashing, so each reads the other's maps. */
typedef struct kern_slot_map {
    size_t size;
    int64_t *ids;    /**< The id in each slot, or -1 if it is free. So the id -1 is never inserted. */
    int32_t *scores; /**< The highest score that each slot has seen, from -1. With NULL nothing is evicted. */
    int64_t count;   /**< The slots: at least 1. */
    int64_t max_probes;     /**< The most slots that a search tries. 0 is 128. */
    int64_t reserved_slots; /**< So many at the end of each bucket are only ever shared. */
    kern_eviction eviction;
    kern_missing_ids missing;
} kern_slot_map;

/** A batch of ids. Each array has `count` entries. */
typedef struct kern_raw_ids {
    size_t size;
    const int64_t *ids;
    int64_t count;
    /** The bucket, a range of slots, that confines each id. If both are NULL, it is the whole map. A bucket
     *  that leaves the map, or has only reserved slots, is KERN_OUT_OF_RANGE, and changes nothing. */
    const int64_t *bucket_starts, *bucket_sizes;

    /* Only kern_slots_insert() uses the rest. */

    /** Needed if the map has scores: for example, the time until which each id is to be kept. */
    const int32_t *scores;
    /** A slot has expired, for a new id, if its score is below both this and the id's score. */
    int64_t threshold;
    /** If not NULL, an id with a 0 here is not inserted. Without a slot it always shares one. */
    const uint8_t *admitted;
} kern_raw_ids;

/** Writes each id's slot to `slots`. It only reads the map, and never its scores. */
KERN_API kern_status kern_slots_find(kern_context *ctx, const kern_slot_map *map, const kern_raw_ids *batch,
                                     int64_t *slots);

/** Inserts the ids that the map lacks, as far as there is room. The result is that of these steps, on every
 *  device and number of threads:
 *  1. Each id that is in the map raises its slot's score to its own.
 *  2. One after another, each other id takes a slot, unless a repeat of it has, and raises its score.
 *  3. `slots` is written as by kern_slots_find().
 *
 *  @param evicted If not NULL, receives for each id the slot that it took from another id, or -1. The rows of
 *                 those slots are due to be drawn anew.
 */
KERN_API kern_status kern_slots_insert(kern_context *ctx, const kern_slot_map *map, const kern_raw_ids *batch,
                                       int64_t *slots, int64_t *evicted);

#ifdef __cplusplus
}
#endif

#endif
