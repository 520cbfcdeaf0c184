/* Weights in groups: quantizing floats, and importing the arrays of other libraries. kern_weights_import()
 * takes no lengths, so the shapes are checked here. */
#include "binding.h"

/* Arguments: (weights, bits, group_size, symmetric). */
static PyObject *weights_quantize(call *c, PyObject *const *args)
{
    const array *src = read_matrix(c, args[0], "weights", TRANSPOSABLE);
    kern_weights_options options = {.size = sizeof options};
    options.layout = src->is_transposed ? KERN_LAYOUT_ROW_PER_INPUT : KERN_LAYOUT_ROW_PER_OUTPUT;
    options.bits = read_i32(c, args[1], "bits");
    options.group_size = read_i32(c, args[2], "group_size");
    options.is_symmetric = read_flag(c, args[3]);
    REQUIRE(c, options.bits != 0 && options.group_size != 0, "bits and group_size must be positive, not 0");
    REQUIRE(c, src->type >= KERN_F32 && src->type <= KERN_BF16,
            "bits needs float weights; from_onnx(), from_gguf() and from_gptq() take codes");
    kern_weights *weights = NULL;
    RUN(c, kern_weights_pack(c->ctx, src->type, src->data, src->shape[0], src->shape[1], element_stride(src),
                             &options, &weights));
    return new_handle(c, &WEIGHTS, weights);
}

static int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

/* Returns whether the call is still sound, and so the numbers in `src` are valid. */
static bool has_valid_shape(call *c, const kern_grouped_codes *src)
{
    int64_t bytes;
    if (!c->failed)
        check(c, kern_weights_import_size(src, &bytes));
    return !c->failed;
}

/* Returns the elements of an array that must be absent, or `rows` rows of `row_length`. An array that
 * `may_be_flat` may also have them in one dimension. */
static const void *rows_of(call *c, const array *a, int64_t rows, int64_t row_length, bool may_be_flat)
{
    const bool has_rows = a->ndim >= 2 ? a->shape[0] == rows : may_be_flat;
    REQUIRE(c, !a->object || (has_rows && a->count == rows * row_length),
            "%s must have %lld rows of %lld elements, but has %lld of %lld", a->name, (long long)rows,
            (long long)row_length, (long long)(a->ndim >= 2 ? a->shape[0] : 1),
            (long long)(a->ndim >= 2 && a->count ? a->count / a->shape[0] : a->count));
    return a->object ? a->data : NULL;
}

static PyObject *imported(call *c, const kern_grouped_codes *src)
{
    kern_weights *weights = NULL;
    RUN(c, kern_weights_import(c->ctx, src, NULL, &weights));
    return new_handle(c, &WEIGHTS, weights);
}

/* Arguments: (codes, scales, zero_points, inputs, bits, group_size). */
static PyObject *weights_from_onnx(call *c, PyObject *const *args)
{
    const array *codes = read_array(c, args[0], "codes", 0), *scales = read_array(c, args[1], "scales", 0),
                *zero_points = read_array(c, args[2], "zero_points", OPTIONAL);
    require_type(c, codes, KERN_U8);
    REQUIRE(c, codes->ndim >= 2, "codes must have a row for each output, but has %d dimensions", codes->ndim);
    kern_grouped_codes src = {.size = sizeof src, .format = KERN_CODES_ONNX, .scale_type = scales->type};
    src.outputs = c->failed ? 0 : codes->shape[0];
    src.inputs = read_i64(c, args[3], "inputs");
    src.bits = read_i32(c, args[4], "bits");
    src.group_size = read_i32(c, args[5], "group_size");
    if (!has_valid_shape(c, &src))
        return NULL;
    const int64_t groups = divide_up(src.inputs, src.group_size);
    src.zero_point_type = !zero_points->object || zero_points->type == KERN_U8 ? 0 : zero_points->type;
    REQUIRE(c, src.zero_point_type <= KERN_BF16, "zero_points must be of uint8 or a float type");
    src.codes = rows_of(c, codes, src.outputs, groups * src.group_size * src.bits / 8, false);
    src.scales = rows_of(c, scales, src.outputs, groups, true);
    src.zero_points = rows_of(c, zero_points, src.outputs,
                              src.zero_point_type ? groups : divide_up(groups * src.bits, 8), true);
    return imported(c, &src);
}

/* Arguments: (data, the name of its type). */
static PyObject *weights_from_gguf(call *c, PyObject *const *args)
{
    const array *data = read_matrix(c, args[0], "data", 0);
    require_type(c, data, KERN_U8);
    const int32_t bits = read_choice(c, args[1], "tensor_type", CHOICES("Q4_0", "Q8_0")) == 0 ? 4 : 8,
                  block_bytes = 2 + 4 * bits;
    REQUIRE(c, data->shape[1] % block_bytes == 0, "a row of data must be whole blocks of %d bytes, not %lld",
            block_bytes, (long long)data->shape[1]);
    return imported(c, &(kern_grouped_codes){.size = sizeof(kern_grouped_codes),
                                             .format = KERN_CODES_GGUF,
                                             .bits = bits,
                                             .outputs = data->shape[0],
                                             .inputs = data->shape[1] / block_bytes * 32,
                                             .group_size = 32,
                                             .scale_type = KERN_F16,
                                             .codes = data->data});
}

/* Arguments: (qweight, scales, qzeros, g_idx, inputs, bits, group_size, checkpoint_format). */
static PyObject *weights_from_gptq(call *c, PyObject *const *args)
{
    const array *codes = read_matrix(c, args[0], "qweight", 0),
                *scales = read_matrix(c, args[1], "scales", 0),
                *zero_points = read_array(c, args[2], "qzeros", OPTIONAL);
    require_type(c, codes, KERN_I32);
    require_type(c, zero_points, KERN_I32);
    kern_grouped_codes src = {.size = sizeof src, .outputs = codes->shape[1], .scale_type = scales->type};
    src.inputs = read_i64(c, args[4], "inputs");
    src.bits = read_i32(c, args[5], "bits");
    src.group_size = read_i32(c, args[6], "group_size");
    src.format = read_choice(c, args[7], "checkpoint_format", CHOICES("gptq", "gptq_v2")) == 0
                     ? KERN_CODES_GPTQ
                     : KERN_CODES_GPTQ_V2;
    if (!has_valid_shape(c, &src))
        return NULL;
    const int64_t groups = divide_up(src.inputs, src.group_size), per_word = 32 / src.bits;
    src.codes = rows_of(c, codes, divide_up(src.inputs, per_word), src.outputs, false);
    src.scales = rows_of(c, scales, groups, src.outputs, false);
    src.zero_points = rows_of(c, zero_points, groups, divide_up(src.outputs, per_word), false);
    src.input_groups = read_values(c, args[3], "g_idx", OPTIONAL, KERN_I32, src.inputs);
    return imported(c, &src);
}

const binding weight_group_bindings[] = {BINDING(weights_quantize, 4),
                                         BINDING(weights_from_onnx, 6),
                                         BINDING(weights_from_gguf, 2),
                                         BINDING(weights_from_gptq, 8),
                                         {0}};
