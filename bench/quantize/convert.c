#include "bench/quantize/short_calls.h"

static void convert(const bench_args *a)
{
    bench_check(kern_convert(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->inner));
}

BENCH_CASES(add_convert_cases)
{
    static const kern_dtype pairs[][2] = {
        {KERN_F32, KERN_F16}, {KERN_F32, KERN_BF16}, {KERN_F16, KERN_F32}, {KERN_BF16, KERN_F32}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        bench_case c = bench_model("convert", "convert", "", pairs[i][0], pairs[i][1], convert);
        c.peers[0] = bench_fbgemm("convert", &c.args);
        if (c.args.dst_type == KERN_BF16) /* FBGEMM rounds ties away from zero */
            c.peers[0].may_differ = 1e-3;
        bench_add_lengths(c, true);
        if (c.args.dst_type == KERN_F16)
            add_short_calls(c, "convert, short");
    }
    bench_add_shape(bench_model("convert", "convert f16 to bf16", "", KERN_F16, KERN_BF16, convert), 1, 1,
                    65536);
}
