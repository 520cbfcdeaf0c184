/* What awkward rows and the activation functions cost a dynamic layer. Each case is timed beside the same
 * layer on rows without outliers, and with no activation. */
#include "gemm.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "bench/harness/harness.h"
#include "bench/harness/random.h"

static kern_weights *packed;
static bench_layer layer;
static const float *plain_rows;

static void apply_to(const bench_args *a, const void *src, kern_activation activation)
{
    const kern_linear_options options = {
        .size = sizeof options, .bias = layer.bias, .activation = activation};
    bench_check(kern_linear(a->ctx, packed, a->outer, KERN_F32, src, 0, KERN_F32, a->dst, 0, &options));
}

static void apply(const bench_args *a) { apply_to(a, a->src, KERN_ACTIVATION_NONE); }
static void apply_gelu(const bench_args *a) { apply_to(a, a->src, KERN_ACTIVATION_GELU); }
static void apply_gelu_tanh(const bench_args *a) { apply_to(a, a->src, KERN_ACTIVATION_GELU_TANH); }
static void apply_silu(const bench_args *a) { apply_to(a, a->src, KERN_ACTIVATION_SILU); }
static void apply_plain(const bench_args *a) { apply_to(a, plain_rows, KERN_ACTIVATION_NONE); }

static float uniform(uint64_t *seed) { return (float)(bench_random(seed) >> 8) * 0x1p-23F - 1; }

/* Returns `n` values that are near enough to normal, with a deviation of 1. */
static float *random_floats(kern_context *ctx, bench_array *to, int64_t n)
{
    bench_reserve(ctx, to, 4 * n, kern_alloc);
    uint64_t seed = (uint64_t)n;
    float *x = to->data;
    for (int64_t i = 0; i < n; i++) {
        x[i] = 0;
        for (int term = 0; term < 3; term++)
            x[i] += uniform(&seed);
    }
    return x;
}

/* Packs a layer, and gives each row so many `outliers` of 50 to 150 deviations, in random places. Returns the
 * rows. */
static float *provide_rows(bench_case *c, int64_t outliers)
{
    static bench_array weights, biases, plain, src, dst;
    bench_args *a = &c->args;
    const int64_t outputs = a->channels, inputs = a->inner;
    const void *codes = random_floats(a->ctx, &weights, outputs * inputs / 4 + 1); /* any bytes will do */
    const kern_weights_options options = {.size = sizeof options,
                                          .scaling.scale = 1 / (64 * sqrtf((float)inputs))};
    bench_check(kern_weights_pack(a->ctx, KERN_I8, codes, outputs, inputs, 0, &options, &packed));
    layer = (bench_layer){.type = KERN_I8, .weights = codes, .bias = random_floats(a->ctx, &biases, outputs)};
    a->layer = &layer;
    plain_rows = random_floats(a->ctx, &plain, a->outer * inputs);
    float *rows = random_floats(a->ctx, &src, a->outer * inputs);
    uint64_t seed = 1;
    for (int64_t i = 0; i < a->outer * outliers; i++) {
        const int64_t input = bench_random(&seed) % inputs;
        rows[i / outliers * inputs + input] = (i % 2 ? -1.0F : 1.0F) * (100 + 50 * uniform(&seed));
    }
    a->src = rows;
    a->dst = random_floats(a->ctx, &dst, a->outer * outputs);
    c->dst_bytes = c->written_bytes;
    return rows;
}

static void provide_plain(bench_case *c) { provide_rows(c, 0); }
static void provide_one(bench_case *c) { provide_rows(c, 1); }
static void provide_few(bench_case *c) { provide_rows(c, c->args.inner < 768 ? 1 + c->args.inner / 96 : 8); }
static void provide_many(bench_case *c) { provide_rows(c, 1 + c->args.inner / 20); }

static void provide_rectified(bench_case *c)
{
    float *rows = provide_rows(c, 0);
    for (int64_t i = 0; i < c->args.outer * c->args.inner; i++)
        rows[i] = fmaxf(rows[i], 0);
}

static void finish(const bench_args *a) { kern_weights_destroy(a->ctx, packed); }

typedef struct kind {
    const char *name, *group;
    void (*provide)(bench_case *c);
    bench_fn *kern;
} kind;

static void add(const kind *k, int64_t rows, int64_t outputs, int64_t inputs)
{
    rows = bench_cap(rows, 7);
    bench_case c = {.family = "gemm",
                    .group = k->group,
                    .level = "warm",
                    .args = {.src_type = KERN_F32,
                             .dst_type = KERN_F32,
                             .weight_type = KERN_I8,
                             .outer = rows,
                             .channels = outputs,
                             .inner = inputs},
                    .read_bytes = inputs * (outputs + 4 * rows),
                    .written_bytes = 4 * rows * outputs,
                    .operations = 2 * rows * outputs * inputs,
                    .kern = k->kern,
                    .peers = {{.name = "plain", .run = apply_plain, .may_differ = 1, .is_kern = true}},
                    .provide = k->provide,
                    .finish = finish,
                    .ceiling = bench_gemm_ceiling};
    snprintf(c.name, sizeof c.name, "%s/M=%" PRId64 ",N=%" PRId64 ",K=%" PRId64, k->name, rows, outputs,
             inputs);
    bench_add(&c);
}

BENCH_CASES(add_outlier_cases)
{
    static const kind rows[] = {{"outliers_relu", "dynamic, rows from ReLU", provide_rectified, apply},
                                {"outliers_one", "dynamic, one outlier", provide_one, apply},
                                {"outliers_few", "dynamic, up to 8 outliers", provide_few, apply},
                                {"outliers_many", "dynamic, 5% outliers", provide_many, apply}},
                      functions[] = {
                          {"fused_gelu", "dynamic, GELU and SiLU", provide_plain, apply_gelu},
                          {"fused_gelu_tanh", "dynamic, GELU and SiLU", provide_plain, apply_gelu_tanh},
                          {"fused_silu", "dynamic, GELU and SiLU", provide_plain, apply_silu}};
    static const int64_t shapes[][2] = {{512, 13}, {512, 256}, {768, 768}, {768, 3072}, {1024, 4096}},
                         heights[] = {1, 8, 256};
    if (bench_on_gpu())
        return;
    for (size_t k = 0; k < BENCH_COUNT(rows); k++)
        for (size_t i = 0; i < BENCH_COUNT(shapes) * BENCH_COUNT(heights); i++)
            add(&rows[k], heights[i % BENCH_COUNT(heights)], shapes[i / BENCH_COUNT(heights)][0],
                shapes[i / BENCH_COUNT(heights)][1]);
    for (size_t k = 0; k < BENCH_COUNT(functions); k++)
        add(&functions[k], 256, 3072, 768);
}
