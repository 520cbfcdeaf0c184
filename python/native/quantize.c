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

/* None leaves `qmin` and `qmax` at 0, which means every code of the type. */
static void read_code_range(call *c, PyObject *object, int32_t *qmin, int32_t *qmax)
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
    options.method = (kern_choose_method)(KERN_CHOOSE_FBGEMM +
                                          read_choice(c, args[1], "method", CHOICES("fbgemm", "observer")));
    read_code_range(c, args[2], &options.qmin, &options.qmax);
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
    const array *scales = new_array(c, KERN_F32, shaped->ndim, shaped->shape);
    const array *zero_points = new_array(c, KERN_I32, shaped->ndim, shaped->shape);
    RUN(c, kern_choose_qparams_channels(c->ctx, min, max, shaped->count, type, &options, scales->data,
                                        zero_points->data));
    return RESULTS(c, scales, zero_points);
}

typedef kern_status per_tensor(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t,
                               const kern_qparams *);
typedef kern_status per_channel(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t,
                                int64_t, int64_t, const kern_channel_qparams *);

/* Quantizes or dequantizes. Arguments: (src, scale, zero_point, dtype, channel_axis). `params` brings the
 * range of codes and the rounding. */
static PyObject *map(call *c, PyObject *const *args, const char *name, kern_qparams params, per_tensor *whole,
                     per_channel *by_channel)
{
    const array *src = read_array(c, args[0], name, 0);
    const array *dst = new_array(c, read_dtype(c, args[3]), src->ndim, src->shape);
    const tensor_shape s = read_channel_axis(c, src, args[4]);
    if (args[4] == Py_None || PyFloat_Check(args[1])) { /* an observer of one channel gives numbers */
        params.scale = (float)read_double(c, args[1], "without a channel_axis, scale");
        params.zero_point = read_i32(c, args[2], "beside one scale, zero_point");
        RUN(c, whole(c->ctx, src->type, src->data, dst->type, dst->data, src->count, &params));
        return result(c, dst);
    }
    kern_channel_qparams channels = {.qmin = params.qmin, .qmax = params.qmax, .rounding = params.rounding};
    channels.scales = read_values(c, args[1], "scale", 0, KERN_F32, s.channels);
    if (!PyLong_Check(args[2]) || read_flag(c, args[2]))
        channels.zero_points = read_values(c, args[2], "zero_point", 0, KERN_I32, s.channels);
    RUN(c, by_channel(c->ctx, src->type, src->data, dst->type, dst->data, s.outer, s.channels, s.inner,
                      &channels));
    return result(c, dst);
}

static PyObject *quantize(call *c, PyObject *const *args)
{
    kern_qparams params = {.rounding = (kern_rounding)read_choice(c, args[6], "rounding", ROUNDINGS)};
    read_code_range(c, args[5], &params.qmin, &params.qmax);
    return map(c, args, "x", params, kern_quantize, kern_quantize_channels);
}

static PyObject *dequantize(call *c, PyObject *const *args)
{
    return map(c, args, "q", (kern_qparams){0}, kern_dequantize, kern_dequantize_channels);
}

static PyObject *quantize_dynamic(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    const array *q = new_array(c, read_dtype(c, args[1]), x->ndim, x->shape);
    const tensor_shape s = read_channel_axis(c, x, args[2]);
    kern_choose_options options = read_choose_options(c, args + 3);
    options.rounding = (kern_rounding)read_choice(c, args[6], "rounding", ROUNDINGS);
    const array *scales = new_array(c, KERN_F32, args[2] != Py_None, &s.channels);
    const array *zero_points = new_array(c, KERN_I32, scales->ndim, &s.channels);
    RUN(c, kern_quantize_dynamic_channels(c->ctx, x->type, x->data, q->type, q->data, s.outer, s.channels,
                                          s.inner, &options, scales->data, zero_points->data));
    return RESULTS(c, q, scales, zero_points);
}

const binding quantize_bindings[] = {BINDING(min_max, 3),
                                     BINDING(choose_qparams, 6),
                                     BINDING(choose_qparams_channels, 6),
                                     BINDING(quantize, 7),
                                     BINDING(dequantize, 5),
                                     BINDING(quantize_dynamic, 7),
                                     {0}};
