/* The calls that use a cache: their tickets, and the events that order their streams. */
#include "gpu/embedding/cache/cache.cuh"
#include "gpu/operations.cuh"

namespace kerni
{

kern_status break_on_failure(cache *c, kern_status status)
{
    c->is_broken |= status != KERN_OK;
    return status == KERN_OK ? KERN_OK : KERN_DEVICE_ERROR;
}

namespace
{

/* Runs `call(c)` while no other thread can. */
template <typename Call> kern_status in_turn(context *ctx, kern_cache *base, Call call)
{
    /* A replay would not know which batches are held. */
    if (is_captured(ctx->stream))
        return KERNI_FAIL(KERN_UNSUPPORTED, "a call on a cache cannot be captured in a graph");
    auto *c = static_cast<cache *>(base);
    kerni_mutex_lock(&c->mutex);
    const kern_status status =
        c->is_broken
            ? KERNI_FAIL(KERN_DEVICE_ERROR, "the cache is unusable, since the GPU failed in an earlier call")
            : call(c);
    kerni_mutex_unlock(&c->mutex);
    return status;
}

kern_status wait_for(context *ctx, cudaEvent_t event)
{
    return check(cudaStreamWaitEvent(ctx->stream, event, 0), "ordering the cache's streams");
}

kern_status signal(context *ctx, cache *c, cudaEvent_t event)
{
    return break_on_failure(c, check(cudaEventRecord(event, ctx->stream), "ordering the cache's streams"));
}

/* The holder of the lowest ticket that is at least `ticket`, or NULL. */
holder *holder_from(cache *c, int64_t ticket)
{
    holder *first = nullptr;
    for (holder &h : c->holders)
        if (h.ticket && h.ticket >= ticket && (!first || h.ticket < first->ticket))
            first = &h;
    return first;
}

kern_status find_ticket(cache *c, const char *name, int64_t ticket, holder **found)
{
    *found = holder_from(c, ticket);
    KERNI_REQUIRE(*found && (*found)->ticket == ticket, "%s %" PRId64 " %s", name, ticket,
                  ticket > c->ticket_base && ticket <= c->last_ticket
                      ? "was released, so its rows may have left the cache"
                      : "is not one that this cache gave");
    return KERN_OK;
}

/* Fetches a batch, and gives it a ticket. The caller ensures that a holder is free. */
kern_status hold(context *ctx, cache *c, const kerni_lookup_job &job, bool inserts, holder **held)
{
    holder *h = c->holders;
    while (h->ticket)
        h++;
    KERNI_TRY(wait_for(ctx, c->fetched));
    KERNI_TRY(wait_for(ctx, c->settled));
    const kern_status status = fetch(ctx, c, job, inserts, h);
    if (ctx->open_log) /* a failure only leaves the log with older tallies */
        ignore(
            cudaMemcpyAsync(c->seen, c->on_device.totals, sizeof *c->seen, cudaMemcpyDefault, ctx->stream));
    KERNI_TRY(signal(ctx, c, c->fetched)); /* even a fetch that failed may have enqueued work */
    KERNI_TRY(status);
    KERNI_TRY(signal(ctx, c, h->ready));
    h->ticket = ++c->last_ticket;
    h->is_adopted = false;
    *held = h;
    return KERN_OK;
}

/* Waits for a batch's fetch, and fills the slots that the fetch left unfilled: see cache.cuh. */
kern_status adopt(context *ctx, cache *c, holder *h)
{
    KERNI_TRY(wait_for(ctx, h->ready));
    h->is_adopted = true;
    if (!h->may_defer)
        return KERN_OK;
    KERNI_TRY(fill_deferred(ctx, c->on_device, h->batch));
    for (const holder &older : c->holders)
        if (older.ticket && older.ticket < h->ticket)
            KERNI_TRY(share_slots(ctx, c->on_device, older.batch, h->batch));
    return KERN_OK;
}

/* Runs `work()` as a use of the batches up to `ticket`. A batch may have hit a slot that an earlier batch has
 * yet to fill, so batches are adopted in order. */
template <typename Work> kern_status use(context *ctx, cache *c, int64_t ticket, Work work)
{
    KERNI_TRY(break_on_failure(c, wait_for(ctx, c->used)));
    for (holder *h = holder_from(c, 1); h && h->ticket <= ticket; h = holder_from(c, h->ticket + 1))
        if (!h->is_adopted)
            KERNI_TRY(break_on_failure(c, adopt(ctx, c, h)));
    const kern_status status = work();
    KERNI_TRY(signal(ctx, c, c->used));
    return status;
}

/* Frees a holder at the end of a use. Later fetches may evict its rows, so they must wait for that use. */
kern_status let_go(context *ctx, cache *c, holder *h)
{
    h->ticket = 0;
    return signal(ctx, c, c->settled);
}

/* Runs `work(c)` as a use that follows every fetch so far, and precedes every later fetch. */
template <typename Work> kern_status use_alone(context *ctx, kern_cache *base, Work work)
{
    return in_turn(ctx, base, [&](cache *c) {
        return use(ctx, c, c->last_ticket, [&] {
            KERNI_TRY(break_on_failure(c, work(c)));
            return signal(ctx, c, c->settled);
        });
    });
}

} // namespace

kern_status cache_prefetch(context *ctx, const kerni_lookup_job *job, int64_t *ticket)
{
    return in_turn(ctx, job->cache, [&](cache *c) {
        int count = 0;
        for (const holder &h : c->holders)
            count += h.ticket != 0;
        KERNI_REQUIRE(count < MOST_HELD,
                      "the cache already holds %d batches: release one, such as ticket %" PRId64, count,
                      holder_from(c, 1)->ticket);
        holder *h;
        KERNI_TRY(hold(ctx, c, *job, true, &h));
        *ticket = h->ticket;
        return KERN_OK;
    });
}

kern_status through_cache(context *ctx, const kerni_lookup_job &job, bool is_forward, cached_work *work,
                          const void *whole_job)
{
    if (!job.cache)
        return work(ctx, whole_job, {});
    return in_turn(ctx, job.cache, [&](cache *c) {
        holder *h;
        KERNI_TRY(job.bags.ticket ? find_ticket(c, "bags->ticket", job.bags.ticket, &h)
                                  : hold(ctx, c, job, is_forward, &h));
        KERNI_REQUIRE(h->batch.n == job.bags.index_count,
                      "bags->index_count is %" PRId64 ", but bags->ticket is for a batch of %" PRId64,
                      job.bags.index_count, h->batch.n);
        const directory &d = c->on_device;
        return use(ctx, c, h->ticket, [&] {
            const sorted_lookups sorted =
                h->batch.has_only_cached_tables ? h->batch.sorted : sorted_lookups{};
            const kern_status status = work(ctx, whole_job,
                                            {.places = h->batch.places,
                                             .slots = d.slots,
                                             .slot_bytes = d.slot_bytes,
                                             .dirty = d.dirty,
                                             .sorted = sorted});
            if (!job.bags.ticket)
                KERNI_TRY(let_go(ctx, c, h));
            return status;
        });
    });
}

kern_status cache_release(context *ctx, kern_cache *base, int64_t ticket)
{
    return in_turn(ctx, base, [&](cache *c) {
        holder *h;
        KERNI_TRY(find_ticket(c, "ticket", ticket, &h));
        return use(ctx, c, ticket, [&] { return let_go(ctx, c, h); });
    });
}

kern_status cache_flush(context *ctx, kern_cache *base)
{
    return use_alone(ctx, base, [&](cache *c) { return write_back_all(ctx, c->on_device); });
}

kern_status cache_invalidate(context *ctx, kern_cache *base)
{
    return use_alone(ctx, base, [&](cache *c) {
        const directory &d = c->on_device;
        for (const holder &h : c->holders)
            if (h.ticket)
                KERNI_TRY(forget_slots(ctx, d, h.batch));
        KERNI_TRY(fill_bytes(ctx, d.names, 0xff, d.slot_count() * int64_t{sizeof *d.names}));
        return fill_bytes(ctx, d.dirty, 0, d.slot_count());
    });
}

kern_status follow_fetches(context *ctx, kern_cache *base)
{
    return in_turn(ctx, base, [&](cache *c) { return wait_for(ctx, c->fetched); });
}

} // namespace kerni
