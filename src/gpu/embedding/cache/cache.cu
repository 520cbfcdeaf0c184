/* Sizing, creating and destroying a cache. */
#include "gpu/embedding/cache/cache.cuh"

#include "gpu/operations.cuh"
#include "gpu/streams.cuh"

#include <initializer_list>
#include <stdlib.h>

namespace kerni
{
namespace
{

constexpr int64_t SLOT_ALIGNMENT = VECTOR_BYTES;
constexpr int64_t BYTES_BESIDE_ROW =
    sizeof *directory::names + sizeof *directory::stamps + sizeof *directory::dirty;

/* A ticket holds the cache's number above a count of its fetches. */
constexpr int CACHE_NUMBER_BITS = 20, FETCH_COUNT_BITS = 42;

/* Refuses rows whose first or last byte the device cannot reach at the host's address. */
kern_status check_reach(const context *ctx, const kern_rows &rows)
{
    if (rows.count == 0)
        return KERN_OK;
    const char *first = kerni_row(&rows, 0);
    for (const char *byte : {first, first + (kerni_end_of_rows(&rows) - (uintptr_t)first - 1)}) {
        cudaPointerAttributes found;
        KERNI_TRY(check(cudaPointerGetAttributes(&found, byte), "looking at a table"));
        KERNI_REQUIRE(found.type == cudaMemoryTypeUnregistered ? ctx->reads_pageable
                                                               : found.devicePointer == byte,
                      "data is not memory that the device can reach: use kern_alloc_host()");
    }
    return KERN_OK;
}

kern_status choose_shape(const kern_cache &draft, const kern_cache_options &options, directory *d)
{
    for (int64_t t = 0; t < draft.table_count; t++)
        d->slot_bytes = kerni_max(d->slot_bytes, kerni_round_up(draft.tables[t].row_bytes, SLOT_ALIGNMENT));
    const int64_t set_bytes = kerni_capped_product(WAYS, d->slot_bytes + BYTES_BESIDE_ROW);
    KERNI_REQUIRE(options.bytes == 0 || options.bytes >= set_bytes,
                  "options->bytes is %" PRId64 ", but one set of %d slots takes %" PRId64, options.bytes,
                  WAYS, set_bytes);
    const int64_t wanted = options.bytes ? options.bytes / set_bytes
                                         : (int64_t)ceil(options.share * (double)draft.key_count / WAYS);
    d->sets = divisor(kerni_min(wanted, kerni_divide_up(draft.key_count, WAYS)));
    d->depth = divisor(kerni_divide_up(draft.key_count, d->sets.value));
    if (d->slot_count() > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED, "a cache has under 2^31 slots, but options ask for %" PRId64,
                          d->slot_count());
    return KERN_OK;
}

template <typename Visit> kern_status each_event(cache *c, Visit visit)
{
    for (cudaEvent_t *event : {&c->fetched, &c->used, &c->settled})
        KERNI_TRY(visit(event));
    for (holder &h : c->holders)
        KERNI_TRY(visit(&h.ready));
    return KERN_OK;
}

kern_status prepare_for_logs(context *ctx, cache *c)
{
    void *seen;
    KERNI_TRY(kern_alloc_host(ctx, sizeof *c->seen, &seen));
    c->seen = static_cast<kerni_cache_tallies *>(memset(seen, 0, sizeof *c->seen));
    size_t free_bytes, all_bytes;
    KERNI_TRY(check(cudaMemGetInfo(&free_bytes, &all_bytes), "asking about free memory"));
    c->free_bytes = (int64_t)free_bytes;
    c->slots = c->on_device.slot_count();
    return KERN_OK;
}

/* Allocates and clears a new cache. It waits, so that any stream finds the cache ready. */
kern_status start(context *ctx, cache *c, kern_cache_policy policy)
{
    directory &d = c->on_device;
    d.table_count = c->table_count;
    KERNI_TRY(prepare_for_logs(ctx, c));
    KERNI_TRY(each_event(c, [](cudaEvent_t *event) {
        return check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "creating an event");
    }));
    KERNI_TRY(lay_out(ctx, &c->memory, [&](kerni_arena *a) {
        take(a, kerni_capped_product(d.slot_count(), d.slot_bytes), &d.slots);
        take(a, d.table_count, &d.tables);
        take(a, d.slot_count(), &d.names);
        take(a, d.slot_count(), &d.stamps);
        take(a, d.slot_count(), &d.dirty);
        take(a, 1, &d.totals);
        if (policy == KERN_CACHE_LFU)
            take(a, d.no_name(), &d.counts);
    }));
    KERNI_TRY(fill_bytes(ctx, d.totals, 0, sizeof *d.totals));
    KERNI_TRY(fill_bytes(ctx, d.counts, 0, d.counts ? d.no_name() * int64_t{sizeof *d.counts} : 0));
    KERNI_TRY(kern_copy(ctx, c->tables, d.tables, d.table_count * int64_t{sizeof *d.tables}));
    KERNI_TRY(cache_invalidate(ctx, c));
    return wait_for_stream(ctx);
}

void dispose(context *ctx, cache *c)
{
    kern_free(ctx, c->memory.data);
    kern_free(ctx, c->seen);
    for (const holder &h : c->holders)
        kern_free(ctx, h.memory.data);
    each_event(c, [](const cudaEvent_t *event) {
        ignore(*event ? cudaEventDestroy(*event) : cudaSuccess);
        return KERN_OK;
    });
    free(c);
}

} // namespace

kern_status cache_create(context *ctx, const kern_cache *draft, const kern_cache_options *options,
                         kern_cache **made)
{
    directory shape = {};
    KERNI_TRY(choose_shape(*draft, *options, &shape));
    for (int64_t t = 0; t < draft->table_count; t++)
        KERNI_TRY_AS(check_reach(ctx, draft->tables[t].rows), "tables[%" PRId64 "].", t);
    auto *c = static_cast<cache *>(malloc(sizeof(cache)));
    if (!c)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a cache");
    *c = {*draft};
    c->on_device = shape;
    c->ticket_base = c->last_ticket = draft->number % (1 << CACHE_NUMBER_BITS) << FETCH_COUNT_BITS;
    const kern_status status = start(ctx, c, options->policy);
    if (status == KERN_OK)
        *made = c;
    else
        dispose(ctx, c);
    return status;
}

kern_status cache_destroy(context *ctx, kern_cache *base)
{
    kern_status status = cache_flush(ctx, base);
    if (status == KERN_UNSUPPORTED)
        return status;
    if (status == KERN_OK)
        status = wait_for_stream(ctx);
    dispose(ctx, static_cast<cache *>(base));
    if (status == KERN_OK)
        return KERN_OK;
    kerni_prefix_error("the cache is freed, and updates in it may be lost: ");
    return KERN_DEVICE_ERROR;
}

kern_status cache_describe(context *ctx, kern_cache *base, kern_cache_info *info)
{
    const directory &d = static_cast<cache *>(base)->on_device;
    kerni_cache_tallies totals;
    KERNI_TRY(follow_fetches(ctx, base));
    KERNI_TRY(kern_copy(ctx, d.totals, &totals, sizeof totals));
    KERNI_TRY(wait_for_stream(ctx));
    *info = {.size = sizeof *info,
             .slots = d.slot_count(),
             .bytes = d.slot_count() * (d.slot_bytes + BYTES_BESIDE_ROW) +
                      (d.counts ? d.no_name() * int64_t{sizeof *d.counts} : 0),
             .hits = (int64_t)totals.hits,
             .misses = (int64_t)totals.misses,
             .conflict_misses = (int64_t)(totals.misses - totals.insertions),
             .evictions = (int64_t)totals.evictions};
    return KERN_OK;
}

} // namespace kerni
