/* Transposes and products. */
#include "binding.h"

static int64_t stride_of(const array *matrix) { return matrix->stride_bytes / (matrix->element.bits / 8); }

static PyObject *transpose(call *c, PyObject *const *args)
{
    const array *src = read_matrix(c, args[0], "x", ANY_TYPE);
    const array *dst = new_matrix(c, 0, src->shape[1], src->shape[0]);
    RUN(c, kern_transpose(c->ctx, src->element.bits / 8U, src->shape[0], src->shape[1], src->data,
                          stride_of(src), dst->data, 0));
    return result(c, dst);
}

static PyObject *gemm(call *c, PyObject *const *args)
{
    const array *a = read_matrix(c, args[0], "a", TRANSPOSABLE),
                *b = read_matrix(c, args[1], "b", TRANSPOSABLE);
    REQUIRE(c, a->shape[1] == b->shape[0], "a has %" PRId64 " columns, but b has %" PRId64 " rows",
            a->shape[1], b->shape[0]);
    const kern_rows left = float_rows(c, a), right = float_rows(c, b);
    const array *product = new_matrix(c, a->type, a->shape[0], b->shape[1]);
    const kern_rows out = float_rows(c, product);
    const int transposed = a->is_transposed * KERN_TRANSPOSED_A + b->is_transposed * KERN_TRANSPOSED_B;
    RUN(c, kern_gemm(c->ctx, (kern_transposed)transposed, 1, &left, &right, 0, &out));
    return result(c, product);
}

static void destroy(kern_context *ctx, void *weights) { kern_weights_destroy(ctx, weights); }
static const handle_kind WEIGHTS = {.name = "weights", .destroy = destroy};

/* Reads the arguments (scale, zero_point). Each is None, a number, or an array with `count` entries. */
static kern_scaling read_scaling(call *c, PyObject *const *args, int64_t count)
{
    kern_scaling scaling = {0};
    if (PyFloat_Check(args[0])) {
        scaling.scale = (float)read_double(c, args[0], "scale");
        REQUIRE(c, scaling.scale != 0, "scale must be positive, not 0"); /* in C, 0 means no scale */
    } else {
        scaling.scales = read_values(c, args[0], "scale", OPTIONAL, KERN_F32, count);
    }
    if (PyLong_Check(args[1]))
        scaling.zero_point = read_i32(c, args[1], "zero_point");
    else
        scaling.zero_points = read_values(c, args[1], "zero_point", OPTIONAL, KERN_I32, count);
    return scaling;
}

/* Arguments: (weights, scale, zero_point, dtype). */
static PyObject *weights_pack(call *c, PyObject *const *args)
{
    const array *src = read_matrix(c, args[0], "weights", TRANSPOSABLE);
    kern_weights_options options = {.size = sizeof options,
                                    .scaling = read_scaling(c, args + 1, src->shape[0])};
    options.layout = src->is_transposed ? KERN_LAYOUT_ROW_PER_INPUT : KERN_LAYOUT_ROW_PER_OUTPUT;
    options.packed_type = args[3] == Py_None ? src->type : read_dtype(c, args[3]);
    kern_weights *weights = NULL;
    RUN(c, kern_weights_pack(c->ctx, src->type, src->data, src->shape[0], src->shape[1], stride_of(src),
                             &options, &weights));
    return new_handle(c, &WEIGHTS, weights);
}

/* Arguments: (x, weights, bias, activation, scale, zero_point, dtype, output_scale, output_zero_point). */
static PyObject *linear(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", STRIDED);
    const kern_weights *weights = read_handle(c, args[1], &WEIGHTS);
    kern_weights_info info = {.size = sizeof info};
    check(c, kern_weights_describe(weights, &info));
    const int64_t inputs = x->ndim > 0 ? x->shape[x->ndim - 1] : 0;
    REQUIRE(c, inputs == info.inputs,
            "the last dimension of x must be the weights' %" PRId64 " inputs, not %" PRId64, info.inputs,
            inputs);
    int64_t *shape = scratch(c, x->ndim, sizeof *shape);
    if (!shape || inputs == 0)
        return Py_None;
    memcpy(shape, x->shape, (size_t)x->ndim * sizeof *shape);
    shape[x->ndim - 1] = info.outputs;

    const int64_t rows = x->count / inputs;
    kern_linear_options options = {.size = sizeof options, .src_scaling = read_scaling(c, args + 4, rows)};
    if (options.src_scaling.scales)
        require_shape(c, read_array(c, args[4], "scale", 0), x->ndim - 1, x->shape, "the rows of x");
    if (options.src_scaling.zero_points)
        require_shape(c, read_array(c, args[5], "zero_point", 0), x->ndim - 1, x->shape, "the rows of x");
    const array *y = new_array(c, read_dtype(c, args[6]), x->ndim, shape);
    if (y->type == KERN_I32)
        options.integer_bias = read_values(c, args[2], "bias", OPTIONAL, KERN_I32, info.outputs);
    else
        options.bias = read_values(c, args[2], "bias", OPTIONAL, KERN_F32, info.outputs);
    options.activation = (kern_activation)read_choice(c, args[3], "activation",
                                                      CHOICES("none", "relu", "gelu", "gelu_tanh", "silu"));
    kern_qparams codes = {.zero_point = read_i32(c, args[8], "output_zero_point")};
    REQUIRE(c, (args[7] != Py_None) == (y->type == KERN_U8 || y->type == KERN_I8),
            "output_scale is needed for a dtype of uint8 or int8, and for no other");
    if (args[7] != Py_None) {
        codes.scale = (float)read_double(c, args[7], "output_scale");
        options.dst_qparams = &codes;
    }
    RUN(c, kern_linear(c->ctx, weights, rows, x->type, x->data, stride_of(x), y->type, y->data, 0, &options));
    return result(c, y);
}

const binding matrix_bindings[] = {
    BINDING(transpose, 1), BINDING(gemm, 2), BINDING(weights_pack, 4), BINDING(linear, 9), {0}};
