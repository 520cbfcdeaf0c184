/* The embedding calls, on device copies. */
#include "tests/support/device/device.h"

static const double learning_rate = 0.3;

/* Returns an array that the caller frees right after its call, since kern must have read the array by
 * then. */
static kern_table *tables_on_device(kern_context *ctx, const ref_batch *b, kern_optimizer_kind kind)
{
    kern_table *tables = calloc((size_t)b->table_count, sizeof *tables);
    ck_assert_ptr_nonnull(tables);
    for (int64_t t = 0; t < b->table_count; t++) {
        const kern_table *table = &b->tables[t];
        const int64_t count = table->rows.count, dim = table->rows.dim;
        tables[t] = *table;
        tables[t].rows = ROWS_ON_DEVICE(ctx, INPUT, table->rows);
        tables[t].remap = ON_DEVICE(ctx, INPUT, table->remap_type, table->remap, table->remap_count);
        tables[t].momentum =
            TYPED_ON_DEVICE(ctx, INPUT, table->momentum, count * ref_momentum_dim(kind, dim));
        tables[t].variance =
            TYPED_ON_DEVICE(ctx, INPUT, table->variance, count * ref_variance_dim(kind, dim));
    }
    return tables;
}

kern_bags bags_on_device(kern_context *ctx, kern_bags bags, int64_t bag_count)
{
    const kern_dtype offset_type = bags.offset_type ? bags.offset_type : bags.index_type;
    bags.indices = ON_DEVICE(ctx, INPUT, bags.index_type, bags.indices, bags.index_count);
    bags.offsets = ON_DEVICE(ctx, INPUT, offset_type, bags.offsets, bag_count + 1);
    bags.sample_weights = TYPED_ON_DEVICE(ctx, INPUT, bags.sample_weights, bags.index_count);
    bags.skipped = TYPED_ON_DEVICE(ctx, OUTPUT, bags.skipped, 1);
    return bags;
}

kern_row_gradients row_gradients_on_device(kern_context *ctx, kern_row_gradients found, int64_t table_count)
{
    found.offsets = TYPED_ON_DEVICE(ctx, OUTPUT, found.offsets, table_count + 1);
    found.rows = TYPED_ON_DEVICE(ctx, OUTPUT, found.rows, found.values.count);
    found.values = ROWS_ON_DEVICE(ctx, OUTPUT, found.values);
    return found;
}

/* The host's count of skipped indices is what the device's must be. */
static kern_bags batch_on_device(kern_context *ctx, const ref_batch *b)
{
    if (b->bags.skipped)
        *b->bags.skipped = b->bad_indices;
    return bags_on_device(ctx, b->bags, ref_bag_count(b));
}

kern_table_set *create_set(kern_context *ctx, const ref_batch *b, kern_optimizer_kind kind)
{
    kern_table *tables = tables_on_device(ctx, b, kind);
    const size_t map_bytes = b->bags.feature_tables ? (size_t)b->bags.features * sizeof(int32_t) : 0;
    int32_t *map = map_bytes ? memcpy(malloc(map_bytes), b->bags.feature_tables, map_bytes) : NULL;
    kern_table_set *set = NULL;
    ASSERT_OK(kern_table_set_create(ctx, tables, b->table_count, map, b->bags.features, &set));
    explicit_bzero(tables, (size_t)b->table_count * sizeof *tables);
    if (map)
        explicit_bzero(map, map_bytes);
    free(tables);
    free(map);
    return set;
}

kern_bags without_features(kern_bags bags)
{
    bags.feature_tables = NULL;
    bags.features *= bags.index_count % 2; /* a call may give their number or not */
    return bags;
}

static bool uses_new_sets;
static const kern_table_set *set_in_use;

void use_new_sets(bool does) { uses_new_sets = does; }
void use_set(const kern_table_set *set) { set_in_use = set; }

/* The arguments that name a call's tables: either `set`, or `tables`. */
typedef struct call_tables {
    const kern_table_set *set;
    kern_table_set *new_set;
    kern_table *tables;
    kern_bags bags;
} call_tables;

static call_tables begin_call(kern_context *ctx, const ref_batch *b, kern_optimizer_kind kind)
{
    call_tables c = {.bags = batch_on_device(ctx, b)};
    if (ctx && uses_new_sets)
        c.set = c.new_set = create_set(ctx, b, kind);
    else if (ctx && set_in_use)
        c.set = set_in_use;
    else
        c.tables = tables_on_device(ctx, b, kind);
    c.bags = c.set ? without_features(c.bags) : c.bags;
    return c;
}

static kern_status end_call(const call_tables *c, kern_status status)
{
    kern_table_set_destroy(c->new_set);
    free(c->tables);
    return status;
}

kern_status forward(kern_context *ctx, const ref_batch *b, kern_rows out)
{
    const call_tables c = begin_call(ctx, b, KERN_OPTIMIZER_SGD);
    out = ROWS_ON_DEVICE(ctx, OUTPUT, out);
    return end_call(&c, c.set ? kern_table_set_forward(ctx, c.set, &c.bags, &out)
                              : kern_embedding_forward(ctx, c.tables, b->table_count, &c.bags, &out));
}

kern_status backward(kern_context *ctx, const ref_batch *b, kern_rows gradient,
                     const kern_row_gradients *found, float *weight_gradient)
{
    const call_tables c = begin_call(ctx, b, KERN_OPTIMIZER_SGD);
    gradient = ROWS_ON_DEVICE(ctx, INPUT, gradient);
    weight_gradient = TYPED_ON_DEVICE(ctx, OUTPUT, weight_gradient, c.bags.index_count);
    const kern_row_gradients room =
        found ? row_gradients_on_device(ctx, *found, b->table_count) : (kern_row_gradients){0};
    found = found ? &room : NULL;
    return end_call(&c, c.set
                            ? kern_table_set_backward(ctx, c.set, &c.bags, &gradient, found, weight_gradient)
                            : kern_embedding_backward(ctx, c.tables, b->table_count, &c.bags, &gradient,
                                                      found, weight_gradient));
}

kern_status update(kern_context *ctx, const ref_batch *b, kern_rows gradient, const kern_optimizer *optimizer,
                   float *weight_gradient)
{
    const call_tables c = begin_call(ctx, b, optimizer->kind);
    gradient = ROWS_ON_DEVICE(ctx, INPUT, gradient);
    weight_gradient = TYPED_ON_DEVICE(ctx, OUTPUT, weight_gradient, c.bags.index_count);
    return end_call(&c, c.set ? kern_table_set_update(ctx, c.set, &c.bags, &gradient, optimizer,
                                                      learning_rate, weight_gradient)
                              : kern_embedding_update(ctx, c.tables, b->table_count, &c.bags, &gradient,
                                                      optimizer, learning_rate, weight_gradient));
}

training_step random_training_step(void)
{
    training_step step = {
        .optimizer = {.size = sizeof step.optimizer, .kind = KERN_OPTIMIZER_ADAM, .step = 1}};
    step.batch = random_batch((batch_plan){.tables = 1,
                                           .features = 2,
                                           .rows = 24,
                                           .dim = 12,
                                           .batch = 60,
                                           .shortest = 8,
                                           .longest = 12,
                                           .kind = step.optimizer.kind,
                                           .hot = true,
                                           .plain = true,
                                           .trainable = true});
    step.out = new_table(KERN_ROW_F32, step.batch.out_count, step.batch.out_dim);
    step.gradient = random_gradient(&step.batch);
    step.weight_gradient = GUARDED(float, step.batch.bags.index_count);
    return step;
}

void take_step(kern_context *ctx, const training_step *step)
{
    ASSERT_OK(forward(ctx, &step->batch, step->out));
    ASSERT_OK(update(ctx, &step->batch, step->gradient, &step->optimizer, step->weight_gradient));
}
