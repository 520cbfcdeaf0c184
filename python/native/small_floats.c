/* FP8 and MX4. The arguments are those of the functions in _small_floats.py. */
#include "binding.h"

static kern_ties read_ties(call *c, PyObject *object)
{
    return (kern_ties)(KERN_TIES_TO_EVEN + read_choice(c, object, "ties", CHOICES("to_even", "away")));
}

typedef kern_status float_map(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t, int64_t,
                              int64_t, const kern_float_qparams *);

/* Quantizes or dequantizes. Arguments: (src, scale, dtype, channel_axis, scale_multiplies, hfp8). `params`
 * brings the rest. */
static PyObject *map_floats(call *c, PyObject *const *args, PyObject *out, const char *name,
                            kern_float_qparams params, float_map *map)
{
    const array *src = read_array(c, args[0], name, 0);
    const tensor_shape s = read_channel_axis(c, src, args[3]);
    if (!PyFloat_Check(args[1]) && PyObject_HasAttrString(args[1], "__dlpack_device__"))
        params.scales = read_values(c, args[1], "scale", 0, KERN_F32, s.channels);
    else
        params.scale = (float)read_double(c, args[1], "scale");
    params.use = read_flag(c, args[4]) ? KERN_SCALE_MULTIPLIES : KERN_SCALE_DIVIDES;
    const items hfp8 = args[5] == Py_None ? (items){0} : read_items(c, args[5], "hfp8", 2);
    if (hfp8.count == 2) {
        params.exponent_bits = read_i32(c, hfp8.at[0], "hfp8[0]");
        params.exponent_bias = read_i32(c, hfp8.at[1], "hfp8[1]");
    }
    const array *dst = output_array(c, out, read_dtype(c, args[2]), src->ndim, src->shape);
    RUN(c, map(c->ctx, src->type, src->data, dst->type, dst->data, s.outer, s.channels, s.inner, &params));
    return result(c, dst);
}

static PyObject *float_quantize(call *c, PyObject *const *args)
{
    kern_float_qparams params = {.size = sizeof params};
    params.overflow = read_flag(c, args[6]) ? KERN_OVERFLOW_SATURATES : KERN_OVERFLOW_SHOWS;
    if (args[7] != Py_None) {
        params.largest = (float)read_double(c, args[7], "largest");
        REQUIRE(c, params.largest > 0, "largest must be positive, not %g", params.largest);
    }
    params.ties = read_ties(c, args[8]);
    return map_floats(c, args, args[9], "x", params, kern_float_quantize);
}

static PyObject *float_dequantize(call *c, PyObject *const *args)
{
    return map_floats(c, args, args[6], "q", (kern_float_qparams){.size = sizeof(kern_float_qparams)},
                      kern_float_dequantize);
}

static int64_t read_group_size(call *c, PyObject *object)
{
    const int64_t size = read_i64(c, object, "group_size");
    REQUIRE(c, size > 0 && kern_mx4_row_bytes(0, size) == 0,
            "group_size must be even and in [2, 1024], not %" PRId64, size);
    return c->failed ? 2 : size;
}

static PyObject *mx4_row_bytes(call *c, PyObject *const *args)
{
    const int64_t dim = read_i64(c, args[0], "dim"),
                  bytes = kern_mx4_row_bytes(dim, read_group_size(c, args[1]));
    REQUIRE(c, bytes >= 0, "dim must be in [0, 2^56], not %" PRId64, dim);
    return BUILD(c, "L", (long long)bytes);
}

static int64_t last_size(call *c, const array *a)
{
    REQUIRE(c, a->ndim > 0, "%s must have at least one dimension", a->name);
    return c->failed ? 0 : a->shape[a->ndim - 1];
}

/* The result for `a`, with `width` in place of its last size. */
static const array *output_of_width(call *c, PyObject *out, kern_dtype type, const array *a, int64_t width)
{
    int64_t *shape = scratch(c, a->ndim, sizeof *shape);
    for (int i = 0; shape && i < a->ndim; i++)
        shape[i] = i + 1 < a->ndim ? a->shape[i] : width;
    return output_array(c, out, type, shape ? a->ndim : 0, shape);
}

static PyObject *mx4_quantize(call *c, PyObject *const *args)
{
    const array *x = read_array(c, args[0], "x", 0);
    kern_mx4_options options = {.size = sizeof options, .group_size = read_group_size(c, args[1])};
    options.scale =
        (kern_mx4_scale)read_choice(c, args[2], "scale", CHOICES("even", "floor", "nearest", "ceil"));
    options.ties = read_ties(c, args[3]);
    const int64_t dim = last_size(c, x);
    const array *q = output_of_width(c, args[4], KERN_U8, x, kern_mx4_row_bytes(dim, options.group_size));
    RUN(c, kern_mx4_quantize(c->ctx, x->type, x->data, q->data, dim ? x->count / dim : 0, dim, &options));
    return result(c, q);
}

static PyObject *mx4_dequantize(call *c, PyObject *const *args)
{
    const array *q = read_array(c, args[0], "q", 0);
    require_type(c, q, KERN_U8);
    const kern_mx4_options options = {.size = sizeof options, .group_size = read_group_size(c, args[1])};
    const int64_t bytes = last_size(c, q), groups = bytes / kern_mx4_row_bytes(1, options.group_size);
    const int64_t dim = args[2] == Py_None ? groups * options.group_size : read_i64(c, args[2], "dim");
    REQUIRE(c, kern_mx4_row_bytes(dim, options.group_size) == bytes,
            "rows of %" PRId64 " bytes are not %" PRId64 " values in groups of %" PRId64, bytes, dim,
            options.group_size);
    const array *x = output_of_width(c, args[4], read_dtype(c, args[3]), q, dim);
    RUN(c,
        kern_mx4_dequantize(c->ctx, q->data, x->type, x->data, bytes ? q->count / bytes : 0, dim, &options));
    return result(c, x);
}

const binding small_float_bindings[] = {BINDING(float_quantize, 10), BINDING(float_dequantize, 7),
                                        BINDING(mx4_row_bytes, 2),   BINDING(mx4_quantize, 5),
                                        BINDING(mx4_dequantize, 5),  {0}};
