#include "bench/quantize/short_calls.h"

static void whole(const bench_args *a)
{
    float *range = a->dst;
    bench_check(kern_min_max(a->ctx, a->src_type, a->src, a->inner, range, range + 1));
}

static void channels(const bench_args *a)
{
    float *ranges = a->dst;
    bench_check(kern_min_max_channels(a->ctx, a->src_type, a->src, a->outer, a->channels, a->inner, ranges,
                                      ranges + a->channels));
}

/* What fusing saves: a pass for the min and a pass for the max, each as fast as kern's one. */
static void two_passes(const bench_args *a)
{
    float *range = a->dst;
    bench_check(kern_min_max(a->ctx, a->src_type, a->src, a->inner, range, a->found_floats));
    bench_check(kern_min_max(a->ctx, a->src_type, a->src, a->inner, a->found_floats, range + 1));
}

static bench_case model(const char *group, const char *prefix, kern_dtype type, bench_fn *kern)
{
    bench_case c = bench_model("min_max", group, prefix, type, KERN_F32, kern);
    c.reduces = true;
    return c;
}

BENCH_CASES(add_min_max_cases)
{
    bench_case c = model("min/max", "", KERN_F32, whole);
    c.peers[0] = bench_fbgemm("min_max", &c.args);
    bench_add_lengths(c, true);
    bench_add_gpu_length(c);
    add_short_calls(c, "min/max, short");

    c = model("min/max against two passes", "fused_", KERN_F32, whole);
    c.peers[0] = (bench_peer){.name = "two_passes", .is_kern = true, .run = two_passes};
    if (!bench_on_gpu())
        bench_add_lengths(c, false);

    bench_add_lengths(model("min/max of f16, bf16", "", KERN_F16, whole), false);
    bench_add_lengths(model("min/max of f16, bf16", "", KERN_BF16, whole), false);

    c = model("min/max per channel", "channels_", KERN_F32, channels);
    bench_add_shape(c, 256, 256, 1);
    bench_add_shape(c, 20000, 3, 1);
    bench_add_shape(c, 16, 96, 49);
    bench_add_shape(c, 16384, 4096, 1);
    c.peers[0] = bench_fbgemm("min_max", &c.args);
    bench_add_shape(c, 1, 1024, 64);
    bench_add_shape(c, 1, 192, 384);
    bench_add_shape(c, 1, 65536, 768);
}
