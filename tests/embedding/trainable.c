/* Tables with their optimizer's state, and the outputs of training. */
#include "batches.h"

kern_rows part_of(const kern_table *table, kern_optimizer_kind kind, int part)
{
    if (part == WEIGHTS)
        return table->rows;
    const int64_t dim = (part == MOMENTUM ? ref_momentum_dim : ref_variance_dim)(kind, table->rows.dim);
    return (kern_rows){KERN_ROW_F32, part == MOMENTUM ? table->momentum : table->variance,
                       dim ? table->rows.count : 0, dim, 0};
}

static float *zeros(int64_t n) { return n ? memset(GUARDED(float, n), 0, (size_t)n * sizeof(float)) : NULL; }

void add_state(kern_table *table, kern_optimizer_kind kind)
{
    table->momentum_count = table->rows.count * ref_momentum_dim(kind, table->rows.dim);
    table->variance_count = table->rows.count * ref_variance_dim(kind, table->rows.dim);
    table->momentum = zeros(table->momentum_count);
    table->variance = zeros(table->variance_count);
}

void set_decay(kern_optimizer *o, int64_t choice, double weight_decay)
{
    o->decay = choice == KERN_DECAY_DECOUPLED ? KERN_DECAY_DECOUPLED : KERN_DECAY_L2;
    o->weight_decay = choice < DECAYS - 1 ? weight_decay : 0;
}

kern_optimizer random_optimizer(kern_optimizer_kind kind)
{
    kern_optimizer o = {.size = sizeof o, .kind = kind, .trust = 0.4};
    set_decay(&o, random_in(0, DECAYS - 1), 0.1);
    o.epsilon = random_in(0, 1) ? 0 : 0.01;
    o.beta1 = random_in(0, 1) ? 0 : 0.6;
    o.max_gradient = random_in(0, 2) ? 0 : 0.7;
    o.rounding = (kern_weight_rounding)random_in(0, 1);
    o.step = random_in(0, 3) ? 1 : (INT64_C(1) << 33) + 5;
    o.seed = random_bits() * UINT64_C(0x100000003);
    return o;
}

ref_batch copy_tables(const ref_batch *b, kern_optimizer_kind kind)
{
    ref_batch copy = *b;
    copy.tables = GUARDED(kern_table, b->table_count);
    for (int64_t t = 0; t < b->table_count; t++) {
        kern_table *table = &copy.tables[t];
        *table = b->tables[t];
        table->rows = new_table(table->rows.format, table->rows.count, table->rows.dim);
        add_state(table, kind);
        for (int part = 0; part < PARTS; part++) {
            const kern_rows from = part_of(&b->tables[t], kind, part), to = part_of(table, kind, part);
            for (int64_t r = 0; r < from.count; r++)
                memcpy(row_of(&to, r), row_of(&from, r), (size_t)ref_row_bytes(from.format, from.dim));
        }
    }
    return copy;
}

void assert_same_tables(const ref_batch *actual, const ref_batch *expected, kern_optimizer_kind kind)
{
    static const char *const names[PARTS] = {"weights", "momentum", "variance"};
    for (int64_t t = 0; t < actual->table_count; t++) {
        for (int part = 0; part < PARTS; part++) {
            const kern_rows got = part_of(&actual->tables[t], kind, part),
                            wanted = part_of(&expected->tables[t], kind, part);
            assert_same_rows(&got, &wanted, names[part]);
        }
    }
}

kern_row_gradients room_for_gradients(const ref_batch *b, int64_t entries)
{
    kern_row_gradients room = {.size = sizeof room};
    room.offsets = GUARDED(int64_t, b->table_count + 1);
    room.rows = GUARDED(int64_t, entries);
    room.values = new_table(KERN_ROW_F32, entries, b->widest);
    return room;
}

kern_row_gradients expected_gradients(const ref_batch *b, const float *upstream, float limit)
{
    kern_row_gradients all = room_for_gradients(b, b->bags.index_count);
    int64_t entry = all.offsets[0] = 0;
    for (int64_t t = 0; t < b->table_count; t++) {
        const int64_t count = b->tables[t].rows.count, dim = b->tables[t].rows.dim;
        float *sums = GUARDED(float, count *dim);
        int64_t *uses = GUARDED(int64_t, count);
        ref_row_gradients(b, upstream, limit, t, sums, uses);
        for (int64_t r = 0; r < count; r++) {
            for (int64_t i = 0; uses[r] && i < b->widest; i++)
                ref_store(KERN_F32, row_of(&all.values, entry), i, i < dim ? sums[r * dim + i] : 0);
            if (uses[r])
                all.rows[entry++] = r;
        }
        all.offsets[t + 1] = entry;
    }
    all.values.count = entry;
    all.max_gradient = isinf(limit) ? 0 : limit;
    return all;
}

void assert_weight_gradients(const ref_batch *b, const float *gradient, float limit, const float *actual)
{
    for (int64_t p = 0; p < b->bags.index_count; p++) {
        double error, expected = ref_weight_gradient(b, gradient, limit, p, &error);
        if (!(fabs(actual[p] - expected) <= error))
            ck_abort_msg("sample weight %" PRId64 " has the gradient %.9g, not %.9g", p, actual[p], expected);
    }
}

kern_status any_call(kern_context *ctx, int call, const ref_batch *b)
{
    const kern_rows rows = new_table(KERN_ROW_F16, b->out_count, b->out_dim); /* UNTOUCHED reads as -0.022 */
    if (call == FORWARD)
        return kern_embedding_forward(ctx, b->tables, b->table_count, &b->bags, &rows);
    float *weight_gradient = GUARDED(float, b->bags.index_count);
    const kern_optimizer optimizer = {.size = sizeof optimizer, .kind = ANY_CALL_KIND, .step = 1};
    if (call == UPDATE)
        return kern_embedding_update(ctx, b->tables, b->table_count, &b->bags, &rows, &optimizer, 0.1,
                                     weight_gradient);
    const kern_row_gradients room = room_for_gradients(b, b->bags.index_count);
    return kern_embedding_backward(ctx, b->tables, b->table_count, &b->bags, &rows, &room, weight_gradient);
}
