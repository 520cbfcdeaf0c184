/** @file
 *  A cache on the GPU for the rows of tables that live in host memory. See docs/embedding.md.
 *
 *  Set `cache` in a kern_table, and the calls of embedding.h and table_set.h go through it. Their results
 *  keep their bits. An updated row reaches its table when it is evicted or flushed. Optimizer state is not
 *  cached. Any other access to the tables, by kern too, needs kern_cache_flush() before it; one that writes
 *  also needs kern_cache_invalidate() after it.
 *
 *  Until it is destroyed, a cache serves any context of its device, from any thread, and orders their
 *  streams. A prefetch may overlap the calls that use other batches' tickets; all else runs in the order of
 *  the calls. No call on a cache can be captured in a CUDA graph; that is KERN_UNSUPPORTED.
 */
#ifndef KERN_CACHE_H
#define KERN_CACHE_H

#include "embedding.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Which row of a full set gives way to a new one. */
typedef enum kern_cache_policy {
    KERN_CACHE_LRU = 0, /**< The one that has gone unused for the most batches. */
    /** The one with the fewest lookups ever, unless the new one has fewer. This takes about 4 more bytes on
     *  the device for each row of the tables. */
    KERN_CACHE_LFU = 1
} kern_cache_policy;

/** A cache is made of sets of 32 slots, and has no more sets than its tables can fill. A slot takes the bytes
 *  of the widest row, rounded up to 16, and 13 more. Give `bytes` or `share`, not both. */
typedef struct kern_cache_options {
    size_t size;
    int64_t bytes; /**< The most that the slots may take: enough for one set, at least. */
    double share;  /**< Slots for this share of all rows, at most 1, rounded up to whole sets. 0 is 0.2. */
    kern_cache_policy policy;
    int32_t reserved; /**< 0 */
} kern_cache_options;

/** Creates an empty cache, of under 2^31 slots, for tables of any formats that do not overlap. A CPU context
 *  gets KERN_UNSUPPORTED.
 *
 *  @param tables  In memory that the device can reach: from kern_alloc_host(), or the caller's pinned or
 *                 managed memory. It must outlive the cache, and is written only where rows were updated.
 *  @param options NULL for the defaults.
 *  @param cache   Receives the cache; untouched on failure.
 */
KERN_API kern_status kern_cache_create(kern_context *ctx, const kern_rows *tables, int64_t table_count,
                                       const kern_cache_options *options, kern_cache **cache);

/** Flushes the cache, waits, and frees it. KERN_DEVICE_ERROR means that it is freed and that updates may be
 *  lost; after any other failure it is as it was. NULL is ignored. */
KERN_API kern_status kern_cache_destroy(kern_context *ctx, kern_cache *cache);

/** Brings a batch's rows into the cache ahead of their use, and holds them there until kern_cache_release().
 *  A row for which its set has no room is used where it lives. To overlap other work, give this call a
 *  context of its own, on another stream.
 *
 *  A cache holds up to 8 batches, each of under 2^31 - 1 indices. Bad indices and offsets are left for the
 *  forward to report. If no table has a cache, on the CPU too, nothing is done and the ticket is 0.
 *
 *  Prefetching is optional: a forward without a ticket fetches its own rows, and holds none afterwards.
 *
 *  @param bags   Its `ticket` is ignored.
 *  @param ticket Receives, on the host, the `ticket` for any number of forward and backward calls with these
 *                tables and bags. If one of them finds another row at some position, that is
 *                KERN_OUT_OF_RANGE.
 */
KERN_API kern_status kern_cache_prefetch(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                         const kern_bags *bags, int64_t *ticket);

/** Lets the batch's rows be evicted once the calls made so far are done with them. Batches may be released in
 *  any order. Using the ticket afterwards, here too, is KERN_INVALID_ARGUMENT. The ticket 0 is ignored. */
KERN_API kern_status kern_cache_release(kern_context *ctx, kern_cache *cache, int64_t ticket);

/** Writes every updated row to its table, and keeps it cached. After kern_synchronize() the cache is idle,
 *  and the host may read and write the tables. NULL is ignored, here and in the next. */
KERN_API kern_status kern_cache_flush(kern_context *ctx, kern_cache *cache);

/** Forgets every row, so that what the caller wrote to the tables is seen. Updates since the last flush that
 *  are still in the cache are dropped. Tickets stay valid, and the counters keep their values, LFU's too. */
KERN_API kern_status kern_cache_invalidate(kern_context *ctx, kern_cache *cache);

/** The counters run from the cache's creation. Each prefetch, and each forward without a ticket, counts every
 *  distinct row that it names in a cached table once, as a hit or a miss. */
typedef struct kern_cache_info {
    size_t size;
    int64_t slots;
    int64_t bytes; /**< On the device, of the slots and of LFU's counters, without any batch's scratch. */
    int64_t hits, misses;
    int64_t conflict_misses; /**< The misses that got no slot. */
    int64_t evictions;       /**< The misses that took the slot of another row. */
} kern_cache_info;

/** Waits for the context and for the cache's prefetches, and fills in `info`, whose `size` the caller
 *  sets. */
KERN_API kern_status kern_cache_describe(kern_context *ctx, kern_cache *cache, kern_cache_info *info);

#ifdef __cplusplus
}
#endif

#endif
