/* The family gemm, on the CPU: packed linear layers, their stored form, and the product through BLAS. */
#include "gemm.h"

#include <inttypes.h>
#include <string.h>

#include "bench/harness/harness.h"

static bench_layer layer;
static kern_weights *packed;
static kern_weights_info stored = {.size = sizeof stored};

static void apply(const bench_args *a)
{
    const kern_qparams codes = {.scale = layer.dst_scale};
    kern_linear_options options = {.size = sizeof options};
    if (layer.type == KERN_I8) {
        options.bias = layer.bias;
        options.activation = KERN_ACTIVATION_RELU;
    }
    if (a->src_type == KERN_U8) {
        options.src_scaling = (kern_scaling){.scale = layer.src_scale, .zero_point = layer.src_zero_point};
        options.dst_qparams = &codes;
    }
    bench_check(
        kern_linear(a->ctx, packed, a->outer, a->src_type, a->src, 0, a->dst_type, a->dst, 0, &options));
}

static void multiply(const bench_args *a)
{
    const kern_rows src = {KERN_ROW_F32, (void *)a->src, a->outer, a->inner, 0},
                    weights = {KERN_ROW_F32, (void *)layer.weights, a->channels, a->inner, 0},
                    dst = {KERN_ROW_F32, a->dst, a->outer, a->channels, 0};
    bench_check(kern_gemm(a->ctx, KERN_TRANSPOSED_B, 1, &src, &weights, 0, &dst));
}

static void pack(const bench_args *a)
{
    const kern_weights_options options = {
        .size = sizeof options, .packed_type = a->dst_type, .scaling.scale = a->src_type == KERN_F32 ? 0 : 1};
    bench_check(kern_weights_pack(a->ctx, a->src_type, a->src, a->channels, a->inner, 0, &options, &packed));
    kern_weights_destroy(a->ctx, packed);
}

/* The cases below serve weights that pack_source() packed from the case's own array. */
static void pack_source(const bench_args *a)
{
    const kern_weights_options options = {.size = sizeof options, .scaling.scale = 1};
    bench_check(kern_weights_pack(a->ctx, KERN_I8, a->src, a->channels, a->inner, 0, &options, &packed));
    bench_check(kern_weights_describe(packed, &stored));
}

static void open_with(kern_weights_check check, const bench_args *a)
{
    const kern_weights_open_options options = {.size = sizeof options, .check = check};
    kern_weights *opened;
    bench_check(kern_weights_open(a->ctx, stored.data, stored.bytes, &options, &opened));
    kern_weights_destroy(a->ctx, opened);
}

static void open_and_check_all(const bench_args *a) { open_with(KERN_CHECK_ALL, a); }
static void open_and_check_header(const bench_args *a) { open_with(KERN_CHECK_HEADER, a); }

static void unpack(const bench_args *a)
{
    bench_check(kern_weights_unpack(a->ctx, packed, 0, a->channels, a->dst_type, a->dst, 0, NULL, NULL));
}

static void provide(bench_case *c)
{
    static bench_array src, dst;
    bench_args *a = &c->args;
    packed = bench_make_layer(a->ctx, a->weight_type, a->channels, a->inner, &layer);
    a->layer = &layer;
    a->src = bench_random_array(a->ctx, &src, a->src_type, a->outer * a->inner);
    a->dst = bench_random_array(a->ctx, &dst, a->dst_type, a->outer * a->channels);
    c->dst_bytes = c->written_bytes;
}

static void finish(const bench_args *a) { kern_weights_destroy(a->ctx, packed); }

typedef struct kind {
    const char *name, *groups[4]; /* for one row, for more, for DLRM's layers, and for one row from DRAM */
    kern_dtype src_type, weight_type, dst_type;
} kind;

static void add(const kind *k, int group, int64_t rows, int64_t outputs, int64_t inputs)
{
    rows = bench_cap(rows, 7);
    bench_case c = {
        .family = "gemm",
        .group = k->groups[group],
        .level = group == 3 ? "DRAM" : "warm",
        .args = {.src_type = k->src_type,
                 .dst_type = k->dst_type,
                 .weight_type = k->weight_type,
                 .outer = rows,
                 .channels = outputs,
                 .inner = inputs},
        .read_bytes = inputs * (outputs * bench_size_of(k->weight_type) + rows * bench_size_of(k->src_type)),
        .written_bytes = rows * outputs * bench_size_of(k->dst_type),
        .operations = 2 * rows * outputs * inputs,
        .kern = k->weight_type == KERN_F32 ? multiply : apply,
        .provide = provide,
        .finish = finish,
        .ceiling = bench_gemm_ceiling,
        .tolerance = k->dst_type == KERN_U8      ? 0
                     : k->weight_type == KERN_I8 ? 0.02
                                                 : 1e-3};
    snprintf(c.name, sizeof c.name, "%s/M=%" PRId64 ",N=%" PRId64 ",K=%" PRId64, k->name, rows, outputs,
             inputs);
    if (c.kern == apply) {
        c.peers[0] = bench_fbgemm("linear", &c.args);
        /* On AVX2 oneDNN takes over ten times as long as FBGEMM, so it is no rival there. */
        if (strcmp(kern_cpu_isa(), "avx512") == 0)
            c.peers[1] = bench_fbgemm("linear_onednn", &c.args);
        c.peers[1].name = "onednn";
        c.peers[0].may_differ = c.peers[1].may_differ = 0.02; /* they round in other places */
    }
    bench_add(&c);
}

static void add_linear(void)
{
    static const kind kinds[] = {
        {"int8",
         {"int8, M=1", "int8, M=16 to 1024", "int8, DLRM's layers", "int8, M=1"},
         KERN_U8,
         KERN_I8,
         KERN_U8},
        {"dynamic",
         {"dynamic, M=1", "dynamic, M=16 to 1024", "dynamic, DLRM's layers"},
         KERN_F32,
         KERN_I8,
         KERN_F32},
        {"f16", {"f16, M=1", "f16, M=16 to 1024", "f16, DLRM's layers"}, KERN_F32, KERN_F16, KERN_F32}};
    static const int64_t squares[][2] = {{512, 512}, {1024, 1024}, {2048, 512}, {512, 2048}, {2048, 2048}},
                         dlrm[][2] = {{512, 13}, {256, 512}, {64, 256}, {512, 415}, {1, 256}};
    for (const kind *k = kinds; k < kinds + 3; k++) {
        for (int i = 0; i < 5; i++) {
            for (int64_t rows = 1; rows <= 1024; rows *= rows == 1 ? 16 : 8)
                if (rows * squares[i][0] * squares[i][1] <= (k->weight_type == KERN_I8 ? 1 << 30 : 1 << 28) &&
                    (k->src_type == KERN_U8 || k->weight_type != KERN_I8 || i < 2))
                    add(k, rows > 1, rows, squares[i][0], squares[i][1]);
            for (int64_t rows = 1; rows <= 256; rows *= 256)
                add(k, 2, rows, dlrm[i][0], dlrm[i][1]);
        }
    }
    add(&kinds[0], 3, 1, bench_cap(1 << 17, 512), 576); /* as many weights as a small language model has */
}

static void add_stored(const char *prefix, kern_dtype dst_type, bench_fn *kern, int64_t side)
{
    bench_case c = bench_model("gemm", "stored weights", prefix, KERN_I8, dst_type, kern);
    c.prepare = pack_source;
    c.finish = finish;
    c.reduces = kern != unpack;
    bench_add_shape(c, 1, side, side);
}

BENCH_CASES(add_gemm_cases)
{
    if (bench_on_gpu())
        return;
    add_linear();
    for (int64_t side = 256; side <= 2048; side *= 8) {
        bench_add_shape(bench_model("gemm", "pack weights", "pack_", KERN_I8, KERN_I8, pack), 1, side, side);
        bench_add_shape(bench_model("gemm", "pack weights", "pack_", KERN_U8, KERN_U8, pack), 1, side, side);
        bench_add_shape(bench_model("gemm", "pack weights", "pack_", KERN_F32, KERN_F16, pack), 1, side,
                        side);
    }
    add_stored("open_", KERN_I8, open_and_check_all, 2048);
    add_stored("open_header_", KERN_I8, open_and_check_header, 16);
    add_stored("unpack_", KERN_I8, unpack, 2048);
    add_stored("unpack_", KERN_F32, unpack, 2048);
#ifndef KERNI_NO_BLAS
    static const kind blas = {"blas_f32", {"f32 through BLAS"}, KERN_F32, KERN_F32, KERN_F32};
    add(&blas, 0, 16, 512, 512);
    add(&blas, 0, 256, 512, 512);
#endif
}
