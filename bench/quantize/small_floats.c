/* FP8, scaled halves and MX4. bench/python times them beside PyTorch and fbgemm_gpu. */
#include <inttypes.h>
#include <stdio.h>

#include "bench/harness/bench.h"

static kern_float_qparams params_of(const bench_args *a)
{
    return (kern_float_qparams){.size = sizeof(kern_float_qparams),
                                .scales = a->channels > 1 ? a->channel_params.scales : NULL,
                                .scale = a->channels > 1 ? 0 : a->params.scale};
}

static void quantize(const bench_args *a)
{
    const kern_float_qparams p = params_of(a);
    bench_check(kern_float_quantize(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer, a->channels,
                                    a->inner, &p));
}

static void dequantize(const bench_args *a)
{
    const kern_float_qparams p = params_of(a);
    bench_check(kern_float_dequantize(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer, a->channels,
                                      a->inner, &p));
}

static void convert(const bench_args *a)
{
    bench_check(kern_convert(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->inner));
}

/* The cases of MX4 have a group in each channel. */
static kern_mx4_options mx4_options_of(const bench_args *a)
{
    return (kern_mx4_options){.size = sizeof(kern_mx4_options), .group_size = a->inner};
}

static void mx4_quantize(const bench_args *a)
{
    const kern_mx4_options o = mx4_options_of(a);
    bench_check(kern_mx4_quantize(a->ctx, a->src_type, a->src, a->dst, a->channels, a->inner, &o));
}

static void mx4_dequantize(const bench_args *a)
{
    const kern_mx4_options o = mx4_options_of(a);
    bench_check(kern_mx4_dequantize(a->ctx, a->src, a->dst_type, a->dst, a->channels, a->inner, &o));
}

/* Replaces the floats in `src` by MX4 groups of them. */
static void quantize_input(const bench_args *a)
{
    mx4_quantize(a);
    bench_check(
        kern_copy(a->ctx, a->dst, (void *)a->src, a->channels * kern_mx4_row_bytes(a->inner, a->inner)));
}

static void add_mx4(kern_dtype type, int64_t n, int64_t group_size)
{
    const int64_t groups = bench_cap(n / group_size, 150),
                  value_bytes = groups * group_size * bench_size_of(type),
                  code_bytes = groups * kern_mx4_row_bytes(group_size, group_size);
    bench_case c = {.family = "mx4",
                    .group = "MX4 quantize",
                    .kern = mx4_quantize,
                    .read_bytes = value_bytes,
                    .written_bytes = code_bytes};
    c.args = (bench_args){
        .src_type = type, .dst_type = KERN_U8, .outer = 1, .channels = groups, .inner = group_size};
    snprintf(c.name, sizeof c.name, "%s_mx4/%" PRId64 "x%" PRId64, bench_name_of(type), groups, group_size);
    bench_add(&c);

    c = (bench_case){.family = "mx4",
                     .group = "MX4 dequantize",
                     .args = c.args,
                     .kern = mx4_dequantize,
                     .read_bytes = code_bytes,
                     .written_bytes = value_bytes,
                     .prepare = quantize_input,
                     .prepared_bytes = value_bytes};
    c.args.dst_type = type;
    snprintf(c.name, sizeof c.name, "mx4_%s/%" PRId64 "x%" PRId64, bench_name_of(type), groups, group_size);
    bench_add(&c);
}

BENCH_CASES(add_small_float_cases)
{
    for (kern_dtype fp8 = KERN_F8_E4M3FN; fp8 <= KERN_F8_E5M2; fp8++) {
        bench_add_lengths(bench_model("fp8", "convert to FP8", "convert_", KERN_F32, fp8, convert), false);
        bench_add_lengths(bench_model("fp8", "convert from FP8", "convert_", fp8, KERN_F32, convert), false);
    }
    const bench_case down = bench_model("fp8", "FP8 quantize", "", KERN_F32, KERN_F8_E4M3FN, quantize),
                     up = bench_model("fp8", "FP8 dequantize", "", KERN_F8_E4M3FN, KERN_F32, dequantize);
    for (int i = 0; i < 2; i++) {
        bench_add_lengths(i ? up : down, false);
        bench_add_shape(i ? up : down, 1, 128, 512);
        bench_add_shape(i ? up : down, 512, 128, 1);
    }
    bench_add_shape(bench_model("fp8", "FP8 quantize", "", KERN_BF16, KERN_F8_E4M3FN, quantize), 1, 1, 65536);
    bench_add_shape(bench_model("fp8", "FP8 dequantize", "", KERN_F8_E4M3FN, KERN_BF16, dequantize), 1, 1,
                    65536);
    bench_add_shape(bench_model("fp8", "scaled halves", "", KERN_F32, KERN_F16, quantize), 1, 1, 65536);
    bench_add_shape(bench_model("fp8", "scaled halves", "", KERN_F16, KERN_F32, dequantize), 1, 1, 65536);

    for (int64_t group_size = 32; group_size >= 8; group_size /= 2)
        add_mx4(KERN_F32, 1 << 16, group_size);
    add_mx4(KERN_BF16, 1 << 16, 32);
    add_mx4(KERN_F32, 1 << 25, 32);
}
