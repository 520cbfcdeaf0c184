/* Copying rows between tables and slots. A group takes a row. A lane always takes the same bytes of a slot,
 * so writing the old row back and loading the new row need no barrier between them. */
#include "gpu/embedding/cache/cache.cuh"

namespace kerni
{
namespace
{

enum direction { TO_SLOT, TO_HOME };

DEVICE void move_row(const group &g, const directory &d, int64_t name, int64_t slot, direction way)
{
    const int64_t key = d.key_of(name);
    const kerni_cached_table &table =
        d.tables[last_at_most(d.table_count, key, [&](int64_t t) { return d.tables[t].first_key; })];
    char *home = kerni_row(&table.rows, key - table.first_key);
    const char *from = way == TO_SLOT ? home : d.slot(slot);
    char *to = way == TO_SLOT ? d.slot(slot) : home;
    for (int64_t at = VECTOR_BYTES * g.lane; at < table.row_bytes; at += VECTOR_BYTES * g.size) {
        const int bytes = up_to(VECTOR_BYTES, table.row_bytes - at);
        store(to + at, load<VECTOR_BYTES>(from + at, bytes), bytes);
    }
}

__host__ __device__ int lanes_for(const directory &d) { return group_size_for(d.slot_bytes / VECTOR_BYTES); }

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    exchange_kernel(const __grid_constant__ directory d, const fetched_batch batch, const int64_t *evicted,
                    entry_state filled)
{
    const group g(lanes_for(d));
    for (int64_t i = g.number(); i < *batch.inserted_count; i += g.count()) {
        const int32_t entry = batch.inserted[i], slot = batch.slots[entry];
        if (slot == NO_SLOT)
            continue;
        if (evicted && evicted[entry] != EMPTY)
            move_row(g, d, evicted[entry], slot, TO_HOME);
        if (batch.states[entry] == filled)
            move_row(g, d, batch.names[entry], slot, TO_SLOT);
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) write_back_kernel(const __grid_constant__ directory d)
{
    const group g(lanes_for(d));
    for (int64_t slot = g.number(); slot < d.slot_count(); slot += g.count())
        if (d.dirty[slot])
            move_row(g, d, d.names[slot], slot, TO_HOME);
}

} // namespace

kern_status exchange_rows(context *ctx, const directory &d, const fetched_batch &batch,
                          const int64_t *evicted)
{
    /* The kernel waits on the bus, which one block for each SM can fill. More would only crowd out the
     * training stream. */
    const int64_t threads = kerni_min(batch.n * lanes_for(d), int64_t{ctx->sm_count} * BLOCK);
    return launch(ctx, threads, exchange_kernel, d, batch, evicted, MISSED);
}

kern_status fill_deferred(context *ctx, const directory &d, const fetched_batch &batch)
{
    const int64_t *none = nullptr;
    return launch(ctx, batch.n * lanes_for(d), exchange_kernel, d, batch, none, MISSED_IN_USE);
}

kern_status write_back_all(context *ctx, const directory &d)
{
    KERNI_TRY(launch(ctx, d.slot_count() * lanes_for(d), write_back_kernel, d));
    return fill_bytes(ctx, d.dirty, 0, d.slot_count());
}

} // namespace kerni
