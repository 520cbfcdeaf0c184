/* The generators of matrix.h, linear.h and layers.h. */
#include "generators.h"

static int64_t any_stride(int64_t length) { return fuzzed_int(draw(0, 1) ? 0 : plus(length, draw(0, 5))); }
static kern_activation any_activation(void) { return (kern_activation)any(0, KERN_ACTIVATION_SILU); }

static kern_rows matrix_of(int64_t count, int64_t dim, value_kind kind)
{
    return rows_of((kern_row_format)fuzzed_int(KERN_ROW_F32), fuzzed_int(count), fuzzed_int(dim), kind);
}

static void transpose(kern_context *ctx)
{
    const int64_t size = fuzzed_int(1 << draw(0, 3));
    const int64_t rows = any_length(90, 1300 / (size > 0 ? size : 1)), cols = any_length(90, 310);
    const int64_t src_stride = any_stride(cols), dst_stride = any_stride(rows);
    const void *src = array_of(KERN_U8, times(strided(rows, cols, src_stride), size), FINITE);
    void *dst = array_of(KERN_U8, times(strided(cols, rows, dst_stride), size), BLANK);
    CALL(kern_transpose, ctx, (size_t)size, rows, cols, src, src_stride, dst, dst_stride);
}

/* The zero points are valid for both I8 and U8. */
static kern_scaling any_scaling(int64_t count)
{
    kern_scaling s = {.scale = any_scale()};
    s.zero_point = (int32_t)fuzzed_int(draw(0, 1) ? 0 : 9);
    s.scales = draw(0, 1) ? floats_of(count, FRACTION) : NULL;
    s.zero_points = draw(0, 2) ? NULL : int32s_of(count, 0, 20);
    return s;
}

static kern_weights *packed(kern_context *ctx, kern_dtype type, int64_t outputs, int64_t inputs)
{
    kern_weights_options options = SIZED(kern_weights_options);
    options.layout = (kern_weights_layout)any(0, KERN_LAYOUT_ROW_PER_INPUT);
    options.packed_type = (kern_dtype)fuzzed_int(type == KERN_I8 ? 0 : draw(0, KERN_BF16));
    if (fuzzed_int(type == KERN_I8))
        options.scaling = any_scaling(outputs);
    const bool is_transposed = options.layout == KERN_LAYOUT_ROW_PER_INPUT && options.size >= 16;
    const int64_t rows = is_transposed ? inputs : outputs, cols = is_transposed ? outputs : inputs;
    const int64_t stride = any_stride(cols);
    const void *src = array_of(type, strided(rows, cols, stride), FINITE);
    kern_weights *weights = NULL;
    CALL(kern_weights_pack, ctx, type, src, outputs, inputs, stride, &options, fuzzed_pointer(&weights));
    return weights;
}

static void linear(kern_context *ctx)
{
    const int64_t outputs = is_large() ? any(440, 470) : any(1, 90);
    const int64_t inputs = is_large() ? any(440, 470) : any(1, 90), rows = any_length(17, 9);
    const kern_dtype type = draw(0, 2) ? KERN_I8 : any_float_type();
    kern_weights *weights = packed(ctx, type, outputs, inputs);

    const bool takes_codes = type == KERN_I8 && draw(0, 2);
    const kern_dtype src_type = (kern_dtype)fuzzed_int(takes_codes ? draw(KERN_I8, KERN_U8) : KERN_F32);
    const kern_dtype dst_type =
        (kern_dtype)fuzzed_int(draw(0, 1) ? KERN_F32 : draw(KERN_I8, takes_codes ? KERN_I32 : KERN_U8));
    const kern_qparams codes = {.scale = 64 * any_scale(), .zero_point = (int32_t)fuzzed_int(50)};
    kern_linear_options options = SIZED(kern_linear_options);
    if (fuzzed_int(takes_codes)) {
        options.src_scaling = any_scaling(rows);
        options.integer_bias = draw(0, 1) ? int32s_of(outputs, -999, 999) : NULL;
    }
    if (fuzzed_int(dst_type != KERN_I32)) {
        options.bias = draw(0, 1) ? floats_of(outputs, ODD) : NULL;
        options.activation = any_activation();
        options.dst_qparams = fuzzed_int(dst_type != KERN_F32) ? &codes : NULL;
    }
    const int64_t src_stride = any_stride(inputs), dst_stride = any_stride(outputs);
    const void *src = array_of(src_type, strided(rows, inputs, src_stride), ODD);
    void *dst = array_of(dst_type, strided(rows, outputs, dst_stride), BLANK);
    CALL(kern_linear, ctx, weights, rows, src_type, src, src_stride, dst_type, dst, dst_stride,
         fuzzed_pointer(&options));
    kern_weights_destroy(ctx, weights);
}

/* Packs into the round's memory, opens that, and reads it back. */
static void stored_weights(kern_context *ctx)
{
    const int64_t outputs = is_large() ? any(440, 470) : any(1, draw(0, 2) ? 40 : 8);
    const int64_t inputs = is_large() ? any(1030, 1060) : any(1, 200);
    const kern_dtype type = (kern_dtype)any(KERN_F32, KERN_U8);
    const bool has_codes = type == KERN_I8 || type == KERN_U8;
    kern_weights_options packing = SIZED(kern_weights_options);
    packing.packed_type = (kern_dtype)fuzzed_int(has_codes ? 0 : draw(0, KERN_BF16));
    if (fuzzed_int(has_codes))
        packing.scaling = any_scaling(outputs);
    if (kern_weights_size(type, outputs, inputs, &packing, &packing.memory_bytes) != KERN_OK)
        return;
    const void *src = array_of(type, times(outputs, inputs), FINITE);
    packing.memory = array_of(KERN_U8, packing.memory_bytes, BLANK);
    kern_weights *weights = NULL;
    CALL(kern_weights_pack, ctx, type, src, outputs, inputs, 0, &packing, &weights);
    if (!weights)
        return;
    kern_weights_destroy(ctx, weights);
    weights = NULL;

    kern_weights_open_options opening = SIZED(kern_weights_open_options);
    opening.check = (kern_weights_check)any(0, KERN_CHECK_HEADER);
    CALL(kern_weights_open, ctx, packing.memory, packing.memory_bytes, &opening, fuzzed_pointer(&weights));

    const int64_t first = any(0, 1), count = fuzzed_int(outputs - 1), stride = any_stride(inputs);
    const kern_dtype dst_type = has_codes && draw(0, 1) ? type : any_float_type();
    void *dst = array_of(dst_type, strided(count, inputs, stride), BLANK);
    float *scales = fuzzed_int(has_codes) ? floats_of(count, BLANK) : NULL;
    float *zero_points = fuzzed_int(has_codes) ? floats_of(count, BLANK) : NULL;
    CALL(kern_weights_unpack, ctx, weights, first, count, dst_type, dst, stride, scales, zero_points);
    kern_weights_destroy(ctx, weights);
}

static void activate(kern_context *ctx)
{
    const int64_t count = any_length(80, 1100), dim = any(is_large() ? 90 : 1, 99);
    const kern_activation activation = any_activation();
    const kern_rows x = matrix_of(count, dim, ODD);
    const float *bias = draw(0, 3) ? floats_of(x.dim, ODD) : NULL;
    will_update(x.data);
    CALL(kern_activate, ctx, fuzzed_pointer(&x), bias, activation);

    const kern_rows gradient = matrix_of(count, dim, ODD);
    float *bias_gradient = draw(0, 3) ? floats_of(gradient.dim, BLANK) : NULL;
    const kern_activation with_gradient = (kern_activation)any(0, KERN_ACTIVATION_RELU);
    will_update(gradient.data);
    CALL(kern_activate_backward, ctx, fuzzed_pointer(&x), with_gradient, fuzzed_pointer(&gradient),
         bias_gradient);
}

static void interact(kern_context *ctx)
{
    const int64_t count = any_length(5, 40), features = any(is_large() ? 26 : 1, 29);
    const int64_t dim = any(is_large() ? 32 : 1, 40), pairs = times(features, plus(features, 0) - 1) / 2;
    const kern_rows src = matrix_of(count, times(features, dim), ODD);
    const kern_rows dst = matrix_of(count, plus(dim, pairs), BLANK);
    CALL(kern_interact, ctx, fuzzed_pointer(&src), features, fuzzed_pointer(&dst));

    const kern_rows of_dst = matrix_of(count, dst.dim, ODD), of_src = matrix_of(count, src.dim, BLANK);
    CALL(kern_interact_backward, ctx, fuzzed_pointer(&src), features, fuzzed_pointer(&of_dst),
         fuzzed_pointer(&of_src));
}

static void interact_ordered(kern_context *ctx)
{
    const kern_pair_order order = (kern_pair_order)any(KERN_PAIRS_LOWER, KERN_PAIRS_UPPER);
    const int64_t count = any_length(5, 40), features = any(is_large() ? 26 : 1, 29);
    const int64_t dim = any(is_large() ? 32 : 1, 40), pairs = times(features, plus(features, 0) - 1) / 2;
    const kern_rows src = matrix_of(count, times(features, dim), ODD);
    const kern_rows dst = matrix_of(count, plus(dim, pairs), BLANK);
    CALL(kern_interact_ordered, ctx, fuzzed_pointer(&src), features, order, fuzzed_pointer(&dst));

    const kern_rows of_dst = matrix_of(count, dst.dim, ODD), of_src = matrix_of(count, src.dim, BLANK);
    CALL(kern_interact_ordered_backward, ctx, fuzzed_pointer(&src), features, order, fuzzed_pointer(&of_dst),
         fuzzed_pointer(&of_src));
}

static void logistic_loss(kern_context *ctx)
{
    const int64_t n = any_length(300, 20000);
    const float *logits = floats_of(n, ODD), *labels = floats_of(n, FRACTION);
    float *loss = floats_of(1, BLANK), *gradient = floats_of(n, BLANK), *probabilities = floats_of(n, BLANK);
    CALL(kern_logistic_loss, ctx, logits, labels, n, loss, gradient, probabilities);
}

const generator layer_generators[] = {
    {.name = "transpose", .generate = transpose, .rounds = 30, .large_rounds = 2},
    {.name = "linear", .generate = linear, .rounds = 70, .large_rounds = 3},
    {.name = "activate", .generate = activate, .rounds = 16, .large_rounds = 1},
    {.name = "interact", .generate = interact, .rounds = 16, .large_rounds = 1},
    {.name = "stored_weights", .generate = stored_weights, .rounds = 30, .large_rounds = 1},
    {.name = "logistic_loss", .generate = logistic_loss, .rounds = 16, .large_rounds = 1},
    {.name = "interact_ordered", .generate = interact_ordered, .rounds = 12, .large_rounds = 1},
    {0},
};
