/* The generators of embedding.h and table_set.h, and the dense update that shares their optimizers. */
#include "generators.h"

static kern_optimizer any_optimizer(void)
{
    kern_optimizer o = SIZED(kern_optimizer);
    o.kind = (kern_optimizer_kind)any(0, KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB);
    o.decay = (kern_decay)any(0, KERN_DECAY_DECOUPLED);
    o.weight_decay = any_scale();
    o.epsilon = fuzzed_real(0);
    o.beta1 = fuzzed_real(0);
    o.beta2 = fuzzed_real(0.95);
    o.trust = fuzzed_real(0);
    o.max_gradient = fuzzed_real(draw(0, 2) ? 0 : 1.5);
    o.step = any(1, 200);
    o.seed = (uint64_t)any(0, 99);
    o.rounding = (kern_weight_rounding)any(0, KERN_WEIGHT_NEAREST);
    o.reserved = (int32_t)fuzzed_int(0);
    return o;
}

/* An optimizer's state. A fuzzed `room` may claim more than `needed`, which the call must not use. */
static float *state_of(int64_t needed, value_kind kind, int64_t *room)
{
    *room = fuzzed_int(needed);
    return *room ? floats_of(*room < needed ? *room : needed, kind) : NULL;
}

static void will_train(const kern_table *t)
{
    will_update(t->rows.data);
    will_update(t->momentum);
    will_update(t->variance);
}

static void add_state(kern_table *t, kern_optimizer_kind kind)
{
    const bool by_row = kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD ||
                        kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
                        kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB;
    const int64_t weights = times(t->rows.count, t->rows.dim);
    if (kind >= KERN_OPTIMIZER_ADAM)
        t->momentum = state_of(weights, FINITE, &t->momentum_count);
    if (kind != KERN_OPTIMIZER_SGD && kind != KERN_OPTIMIZER_LARS)
        t->variance = state_of(by_row ? t->rows.count : weights, FRACTION, &t->variance_count);
    will_train(t);
}

static int64_t any_dim(void)
{
    static const int64_t usual[] = {4, 16, 32, 64, 128};
    return is_large() ? any(40, 70) : draw(0, 2) ? any(1, draw(0, 7) ? 70 : 300) : usual[draw(0, 4)];
}

typedef struct lookup {
    kern_table tables[MOST_LISTED];
    int32_t feature_tables[MOST_LISTED], feature_order[MOST_LISTED];
    int64_t feature_dims[MOST_LISTED], feature_batches[MOST_LISTED];
    int64_t rows, features; /* of each table, and of the lookup; no fuzzer changes these two */
    int64_t table_count, widest, out_count, out_dim;
    kern_bags bags;
} lookup;

static kern_table any_table(kern_row_format last_format, int64_t rows)
{
    kern_table t = {.size = sizeof t, .reserved = (int32_t)fuzzed_int(0)};
    const kern_row_format format = (kern_row_format)any(KERN_ROW_F32, last_format);
    t.rows = rows_of(format, fuzzed_int(rows), any_dim(), ODD);
    if (draw(0, 4) == 0) {
        t.remap_type = any_index_type();
        t.remap_count = fuzzed_int(rows);
        t.remap = integers_of(t.remap_type, t.remap_count, -1, rows - 1);
    }
    return t;
}

/* Gives each feature a batch size of its own, and returns their sum. */
static int64_t draw_feature_batches(lookup *l)
{
    int64_t bags = 0;
    for (int32_t f = 0; f < l->features; f++) {
        l->feature_batches[f] = any_length(9, (f + 1) * 100 / l->features);
        bags = plus(bags, l->feature_batches[f]);
        const int64_t place = draw(0, f);
        l->feature_order[f] = l->feature_order[place];
        l->feature_order[place] = (int32_t)fuzzed_int(f);
    }
    kern_bags *b = &l->bags;
    b->batch = fuzzed_int(0);
    b->feature_batches = listed(l->feature_batches, b->features);
    if (b->feature_batches && fuzzed_int(b->pooling != KERN_POOL_NONE) && draw(0, 1))
        b->feature_order = l->feature_order;
    return bags;
}

static void size_output(lookup *l)
{
    const bool pools = l->bags.pooling != KERN_POOL_NONE;
    l->out_count = pools ? l->bags.batch : l->bags.index_count;
    l->out_dim = pools ? l->out_dim : l->widest;
    if (pools && l->bags.feature_batches) {
        int64_t values = 0;
        for (int64_t f = 0; f < l->features; f++)
            values = plus(values, times(l->feature_batches[f], l->feature_dims[f]));
        l->out_count = values != 0;
        l->out_dim = values ? values : 1;
    }
    l->out_count = fuzzed_int(l->out_count);
    l->out_dim = fuzzed_int(l->out_dim);
}

static void draw_bags(lookup *l, bool has_feature_batches)
{
    kern_bags *b = &l->bags;
    b->pooling = (kern_pooling)any(0, KERN_POOL_NONE);
    b->bad_indices = (kern_bad_indices)any(0, KERN_BAD_INDICES_SKIP);
    b->index_type = any_index_type();
    b->offset_type = any_index_type();
    b->batch = any_length(9, 200 / l->features);
    int64_t bags = has_feature_batches ? draw_feature_batches(l) : 0;
    if (!b->feature_batches)
        bags = times(b->features ? b->features : l->features, b->batch);
    const int64_t usual = is_large() ? 25 : draw(0, 6);
    const bool has_a_long_bag = b->pooling != KERN_POOL_NONE && bags > 0 && bags < 4;
    b->index_count = fuzzed_int(times(bags, has_a_long_bag ? 120 * usual : usual));
    if (draw(0, 3))
        b->offsets = bounds_of(b->offset_type ? b->offset_type : b->index_type, KERN_BOUNDS_OFFSETS, bags,
                               b->index_count);
    b->indices = integers_of(b->index_type, b->index_count, -1, b->bad_indices ? l->rows + 1 : l->rows - 1);
    b->sample_weights = draw(0, 2) ? NULL : floats_of(b->index_count, FINITE);
    b->skipped = draw(0, 1) ? NULL : aligned_array_of(KERN_I64, 1, BLANK);
    b->ticket = fuzzed_int(0);
    b->coverage = (kern_coverage)fuzzed_int(KERN_COVER_ANY);
    b->reserved = (int32_t)fuzzed_int(0);
    size_output(l);
}

static void draw_tables(lookup *l, kern_row_format last_format)
{
    const int64_t rows = is_large() ? 300 : draw(1, 24), tables = draw(1, 3);
    *l = (lookup){.rows = rows, .table_count = fuzzed_int(tables), .bags = SIZED(kern_bags)};
    for (int64_t t = 0; t < tables; t++)
        l->tables[t] = any_table(last_format, rows);
    if (tables == 1) /* in a longer list, a wrong size would misplace the next table */
        l->tables[0].size = fuzzed_size(sizeof(kern_table));

    const bool shares_tables = draw(0, 1);
    l->features = shares_tables ? draw(1, MOST_LISTED) : tables;
    for (int64_t f = 0; f < l->features; f++) {
        const int64_t t = shares_tables ? draw(0, tables - 1) : f, dim = l->tables[t].rows.dim;
        l->feature_tables[f] = (int32_t)fuzzed_int(t);
        l->feature_dims[f] = dim;
        l->widest = dim > l->widest ? dim : l->widest;
        l->out_dim = plus(l->out_dim, dim);
    }
    l->bags.features = fuzzed_int(l->features);
    l->bags.feature_tables = shares_tables ? listed(l->feature_tables, l->bags.features) : NULL;
}

/* Only a fuzzer gives these calls batch sizes for each feature. The calls on a set have them in any round. */
static void draw_lookup(lookup *l, kern_row_format last_format)
{
    draw_tables(l, last_format);
    draw_bags(l, fuzzed_int(0) != 0);
}

/* Makes a set of the lookup's tables, and draws bags for it. The set is NULL if a fuzzer spoiled the tables.
 */
static kern_table_set *draw_set(kern_context *ctx, lookup *l)
{
    kern_table_set *set = NULL;
    CALL(kern_table_set_create, ctx, listed(l->tables, l->table_count), l->table_count,
         l->bags.feature_tables, l->bags.features, fuzzed_pointer(&set));
    l->bags.feature_tables = fuzzed_int(0) ? l->feature_tables : NULL;
    draw_bags(l, draw(0, 2) != 0);
    return set;
}

static kern_rows output_of(const lookup *l, value_kind kind)
{
    return rows_of((kern_row_format)any_float_type(), l->out_count, l->out_dim, kind);
}

static void bag(kern_context *ctx)
{
    const kern_row_format format = (kern_row_format)any(KERN_ROW_F32, KERN_ROW_HFP8_E5M2);
    const kern_rows table = rows_of(format, 17, any_dim(), ODD);
    const kern_pooling pooling = (kern_pooling)any(0, KERN_POOL_NONE);
    const kern_dtype type = any_index_type();
    const int64_t batch = any_length(9, 0), count = fuzzed_int(times(batch, 3));
    const void *offsets = draw(0, 1) ? bounds_of(type, KERN_BOUNDS_OFFSETS, batch, count) : NULL;
    const void *indices = integers_of(type, count, -1, 16);
    float *out = floats_of(times(pooling == KERN_POOL_NONE ? count : batch, table.dim), BLANK);
    CALL(kern_embedding_bag, ctx, fuzzed_pointer(&table), pooling, type, indices, count, offsets, batch, out);
}

static void forward(kern_context *ctx)
{
    lookup l;
    draw_lookup(&l, KERN_ROW_HFP8_E5M2);
    const kern_rows out = output_of(&l, BLANK);
    CALL(kern_embedding_forward, ctx, listed(l.tables, l.table_count), l.table_count, fuzzed_pointer(&l.bags),
         fuzzed_pointer(&out));
}

static void update(kern_context *ctx)
{
    lookup l;
    draw_lookup(&l, KERN_ROW_BF16);
    const kern_optimizer optimizer = any_optimizer();
    for (kern_table *t = l.tables; t->rows.format; t++)
        add_state(t, optimizer.kind);
    const kern_rows gradient = output_of(&l, FINITE);
    const double rate = any_scale();
    float *weight_gradient = draw(0, 2) ? NULL : floats_of(l.bags.index_count, BLANK);
    CALL(kern_embedding_update, ctx, listed(l.tables, l.table_count), l.table_count, fuzzed_pointer(&l.bags),
         fuzzed_pointer(&gradient), fuzzed_pointer(&optimizer), rate, weight_gradient);
}

static kern_row_gradients room_for_gradients(const lookup *l)
{
    int64_t widest = 0;
    for (const kern_table *t = l->tables; t->rows.format; t++)
        widest = t->rows.dim > widest ? t->rows.dim : widest;
    kern_row_gradients room = SIZED(kern_row_gradients);
    room.values = rows_of(KERN_ROW_F32, fuzzed_int(is_large() ? 900 : 72), fuzzed_int(widest), BLANK);
    room.rows = aligned_array_of(KERN_I64, room.values.count, BLANK);
    room.offsets = aligned_array_of(KERN_I64, plus(l->table_count, 1), BLANK);
    room.max_gradient = fuzzed_real(draw(0, 2) ? 0 : 1.5);
    return room;
}

static void backward(kern_context *ctx)
{
    lookup l;
    draw_lookup(&l, KERN_ROW_BF16);
    const kern_row_gradients room = room_for_gradients(&l);
    const kern_rows gradient = output_of(&l, ODD);
    float *weight_gradient = draw(0, 1) ? NULL : floats_of(l.bags.index_count, BLANK);
    CALL(kern_embedding_backward, ctx, listed(l.tables, l.table_count), l.table_count,
         fuzzed_pointer(&l.bags), fuzzed_pointer(&gradient), fuzzed_pointer(&room), weight_gradient);
}

static void set_forward(kern_context *ctx)
{
    lookup l;
    draw_tables(&l, KERN_ROW_HFP8_E5M2);
    kern_table_set *set = draw_set(ctx, &l);
    const kern_rows out = output_of(&l, BLANK);
    CALL(kern_table_set_forward, ctx, set, fuzzed_pointer(&l.bags), fuzzed_pointer(&out));
    if (fuzzed_int(0)) { /* on the CPU a prefetch only checks its arguments, so it has no digest */
        int64_t ticket;
        CALL(kern_table_set_prefetch, ctx, set, fuzzed_pointer(&l.bags), fuzzed_pointer(&ticket));
    }
    kern_table_set_destroy(set);
}

static void set_update(kern_context *ctx)
{
    lookup l;
    draw_tables(&l, KERN_ROW_BF16);
    const kern_optimizer optimizer = any_optimizer();
    for (kern_table *t = l.tables; t->rows.format; t++)
        add_state(t, optimizer.kind);
    kern_table_set *set = draw_set(ctx, &l);
    for (const kern_table *t = l.tables; t->rows.format; t++)
        will_train(t);
    const kern_rows gradient = output_of(&l, FINITE);
    const double rate = any_scale();
    float *weight_gradient = draw(0, 2) ? NULL : floats_of(l.bags.index_count, BLANK);
    CALL(kern_table_set_update, ctx, set, fuzzed_pointer(&l.bags), fuzzed_pointer(&gradient),
         fuzzed_pointer(&optimizer), rate, weight_gradient);
    kern_table_set_destroy(set);
}

static void set_backward(kern_context *ctx)
{
    lookup l;
    draw_tables(&l, KERN_ROW_BF16);
    kern_table_set *set = draw_set(ctx, &l);
    const kern_row_gradients room = room_for_gradients(&l);
    const kern_rows gradient = output_of(&l, ODD);
    float *weight_gradient = draw(0, 1) ? NULL : floats_of(l.bags.index_count, BLANK);
    CALL(kern_table_set_backward, ctx, set, fuzzed_pointer(&l.bags), fuzzed_pointer(&gradient),
         fuzzed_pointer(&room), weight_gradient);
    kern_table_set_destroy(set);
}

static void dense_update(kern_context *ctx)
{
    const kern_optimizer optimizer = any_optimizer();
    const int64_t count = any_length(9, 1200), dim = any_dim();
    kern_table t = SIZED(kern_table);
    t.rows = rows_of((kern_row_format)any_float_type(), count, dim, ODD);
    add_state(&t, optimizer.kind);
    const kern_rows gradient =
        rows_of((kern_row_format)fuzzed_int(KERN_ROW_F32), fuzzed_int(count), fuzzed_int(dim), FINITE);
    const double rate = any_scale();
    CALL(kern_dense_update, ctx, fuzzed_pointer(&t), fuzzed_pointer(&gradient), fuzzed_pointer(&optimizer),
         rate);
}

const generator embedding_generators[] = {
    {.name = "bag", .generate = bag, .rounds = 20},
    {.name = "forward", .generate = forward, .rounds = 80, .large_rounds = 2},
    {.name = "update", .generate = update, .rounds = 60, .large_rounds = 2},
    {.name = "backward", .generate = backward, .rounds = 20, .large_rounds = 1},
    {.name = "dense_update", .generate = dense_update, .rounds = 50, .large_rounds = 1},
    {.name = "set_forward", .generate = set_forward, .rounds = 40, .large_rounds = 2},
    {.name = "set_update", .generate = set_update, .rounds = 30, .large_rounds = 1},
    {.name = "set_backward", .generate = set_backward, .rounds = 20, .large_rounds = 1},
    {0},
};
