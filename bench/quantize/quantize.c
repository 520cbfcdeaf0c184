#include "bench/quantize/short_calls.h"

static void whole(const bench_args *a)
{
    bench_check(kern_quantize(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->inner, &a->params));
}

static void channels(const bench_args *a)
{
    bench_check(kern_quantize_channels(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer,
                                       a->channels, a->inner, &a->channel_params));
}

static void dynamic(const bench_args *a)
{
    bench_check(kern_quantize_dynamic(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->inner, NULL,
                                      a->found_floats, a->found_ints));
}

static void dynamic_channels(const bench_args *a)
{
    bench_check(kern_quantize_dynamic_channels(a->ctx, a->src_type, a->src, a->dst_type, a->dst, a->outer,
                                               a->channels, a->inner, NULL, a->found_floats, a->found_ints));
}

/* Each range is the scale alone, which widens to [0, scale]. */
static void choose(const bench_args *a)
{
    float *scales = a->dst;
    const float *ranges = a->channel_params.scales;
    bench_check(kern_choose_qparams_channels(a->ctx, ranges, ranges, a->channels, KERN_U8, NULL, scales,
                                             (int32_t *)(scales + a->channels)));
}

static void choose_on_host(const bench_args *a)
{
    kern_qparams params;
    bench_check(kern_choose_qparams(-1, a->params.scale, KERN_U8, NULL, &params));
}

static void fake(const bench_args *a)
{
    bench_check(kern_fake_quantize(a->ctx, a->src_type, a->src, a->dst, a->inner, KERN_U8, &a->params));
}

static void fake_channels(const bench_args *a)
{
    bench_check(kern_fake_quantize_channels(a->ctx, a->src_type, a->src, a->dst, a->outer, a->channels,
                                            a->inner, KERN_U8, &a->channel_params));
}

static const void *second_input(const bench_args *a)
{
    return (const char *)a->src + a->outer * a->channels * a->inner * bench_size_of(a->src_type);
}

static void fake_backward(const bench_args *a)
{
    bench_check(kern_fake_quantize_backward(a->ctx, a->src_type, a->src, second_input(a), a->dst, a->inner,
                                            KERN_U8, &a->params));
}

static void fake_backward_channels(const bench_args *a)
{
    bench_check(kern_fake_quantize_backward_channels(a->ctx, a->src_type, a->src, second_input(a), a->dst,
                                                     a->outer, a->channels, a->inner, KERN_U8,
                                                     &a->channel_params));
}

static void requantize(const bench_args *a)
{
    kern_requantize_params params = {
        .size = sizeof params, .multiplier = a->params.scale, .zero_point = a->params.zero_point};
    bench_check(kern_requantize(a->ctx, a->src, a->dst_type, a->dst, 1, a->inner, &params));
}

static void requantize_with_terms(const bench_args *a)
{
    const int32_t *terms = a->channel_params.zero_points;
    kern_requantize_params params = {.size = sizeof params,
                                     .multipliers = a->channel_params.scales,
                                     .bias = terms,
                                     .row_sums = terms,
                                     .weight_zero_points = terms};
    bench_check(kern_requantize(a->ctx, a->src, a->dst_type, a->dst, a->channels, a->inner, &params));
}

/* `operation` is its name among FBGEMM's, or NULL. */
static bench_case model(const char *group, const char *prefix, kern_dtype src_type, kern_dtype dst_type,
                        bench_fn *kern, const char *operation)
{
    bench_case c = bench_model("quantize", group, prefix, src_type, dst_type, kern);
    if (operation)
        c.peers[0] = bench_fbgemm(operation, &c.args);
    return c;
}

static void add_other_forms(void)
{
    const char *group = "quantize, other types and rules";
    bench_add_lengths(model(group, "", KERN_F16, KERN_U8, whole, NULL), false);
    bench_add_lengths(model(group, "", KERN_BF16, KERN_I8, whole, NULL), false);
    bench_add_shape(model(group, "", KERN_F32, KERN_I32, whole, "quantize"), 1, 1, 65536);
    static const char *const prefixes[] = {"", "fma_", "add_", "divide_"};
    for (kern_rounding rule = KERN_FMA_THEN_ROUND; rule <= KERN_DIVIDE_THEN_ROUND; rule++) {
        bench_case c = model(group, prefixes[rule], KERN_F32, KERN_U8, whole,
                             rule == KERN_FMA_THEN_ROUND ? "quantize_legacy" : NULL);
        c.args.rounding = rule;
        bench_add_shape(c, 1, 1, 65536);
    }
}

static void add_per_channel(void)
{
    bench_case c = model("quantize per channel", "channels_", KERN_F32, KERN_I8, channels, NULL);
    bench_add_shape(c, 256, 256, 1);
    bench_add_shape(c, 20000, 3, 1);
    bench_add_shape(c, 16, 96, 49);
    bench_add_shape(c, 16384, 4096, 1);
    c.peers[0] = bench_fbgemm("quantize", &c.args);
    bench_add_shape(c, 1, 1024, 64);
    bench_add_shape(c, 1, 192, 384);
    bench_add_shape(c, 1, 65536, 768);
}

static void add_dynamic(void)
{
    bench_add_lengths(model("dynamic quantize", "dynamic_", KERN_F32, KERN_U8, dynamic, "dynamic"), false);
    bench_case c = model("dynamic quantize", "dynamic_rows_", KERN_F32, KERN_U8, dynamic_channels, "dynamic");
    bench_add_shape(c, 1, 1024, 64);
    bench_add_shape(c, 1, 192, 384);
    bench_add_shape(c, 1, 65536, 768);
    c = model("choose parameters", "choose_", KERN_F32, KERN_F32, choose, "choose");
    c.reduces = true;
    bench_add_shape(c, 1, 1024, 2);
    c = model("choose parameters", "choose_", KERN_F32, KERN_F32, choose_on_host, NULL);
    c.reduces = true;
    if (!bench_on_gpu())
        bench_add_shape(c, 1, 1, 2);
}

static void add_fake(void)
{
    bench_add_lengths(model("fake quantize", "fake_", KERN_F32, KERN_F32, fake, "fake"), false);
    bench_add_shape(model("fake quantize", "fake_channels_", KERN_F32, KERN_F32, fake_channels, "fake"), 1,
                    192, 384);
    bench_case c =
        model("fake quantize, backward", "fake_backward_", KERN_F32, KERN_F32, fake_backward, NULL);
    c.second_input = true;
    bench_add_lengths(c, false);
    c = model("fake quantize, backward", "fake_backward_channels_", KERN_F32, KERN_F32,
              fake_backward_channels, NULL);
    c.second_input = true;
    bench_add_shape(c, 1, 128, 384);
}

BENCH_CASES(add_quantize_cases)
{
    const bench_case plain = model("quantize", "", KERN_F32, KERN_U8, whole, "quantize");
    bench_add_lengths(plain, true);
    bench_add_gpu_length(plain);
    add_short_calls(plain, "quantize, short");
    bench_add_lengths(model("quantize", "", KERN_F32, KERN_I8, whole, "quantize"), false);
    add_per_channel();
    add_dynamic();
    add_fake();
    add_other_forms();
    bench_add_lengths(model("requantize", "requantize_", KERN_I32, KERN_U8, requantize, "requantize"), true);
    bench_add_shape(model("requantize with all terms", "requantize_terms_", KERN_I32, KERN_U8,
                          requantize_with_terms, NULL),
                    1, 128, 512);
}
