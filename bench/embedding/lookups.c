#include "lookups.h"

#include <inttypes.h>

#include "bench/harness/harness.h"

/* Batches take their indices from a ring. A large table's outlasts the caches; a small one's fits them. */
enum { LONG_RING = 1 << 23, SHORT_RING = 1 << 15, SMALL_TABLES = 1 << 20, PATTERN_ROWS = 4096 };

static bench_array memory, state, indices, offsets, values;
static kern_table plain_tables[BENCH_MOST_TABLES];

bench_case bench_lookup_model(const char *group, kern_row_format format, int64_t tables, int64_t rows,
                              int64_t dim, int64_t length)
{
    return (bench_case){.group = group,
                        .args = {.src_format = format,
                                 .dst_type = KERN_F32,
                                 .outer = tables,
                                 .channels = rows,
                                 .inner = dim,
                                 .bags = {.batch = 512, .length = length, .index_type = KERN_I32}}};
}

bench_case bench_default_shape(const char *group, kern_row_format format, int64_t tables, bool zipf)
{
    bench_case c = bench_lookup_model(group, format, tables, 100000, 128, 20);
    c.args.bags.index_type = KERN_I64;
    c.args.bags.zipf = zipf;
    return c;
}

void bench_describe_lookups(bench_case *c, const char *prefix)
{
    bench_args *a = &c->args;
    a->outer = bench_cap(a->outer, 3);
    a->channels = bench_cap(a->channels, 100);
    a->bags.batch = bench_cap(a->bags.batch, 5);
    const bool pools = a->bags.pooling != KERN_POOL_NONE;
    const int64_t lookups = a->outer * bench_lookups_per_table(a);
    a->src_stride = kern_row_bytes(a->src_format, a->inner);
    const bool is_small = a->outer * a->channels * a->src_stride <= SMALL_TABLES;
    const int64_t ring = bench_cap(is_small ? SHORT_RING : LONG_RING, 1);
    for (a->bags.batches = 2; a->bags.batches * lookups < ring * 3 / 4;)
        a->bags.batches *= 2;
    c->level = is_small ? "L1/L2" : "DRAM";
    c->read_bytes = lookups * a->src_stride;
    c->written_bytes = (pools ? a->outer * a->bags.batch : lookups) * a->inner * bench_size_of(a->dst_type);
    c->provide = bench_provide_lookups;
    c->ceiling = bench_gather_ceiling;
    snprintf(c->name, sizeof c->name,
             "%s%s/%" PRId64 "x%" PRId64 "x%" PRId64 ",B=%" PRId64 ",L=%" PRId64 "%s", prefix,
             bench_format_name(a->src_format), a->outer, a->channels, a->inner, a->bags.batch, a->bags.length,
             a->bags.lopsided ? ",lopsided"
             : a->bags.zipf   ? ",zipf"
                              : "");
}

/* Drawing is slow, so all cases share the ranks. */
static uint32_t zipf_rank_at(int64_t i)
{
    static int32_t ranks[LONG_RING];
    static int64_t drawn;
    if (!drawn)
        bench_zipf(NULL, KERN_I32, ranks, drawn = bench_cap(LONG_RING, SHORT_RING), INT64_C(1) << 31);
    return (uint32_t)ranks[i % LONG_RING];
}

static void *host_memory(int64_t bytes)
{
    void *block = NULL;
    bench_check(kern_alloc(NULL, bytes, &block));
    return block;
}

static void put_index(kern_dtype type, void *array, int64_t i, int64_t value)
{
    if (type == KERN_I32)
        ((int32_t *)array)[i] = (int32_t)value;
    else
        ((int64_t *)array)[i] = value;
}

/* Moves an array from host_memory() to the device. */
static void *upload(kern_context *ctx, bench_array *to, void *from, int64_t bytes)
{
    bench_reserve(ctx, to, bytes, kern_alloc_table);
    bench_check(kern_copy(ctx, from, to->data, bytes));
    bench_check(kern_synchronize(ctx));
    kern_free(NULL, from);
    return to->data;
}

static int64_t bag_start(const bench_args *a, int64_t bag)
{
    const int64_t in_first = bag < a->bags.batch ? bag : a->bags.batch, length = a->bags.length;
    return a->bags.lopsided ? (bag + in_first * a->outer) * length / 2 : bag * length;
}

static void provide_batches(bench_args *a)
{
    const kern_dtype type = a->bags.index_type;
    const int64_t bags = a->outer * a->bags.batch, n = a->bags.batches * bags * a->bags.length;
    void *drawn = host_memory(n * bench_size_of(type)),
         *starts = host_memory((bags + 1) * bench_size_of(type));
    uint64_t seed = 1;
    for (int64_t i = 0; i < n; i++)
        put_index(type, drawn, i,
                  a->bags.lopsided && i % 2 && i % (bags * a->bags.length) < bag_start(a, a->bags.batch)
                      ? 0
                      : (a->bags.zipf ? zipf_rank_at(i) : bench_random(&seed)) % (uint32_t)a->channels);
    for (int64_t bag = 0; bag <= bags; bag++)
        put_index(type, starts, bag, bag_start(a, bag));
    a->bags.indices = upload(a->ctx, &indices, drawn, n * bench_size_of(type));
    a->bags.offsets = upload(a->ctx, &offsets, starts, (bags + 1) * bench_size_of(type));
}

static float *random_floats(int64_t count)
{
    float *x = host_memory(4 * count);
    uint64_t seed = 2;
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(2 * bench_uniform(&seed) - 1);
    return x;
}

static void provide_rows(bench_args *a)
{
    static bench_args held;
    static bool are_trained; /* a GPU's next case must start from the rows that the CPU's does */
    const int64_t bytes = a->outer * a->channels * a->src_stride;
    if (!memory.data || are_trained || held.src_format != a->src_format || held.inner != a->inner ||
        held.outer * held.channels < a->outer * a->channels) {
        const int64_t rows = bench_cap(PATTERN_ROWS, 128);
        const kern_rows floats = {KERN_ROW_F32, random_floats(rows * a->inner), rows, a->inner, 0},
                        packed = {a->src_format, host_memory(rows * a->src_stride), rows, a->inner, 0};
        bench_check(kern_rows_convert(NULL, &floats, &packed, NULL));
        kern_free(NULL, floats.data);
        bench_reserve(a->ctx, &memory, bytes > 1 << 30 && bytes < INT32_MAX ? INT32_MAX : bytes,
                      kern_alloc_table);
        bench_tile(a->ctx, packed.data, rows * a->src_stride, memory.data, bytes);
        kern_free(NULL, packed.data);
        held = *a;
    }
    are_trained = a->bags.trains && bench_on_gpu();
    a->src = memory.data;
    for (int64_t t = 0; t < a->outer; t++)
        plain_tables[t] = (kern_table){.size = sizeof *plain_tables,
                                       .rows = {a->src_format, bench_table(a, t), a->channels, a->inner, 0}};
}

/* The variances come first, and are what peers are compared by. There is always room for one of each
 * weight. */
static void provide_state(bench_case *c)
{
    bench_args *a = &c->args;
    const kern_optimizer_kind kind = a->bags.optimizer;
    const bool by_row = kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD || kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM;
    const int64_t weights = a->channels * a->inner, variances = by_row ? a->channels : weights;
    const int64_t first_momentum = a->outer * (c->peers[1].run ? weights : variances);
    const int64_t bytes = 4 * (first_momentum + (kind >= KERN_OPTIMIZER_ADAM ? a->outer * weights : 0));
    bench_reserve(a->ctx, &state, bytes, kern_alloc_table);
    bench_zero(a->ctx, state.data, bytes);
    for (int64_t t = 0; t < a->outer; t++) {
        plain_tables[t].variance = (float *)state.data + t * variances;
        plain_tables[t].momentum =
            kind >= KERN_OPTIMIZER_ADAM ? (float *)state.data + first_momentum + t * weights : NULL;
        plain_tables[t].variance_count = variances;
        plain_tables[t].momentum_count = weights;
    }
    a->dst = state.data;
    c->dst_bytes = 4 * variances;
}

void bench_provide_lookups(bench_case *c)
{
    bench_args *a = &c->args;
    provide_rows(a);
    provide_batches(a);
    const int64_t lookups = a->outer * bench_lookups_per_table(a),
                  matrix = a->outer * a->bags.batch * a->inner;
    const int64_t count = lookups + (a->bags.trains ? 2 * matrix : c->written_bytes / 2) + 16;
    float *floats = upload(a->ctx, &values, random_floats(count), 4 * count);
    a->bags.sample_weights = a->bags.weighted ? floats + count - lookups : NULL;
    a->dst = a->bags.out = floats;
    c->src_bytes = a->outer * a->channels * a->src_stride;
    c->dst_bytes = c->written_bytes;
    if (a->bags.trains) {
        a->bags.gradient = floats + matrix;
        provide_state(c);
    }
}

const kern_table *bench_tables(void) { return plain_tables; }

kern_bags bench_batch(const bench_args *a)
{
    return (kern_bags){.size = sizeof(kern_bags),
                       .batch = a->bags.batch,
                       .indices = bench_indices(a, 0),
                       .index_count = a->outer * bench_lookups_per_table(a),
                       .offsets = a->bags.offsets,
                       .sample_weights = a->bags.sample_weights,
                       .index_type = a->bags.index_type,
                       .pooling = a->bags.pooling};
}

static kern_rows matrix_at(const bench_args *a, const void *data)
{
    const bool pools = a->bags.pooling != KERN_POOL_NONE;
    return (kern_rows){(kern_row_format)a->dst_type, (void *)data,
                       pools ? a->bags.batch : a->outer * bench_lookups_per_table(a),
                       pools ? a->outer * a->inner : a->inner, 0};
}

void bench_forward(const bench_args *a, const kern_table *tables, int64_t ticket)
{
    kern_bags bags = bench_batch(a);
    bags.ticket = ticket;
    const kern_rows out = matrix_at(a, a->bags.out);
    bench_check(kern_embedding_forward(a->ctx, tables, a->outer, &bags, &out));
}

void bench_update(const bench_args *a, const kern_table *tables, int64_t ticket)
{
    kern_bags bags = bench_batch(a);
    bags.ticket = ticket;
    const kern_rows gradient = matrix_at(a, a->bags.gradient);
    const kern_optimizer optimizer = {.size = sizeof optimizer,
                                      .kind = a->bags.optimizer,
                                      .step = a->turn + 1,
                                      .rounding = KERN_WEIGHT_STOCHASTIC};
    bench_check(kern_embedding_update(a->ctx, tables, a->outer, &bags, &gradient, &optimizer, 0.01, NULL));
}

void bench_plain_forward(const bench_args *a) { bench_forward(a, plain_tables, 0); }
void bench_plain_update(const bench_args *a) { bench_update(a, plain_tables, 0); }
