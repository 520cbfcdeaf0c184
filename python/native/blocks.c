/* Quantizing in blocks. The arguments are those of the functions in _blocks.py. */
#include "binding.h"

typedef kern_status by_block(kern_context *, kern_dtype, const void *, kern_dtype, void *, int64_t, int64_t,
                             int64_t, int64_t, const kern_channel_qparams *);

/* Reads an array that has the shape of `src`, but with `blocks` along `axis`. */
static const void *read_for_blocks(call *c, PyObject *object, const char *name, kern_dtype type,
                                   const array *src, int32_t axis, int64_t blocks)
{
    const array *a = read_array(c, object, name, ANY_TYPE);
    require_type(c, a, type);
    bool fits = a->ndim == src->ndim;
    for (int i = 0; fits && i < a->ndim; i++)
        fits = a->shape[i] == (i == axis || i == axis + a->ndim ? blocks : src->shape[i]);
    REQUIRE(c, fits, "%s must have the shape of %s, but with %" PRId64 " blocks along the axis", name,
            src->name, blocks);
    return a->data;
}

/* Quantizes or dequantizes. Arguments: (src, scale, zero_point, dtype, axis, block_size). `params` brings the
 * range of codes and the rounding. */
static PyObject *map_blocks(call *c, PyObject *const *args, PyObject *out, const char *name,
                            kern_channel_qparams params, by_block *map)
{
    const array *src = read_array(c, args[0], name, 0);
    const int32_t axis = read_i32(c, args[4], "axis");
    REQUIRE(c, axis >= -src->ndim && axis < src->ndim, "axis is %d, but %s has %d dimensions", axis, name,
            src->ndim);
    const tensor_shape s = read_channel_axis(c, src, args[4]);
    const int64_t block_size = read_i64(c, args[5], "block_size");
    REQUIRE(c, block_size > 0, "block_size must be positive, not %" PRId64, block_size);
    const int64_t blocks = block_size > 0 ? s.channels / block_size + (s.channels % block_size > 0) : 0;
    params.scales = read_for_blocks(c, args[1], "scale", KERN_F32, src, axis, blocks);
    if (!PyLong_Check(args[2]) || read_flag(c, args[2]))
        params.zero_points = read_for_blocks(c, args[2], "zero_point", KERN_I32, src, axis, blocks);
    const array *dst = output_array(c, out, read_dtype(c, args[3]), src->ndim, src->shape);
    RUN(c, map(c->ctx, src->type, src->data, dst->type, dst->data, s.outer, s.channels, s.inner, block_size,
               &params));
    return result(c, dst);
}

static PyObject *quantize_blocks(call *c, PyObject *const *args)
{
    const kern_qparams coding = read_coding(c, args + 6);
    const kern_channel_qparams params = {
        .qmin = coding.qmin, .qmax = coding.qmax, .rounding = coding.rounding};
    return map_blocks(c, args, args[8], "x", params, kern_quantize_blocks);
}

static PyObject *dequantize_blocks(call *c, PyObject *const *args)
{
    return map_blocks(c, args, args[6], "q", (kern_channel_qparams){0}, kern_dequantize_blocks);
}

const binding block_bindings[] = {BINDING(quantize_blocks, 9), BINDING(dequantize_blocks, 7), {0}};
