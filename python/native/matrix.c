/* Transposes and products. */
#include "modules.h"
#include "src/cpu/layers/blas/preferred_file.h"

static PyObject *transpose(call *c, PyObject *const *args)
{
    const array *src = read_matrix(c, args[0], "x", ANY_TYPE);
    const array *dst = output_rows(c, args[1], 0, src->shape[1], src->shape[0]);
    RUN(c, kern_transpose(c->ctx, src->element.bits / 8U, src->shape[0], src->shape[1], src->data,
                          element_stride(src), dst->data, element_stride(dst)));
    return result(c, dst);
}

/* Arguments: (file), a path as bytes. */
static PyObject *prefer_openblas(call *c, PyObject *const *args)
{
    REQUIRE(c, PyBytes_Check(args[0]), "file must be bytes");
    if (!c->failed) /* the new reference is never released, since kern keeps the string */
        kerni_openblas_prefer(PyBytes_AsString(Py_NewRef(args[0])));
    return Py_None;
}

/* Arguments: (a, b, alpha, beta, dtype, out). */
static PyObject *gemm(call *c, PyObject *const *args)
{
    const array *a = read_matrix(c, args[0], "a", TRANSPOSABLE),
                *b = read_matrix(c, args[1], "b", TRANSPOSABLE);
    REQUIRE(c, a->shape[1] == b->shape[0], "a has %" PRId64 " columns, but b has %" PRId64 " rows",
            a->shape[1], b->shape[0]);
    const kern_rows left = float_rows(c, a), right = float_rows(c, b);
    const float alpha = (float)read_double(c, args[2], "alpha"),
                beta = (float)read_double(c, args[3], "beta");
    REQUIRE(c, beta == 0 || args[5] != Py_None, "beta scales what out holds, so it needs an out");
    const kern_dtype type = args[4] == Py_None ? a->type : read_dtype(c, args[4]);
    const array *product = output_rows(c, args[5], type, a->shape[0], b->shape[1]);
    const kern_rows out = float_rows(c, product);
    const int transposed = a->is_transposed * KERN_TRANSPOSED_A + b->is_transposed * KERN_TRANSPOSED_B;
    RUN(c, kern_gemm(c->ctx, (kern_transposed)transposed, alpha, &left, &right, beta, &out));
    return result(c, product);
}

/* Gives the result of a layer on `x`, once it has checked the last dimension of `x`. */
static const array *layer_output(call *c, PyObject *out, const array *x, const kern_weights_info *layer,
                                 kern_dtype type)
{
    const int64_t inputs = x->ndim > 0 ? x->shape[x->ndim - 1] : 0;
    REQUIRE(c, inputs == layer->inputs,
            "the last dimension of x must be the weights' %" PRId64 " inputs, not %" PRId64, layer->inputs,
            inputs);
    int64_t *shape = scratch(c, x->ndim, sizeof *shape);
    for (int i = 0; shape && i < x->ndim; i++)
        shape[i] = i < x->ndim - 1 ? x->shape[i] : layer->outputs;
    return shape && x->ndim == 2 ? output_rows(c, out, type, shape[0], shape[1])
                                 : output_array(c, out, type, x->ndim, shape);
}

/* Arguments: (x, weights, bias, activation, scale, zero_point, dtype, output_scale, output_zero_point, out).
 */
static PyObject *linear(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", STRIDED);
    const kern_weights *weights = read_handle(c, args[1], &WEIGHTS);
    const kern_weights_info info = describe_weights(c, weights);
    const array *y = layer_output(c, args[9], x, &info, read_dtype(c, args[6]));
    if (c->failed)
        return Py_None;
    const int64_t rows = x->count / info.inputs;
    kern_linear_options options = {.size = sizeof options, .src_scaling = read_scaling(c, args + 4, rows)};
    if (options.src_scaling.scales)
        require_shape(c, read_array(c, args[4], "scale", 0), x->ndim - 1, x->shape, "the rows of x");
    if (options.src_scaling.zero_points)
        require_shape(c, read_array(c, args[5], "zero_point", 0), x->ndim - 1, x->shape, "the rows of x");
    if (y->type == KERN_I32)
        options.integer_bias = read_values(c, args[2], "bias", OPTIONAL, KERN_I32, info.outputs);
    else
        options.bias = read_values(c, args[2], "bias", OPTIONAL, KERN_F32, info.outputs);
    options.activation = read_activation(c, args[3]);
    kern_qparams codes = {.zero_point = read_i32(c, args[8], "output_zero_point")};
    REQUIRE(c, (args[7] != Py_None) == (y->type == KERN_U8 || y->type == KERN_I8),
            "output_scale is needed for a dtype of uint8 or int8, and for no other");
    if (args[7] != Py_None) {
        codes.scale = (float)read_double(c, args[7], "output_scale");
        options.dst_qparams = &codes;
    }
    RUN(c, kern_linear(c->ctx, weights, rows, x->type, x->data, element_stride(x), y->type, y->data,
                       element_stride(y), &options));
    return result(c, y);
}

static kern_status apply_to_floats(kern_context *ctx, const kern_weights *weights, int64_t rows, widened x,
                                   widened bias, kern_activation activation, widened y)
{
    const kern_linear_options options = {
        .size = sizeof options, .bias = bias.values, .activation = activation};
    kern_status status = widen(ctx, x);
    if (status == KERN_OK)
        status = widen(ctx, bias);
    if (status == KERN_OK)
        status = kern_linear(ctx, weights, rows, KERN_F32, x.values, 0, KERN_F32, y.values, 0, &options);
    return status == KERN_OK ? narrow(ctx, y) : status;
}

/* The whole of a QuantizedLinear's call. It keeps nothing of the stored form, so it sees every write to it.
 * Arguments: (x, stored form, bias, activation). The result has the type of x, which is any float type. */
static PyObject *stored_linear(call *c, PyObject *const *args)
{
    const widened x = make_room_to_widen(c, read_array(c, args[0], "x", 0));
    const kern_weights *weights = read_stored_form(c, args[1]);
    const kern_weights_info info = describe_weights(c, weights);
    const widened bias = read_float_bias(c, args[2], info.outputs);
    const kern_activation activation = read_activation(c, args[3]);
    const widened y = make_room_to_widen(c, layer_output(c, Py_None, x.array, &info, x.array->type));
    RUN(c, apply_to_floats(c->ctx, weights, x.array->count / info.inputs, x, bias, activation, y));
    return result(c, y.array);
}

const binding matrix_bindings[] = {BINDING(transpose, 2), BINDING(prefer_openblas, 1), BINDING(gemm, 6),
                                   BINDING(linear, 10),   BINDING(stored_linear, 4),   {0}};
