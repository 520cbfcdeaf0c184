/* The family groups, on the CPU: weights of 4 and 8 bits in groups, quantizing them, and importing them. */
#include "weight_groups.h"

#include <inttypes.h>
#include <math.h>

#include "bench/harness/harness.h"

typedef struct grouped_case {
    bench_grouped_layer shared;
    bool has_zero_points;
    int64_t bytes; /* of one stored form */
    char *forms;   /* the copies, end to end */
    kern_weights *handles[BENCH_MOST_COPIES];
} grouped_case;

static grouped_case *case_of(const bench_args *a) { return (grouped_case *)a->layer; }

static int64_t next_copy(const grouped_case *g)
{
    static int64_t calls;
    return calls++ % g->shared.copies;
}

static void apply(const bench_args *a)
{
    const kern_weights *weights = case_of(a)->handles[next_copy(case_of(a))];
    bench_check(kern_linear(a->ctx, weights, a->outer, KERN_F32, a->src, 0, KERN_F32, a->dst, 0, NULL));
}

static void import(const bench_args *a)
{
    const grouped_case *g = case_of(a);
    const kern_weights_options options = {
        .size = sizeof options, .memory = g->forms, .memory_bytes = g->bytes};
    kern_weights *weights;
    bench_check(kern_weights_import(a->ctx, &g->shared.onnx, &options, &weights));
    kern_weights_destroy(a->ctx, weights);
}

static void quantize(const bench_args *a)
{
    const kern_weights_options options = {.size = sizeof options, .bits = 4};
    kern_weights *weights;
    bench_check(kern_weights_pack(a->ctx, a->src_type, a->src, a->channels, a->inner, 0, &options, &weights));
    kern_weights_destroy(a->ctx, weights);
}

/* One row, and an import, are held to reading the stored form. */
static void ceiling(const bench_case *c, const bench_args *args, int variant)
{
    if (args->outer > 1) {
        bench_gemm_ceiling(c, args, variant);
        return;
    }
    const grouped_case *g = case_of(args);
    bench_args reading = *args;
    reading.src = g->forms + next_copy(g) * g->bytes;
    bench_ceiling(&(bench_case){.reduces = true, .read_bytes = g->bytes}, &reading, variant);
}

/* Arrays lie on ordinary pages, as the peers' do. Floats are from -`most` to `most`. */
static void *random_array(kern_context *ctx, bench_array *to, kern_dtype type, int64_t n, float most)
{
    bench_reserve(ctx, to, n * bench_size_of(type), kern_alloc);
    uint64_t seed = (uint64_t)n;
    for (int64_t i = 0; i < n; i++) {
        const uint32_t bits = bench_random(&seed);
        const float x = most * ((float)(bits >> 8) * 0x1p-23F - 1);
        if (type == KERN_U8)
            ((uint8_t *)to->data)[i] = (uint8_t)(bits >> 24);
        else
            bench_check(
                kern_convert(NULL, KERN_F32, &x, type, (char *)to->data + i * bench_size_of(type), 1));
    }
    return to->data;
}

static void provide(bench_case *c)
{
    static bench_array codes, scales, zero_points, forms, src, dst;
    bench_args *a = &c->args;
    grouped_case *g = case_of(a);
    kern_grouped_codes *onnx = &g->shared.onnx;
    const int64_t groups = a->channels * (a->inner / onnx->group_size);
    onnx->codes = random_array(a->ctx, &codes, KERN_U8, a->channels * a->inner * onnx->bits / 8, 0);
    onnx->scales =
        random_array(a->ctx, &scales, KERN_F16, groups, ldexpf(8, -onnx->bits) / sqrtf((float)a->inner));
    onnx->zero_points = g->has_zero_points ? random_array(a->ctx, &zero_points, KERN_U8, groups, 0) : NULL;
    g->shared.layer.weights = onnx->codes;
    bench_check(kern_weights_import_size(onnx, &g->bytes));
    bench_reserve(a->ctx, &forms, g->shared.copies * g->bytes, kern_alloc);
    g->forms = forms.data;
    for (int64_t i = 0; i < g->shared.copies; i++) {
        const kern_weights_options options = {
            .size = sizeof options, .memory = g->forms + i * g->bytes, .memory_bytes = g->bytes};
        bench_check(kern_weights_import(a->ctx, onnx, &options, &g->handles[i]));
    }
    a->src = random_array(a->ctx, &src, KERN_F32, a->outer * a->inner, 1);
    a->dst = random_array(a->ctx, &dst, KERN_F32, a->outer * a->channels, 1);
    c->dst_bytes = c->written_bytes;
}

/* One value in 71 is a hundred times as large. */
static void provide_with_outliers(bench_case *c)
{
    provide(c);
    for (int64_t i = 0; i < c->args.outer * c->args.inner; i += 71)
        ((float *)c->args.src)[i] *= 100;
}

static void finish(const bench_args *a)
{
    for (int64_t i = 0; i < case_of(a)->shared.copies; i++)
        kern_weights_destroy(a->ctx, case_of(a)->handles[i]);
}

typedef struct kind {
    const char *name, *groups[2]; /* for one row, and for more */
    int32_t bits, group_size;
    bool has_zero_points;
} kind;

static bench_case product_of(const kind *k, int64_t rows, int64_t outputs, int64_t inputs, bool from_dram)
{
    rows = bench_cap(rows, 7);
    outputs = bench_cap(outputs, 64);
    inputs = bench_cap(inputs, 256);
    const grouped_case g = {.shared = {.onnx = {.size = sizeof(kern_grouped_codes),
                                                .format = KERN_CODES_ONNX,
                                                .bits = k->bits,
                                                .outputs = outputs,
                                                .inputs = inputs,
                                                .group_size = k->group_size,
                                                .scale_type = KERN_F16},
                                       .copies = from_dram ? BENCH_MOST_COPIES : 1},
                            .has_zero_points = k->has_zero_points};
    bench_case c = {.family = "groups",
                    .group = k->groups[rows > 1],
                    .level = from_dram ? "DRAM" : "warm",
                    .args = {.src_type = KERN_F32,
                             .dst_type = KERN_F32,
                             .weight_type = KERN_I8,
                             .outer = rows,
                             .channels = outputs,
                             .inner = inputs,
                             .layer = bench_keep(&g, sizeof g)},
                    .read_bytes = inputs * (outputs * k->bits / 8 + 4 * rows),
                    .written_bytes = 4 * rows * outputs,
                    .operations = 2 * rows * outputs * inputs,
                    .kern = apply,
                    .peers = {bench_onnxruntime(), bench_ggml(&g.shared.onnx, k->has_zero_points)},
                    .provide = provide,
                    .finish = finish,
                    .ceiling = ceiling,
                    .tolerance = 0.03}; /* each library rounds the activations in its own way */
    snprintf(c.name, sizeof c.name, "%s/M=%" PRId64 ",N=%" PRId64 ",K=%" PRId64, k->name, rows, outputs,
             inputs);
    return c;
}

BENCH_CASES(add_group_cases)
{
    static const kind kinds[] = {{"q4_g32", {"4 bits, M=1", "4 bits, M=8 and 128"}, 4, 32, false},
                                 {"q4_g128", {"4 bits, M=1", "4 bits, M=8 and 128"}, 4, 128, false},
                                 {"q4z_g32", {"4 bits, M=1", "4 bits, M=8 and 128"}, 4, 32, true},
                                 {"q4z_g128", {"4 bits, M=1", "4 bits, M=8 and 128"}, 4, 128, true},
                                 {"q8_g32", {"8 bits, M=1", "8 bits, M=8 and 128"}, 8, 32, false}};
    static const kind with_outliers = {
        "q4z_g32_outliers", {"4 bits, rows with outliers", "4 bits, rows with outliers"}, 4, 32, true};
    static const int64_t batches[] = {1, 8, 128};
    if (bench_on_gpu())
        return;
    for (const kind *k = kinds; k < kinds + BENCH_COUNT(kinds); k++) {
        for (size_t i = 0; i < BENCH_COUNT(batches); i++) {
            const bench_case large = product_of(k, batches[i], 4096, 4096, batches[i] == 1);
            bench_add(&large);
        }
    }
    for (size_t i = 0; i < BENCH_COUNT(batches); i++) {
        bench_case small = product_of(&kinds[2], batches[i], 1536, 576, false);
        small.group = "4 bits, a small model's layer";
        bench_add(&small);
    }

    for (size_t i = 0; i < BENCH_COUNT(batches); i++) {
        bench_case spiked = product_of(&with_outliers, batches[i], 1536, 576, false);
        spiked.provide = provide_with_outliers;
        spiked.peers[0].may_differ = 1; /* it rounds an outlier's neighbours coarsely */
        bench_add(&spiked);
    }

    bench_case importing = product_of(kinds, 1, 1024, 1024, false);
    snprintf(importing.name, sizeof importing.name, "import/N=%" PRId64 ",K=%" PRId64,
             importing.args.channels, importing.args.inner);
    importing.group = "import";
    importing.kern = import;
    importing.operations = 0;
    importing.peers[0].run = importing.peers[1].run = NULL;
    bench_add(&importing);
    bench_add_shape(bench_model("groups", "quantize", "search_q4_", KERN_F32, KERN_U8, quantize), 1, 256,
                    1024);
}
