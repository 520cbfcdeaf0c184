/* Calls through the rig's cache, and their mirrors on a NULL context and in the model. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"

static const double learning_rate = 0.3;

ref_batch batch_of_rows(int64_t first, int64_t count)
{
    int64_t *indices = GUARDED(int64_t, count);
    for (int64_t p = 0; p < count; p++)
        indices[p] = first + p;
    ref_batch b = rig.uncached;
    b.table_count = 1;
    b.bags = bags_of(1, indices, count, NULL, count + 1);
    b.lookups = GUARDED(ref_lookup, count);
    ref_resolve(&b);
    return b;
}

int64_t key_at(const ref_batch *b, int64_t position)
{
    const ref_lookup *l = &b->lookups[position];
    return l->row < 0 || rig.first_keys[l->table] < 0 ? -1 : rig.first_keys[l->table] + l->row;
}

static const int64_t *keys_of(const ref_batch *b)
{
    int64_t *keys = GUARDED(int64_t, b->bags.index_count);
    for (int64_t p = 0; p < b->bags.index_count; p++)
        keys[p] = key_at(b, p);
    return keys;
}

static call_arguments draw_arguments(int kind, const ref_batch *b)
{
    call_arguments a = {.tables = b->tables, .bags = b->bags};
    a.bags.ticket = 0;
    a.bags.skipped = b->bags.skipped ? GUARDED(int64_t, 1) : NULL;
    if (kind == FORWARD)
        a.rows = new_table(random_float_format(), b->out_count, b->out_dim);
    if (kind == UPDATE || kind == BACKWARD)
        a.rows = random_gradient(b);
    if (kind == BACKWARD || (kind == UPDATE && random_in(0, 1)))
        a.weight_gradient = GUARDED(float, b->bags.index_count);
    if (kind == BACKWARD && random_in(0, 3))
        a.found = room_for_gradients(b, b->bags.index_count);
    return a;
}

static call_arguments arguments_on_device(int kind, const ref_batch *b, call_arguments a)
{
    const size_t table_bytes = (size_t)b->table_count * sizeof *a.tables;
    a.tables = memcpy(GUARDED(kern_table, b->table_count), rig.tables, table_bytes);
    a.bags = bags_on_device(device, a.bags, ref_bag_count(b));
    a.bags.ticket = b->bags.ticket;
    a.rows = ROWS_ON_DEVICE(device, kind == FORWARD ? OUTPUT : INPUT, a.rows);
    a.weight_gradient = TYPED_ON_DEVICE(device, OUTPUT, a.weight_gradient, a.bags.index_count);
    a.found = row_gradients_on_device(device, a.found, b->table_count);
    return a;
}

cache_call prepare(int kind, const ref_batch *b)
{
    rig.optimizer.step += kind == UPDATE;
    cache_call call = {kind, *b, rig.optimizer, .on_host = draw_arguments(kind, b)};
    call.on_device = arguments_on_device(kind, b, call.on_host);
    ASSERT_OK(kern_synchronize(device));
    return call;
}

static kern_status make(kern_context *ctx, const cache_call *call, const call_arguments *a)
{
    const int64_t count = call->batch.table_count;
    if (call->kind == FORWARD)
        return kern_embedding_forward(ctx, a->tables, count, &a->bags, &a->rows);
    if (call->kind == UPDATE)
        return kern_embedding_update(ctx, a->tables, count, &a->bags, &a->rows, &call->optimizer,
                                     learning_rate, a->weight_gradient);
    return kern_embedding_backward(ctx, a->tables, count, &a->bags, &a->rows,
                                   a->found.size ? &a->found : NULL, a->weight_gradient);
}

static kern_status launch_on_set(kern_context *ctx, cache_call *call)
{
    const call_arguments *a = &call->on_device;
    const kern_bags bags = without_features(a->bags);
    if (call->kind == PREFETCH)
        return kern_table_set_prefetch(ctx, rig.set, &bags, &call->ticket);
    if (call->kind == FORWARD)
        return kern_table_set_forward(ctx, rig.set, &bags, &a->rows);
    if (call->kind == UPDATE)
        return kern_table_set_update(ctx, rig.set, &bags, &a->rows, &call->optimizer, learning_rate,
                                     a->weight_gradient);
    return kern_table_set_backward(ctx, rig.set, &bags, &a->rows, a->found.size ? &a->found : NULL,
                                   a->weight_gradient);
}

kern_status launch(kern_context *ctx, cache_call *call)
{
    if (rig.set)
        return launch_on_set(ctx, call);
    const call_arguments *a = &call->on_device;
    if (call->kind == PREFETCH)
        return kern_cache_prefetch(ctx, a->tables, call->batch.table_count, &a->bags, &call->ticket);
    return make(ctx, call, a);
}

kern_status mirror(const cache_call *call)
{
    const ref_batch *b = &call->batch;
    if (call->kind == PREFETCH || (call->kind == FORWARD && b->bags.ticket == 0))
        ref_cache_fetch(&rig.model, keys_of(b), b->bags.index_count);
    if (call->kind != PREFETCH)
        return make(NULL, call, &call->on_host);
    ref_cache_hold(&rig.model, keys_of(b), b->bags.index_count);
    return KERN_OK;
}

static cache_call make_both_ways(kern_context *ctx, int kind, const ref_batch *b)
{
    cache_call call = prepare(kind, b);
    ASSERT_OK(launch(ctx, &call));
    ASSERT_OK(mirror(&call));
    return call;
}

void run(kern_context *ctx, int kind, const ref_batch *b) { make_both_ways(ctx, kind, b); }

ref_batch prefetch(kern_context *ctx, const ref_batch *b)
{
    ref_batch held = *b;
    held.bags.ticket = make_both_ways(ctx, PREFETCH, b).ticket;
    ck_assert_int_ne(held.bags.ticket, 0);
    return held;
}

void release(kern_context *ctx, const ref_batch *held)
{
    ASSERT_OK(kern_cache_release(ctx, rig.cache, held->bags.ticket));
    ref_cache_release(&rig.model, keys_of(held), held->bags.index_count);
}

void train(const ref_batch *b)
{
    run(rig.trainer, FORWARD, b);
    run(rig.trainer, UPDATE, b);
}
#endif
