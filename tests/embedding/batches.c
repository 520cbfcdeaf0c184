/* Tables and bags to look up. */
#include "batches.h"

static const kern_dtype integer_types[] = {KERN_I32, KERN_I64};

static bool one_in(int64_t n) { return random_in(1, n) == 1; }

kern_row_format random_float_format(void) { return (kern_row_format)RANDOM_OF(float_types); }
kern_pooling random_pooling(void) { return (kern_pooling)random_in(0, POOLINGS - 1); }

int64_t random_bad_index(kern_dtype type, int64_t count)
{
    const int64_t of_any_type[] = {count, count + 9, -2, INT32_MAX, INT32_MIN};
    const int64_t of_i64[] = {INT64_C(1) << 32, UINT32_MAX, -(INT64_C(1) << 32), INT64_MAX, INT64_MIN};
    const int64_t i = random_in(0, COUNT(of_any_type) + (type == KERN_I64 ? COUNT(of_i64) : 0) - 1);
    return i < COUNT(of_any_type) ? of_any_type[i] : of_i64[i - COUNT(of_any_type)];
}

static void add_remapping(kern_table *table, bool with_bad_rows)
{
    const int64_t rows = table->rows.count;
    const kern_dtype type = table->remap_type = RANDOM_OF(integer_types);
    table->remap_count = random_in(1, 2 * rows + 1);
    void *remap = guarded(table->remap_count * ref_size(type));
    for (int64_t i = 0; i < table->remap_count; i++) {
        int64_t row = rows == 0 || one_in(5) ? -1 : random_in(0, rows - 1);
        ref_store_integer(type, remap, i, with_bad_rows && one_in(9) ? random_bad_index(type, rows) : row);
    }
    make_read_only(remap);
    table->remap = remap;
}

static kern_table draw_table(const batch_plan *plan, bool skips)
{
    kern_row_format format = (kern_row_format)random_in(1, plan->trainable ? FLOAT_FORMATS : FORMATS);
    int64_t dim = one_in(3) ? 16 * random_in(1, 9) : random_in(1, 80);
    int64_t count = random_in((plan->rows + 1) / 2, plan->rows);
    if (!plan->plain && plan->tables > 2 && one_in(8))
        count = 0;
    kern_table table = {.size = sizeof table};
    table.rows = (plan->trainable ? uniform_table : random_table)(plan->format ? plan->format : format, count,
                                                                  plan->dim ? plan->dim : dim);
    add_state(&table, plan->kind);
    if (!plan->plain && one_in(4))
        add_remapping(&table, skips);
    return table;
}

/* Returns where each bag starts, even if the batch gets no offsets. */
static const int64_t *draw_offsets(ref_batch *b, const batch_plan *plan)
{
    kern_bags *bags = &b->bags;
    const int64_t count = ref_bag_count(b), length = random_in(plan->shortest, plan->longest);
    const bool implied = !plan->plain && one_in(5), margins = !plan->plain && !implied && one_in(3);
    int64_t *starts = GUARDED(int64_t, count + 1);
    starts[0] = margins ? random_in(0, 20) : 0;
    for (int64_t n = 0; n < count; n++)
        starts[n + 1] = starts[n] + (implied ? length : random_in(plan->shortest, plan->longest));
    bags->index_count = starts[count] + (margins ? random_in(0, 20) : 0);
    if (implied)
        return starts;

    const kern_dtype type = RANDOM_OF(integer_types);
    void *offsets = guarded((count + 1) * ref_size(type));
    for (int64_t n = 0; n <= count; n++)
        ref_store_integer(type, offsets, n, starts[n]);
    make_read_only(offsets);
    bags->offsets = offsets;
    bags->offset_type = type == bags->index_type && one_in(2) ? 0 : type;
    return starts;
}

static void draw_indices(ref_batch *b, const batch_plan *plan, const int64_t *starts)
{
    kern_bags *bags = &b->bags;
    const int64_t holes = plan->plain || one_in(2) ? 0 : one_in(2) ? 4 : 100; /* one index in this many */
    void *indices =
        guarded(bags->index_count * ref_size(bags->index_type)); /* no bag writes the rest, so it stays bad */
    for (int64_t f = 0, first_bag = 0; f < ref_feature_count(b); first_bag += ref_batch_of(b, f++)) {
        const kern_table *table = &b->tables[ref_table_of(b, f)];
        const int64_t count = table->remap_count ? table->remap_count : table->rows.count;
        for (int64_t p = starts[first_bag]; p < starts[first_bag + ref_batch_of(b, f)]; p++) {
            int64_t index = -1;
            if (count > 0 && !(holes && one_in(holes)))
                index = plan->hot && one_in(2) ? count / 2 : random_in(0, count - 1);
            else if (bags->bad_indices == KERN_BAD_INDICES_SKIP && one_in(2))
                index = random_bad_index(bags->index_type, count);
            ref_store_integer(bags->index_type, indices, p, index);
        }
    }
    make_read_only(indices);
    bags->indices = indices;
}

/* A position that names no row gets a weight of NaN, which must not spread. */
static void draw_sample_weights(ref_batch *b)
{
    float *weights = GUARDED(float, b->bags.index_count);
    for (int64_t p = 0; p < b->bags.index_count; p++)
        weights[p] = b->lookups[p].row < 0 ? NAN : one_in(20) ? 0 : (float)random_real(-2, 2);
    make_read_only(weights);
    b->bags.sample_weights = weights;
}

/* A plain batch has `batch` bags in its last feature, so that it is never empty. */
static void draw_feature_batches(ref_batch *b, const batch_plan *plan)
{
    const int64_t features = ref_feature_count(b);
    int64_t *batches = GUARDED(int64_t, features);
    int32_t *order = GUARDED(int32_t, features);
    for (int32_t f = 0; f < features; f++) {
        batches[f] = plan->plain && f == features - 1 ? plan->batch
                     : one_in(4)                      ? 0
                                                      : random_in(0, plan->batch);
        const int64_t place = random_in(0, f);
        order[f] = order[place];
        order[place] = f;
    }
    make_read_only(batches);
    make_read_only(order);
    b->bags.batch = 0;
    b->bags.feature_batches = batches;
    b->bags.feature_order = plan->pooling == KERN_POOL_NONE || one_in(3) ? NULL : order;
}

void draw_bags(ref_batch *b, batch_plan plan)
{
    b->bags = (kern_bags){.size = sizeof b->bags,
                          .batch = plan.batch,
                          .features = plan.features ? plan.features : plan.tables * random_in(0, 1),
                          .pooling = plan.pooling,
                          .bad_indices = b->bags.bad_indices};
    b->bags.index_type = RANDOM_OF(integer_types);
    b->bags.skipped = one_in(4) ? NULL : GUARDED(int64_t, 1);
    b->bags.feature_tables = plan.feature_tables;
    if (plan.features && !plan.feature_tables) {
        int32_t *tables = GUARDED(int32_t, plan.features);
        for (int64_t f = 0; f < plan.features; f++)
            tables[f] = (int32_t)random_in(0, plan.tables - 1);
        make_read_only(tables);
        b->bags.feature_tables = tables;
    }
    if (plan.has_feature_batches)
        draw_feature_batches(b, &plan);
    draw_indices(b, &plan, draw_offsets(b, &plan));
    b->lookups = GUARDED(ref_lookup, b->bags.index_count);
    ref_resolve(b);
    if (one_in(2)) {
        draw_sample_weights(b);
        ref_resolve(b);
    }
}

ref_batch random_batch(batch_plan plan)
{
    const bool skips = !plan.plain && one_in(3);
    ref_batch b = {.tables = GUARDED(kern_table, plan.tables),
                   .table_count = plan.tables,
                   .bags.bad_indices = skips ? KERN_BAD_INDICES_SKIP : KERN_BAD_INDICES_FAIL};
    for (int64_t t = 0; t < plan.tables; t++)
        b.tables[t] = draw_table(&plan, skips);
    make_read_only(b.tables);
    draw_bags(&b, plan);
    return b;
}

batch_plan small_plan(bool trainable)
{
    batch_plan plan = {.rows = 12, .trainable = trainable};
    plan.tables = random_in(1, 4);
    plan.features = one_in(2) ? 0 : random_in(1, 5);
    plan.batch = random_in(0, 9);
    plan.longest = one_in(3) ? 1 : random_in(2, 12);
    plan.pooling = random_pooling();
    return plan;
}

float *expected_sums(const ref_batch *b)
{
    float *sums = GUARDED(float, b->out_count * b->out_dim);
    ref_forward(b, sums);
    return sums;
}

void check_skipped(const ref_batch *b)
{
    if (!b->bags.skipped)
        return;
    ck_assert_int_eq(*b->bags.skipped, b->bad_indices);
    memset(b->bags.skipped, UNTOUCHED, sizeof *b->bags.skipped);
}

kern_rows random_gradient(const ref_batch *b)
{
    const kern_rows gradient = uniform_table(random_float_format(), b->out_count, b->out_dim);
    make_read_only(gradient.data);
    return gradient;
}

kern_table counting_table(kern_row_format format)
{
    const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    return (kern_table){.size = sizeof(kern_table), .rows = table_of(format, 3, 4, values)};
}

kern_bags bags_of(int64_t features, const int64_t *indices, int64_t index_count, const int64_t *offsets,
                  int64_t offset_count)
{
    return (kern_bags){.size = sizeof(kern_bags),
                       .batch = (offset_count - 1) / features,
                       .features = features,
                       .indices = indices,
                       .index_count = index_count,
                       .offsets = offsets,
                       .index_type = KERN_I64};
}
