#include <inttypes.h>
#include <stdio.h>

#include "bench/harness/bench.h"

static void convert(const bench_args *a)
{
    const kern_rows src = {a->src_format, (void *)a->src, a->channels, a->inner, 0},
                    dst = {a->dst_format, a->dst, a->channels, a->inner, a->dst_stride};
    bench_check(kern_rows_convert(
        a->ctx, &src, &dst, &(kern_rows_options){.size = sizeof(kern_rows_options), .range = a->range}));
}

/* Replaces the floats in `src` by packed rows of them. */
static void pack_input(const bench_args *a)
{
    const kern_rows floats = {KERN_ROW_F32, (void *)a->src, a->channels, a->inner, 0},
                    packed = {a->src_format, a->dst, a->channels, a->inner, 0};
    bench_check(kern_rows_convert(a->ctx, &floats, &packed, NULL));
    bench_check(
        kern_copy(a->ctx, a->dst, floats.data, a->channels * kern_row_bytes(a->src_format, a->inner)));
}

enum { IN_L2 = 1 << 16, IN_DRAM = 1 << 25 };

static bench_case model(const char *group, kern_row_format from, kern_row_format to)
{
    bool packs = from <= KERN_ROW_BF16;
    bench_case c = {.family = packs ? "rows_pack" : "rows_unpack", .group = group, .kern = convert};
    c.args = (bench_args){.src_type = packs ? (kern_dtype)from : KERN_F32,
                          .dst_type = KERN_U8,
                          .outer = 1,
                          .src_format = from,
                          .dst_format = to};
    c.prepare = packs ? NULL : pack_input;
    return c;
}

/* A table of about so many values. Output rows start at multiples of `alignment`. */
static void add_aligned(bench_case c, int64_t values, int64_t dim, int64_t alignment)
{
    const int64_t rows = bench_cap(values / dim, 37), dst_bytes = kern_row_bytes(c.args.dst_format, dim);
    c.args.channels = rows;
    c.args.inner = dim;
    c.args.dst_stride = alignment > 1 ? (dst_bytes + alignment - 1) & -alignment : 0;
    snprintf(c.name, sizeof c.name, "%s%s_%s/%" PRId64 "x%" PRId64 "%s", c.args.range ? "search_" : "",
             bench_format_name(c.args.src_format), bench_format_name(c.args.dst_format), rows, dim,
             c.args.dst_stride ? ",strided" : "");
    c.read_bytes = rows * kern_row_bytes(c.args.src_format, dim);
    c.written_bytes = rows * dst_bytes;
    c.dst_bytes = rows * c.args.dst_stride;
    c.prepared_bytes = c.prepare ? rows * dim * 4 : 0;
    if (c.args.range == KERN_RANGE_MIN_MAX && !c.args.dst_stride)
        c.peers[0] = bench_fbgemm("rows", &c.args);
    bench_add(&c);
}

static void add(bench_case c, int64_t values, int64_t dim) { add_aligned(c, values, dim, 1); }

static void add_sizes(const char *group, const char *odd_group, kern_row_format from, kern_row_format to)
{
    for (int64_t dim = 32; dim <= 512; dim *= 2)
        add(model(group, from, to), IN_L2, dim);
    for (int64_t dim = 32; dim <= 512; dim *= 4)
        add(model(group, from, to), IN_DRAM, dim);
    /* Each that is no multiple of 16 lies between two that are. */
    static const int64_t others[] = {36, 48, 96, 100, 112, 288, 300, 304};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        add(model(others[i] % 16 ? odd_group : group, from, to), IN_L2, others[i]);
    add(model(odd_group, from, to), IN_DRAM, 100);
}

BENCH_CASES(add_rows_cases)
{
    add_sizes("pack 8-bit", "pack, odd columns", KERN_ROW_F32, KERN_ROW_Q8);
    add_sizes("pack 4-, 2-bit", "pack, odd columns", KERN_ROW_F32, KERN_ROW_Q4);
    add_sizes("pack 4-, 2-bit", "pack, odd columns", KERN_ROW_F32, KERN_ROW_Q2);
    add(model("pack, other formats", KERN_ROW_F16, KERN_ROW_Q8), IN_L2, 128);
    add(model("pack, other formats", KERN_ROW_F16, KERN_ROW_Q4), IN_L2, 128);
    add(model("pack, other formats", KERN_ROW_BF16, KERN_ROW_Q4), IN_L2, 128);
    add(model("pack, other formats", KERN_ROW_F32, KERN_ROW_HFP8_E4M3), IN_L2, 128);
    add(model("pack, other formats", KERN_ROW_F32, KERN_ROW_Q8_F16), IN_L2, 128);
    add(model("pack, other formats", KERN_ROW_F32, KERN_ROW_TBE_FP8), IN_L2, 128);
    add_aligned(model("pack, other formats", KERN_ROW_F32, KERN_ROW_TBE_Q4), IN_L2, 100, 16);
    bench_case c = model("pack with a range search", KERN_ROW_F32, KERN_ROW_Q4);
    c.args.range = KERN_RANGE_LEAST_SQUARES;
    add(c, IN_L2, 128);

    add_sizes("unpack 8-bit", "unpack, odd columns", KERN_ROW_Q8, KERN_ROW_F32);
    add_sizes("unpack 4-, 2-bit", "unpack, odd columns", KERN_ROW_Q4, KERN_ROW_F32);
    add_sizes("unpack 4-, 2-bit", "unpack, odd columns", KERN_ROW_Q2, KERN_ROW_F32);
    add(model("unpack, other formats", KERN_ROW_Q8, KERN_ROW_F16), IN_L2, 128);
    add(model("unpack, other formats", KERN_ROW_Q4, KERN_ROW_F16), IN_L2, 128);
    add(model("unpack, other formats", KERN_ROW_TBE_Q8, KERN_ROW_BF16), IN_L2, 128);
    add(model("unpack, other formats", KERN_ROW_HFP8_E4M3, KERN_ROW_F32), IN_L2, 128);
    add(model("unpack, other formats", KERN_ROW_Q8_F16, KERN_ROW_F32), IN_L2, 128);
    add(model("unpack, other formats", KERN_ROW_TBE_FP8, KERN_ROW_F32), IN_L2, 128);
    add(model("move between layouts", KERN_ROW_Q4, KERN_ROW_TBE_Q4), IN_L2, 128);
}
