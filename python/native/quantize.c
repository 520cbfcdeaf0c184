/* Ranges, parameters and quantizing. The arguments are those of the functions in _quantize.py. */
#include "binding.h"

static const char *const ROUNDINGS[] = {"round_then_add", "fma_then_round", "add_then_round",
                                        "divide_then_round", NULL};

tensor_shape read_channel_axis(call *c, const array *x, PyObject *object)
{
    tensor_shape shape = {.outer = 1, .channels = 1, .inner = x->count};
    if (object == Py_None)
        return shape;
    int32_t axis = read_i32(c, object, "channel_axis");
    REQUIRE(c, axis >= -x->ndim && axis < x->ndim, "channel_axis is %d, but %s has %d dimensions", axis,
            x->name, x->ndim);
    axis += axis < 0 ? x->ndim : 0;
    shape.inner = 1;
    for (int i = 0; i < x->ndim && !c->failed; i++)
        *(i < axis ? &shape.outer : i == axis ? &shape.channels : &shape.inner) *= x->shape[i];
    return shape;
}

tensor_shape flatten_to_rows(const array *x)
{
    tensor_shape shape = {.outer = 1, .channels = x->ndim > 0 ? x->shape[x->ndim - 1] : 1, .inner = 1};
    for (int i = 0; i < x->ndim - 1; i++)
        shape.outer *= x->shape[i];
    return shape;
}

void read_code_range(call *c, PyObject *object, int32_t *qmin, int32_t *qmax)
{
    const items ends = object == Py_None ? (items){0} : read_items(c, object, "code_range", 2);
    if (ends.count == 2) {
        *qmin = read_i32(c, ends.at[0], "code_range[0]");
        *qmax = read_i32(c, ends.at[1], "code_range[1]");
        REQUIRE(c, *qmin < *qmax, "code_range must ascend, not go from %d to %d", *qmin, *qmax);
    }
}

kern_choose_options read_choose_options(call *c, PyObject *const *args)
{
    kern_choose_options options = {.size = sizeof options};
    options.scheme = (kern_scheme)read_choice(c, args[0], "scheme", CHOICES("affine", "symmetric"));
    options.method =
        (kern_choose_method)(KERN_CHOOSE_FBGEMM +
                             read_choice(c, args[1], "method", CHOICES("fbgemm", "observer", "onnx")));
    read_code_range(c, args[2], &options.qmin, &options.qmax);
    options.scale_form = read_flag(c, args[3]) ? KERN_SCALE_POWER_OF_TWO : KERN_SCALE_ANY;
    return options;
}

static PyObject *min_max(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    const tensor_shape s = read_channel_axis(c, x, args[1]);
    const int ndim = args[1] != Py_None;
    PyObject *const *out = read_outputs(c, args[2], 2);
    const array *min = output_array(c, out[0], KERN_F32, ndim, &s.channels),
                *max = output_array(c, out[1], KERN_F32, ndim, &s.channels);
    RUN(c, ndim ? kern_min_max_channels(c->ctx, x->type, x->data, s.outer, s.channels, s.inner, min->data,
                                        max->data)
                : kern_min_max(c->ctx, x->type, x->data, x->count, min->data, max->data));
    return RESULTS(c, min, max);
}

static PyObject *choose_qparams(call *c, PyObject *const *args)
{
    const float min = (float)read_double(c, args[0], "min"), max = (float)read_double(c, args[1], "max");
    const kern_dtype type = read_dtype(c, args[2]);
    const kern_choose_options options = read_choose_options(c, args + 3);
    REQUIRE(c, args[7] == Py_None, "out needs min and max to be arrays, since numbers give numbers");
    kern_qparams chosen;
    check(c, kern_choose_qparams(min, max, type, &options, &chosen));
    return BUILD(c, "di", (double)chosen.scale, chosen.zero_point);
}

static PyObject *choose_qparams_channels(call *c, PyObject *const *args)
{
    const array *shaped = read_array(c, args[0], "min", 0);
    const float *min = read_values(c, args[0], "min", 0, KERN_F32, shaped->count);
    const float *max = read_values(c, args[1], "max", 0, KERN_F32, shaped->count);
    require_shape(c, read_array(c, args[1], "max", 0), shaped->ndim, shaped->shape, "min");
    const kern_dtype type = read_dtype(c, args[2]);
    const kern_choose_options options = read_choose_options(c, args + 3);
    PyObject *const *out = read_outputs(c, args[7], 2);
    const array *scales = output_array(c, out[0], KERN_F32, shaped->ndim, shaped->shape);
    const array *zero_points = output_array(c, out[1], KERN_I32, shaped->ndim, shaped->shape);
    RUN(c, kern_choose_qparams_channels(c->ctx, min, max, shaped->count, type, &options, scales->data,
                                        zero_points->data));
    return RESULTS(c, scales, zero_points);
}

/* The parameters of a whole tensor, or of each of its channels. */
typedef struct mapping {
    bool is_per_channel;
    tensor_shape shape;
    kern_qparams whole;
    kern_channel_qparams channels;
} mapping;

/* Reads the arguments (scale, zero_point, dtype, channel_axis), apart from the type. `params` brings the
 * range of codes and the rounding. */
static mapping read_mapping(call *c, const array *x, PyObject *const *args, kern_qparams params)
{
    mapping m = {.shape = read_channel_axis(c, x, args[3]), .whole = params};
    m.is_per_channel =
        args[3] != Py_None && !PyFloat_Check(args[0]); /* an observer of one channel gives numbers */
    if (!m.is_per_channel) {
        m.whole.scale = (float)read_double(c, args[0], "without a channel_axis, scale");
        m.whole.zero_point = read_i32(c, args[1], "beside one scale, zero_point");
        return m;
    }
    m.channels =
        (kern_channel_qparams){.qmin = params.qmin, .qmax = params.qmax, .rounding = params.rounding};
    m.channels.scales = read_values(c, args[0], "scale", 0, KERN_F32, m.shape.channels);
    if (!PyLong_Check(args[1]) || read_flag(c, args[1]))
        m.channels.zero_points = read_values(c, args[1], "zero_point", 0, KERN_I32, m.shape.channels);
    return m;
}

kern_qparams read_coding(call *c, PyObject *const *args)
{
    kern_qparams params = {.rounding = (kern_rounding)read_choice(c, args[1], "rounding", ROUNDINGS)};
    read_code_range(c, args[0], &params.qmin, &params.qmax);
    return params;
}

typedef kern_status per_tensor(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t,
                               const kern_qparams *);
typedef kern_status per_channel(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t,
                                int64_t, int64_t, const kern_channel_qparams *);

/* Quantizes or dequantizes. Arguments: (src, scale, zero_point, dtype, channel_axis). */
static PyObject *map(call *c, PyObject *const *args, PyObject *out, const char *name, kern_qparams params,
                     per_tensor *whole, per_channel *by_channel)
{
    const array *src = read_array(c, args[0], name, 0);
    const array *dst = output_array(c, out, read_dtype(c, args[3]), src->ndim, src->shape);
    const mapping m = read_mapping(c, src, args + 1, params);
    RUN(c, m.is_per_channel
               ? by_channel(c->ctx, src->type, src->data, dst->type, dst->data, m.shape.outer,
                            m.shape.channels, m.shape.inner, &m.channels)
               : whole(c->ctx, src->type, src->data, dst->type, dst->data, src->count, &m.whole));
    return result(c, dst);
}

static PyObject *quantize(call *c, PyObject *const *args)
{
    return map(c, args, args[7], "x", read_coding(c, args + 5), kern_quantize, kern_quantize_channels);
}

static PyObject *dequantize(call *c, PyObject *const *args)
{
    return map(c, args, args[5], "q", (kern_qparams){0}, kern_dequantize, kern_dequantize_channels);
}

static PyObject *fake_quantize(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    const kern_dtype codes = read_dtype(c, args[3]);
    const mapping m = read_mapping(c, x, args + 1, read_coding(c, args + 5));
    const array *y = output_array(c, args[7], x->type, x->ndim, x->shape);
    RUN(c, m.is_per_channel
               ? kern_fake_quantize_channels(c->ctx, x->type, x->data, y->data, m.shape.outer,
                                             m.shape.channels, m.shape.inner, codes, &m.channels)
               : kern_fake_quantize(c->ctx, x->type, x->data, y->data, x->count, codes, &m.whole));
    return result(c, y);
}

static PyObject *fake_quantize_backward(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0), *of_y = read_alike(c, args[1], "gradient", 0, x);
    const kern_dtype codes = read_dtype(c, args[4]);
    const mapping m = read_mapping(c, x, args + 2, read_coding(c, args + 6));
    const array *of_x = output_array(c, args[8], x->type, x->ndim, x->shape);
    RUN(c, m.is_per_channel ? kern_fake_quantize_backward_channels(
                                  c->ctx, x->type, x->data, of_y->data, of_x->data, m.shape.outer,
                                  m.shape.channels, m.shape.inner, codes, &m.channels)
                            : kern_fake_quantize_backward(c->ctx, x->type, x->data, of_y->data, of_x->data,
                                                          x->count, codes, &m.whole));
    return result(c, of_x);
}

static PyObject *quantize_dynamic(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    PyObject *const *out = read_outputs(c, args[8], 3);
    const array *q = output_array(c, out[0], read_dtype(c, args[1]), x->ndim, x->shape);
    const tensor_shape s = read_channel_axis(c, x, args[2]);
    kern_choose_options options = read_choose_options(c, args + 3);
    options.rounding = (kern_rounding)read_choice(c, args[7], "rounding", ROUNDINGS);
    const array *scales = output_array(c, out[1], KERN_F32, args[2] != Py_None, &s.channels);
    const array *zero_points = output_array(c, out[2], KERN_I32, scales->ndim, &s.channels);
    RUN(c, kern_quantize_dynamic_channels(c->ctx, x->type, x->data, q->type, q->data, s.outer, s.channels,
                                          s.inner, &options, scales->data, zero_points->data));
    return RESULTS(c, q, scales, zero_points);
}

/* Arguments: (sums, multiplier, zero_point, dtype, code_range, weight_zero_point, row_sums, bias, float_bias,
 * float_bias_scale, out). */
static PyObject *requantize(call *c, PyObject *const *args)
{
    const array *sums = read_array(c, args[0], "sums", 0);
    require_type(c, sums, KERN_I32);
    const tensor_shape s = flatten_to_rows(sums);
    kern_requantize_params params = {.size = sizeof params, .zero_point = read_i32(c, args[2], "zero_point")};
    if (PyFloat_Check(args[1]))
        params.multiplier = (float)read_double(c, args[1], "multiplier");
    else
        params.multipliers = read_values(c, args[1], "multiplier", 0, KERN_F32, s.channels);
    read_code_range(c, args[4], &params.qmin, &params.qmax);
    if (PyLong_Check(args[5]))
        params.weight_zero_point = read_i32(c, args[5], "weight_zero_point");
    else
        params.weight_zero_points = read_values(c, args[5], "weight_zero_point", 0, KERN_I32, s.channels);
    params.row_sums = read_values(c, args[6], "row_sums", OPTIONAL, KERN_I32, s.outer);
    if (params.row_sums)
        require_shape(c, read_array(c, args[6], "row_sums", 0), sums->ndim - 1, sums->shape,
                      "the rows of sums");
    params.bias = read_values(c, args[7], "bias", OPTIONAL, KERN_I32, s.channels);
    params.float_bias = read_values(c, args[8], "float_bias", OPTIONAL, KERN_F32, s.channels);
    params.float_bias_scale = (float)read_double(c, args[9], "float_bias_scale");
    REQUIRE(c, params.float_bias_scale != 0, "float_bias_scale must not be 0"); /* in C, 0 means 1 */
    const array *q = output_array(c, args[10], read_dtype(c, args[3]), sums->ndim, sums->shape);
    RUN(c, kern_requantize(c->ctx, sums->data, q->type, q->data, s.outer, s.channels, &params));
    return result(c, q);
}

static PyObject *convert(call *c, PyObject *const *args)
{
    const array *src = read_array(c, args[0], "x", 0);
    const array *dst = output_array(c, args[2], read_dtype(c, args[1]), src->ndim, src->shape);
    RUN(c, kern_convert(c->ctx, src->type, src->data, dst->type, dst->data, src->count));
    return result(c, dst);
}

const binding quantize_bindings[] = {BINDING(min_max, 3),
                                     BINDING(choose_qparams, 8),
                                     BINDING(choose_qparams_channels, 8),
                                     BINDING(quantize, 8),
                                     BINDING(dequantize, 6),
                                     BINDING(quantize_dynamic, 9),
                                     BINDING(fake_quantize, 8),
                                     BINDING(fake_quantize_backward, 9),
                                     BINDING(requantize, 11),
                                     BINDING(convert, 3),
                                     {0}};
