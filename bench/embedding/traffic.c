/* Describes embedding cases, provides their tables, and makes kern's calls on them. */
#include "traffic.h"

#include <inttypes.h>
#include <string.h>

#include "bench/harness/harness.h"

/* The indices in a ring. A large table's ring outlasts the caches, and a small table's fits them. */
enum { LONG_RING = 1 << 23, SHORT_RING = 1 << 15 };

enum { SMALL_TABLES_BYTES = 1 << 20, PATTERN_ROWS = 4096 };

/* The bytes that hold the tables of any case on the CPU. Large tables take them all, and so need not move. */
static const int64_t ROOM_FOR_ANY = INT32_MAX;

static kern_table plain_tables[BENCH_MOST_TABLES];

void *bench_host_memory(int64_t bytes)
{
    void *block = NULL;
    bench_check(kern_alloc(NULL, bytes, &block));
    return block;
}

/* ---- Describing ---- */

bench_traffic bench_equal_tables(kern_row_format format, int64_t tables, bench_table_shape shape)
{
    bench_traffic traffic = {
        .table_count = tables, .format = format, .batch = 512, .index_type = KERN_I32, .out_type = KERN_F32};
    for (int64_t t = 0; t < tables; t++)
        traffic.shapes[t] = shape;
    return traffic;
}

bench_traffic bench_default_shape(kern_row_format format, int64_t tables, bool is_zipf)
{
    bench_traffic traffic =
        bench_equal_tables(format, tables, (bench_table_shape){.rows = 100000, .dim = 128, .length = 20});
    traffic.index_type = KERN_I64;
    traffic.ids = is_zipf ? BENCH_ZIPF : BENCH_UNIFORM;
    return traffic;
}

static void name_case(bench_case *c, const char *prefix)
{
    const bench_traffic *t = c->args.traffic;
    const char *format = bench_format_name(t->format);
    if (t->name)
        snprintf(c->name, sizeof c->name, "%s%s/%s,B=%" PRId64 "%s%s", prefix, format, t->name, t->batch,
                 t->varies_batch ? ",varied" : "", t->on_small_pages ? "" : ",huge_pages");
    else
        snprintf(c->name, sizeof c->name,
                 "%s%s/%" PRId64 "x%" PRId64 "x%" PRId64 ",B=%" PRId64 ",L=%" PRId64 "%s", prefix, format,
                 t->table_count, t->shapes->rows, t->shapes->dim, t->batch, t->shapes->length,
                 t->ids == BENCH_LOPSIDED ? ",lopsided"
                 : t->ids == BENCH_ZIPF   ? ",zipf"
                                          : "");
}

bench_case bench_lookup_case(const bench_traffic *traffic, const char *group, const char *prefix)
{
    bench_traffic *own = bench_keep(traffic, sizeof *traffic);
    bench_case c = {.group = group,
                    .args = {.dst_type = own->out_type, .traffic = own},
                    .changes_src = own->trains,
                    .provide = bench_provide_traffic,
                    .ceiling = bench_gather_ceiling};
    own->table_count = bench_cap(own->table_count, 3);
    own->batch = bench_cap(own->batch, 5);
    for (bench_table_shape *shape = own->shapes; shape < own->shapes + own->table_count; shape++) {
        shape->rows = bench_cap(shape->rows, 100);
        const int64_t t = shape - own->shapes;
        const int64_t bags = own->feature_batches[t] =
            own->varies_batch && t % 2 ? (own->batch + 7) / 8 : own->batch;
        const int64_t row_bytes = kern_row_bytes(own->format, shape->dim), lookups = bags * shape->length;
        own->values += bags * shape->dim;
        own->width += shape->dim;
        own->lookups += lookups;
        c.src_bytes += shape->rows * row_bytes;
        c.read_bytes += lookups * row_bytes;
        c.written_bytes +=
            (own->pooling == KERN_POOL_NONE ? lookups : bags) * shape->dim * bench_size_of(own->out_type);
    }
    const bool is_small = c.src_bytes <= SMALL_TABLES_BYTES;
    const int64_t ring = bench_cap(is_small ? SHORT_RING : LONG_RING, 1);
    for (own->batches = 2; own->batches * own->lookups < ring * 3 / 4;)
        own->batches *= 2;
    c.level = is_small ? "L1/L2" : "DRAM";
    name_case(&c, prefix);
    return c;
}

/* ---- Providing ---- */

static float *random_floats(int64_t count)
{
    float *x = bench_host_memory(4 * count);
    uint64_t seed = 2;
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(2 * bench_uniform(&seed) - 1);
    return x;
}

static void fill_table(kern_context *ctx, const kern_rows *table)
{
    const int64_t row_bytes = kern_row_bytes(table->format, table->dim),
                  count = bench_cap(table->count < PATTERN_ROWS ? table->count : PATTERN_ROWS, 128);
    kern_rows floats = {.format = KERN_ROW_F32, .count = count, .dim = table->dim}, packed = floats;
    floats.data = random_floats(count * table->dim);
    packed.format = table->format;
    packed.data = bench_host_memory(count * row_bytes);
    bench_check(kern_rows_convert(NULL, &floats, &packed, NULL));
    bench_tile(ctx, packed.data, count * row_bytes, table->data, table->count * row_bytes);
    bench_check(kern_synchronize(ctx));
    kern_free(NULL, floats.data);
    kern_free(NULL, packed.data);
}

/* Tables that the last case left in the same place are not filled again, unless it trained them on a GPU,
 * whose next case must start from the rows that the CPU's does. */
static void provide_tables(bench_case *c)
{
    static bench_array on_huge_pages, on_small_pages;
    static int64_t reusable_tables;
    bench_traffic *traffic = c->args.traffic;
    bench_array *memory = traffic->on_small_pages ? &on_small_pages : &on_huge_pages;
    if (c->src_bytes > memory->bytes) {
        const int64_t bytes =
            c->src_bytes > ROOM_FOR_ANY / 2 && c->src_bytes < ROOM_FOR_ANY ? ROOM_FOR_ANY : c->src_bytes;
        bench_array *other = traffic->on_small_pages ? &on_huge_pages : &on_small_pages;
        if (bytes + other->bytes > ROOM_FOR_ANY) /* so that a run does not hold that much twice */
            bench_release(c->args.ctx, other);
        bench_reserve(c->args.ctx, memory, bytes, traffic->on_small_pages ? kern_alloc : kern_alloc_table);
        reusable_tables = 0;
    }
    char *next = memory->data;
    for (int64_t t = 0; t < traffic->table_count; t++) {
        const kern_rows *old = &plain_tables[t].rows, rows = {.format = traffic->format,
                                                              .data = next,
                                                              .count = traffic->shapes[t].rows,
                                                              .dim = traffic->shapes[t].dim};
        if (t >= reusable_tables || old->format != rows.format || old->data != rows.data ||
            old->count != rows.count || old->dim != rows.dim)
            fill_table(c->args.ctx, &rows);
        plain_tables[t] = (kern_table){.size = sizeof *plain_tables, .rows = rows};
        next += rows.count * kern_row_bytes(rows.format, rows.dim);
    }
    reusable_tables = traffic->trains && bench_on_gpu() ? 0 : traffic->table_count;
    c->args.src = memory->data;
    traffic->tables = plain_tables;
}

/* The variances come first, and the first table's are what peers are compared by. PyTorch, which is the
 * second peer, needs room for a variance of each weight. */
static void provide_state(bench_case *c)
{
    static bench_array state;
    const bench_traffic *traffic = c->args.traffic;
    const kern_optimizer_kind kind = traffic->optimizer;
    const bool is_rowwise = kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD ||
                            kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
                            kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB,
               has_momentum = kind >= KERN_OPTIMIZER_ADAM;
    int64_t weights = 0, variances = 0;
    for (kern_table *table = plain_tables; table < plain_tables + traffic->table_count; table++) {
        weights += table->momentum_count = table->rows.count * table->rows.dim;
        variances += table->variance_count = is_rowwise ? table->rows.count : table->momentum_count;
    }
    const int64_t first_momentum = c->peers[1].run ? weights : variances,
                  bytes = 4 * (first_momentum + (has_momentum ? weights : 0));
    bench_reserve(c->args.ctx, &state, bytes, kern_alloc_table);
    bench_zero(c->args.ctx, state.data, bytes);
    float *variance = state.data, *momentum = variance + first_momentum;
    for (kern_table *table = plain_tables; table < plain_tables + traffic->table_count; table++) {
        table->variance = variance;
        table->momentum = has_momentum ? momentum : NULL;
        variance += table->variance_count;
        momentum += has_momentum ? table->momentum_count : 0;
    }
    c->args.dst = state.data;
    c->dst_bytes = 4 * plain_tables->variance_count;
}

void bench_provide_traffic(bench_case *c)
{
    static bench_array values; /* the output, then its gradient, then the sample weights */
    bench_args *a = &c->args;
    bench_traffic *traffic = a->traffic;
    provide_tables(c);
    const int64_t most_indices = bench_draw_batches(a->ctx, traffic);
    const int64_t matrix =
        traffic->pooling == KERN_POOL_NONE ? most_indices * traffic->shapes->dim : traffic->values;
    const int64_t count = 2 * matrix + most_indices;
    float *drawn = random_floats(count);
    bench_reserve(a->ctx, &values, 4 * count, kern_alloc_table);
    bench_check(kern_copy(a->ctx, drawn, values.data, 4 * count));
    bench_check(kern_synchronize(a->ctx));
    kern_free(NULL, drawn);

    float *floats = values.data;
    a->dst = traffic->out = floats;
    traffic->gradient = floats + matrix;
    traffic->sample_weights = traffic->is_weighted ? floats + 2 * matrix : NULL;
    c->dst_bytes = matrix * bench_size_of(traffic->out_type);
    if (traffic->trains)
        provide_state(c);

    static kern_table_set *set;
    kern_table_set_destroy(set);
    bench_check(kern_table_set_create(a->ctx, plain_tables, traffic->table_count, NULL, 0, &set));
    traffic->set = set;
}

/* ---- Calling ---- */

kern_bags bench_bags(const bench_args *a)
{
    const bench_batch_arrays *arrays = bench_batch_of_turn(a);
    return (kern_bags){.size = sizeof(kern_bags),
                       .batch = a->traffic->varies_batch ? 0 : a->traffic->batch,
                       .feature_batches = a->traffic->varies_batch ? a->traffic->feature_batches : NULL,
                       .indices = arrays->indices,
                       .index_count = arrays->index_count,
                       .offsets = arrays->offsets,
                       .sample_weights = a->traffic->sample_weights,
                       .index_type = a->traffic->index_type,
                       .pooling = a->traffic->pooling};
}

static kern_rows matrix_at(const bench_traffic *traffic, const kern_bags *bags, const void *data)
{
    if (traffic->varies_batch)
        return (kern_rows){.format = (kern_row_format)traffic->out_type,
                           .data = (void *)data,
                           .count = 1,
                           .dim = traffic->values};
    const bool pools = traffic->pooling != KERN_POOL_NONE;
    return (kern_rows){.format = (kern_row_format)traffic->out_type,
                       .data = (void *)data,
                       .count = pools ? bags->batch : bags->index_count,
                       .dim = pools ? traffic->width : traffic->shapes->dim};
}

void bench_forward(const bench_args *a, const kern_table *tables, int64_t ticket)
{
    kern_bags bags = bench_bags(a);
    bags.ticket = ticket;
    const kern_rows out = matrix_at(a->traffic, &bags, a->traffic->out);
    if (a->traffic->uses_set)
        bench_check(kern_table_set_forward(a->ctx, a->traffic->set, &bags, &out));
    else
        bench_check(kern_embedding_forward(a->ctx, tables, a->traffic->table_count, &bags, &out));
}

void bench_update(const bench_args *a, const kern_table *tables, int64_t ticket)
{
    const bench_traffic *traffic = a->traffic;
    kern_bags bags = bench_bags(a);
    bags.ticket = ticket;
    const kern_rows gradient = matrix_at(traffic, &bags, traffic->gradient);
    const kern_optimizer optimizer = {
        .size = sizeof optimizer, .kind = traffic->optimizer, .step = a->turn + 1};
    if (traffic->uses_set)
        bench_check(kern_table_set_update(a->ctx, traffic->set, &bags, &gradient, &optimizer, 0.01, NULL));
    else
        bench_check(kern_embedding_update(a->ctx, tables, traffic->table_count, &bags, &gradient, &optimizer,
                                          0.01, NULL));
}

void bench_plain_forward(const bench_args *a) { bench_forward(a, plain_tables, 0); }
void bench_plain_update(const bench_args *a) { bench_update(a, plain_tables, 0); }

/* ---- Adding ---- */

void bench_add_forward(const bench_traffic *traffic, const char *group, const char *prefix)
{
    bench_case c = bench_lookup_case(traffic, group, prefix);
    c.family = "tbe_forward";
    c.kern = bench_plain_forward;
    bench_fbgemm_bags(&c);
    bench_add(&c);
}

void bench_add_backward(bench_traffic traffic, const char *group, kern_optimizer_kind optimizer)
{
    static const char *const prefixes[] = {[KERN_OPTIMIZER_SGD] = "sgd_",
                                           [KERN_OPTIMIZER_ADAGRAD] = "adagrad_",
                                           [KERN_OPTIMIZER_ROWWISE_ADAGRAD] = "rowwise_",
                                           [KERN_OPTIMIZER_ADAM] = "adam_",
                                           [KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM] = "partial_adam_",
                                           [KERN_OPTIMIZER_LAMB] = "lamb_",
                                           [KERN_OPTIMIZER_LARS] = "lars_",
                                           [KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB] = "partial_lamb_"};
    traffic.trains = true;
    traffic.optimizer = optimizer;
    bench_case c = bench_lookup_case(&traffic, group, prefixes[optimizer]);
    c.family = "tbe_backward";
    c.kern = bench_plain_update;
    c.before = bench_plain_forward;
    c.read_bytes += c.written_bytes; /* FBGEMM counts twice the forward's bytes */
    c.written_bytes = c.read_bytes;
    c.tolerance = 1e-3;
    bench_pytorch_trainers(&c.args, c.peers);
    bench_add(&c);
}
