/* Unique indices and maps of slots. bench/python/ids.py times them beside their peers. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/harness/harness.h"

/* A batch has `channels` features of `inner` ids, which are drawn among `outer` with log-uniform ranks. Calls
 * take turns at BATCHES of them, since a branch predictor learns a repeated batch. */
enum { BATCHES = 16 };

static int64_t count_of(const bench_args *a) { return a->channels * a->inner; }

/* The arrays in `src`. The map has two slots for each id, and holds those of all the batches. */
typedef struct inputs {
    int64_t *batches, *map_ids;
    int32_t *lengths, *scores, *map_scores;
} inputs;

static int64_t input_bytes(const bench_args *a)
{
    return (8 * BATCHES + 4) * count_of(a) + 4 * a->channels + 12 * 2 * a->outer;
}

static inputs inputs_at(const bench_args *a, const void *memory)
{
    inputs in = {.batches = (int64_t *)memory};
    in.map_ids = in.batches + BATCHES * count_of(a);
    in.map_scores = (int32_t *)(in.map_ids + 2 * a->outer);
    in.scores = in.map_scores + 2 * a->outer;
    in.lengths = in.scores + count_of(a);
    return in;
}

static kern_slot_map map_of(const bench_args *a, inputs in)
{
    return (kern_slot_map){
        .size = sizeof(kern_slot_map), .ids = in.map_ids, .scores = in.map_scores, .count = 2 * a->outer};
}

static kern_raw_ids batch_of(const bench_args *a, inputs in, int64_t turn)
{
    return (kern_raw_ids){.size = sizeof(kern_raw_ids),
                          .ids = in.batches + turn % BATCHES * count_of(a),
                          .count = count_of(a),
                          .scores = in.scores};
}

static void prepare_ids(const bench_args *a, uint64_t modulus)
{
    void *memory;
    bench_check(kern_alloc_table(NULL, input_bytes(a), &memory));
    memset(memory, 0xff, (size_t)input_bytes(a));
    const inputs in = inputs_at(a, memory);
    uint64_t seed = 1;
    for (int64_t i = 0; i < BATCHES * count_of(a); i++)
        in.batches[i] =
            (int64_t)((uint64_t)pow((double)a->outer, bench_uniform(&seed)) * 0x9e3779b97f4a7c15 % modulus);
    for (int64_t f = 0; f < a->channels; f++)
        in.lengths[f] = (int32_t)a->inner;
    int64_t *slots;
    bench_check(kern_alloc(NULL, 8 * count_of(a), (void **)&slots));
    const kern_slot_map map = map_of(a, in);
    for (int64_t turn = 0; turn < BATCHES; turn++) {
        const kern_raw_ids batch = batch_of(a, in, turn);
        bench_check(kern_slots_insert(NULL, &map, &batch, slots, NULL));
    }
    bench_check(kern_copy(a->ctx, memory, (void *)a->src, input_bytes(a)));
    bench_check(kern_synchronize(a->ctx));
    kern_free(NULL, slots);
    kern_free(NULL, memory);
}

static void prepare_rows(const bench_args *a) { prepare_ids(a, (uint64_t)a->outer); }
static void prepare_raw_ids(const bench_args *a) { prepare_ids(a, INT64_MAX); }

/* The inverse comes first in `dst`, since it is the only output of a known length. */
static void unique(const bench_args *a)
{
    const inputs in = inputs_at(a, a->src);
    const int64_t n = count_of(a);
    const kern_jagged src = {.size = sizeof src,
                             .features = a->channels,
                             .batch = 1,
                             .bounds = in.lengths,
                             .values = in.batches + a->turn % BATCHES * n,
                             .count = n,
                             .form = KERN_BOUNDS_LENGTHS,
                             .bounds_type = KERN_I32,
                             .type = KERN_I64};
    kern_jagged dst = src;
    dst.values = (int64_t *)a->dst + n;
    dst.bounds = (int64_t *)a->dst + 2 * n;
    bench_check(kern_jagged_unique(a->ctx, &src, &dst, a->dst, NULL));
}

static void find(const bench_args *a)
{
    const kern_slot_map map = map_of(a, inputs_at(a, a->src));
    const kern_raw_ids batch = batch_of(a, inputs_at(a, a->src), a->turn);
    bench_check(kern_slots_find(a->ctx, &map, &batch, a->dst));
}

static void insert(const bench_args *a)
{
    const kern_slot_map map = map_of(a, inputs_at(a, a->src));
    const kern_raw_ids batch = batch_of(a, inputs_at(a, a->src), a->turn);
    bench_check(kern_slots_insert(a->ctx, &map, &batch, a->dst, (int64_t *)a->dst + batch.count));
}

static void add(const char *group, const char *name, bench_fn *call, bench_fn *prepare, int64_t features,
                int64_t ids)
{
    bench_case c = {.family = "sparse", .group = group, .kern = call, .prepare = prepare, .slow = true};
    c.args = (bench_args){.src_type = KERN_F32,
                          .dst_type = KERN_F32,
                          .outer = bench_cap(1000003, 101),
                          .channels = bench_cap(features, 3),
                          .inner = bench_cap(ids, 50)};
    const int64_t n = count_of(&c.args);
    c.read_bytes = c.written_bytes = c.dst_bytes = 8 * n;
    c.src_bytes = c.prepared_bytes = input_bytes(&c.args);
    snprintf(c.name, sizeof c.name, "%s/%" PRId64 "x%" PRId64, name, c.args.channels, c.args.inner);
    bench_add(&c);
}

BENCH_CASES(add_id_cases)
{
    add("unique indices", "unique_rows", unique, prepare_rows, 26, 512);
    add("unique indices", "unique_rows", unique, prepare_rows, 26, 10240);
    add("unique indices", "unique_raw_ids", unique, prepare_raw_ids, 26, 10240);
    add("unique indices", "unique_raw_ids", unique, prepare_raw_ids, 1, 250000);
    add("slots", "find_slots", find, prepare_raw_ids, 1, 100000);
    add("slots", "insert_known_ids", insert, prepare_raw_ids, 1, 100000);
}
