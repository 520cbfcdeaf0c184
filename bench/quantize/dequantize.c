#include "bench/quantize/short_calls.h"

static void whole(const bench_args *a)
{
    bench_check(kern_dequantize(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->inner, &a->params));
}

static void channels(const bench_args *a)
{
    bench_check(kern_dequantize_channels(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer,
                                         a->channels, a->inner, &a->channel_params));
}

static bench_case model(const char *group, kern_dtype src_type, kern_dtype dst_type)
{
    bench_case c = bench_model("dequantize", group, "", src_type, dst_type, whole);
    c.peers[0] = bench_fbgemm("dequantize", &c.args);
    return c;
}

BENCH_CASES(add_dequantize_cases)
{
    bench_add_lengths(model("dequantize", KERN_U8, KERN_F32), true);
    add_short_calls(model("dequantize", KERN_U8, KERN_F32), "dequantize, short");
    bench_add_lengths(model("dequantize", KERN_I8, KERN_F32), false);
    bench_add_lengths(model("dequantize, other types", KERN_I8, KERN_BF16), false);
    bench_add_shape(model("dequantize, other types", KERN_U8, KERN_F16), 1, 1, 65536);
    bench_add_shape(model("dequantize, other types", KERN_I32, KERN_F32), 1, 1, 65536);

    bench_case c =
        bench_model("dequantize", "dequantize per channel", "channels_", KERN_I8, KERN_F32, channels);
    bench_add_shape(c, 256, 256, 1);
    c.peers[0] = bench_fbgemm("dequantize", &c.args);
    bench_add_shape(c, 1, 192, 384);
    bench_add_shape(c, 1, 65536, 768);
}
