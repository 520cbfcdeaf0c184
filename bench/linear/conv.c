/* Convolutions and pooling, on the CPU: the distinct layers of ResNet-50 and MobileNetV2, and one or two of
 * each other kind. */
#include "conv.h"

#include <inttypes.h>
#include <string.h>

#include "bench/harness/harness.h"

static bench_layer layer;
static kern_weights *packed;

static void convolve(const bench_args *a)
{
    const kern_qparams src = {.scale = layer.src_scale, .zero_point = layer.src_zero_point},
                       dst = {.scale = layer.dst_scale}, residual = {.scale = a->conv->residual_scale};
    kern_conv_options options = {.size = sizeof options,
                                 .groups = a->conv->groups,
                                 .bias = layer.bias,
                                 .src_qparams = a->src_type == KERN_U8 ? &src : NULL,
                                 .dst_qparams = a->dst_type == KERN_U8 ? &dst : NULL,
                                 .activation = KERN_ACTIVATION_RELU};
    if (residual.scale != 0) {
        bench_restore_residual(a);
        options.residual_type = KERN_U8;
        options.residual = a->dst;
        options.residual_qparams = &residual;
    }
    bench_check(kern_conv(a->ctx, packed, &a->conv->windows, a->src_type, a->src, 0, a->dst_type, a->dst, 0,
                          &options));
}

static void max_pool(const bench_args *a)
{
    bench_check(kern_max_pool(a->ctx, &a->conv->windows, KERN_U8, a->src, 0, a->dst, 0));
}

static void average_pool(const bench_args *a)
{
    const kern_qparams codes = {.scale = 0.02F};
    const kern_average_pool_options options = {
        .size = sizeof options, .src_qparams = &codes, .dst_qparams = &codes, .counts_padding = 1};
    bench_check(
        kern_average_pool(a->ctx, &a->conv->windows, KERN_U8, a->src, 0, KERN_U8, a->dst, 0, &options));
}

static void provide_images(bench_case *c)
{
    static bench_array src, dst;
    bench_args *a = &c->args;
    a->src = bench_random_array(a->ctx, &src, a->src_type, a->conv->src_count);
    a->dst = bench_random_array(a->ctx, &dst, a->dst_type, a->conv->dst_count);
}

static void provide_layer(bench_case *c)
{
    const bench_conv *conv = c->args.conv;
    int64_t inputs = conv->windows.channels / conv->groups;
    for (int32_t i = 0; i < conv->windows.axis_count; i++)
        inputs *= conv->windows.axes[i].taps;
    packed = bench_make_layer(c->args.ctx, KERN_I8, conv->outputs, inputs, &layer);
    if (!conv->has_zero_point)
        layer.src_zero_point = 0;
    c->args.layer = &layer;
    provide_images(c);
}

static void finish(const bench_args *a) { kern_weights_destroy(a->ctx, packed); }

/* ---- The ceiling ---- */

typedef struct products {
    const bench_args *args;
    int64_t count;
} products;

static void issue_share(void *work, int32_t share, int32_t shares)
{
    const products *all = work;
    ((uint8_t *)all->args->dst)[share] = bench_issue_products(all->args, KERN_I8, all->count / shares);
}

/* Issues the multiply-adds, unless there are so few that reading and writing the images takes longer. */
static void ceiling(const bench_case *c, const bench_args *args, int variant)
{
    enum { PRODUCTS_AS_SLOW_AS_A_BYTE = 4, MOST_READ_FOR_A_WRITE = 16 };
    products all = {.args = args, .count = c->operations / 2};
    if (all.count >= PRODUCTS_AS_SLOW_AS_A_BYTE * (c->src_bytes + c->dst_bytes)) {
        bench_run_shares(args, all.count, issue_share, &all);
    } else {
        const bench_case moving = {.read_bytes = c->src_bytes,
                                   .written_bytes = c->dst_bytes,
                                   .reduces = c->src_bytes > MOST_READ_FOR_A_WRITE * c->dst_bytes};
        bench_ceiling(&moving, args, variant);
    }
}

/* ---- From a layer's shape to its case ---- */

/* Every axis has the same taps and stride, and padding that keeps its length at a stride of 1. */
typedef struct shape {
    int64_t lengths[KERN_MOST_AXES]; /* 0 after the last axis */
    int64_t channels, outputs, taps, stride;
    int64_t groups, samples; /* 0 means 1 */
    bool has_zero_point, has_residual, has_floats, is_transposed, is_unpadded;
} shape;

static bench_conv describe(const shape *s)
{
    bench_conv conv = {.windows = {.size = sizeof conv.windows,
                                   .samples = s->samples ? bench_cap(s->samples, 2) : 1,
                                   .channels = s->channels,
                                   .mode = s->is_transposed ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE},
                       .outputs = s->outputs,
                       .groups = s->groups ? s->groups : 1,
                       .has_zero_point = s->has_zero_point,
                       .residual_scale = s->has_residual ? 0.0073F : 0};
    kern_windows *w = &conv.windows;
    const int64_t padding = s->is_unpadded ? 0 : (s->taps - 1) / 2;
    for (; w->axis_count < KERN_MOST_AXES && s->lengths[w->axis_count]; w->axis_count++)
        w->axes[w->axis_count] = (kern_axis){.length = bench_cap(s->lengths[w->axis_count], 7),
                                             .taps = s->taps,
                                             .stride = s->stride,
                                             .padding_before = padding,
                                             .padding_after = padding};
    bench_check(kern_windows_output_shape(w, conv.output_lengths));
    conv.src_count = w->samples * w->channels;
    conv.dst_count = w->samples * conv.outputs;
    for (int32_t i = 0; i < w->axis_count; i++) {
        conv.src_count *= w->axes[i].length;
        conv.dst_count *= conv.output_lengths[i];
    }
    return conv;
}

/* Counts the multiply-adds that no kernel can skip, which leaves out the taps that fall on padding. */
static int64_t count_products(const bench_conv *conv)
{
    const kern_windows *w = &conv->windows;
    const bool is_transposed = w->mode == KERN_WINDOWS_TRANSPOSED;
    int64_t count = w->samples * conv->outputs * w->channels / conv->groups;
    for (int32_t i = 0; i < w->axis_count; i++) {
        const kern_axis *axis = &w->axes[i];
        const int64_t windows = is_transposed ? axis->length : conv->output_lengths[i],
                      pixels = is_transposed ? conv->output_lengths[i] : axis->length;
        int64_t inside = 0;
        for (int64_t window = 0; window < windows; window++) {
            const int64_t first = window * axis->stride - axis->padding_before;
            for (int64_t pixel = first; pixel < first + axis->taps; pixel++)
                inside += pixel >= 0 && pixel < pixels;
        }
        count *= inside;
    }
    return count;
}

static void append_number(bench_case *c, const char *before, int64_t number)
{
    const size_t used = strlen(c->name);
    snprintf(c->name + used, sizeof c->name - used, "%s%" PRId64, before, number);
}

/* A name reads as in 1x1/56x56,C=256,N=512,s=2. */
static void name_case(bench_case *c, const char *prefix)
{
    const bench_conv *conv = c->args.conv;
    const kern_windows *w = &conv->windows;
    for (int32_t i = 0; i < w->axis_count; i++)
        append_number(c, i ? "x" : prefix, w->axes[i].taps);
    for (int32_t i = 0; i < w->axis_count; i++)
        append_number(c, i ? "x" : "/", w->axes[i].length);
    append_number(c, ",C=", w->channels);
    if (conv->outputs != w->channels)
        append_number(c, ",N=", conv->outputs);
    if (w->axes[0].stride > 1)
        append_number(c, ",s=", w->axes[0].stride);
    if (conv->groups > 1 && conv->groups < w->channels)
        append_number(c, ",G=", conv->groups);
    if (w->samples > 1)
        append_number(c, ",B=", w->samples);
}

static bench_case case_of(const char *family, const char *group, const char *prefix, const shape *s)
{
    const bench_conv conv = describe(s);
    const kern_dtype type = s->has_floats ? KERN_F32 : KERN_U8;
    bench_case c = {.family = family,
                    .group = group,
                    .level = "warm",
                    .args = {.src_type = type, .dst_type = type, .conv = bench_keep(&conv, sizeof conv)},
                    .slow = s->samples > 1,
                    .ceiling = ceiling,
                    .tolerance = s->has_floats ? 0.02 : 0};
    c.read_bytes = c.src_bytes = conv.src_count * bench_size_of(type);
    c.written_bytes = c.dst_bytes = conv.dst_count * bench_size_of(type);
    name_case(&c, prefix);
    return c;
}

static bench_peer onednn(const char *operation, const bench_args *args)
{
    bench_peer peer = bench_fbgemm(operation, args);
    peer.name = "onednn";
    return peer;
}

static void add_conv(const char *family, const char *group, const char *prefix, const shape *s)
{
    bench_case c = case_of(family, group, prefix, s);
    c.operations = 2 * count_products(c.args.conv);
    c.kern = convolve;
    c.provide = provide_layer;
    c.finish = finish;
    c.peers[0] = bench_fbgemm("conv", &c.args);
    c.peers[1] = onednn("conv_onednn", &c.args);
    c.peers[1].may_differ = s->has_floats ? 0 : 0.001; /* oneDNN rounds in other places */
    bench_add(&c);
}

static void add_pooling(const char *prefix, bench_fn *kern, const char *peer_operation, shape s)
{
    s.outputs = s.channels;
    bench_case c = case_of("pooling", "pooling", prefix, &s);
    c.kern = kern;
    c.provide = provide_images;
    c.peers[0] = onednn(peer_operation, &c.args);
    bench_add(&c);
}

/* ---- The layers ---- */

/* A network's input has a zero point unless it comes from a ReLU. */
enum { AFTER_RELU, SIGNED };
enum { DEPTHWISE = 0 }; /* in place of the outputs */

typedef struct network_layer {
    int side, channels, outputs, taps, stride, input;
} network_layer;

/* Version 1.5, in which the 3x3 layers have the strides. */
/* clang-format off */
static const network_layer resnet50[] = {
    {224,    3,   64, 7, 2, SIGNED},
    { 56,   64,   64, 1, 1, AFTER_RELU},
    { 56,   64,   64, 3, 1, AFTER_RELU},
    { 56,   64,  256, 1, 1, AFTER_RELU},
    { 56,  256,   64, 1, 1, AFTER_RELU},
    { 56,  256,  128, 1, 1, AFTER_RELU},
    { 56,  128,  128, 3, 2, AFTER_RELU},
    { 56,  256,  512, 1, 2, AFTER_RELU},
    { 28,  128,  512, 1, 1, AFTER_RELU},
    { 28,  512,  128, 1, 1, AFTER_RELU},
    { 28,  128,  128, 3, 1, AFTER_RELU},
    { 28,  512,  256, 1, 1, AFTER_RELU},
    { 28,  256,  256, 3, 2, AFTER_RELU},
    { 28,  512, 1024, 1, 2, AFTER_RELU},
    { 14,  256, 1024, 1, 1, AFTER_RELU},
    { 14, 1024,  256, 1, 1, AFTER_RELU},
    { 14,  256,  256, 3, 1, AFTER_RELU},
    { 14, 1024,  512, 1, 1, AFTER_RELU},
    { 14,  512,  512, 3, 2, AFTER_RELU},
    { 14, 1024, 2048, 1, 2, AFTER_RELU},
    {  7,  512, 2048, 1, 1, AFTER_RELU},
    {  7, 2048,  512, 1, 1, AFTER_RELU},
    {  7,  512,  512, 3, 1, AFTER_RELU},
};

static const network_layer mobilenet_v2[] = {
    {224,   3,        32, 3, 2, SIGNED},
    {112,  32, DEPTHWISE, 3, 1, AFTER_RELU},
    {112,  32,        16, 1, 1, AFTER_RELU},
    {112,  16,        96, 1, 1, SIGNED},
    {112,  96, DEPTHWISE, 3, 2, AFTER_RELU},
    { 56,  96,        24, 1, 1, AFTER_RELU},
    { 56,  24,       144, 1, 1, SIGNED},
    { 56, 144, DEPTHWISE, 3, 1, AFTER_RELU},
    { 56, 144,        24, 1, 1, AFTER_RELU},
    { 56, 144, DEPTHWISE, 3, 2, AFTER_RELU},
    { 28, 144,        32, 1, 1, AFTER_RELU},
    { 28,  32,       192, 1, 1, SIGNED},
    { 28, 192, DEPTHWISE, 3, 1, AFTER_RELU},
    { 28, 192,        32, 1, 1, AFTER_RELU},
    { 28, 192, DEPTHWISE, 3, 2, AFTER_RELU},
    { 14, 192,        64, 1, 1, AFTER_RELU},
    { 14,  64,       384, 1, 1, SIGNED},
    { 14, 384, DEPTHWISE, 3, 1, AFTER_RELU},
    { 14, 384,        64, 1, 1, AFTER_RELU},
    { 14, 384,        96, 1, 1, AFTER_RELU},
    { 14,  96,       576, 1, 1, SIGNED},
    { 14, 576, DEPTHWISE, 3, 1, AFTER_RELU},
    { 14, 576,        96, 1, 1, AFTER_RELU},
    { 14, 576, DEPTHWISE, 3, 2, AFTER_RELU},
    {  7, 576,       160, 1, 1, AFTER_RELU},
    {  7, 160,       960, 1, 1, SIGNED},
    {  7, 960, DEPTHWISE, 3, 1, AFTER_RELU},
    {  7, 960,       160, 1, 1, AFTER_RELU},
    {  7, 960,       320, 1, 1, AFTER_RELU},
    {  7, 320,      1280, 1, 1, SIGNED},
};
/* clang-format on */

static void add_network_layer(const char *family, const char *group, const network_layer *l)
{
    const bool is_depthwise = l->outputs == DEPTHWISE;
    add_conv(family, group, is_depthwise ? "depthwise_" : "",
             &(shape){.lengths = {l->side, l->side},
                      .channels = l->channels,
                      .outputs = is_depthwise ? l->channels : l->outputs,
                      .taps = l->taps,
                      .stride = l->stride,
                      .groups = is_depthwise ? l->channels : 1,
                      .has_zero_point = l->input == SIGNED});
}

static void add_other_kinds(void)
{
    static const struct {
        const char *prefix;
        shape shape; /* lengths, channels, outputs, taps and stride, and then what sets it apart */
    } layers[] = {
        /* ResNet-50 */
        {"residual_", {{56, 56}, 64, 256, 1, 1, .has_residual = true}},
        {"residual_", {{14, 14}, 256, 1024, 1, 1, .has_residual = true}},
        {"batch_", {{28, 28}, 512, 128, 1, 1, .samples = 16}},
        {"batch_", {{7, 7}, 512, 512, 3, 1, .samples = 16}},
        {"f32_", {{56, 56}, 256, 64, 1, 1, .has_floats = true}},
        {"f32_", {{28, 28}, 128, 128, 3, 1, .has_floats = true}},
        /* ResNeXt-50 */
        {"groups_", {{56, 56}, 128, 128, 3, 1, .groups = 32}},
        {"groups_", {{14, 14}, 512, 512, 3, 1, .groups = 32}},
        /* wav2vec 2.0, on a second of speech */
        {"speech_", {{399}, 512, 512, 3, 2, .has_zero_point = true, .is_unpadded = true}},
        /* A 3-D ResNet */
        {"video_", {{4, 14, 14}, 128, 128, 3, 1, .groups = 1}},
        /* DCGAN's generator */
        {"transposed_", {{16, 16}, 256, 128, 4, 2, .is_transposed = true}},
        /* EfficientNet-B0 and ConvNeXt-T */
        {"depthwise_", {{28, 28}, 240, 240, 5, 1, .groups = 240, .has_zero_point = true}},
        {"depthwise_", {{14, 14}, 384, 384, 7, 1, .groups = 384, .has_zero_point = true}},
    };
    for (size_t i = 0; i < BENCH_COUNT(layers); i++)
        add_conv("conv_other", "other convolutions", layers[i].prefix, &layers[i].shape);
}

BENCH_CASES(add_conv_cases)
{
    if (bench_on_gpu())
        return;
    for (const network_layer *l = resnet50; l < resnet50 + BENCH_COUNT(resnet50); l++)
        add_network_layer("conv_resnet50", l->taps == 1 ? "ResNet-50, 1x1" : "ResNet-50, 3x3 and 7x7", l);
    for (const network_layer *l = mobilenet_v2; l < mobilenet_v2 + BENCH_COUNT(mobilenet_v2); l++)
        add_network_layer("conv_mobilenet_v2",
                          l->outputs == DEPTHWISE ? "MobileNetV2, depthwise" : "MobileNetV2, the rest", l);
    add_other_kinds();

    /* ResNet-50's first and last pooling, and one of Inception v3's. */
    add_pooling("max_", max_pool, "max_pool_onednn",
                (shape){.lengths = {112, 112}, .channels = 64, .taps = 3, .stride = 2});
    add_pooling("average_", average_pool, "average_pool_onednn",
                (shape){.lengths = {7, 7}, .channels = 2048, .taps = 7, .stride = 1, .is_unpadded = true});
    add_pooling("average_", average_pool, "average_pool_onednn",
                (shape){.lengths = {35, 35}, .channels = 256, .taps = 3, .stride = 1});
}
