/* What a log costs: the same calls on a context with one, and on a context with none. */
#include "bench/harness/harness.h"

enum { TABLES = 26, DIM = 32, TABLE_ROWS = 64 };

static kern_context *logged, *unlogged;
static kern_log *calls;
static kern_table tables[TABLES];
static int32_t indices[TABLES * TABLE_ROWS];

static void min_max(kern_context *ctx, const bench_args *a)
{
    float *range = a->dst;
    bench_check(kern_min_max(ctx, KERN_F32, a->src, a->inner, range, range + 1));
}

static void quantize(kern_context *ctx, const bench_args *a)
{
    bench_check(kern_quantize(ctx, KERN_F32, a->src, KERN_U8, a->dst, a->inner, &a->params));
}

/* The log samples the weights. */
static void pack(kern_context *ctx, const bench_args *a)
{
    kern_weights *weights;
    bench_check(kern_weights_pack(ctx, KERN_F32, a->src, a->channels, a->inner, 0, NULL, &weights));
    kern_weights_destroy(ctx, weights);
}

/* The log compares each table with the one that it has. */
static void look_up(kern_context *ctx, const bench_args *a)
{
    const kern_bags bags = {.size = sizeof bags,
                            .batch = a->channels,
                            .indices = indices,
                            .index_count = a->outer * a->channels,
                            .index_type = KERN_I32};
    bench_check(
        kern_embedding_forward(ctx, tables, a->outer, &bags,
                               &(kern_rows){KERN_ROW_F32, a->dst, a->channels, a->outer * a->inner, 0}));
}

enum { MIN_MAX, QUANTIZE, PACK, LOOK_UP };
static void (*const operations[])(kern_context *, const bench_args *) = {min_max, quantize, pack, look_up};

/* A case's `src_stride` names its operation. */
static void with_log(const bench_args *a) { operations[a->src_stride](logged, a); }
static void without_log(const bench_args *a) { operations[a->src_stride](unlogged, a); }

static void start(const bench_args *a)
{
    const kern_cpu_options one_thread = {.size = sizeof one_thread, .threads = 1};
    bench_check(kern_cpu_context_create(&one_thread, &logged));
    bench_check(kern_cpu_context_create(&one_thread, &unlogged));
    bench_check(kern_log_create(NULL, &calls));
    bench_check(kern_context_set_log(logged, calls));
    for (int64_t t = 0; t < a->outer; t++) {
        float *rows = (float *)a->src + t * a->channels * a->inner;
        tables[t] =
            (kern_table){.size = sizeof *tables, .rows = {KERN_ROW_F32, rows, a->channels, a->inner, 0}};
    }
    for (int32_t i = 0; i < TABLES * TABLE_ROWS; i++)
        indices[i] = (int32_t)(i % a->channels);
}

static void finish(const bench_args *a)
{
    (void)a;
    kern_log_info info = {.size = sizeof info};
    bench_check(kern_log_describe(calls, &info));
    if (info.dropped > 0)
        bench_die("the log was full, and dropping a call costs less than keeping it");
    kern_context_destroy(logged);
    kern_context_destroy(unlogged);
    kern_log_destroy(calls);
}

static bench_case model(const char *group, const char *prefix, int operation, kern_dtype dst_type)
{
    bench_case c = bench_model("log", group, prefix, KERN_F32, dst_type, with_log);
    c.args.src_stride = operation;
    c.reduces = operation == MIN_MAX;
    c.prepare = start;
    c.finish = finish;
    c.peers[0] = (bench_peer){.name = "log_off", .is_kern = true, .run = without_log};
    return c;
}

BENCH_CASES(add_log_cases)
{
    if (bench_on_gpu())
        return;
    const char *const shortest = "logging the shortest calls", *const usual = "logging calls of 10 us";
    bench_add_shape(model(shortest, "min_max_", MIN_MAX, KERN_F32), 1, 1, 8);
    bench_add_shape(model(shortest, "lookup_", LOOK_UP, KERN_F32), TABLES, 1, DIM);
    bench_add_shape(model(usual, "min_max_", MIN_MAX, KERN_F32), 1, 1, 200000);
    bench_add_shape(model(usual, "quantize_", QUANTIZE, KERN_U8), 1, 1, 160000);
    bench_add_shape(model(usual, "pack_", PACK, KERN_F32), 1, 64, 96);
    bench_add_shape(model(usual, "lookup_", LOOK_UP, KERN_F32), TABLES, TABLE_ROWS, DIM);
}
