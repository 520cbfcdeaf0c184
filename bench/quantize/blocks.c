#include "bench/harness/bench.h"

/* The harness provides parameters for each channel, which are enough for no more rows than a block has. */
enum { BLOCK_SIZE = 32 };

static void quantize(const bench_args *a)
{
    bench_check(kern_quantize_blocks(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer, a->channels,
                                     a->inner, BLOCK_SIZE, &a->channel_params));
}

static void dequantize(const bench_args *a)
{
    bench_check(kern_dequantize_blocks(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer,
                                       a->channels, a->inner, BLOCK_SIZE, &a->channel_params));
}

BENCH_CASES(add_block_cases)
{
    bench_add_shape(bench_model("quantize_blocks", "quantize in blocks", "", KERN_F32, KERN_I8, quantize),
                    BLOCK_SIZE, 2048, 1);
    bench_add_shape(bench_model("quantize_blocks", "dequantize in blocks", "", KERN_I8, KERN_F32, dequantize),
                    BLOCK_SIZE, 2048, 1);
}
