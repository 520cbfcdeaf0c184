/* The rest of a dense model. The arguments are those of the functions in _layers.py. */
#include "binding.h"

kern_activation read_activation(call *c, PyObject *object)
{
    return (kern_activation)read_choice(c, object, "activation",
                                        CHOICES("none", "relu", "gelu", "gelu_tanh", "silu"));
}

/* An array of f32 as rows along its last axis. kern's rows have at least one column. */
static kern_rows rows_of(call *c, const array *a)
{
    require_type(c, a, KERN_F32);
    const tensor_shape s = flatten_to_rows(a);
    return (kern_rows){.format = KERN_ROW_F32,
                       .data = a->data,
                       .count = s.channels > 0 ? s.outer : 0,
                       .dim = s.channels > 0 ? s.channels : 1,
                       .stride_bytes = a->stride_bytes};
}

/* Prepares a call that works in place. */
static kern_status copy_unless_same(kern_context *ctx, const array *src, const array *dst)
{
    return src->data == dst->data ? KERN_OK
                                  : kern_convert(ctx, KERN_F32, src->data, KERN_F32, dst->data, src->count);
}

static kern_status activate_copy(kern_context *ctx, const array *x, const array *y, const kern_rows *rows,
                                 const float *bias, kern_activation activation)
{
    const kern_status status = copy_unless_same(ctx, x, y);
    return status == KERN_OK ? kern_activate(ctx, rows, bias, activation) : status;
}

/* Arguments: (x, activation, bias, out). */
static PyObject *activate(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    require_type(c, x, KERN_F32);
    const kern_activation activation = read_activation(c, args[1]);
    const float *bias = read_values(c, args[2], "bias", OPTIONAL, KERN_F32, flatten_to_rows(x).channels);
    const array *y = output_in_place(c, args[3], x);
    const kern_rows rows = rows_of(c, y);
    RUN(c, activate_copy(c->ctx, x, y, &rows, y->count > 0 ? bias : NULL, activation));
    return result(c, y);
}

static kern_status activate_backward_copy(kern_context *ctx, const array *of_y, const array *of_x,
                                          const kern_rows *output, const kern_rows *rows,
                                          kern_activation activation, float *of_bias)
{
    const kern_status status = copy_unless_same(ctx, of_y, of_x);
    return status == KERN_OK ? kern_activate_backward(ctx, output, activation, rows, of_bias) : status;
}

/* Arguments: (output, gradient, activation, wants the bias's gradient, out). */
static PyObject *activate_backward(call *c, PyObject *const *args)
{
    const array *y = read_array(c, args[0], "output", STRIDED);
    const kern_rows output = rows_of(c, y);
    const array *of_y = read_alike(c, args[1], "gradient", 0, y);
    const kern_activation activation = read_activation(c, args[2]);
    if (activation > KERN_ACTIVATION_RELU) /* the C library's refusal would come after the copy to `out` */
        fail(c, PyExc_NotImplementedError,
             "the gradients of GELU and SiLU need their input, not their output");
    PyObject *const *out = read_outputs(c, args[4], 2);
    const array *of_x = output_in_place(c, out[0], of_y);
    const array *of_bias = read_flag(c, args[3])
                               ? output_vector(c, out[1], KERN_F32, flatten_to_rows(y).channels)
                               : no_output(c, out[1]);
    const kern_rows rows = rows_of(c, of_x);
    RUN(c, activate_backward_copy(c->ctx, of_y, of_x, &output, &rows, activation,
                                  of_bias && of_bias->count > 0 ? of_bias->data : NULL));
    return RESULTS(c, of_x, of_bias);
}

typedef struct interaction {
    kern_rows src;
    int64_t features, dst_dim;
    kern_pair_order order;
} interaction;

/* Reads `x` and the arguments (features, order). */
static interaction read_interaction(call *c, PyObject *x, PyObject *const *args)
{
    const array *matrix = read_matrix(c, x, "x", 0);
    interaction i = {.src = rows_of(c, matrix), .features = read_i32(c, args[0], "features")};
    i.order = (kern_pair_order)read_choice(c, args[1], "order", CHOICES("lower", "upper"));
    const int64_t width = matrix->shape[1];
    REQUIRE(c, i.features > 0 && width > 0 && width % i.features == 0,
            "the %" PRId64 " columns of x are not %" PRId64 " features of one dimension", width, i.features);
    i.dst_dim = c->failed || i.features == 0 ? 0 : width / i.features + i.features * (i.features - 1) / 2;
    return i;
}

/* Arguments: (x, features, order, out). */
static PyObject *interact(call *c, PyObject *const *args)
{
    const interaction i = read_interaction(c, args[0], args + 1);
    const array *y = output_rows(c, args[3], KERN_F32, i.src.count, i.dst_dim);
    const kern_rows dst = rows_of(c, y);
    RUN(c, kern_interact_ordered(c->ctx, &i.src, i.features, i.order, &dst));
    return result(c, y);
}

/* Arguments: (x, gradient, features, order, out). */
static PyObject *interact_backward(call *c, PyObject *const *args)
{
    const interaction i = read_interaction(c, args[0], args + 2);
    const array *of_y = read_matrix(c, args[1], "gradient", 0);
    REQUIRE(c, of_y->shape[0] == i.src.count && of_y->shape[1] == i.dst_dim,
            "gradient must have the shape (%" PRId64 ", %" PRId64 "), not (%" PRId64 ", %" PRId64 ")",
            i.src.count, i.dst_dim, of_y->shape[0], of_y->shape[1]);
    const kern_rows dst_gradient = rows_of(c, of_y);
    const array *of_x = output_rows(c, args[4], KERN_F32, i.src.count, i.src.dim);
    const kern_rows src_gradient = rows_of(c, of_x);
    RUN(c, kern_interact_ordered_backward(c->ctx, &i.src, i.features, i.order, &dst_gradient, &src_gradient));
    return result(c, of_x);
}

static const array *read_logits(call *c, PyObject *object)
{
    const array *logits = read_array(c, object, "logits", 0);
    require_type(c, logits, KERN_F32);
    return logits;
}

/* Arguments: (logits, labels, wants the gradient, out). */
static PyObject *logistic_loss(call *c, PyObject *const *args)
{
    const array *logits = read_logits(c, args[0]), *labels = read_alike(c, args[1], "labels", 0, logits);
    PyObject *const *out = read_outputs(c, args[3], 2);
    const array *loss = output_array(c, out[0], KERN_F32, 0, logits->shape);
    const array *gradient = read_flag(c, args[2])
                                ? output_array(c, out[1], KERN_F32, logits->ndim, logits->shape)
                                : no_output(c, out[1]);
    RUN(c, kern_logistic_loss(c->ctx, logits->data, labels->data, logits->count, loss->data,
                              gradient ? gradient->data : NULL, NULL));
    return RESULTS(c, loss, gradient);
}

/* Arguments: (logits, out). */
static PyObject *sigmoid(call *c, PyObject *const *args)
{
    const array *logits = read_logits(c, args[0]);
    const array *probabilities = output_array(c, args[1], KERN_F32, logits->ndim, logits->shape);
    RUN(c, kern_logistic_loss(c->ctx, logits->data, NULL, logits->count, NULL, NULL, probabilities->data));
    return result(c, probabilities);
}

const binding layer_bindings[] = {BINDING(activate, 4),
                                  BINDING(activate_backward, 5),
                                  BINDING(interact, 4),
                                  BINDING(interact_backward, 5),
                                  BINDING(logistic_loss, 4),
                                  BINDING(sigmoid, 2),
                                  {0}};
