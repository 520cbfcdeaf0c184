/* The generators of weights in groups. */
#include "generators.h"

static int64_t divide_up(int64_t n, int64_t unit)
{
    return n < 0 || unit < 1 ? -1 : plus(n, unit - 1) / unit;
}

static void read_back(kern_context *ctx, const kern_weights *weights)
{
    kern_weights_info info = {.size = sizeof info};
    if (kern_weights_describe(weights, &info) != KERN_OK || info.group_size == 0)
        return;
    const int64_t first = any(0, 1), count = fuzzed_int(info.outputs - 1);
    const int64_t stride = fuzzed_int(draw(0, 1) ? 0 : info.inputs + 3);
    const int64_t groups = times(count, divide_up(info.inputs, info.group_size));
    const kern_dtype type = draw(0, 2) ? any_float_type() : info.packed_type;
    void *dst = array_of(type, strided(count, info.inputs, stride), BLANK);
    float *scales = floats_of(groups, BLANK);
    float *zero_points = floats_of(groups, BLANK);
    CALL(kern_weights_unpack, ctx, weights, first, count, type, dst, stride, scales, zero_points);
}

/* Multiplies the weights, if there are any, reads them back, and destroys them. */
static void apply(kern_context *ctx, kern_weights *weights, int64_t outputs, int64_t inputs)
{
    if (!weights)
        return;
    const int64_t rows = any_length(11, 9);
    kern_linear_options options = SIZED(kern_linear_options);
    options.bias = draw(0, 1) ? floats_of(outputs, ODD) : NULL;
    const void *src = array_of(KERN_F32, times(rows, inputs), draw(0, 3) ? FINITE : ODD);
    void *dst = array_of(KERN_F32, times(rows, outputs), BLANK);
    CALL(kern_linear, ctx, weights, rows, KERN_F32, src, 0, KERN_F32, dst, 0, &options);
    read_back(ctx, weights);
    kern_weights_destroy(ctx, weights);
}

static void quantized_groups(kern_context *ctx)
{
    const int64_t outputs = is_large() ? any(49, 60) : any(1, 20), inputs = any(is_large() ? 260 : 1, 280);
    const kern_dtype type = any_float_type();
    kern_weights_options options = SIZED(kern_weights_options);
    options.layout = (kern_weights_layout)any(0, KERN_LAYOUT_ROW_PER_INPUT);
    options.bits = (int32_t)fuzzed_int(4 << draw(0, 1));
    options.group_size = (int32_t)fuzzed_int(32 * draw(0, 8));
    options.is_symmetric = (int32_t)any(0, 1);
    if (kern_weights_size(type, outputs, inputs, &options, &options.memory_bytes) != KERN_OK)
        return;
    const void *src = array_of(type, times(outputs, inputs), FINITE);
    options.memory = array_of(KERN_U8, options.memory_bytes, BLANK);
    kern_weights *weights = NULL;
    CALL(kern_weights_pack, ctx, type, src, outputs, inputs, 0, &options, fuzzed_pointer(&weights));
    apply(ctx, weights, outputs, inputs);
}

/* Gives the inputs to the groups in a scattered order. A fuzzer may give one to any group. */
static const int32_t *scattered_groups(int64_t inputs, int32_t group_size)
{
    enum { MOST_INPUTS = 1024, PRIME = 1031 };
    static _Thread_local int32_t groups[MOST_INPUTS];
    if (inputs > MOST_INPUTS)
        return NULL;
    for (int64_t k = 0; k < inputs; k++)
        groups[k] = (int32_t)(k * PRIME % inputs / group_size);
    groups[inputs / 2] = (int32_t)fuzzed_int(groups[inputs / 2]);
    return groups;
}

/* `src` has a valid shape and valid types. */
static void provide_arrays(kern_grouped_codes *src)
{
    const int64_t groups = divide_up(src->inputs, src->group_size), all = times(src->outputs, groups);
    if (src->format == KERN_CODES_GGUF) {
        src->codes = array_of(KERN_F16, times(all, 1 + 2 * src->bits), FINITE); /* so the scales are finite */
        return;
    }
    src->scales = array_of(src->scale_type, all, FINITE);
    if (src->format == KERN_CODES_ONNX) {
        src->codes = array_of(KERN_U8, times(all, src->group_size * src->bits / 8), FINITE);
        src->zero_point_type = (kern_dtype)fuzzed_int(draw(0, 2) ? 0 : draw(KERN_F32, KERN_BF16));
        if (src->zero_point_type)
            src->zero_points = array_of(src->zero_point_type, all, FINITE);
        else if (draw(0, 1))
            src->zero_points =
                array_of(KERN_U8, times(src->outputs, divide_up(groups, 8 / src->bits)), FINITE);
        return;
    }
    src->codes = array_of(KERN_I32, times(divide_up(src->inputs, 32 / src->bits), src->outputs), FINITE);
    /* GPTQ's first format has no field of all ones. */
    const int64_t most = src->format == KERN_CODES_GPTQ ? (1 << src->bits) - 2 : UINT8_MAX;
    if (draw(0, 3))
        src->zero_points =
            integers_of(KERN_U8, times(groups, 4 * divide_up(src->outputs, 32 / src->bits)), 0, most);
    if (draw(0, 1))
        src->input_groups = scattered_groups(src->inputs, src->group_size);
}

static void imported_groups(kern_context *ctx)
{
    kern_grouped_codes src = SIZED(kern_grouped_codes);
    src.format = (kern_codes_format)any(KERN_CODES_ONNX, KERN_CODES_GPTQ_V2);
    src.bits = (int32_t)fuzzed_int(4 << draw(0, 1));
    src.outputs = is_large() ? any(600, 630) : any(1, 40);
    src.inputs = is_large() ? any(640, 670) : any(1, 280);
    src.group_size = (int32_t)fuzzed_int(src.format == KERN_CODES_GGUF ? 32 : 32 * draw(1, 8));
    src.scale_type = src.format == KERN_CODES_GGUF ? KERN_F16 : any_float_type();
    kern_weights_options options = SIZED(kern_weights_options);
    if (kern_weights_import_size(&src, &options.memory_bytes) != KERN_OK)
        return;
    provide_arrays(&src);
    if (kern_weights_import_size(&src, &options.memory_bytes) != KERN_OK)
        return;
    options.memory = array_of(KERN_U8, options.memory_bytes, BLANK);
    kern_weights *weights = NULL;
    CALL(kern_weights_import, ctx, fuzzed_pointer(&src), &options, fuzzed_pointer(&weights));
    apply(ctx, weights, src.outputs, src.inputs);
}

const generator group_generators[] = {
    {.name = "quantized_groups", .generate = quantized_groups, .rounds = 12, .large_rounds = 1},
    {.name = "imported_groups", .generate = imported_groups, .rounds = 24, .large_rounds = 1},
    {0},
};
