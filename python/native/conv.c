/* Convolutions and pooling, on images whose channels lie last. */
#include "modules.h"
#include "windows.h"

/* Reads the arguments (scale, zero_point) of an array of `type`. Gives NULL unless that type holds codes. */
static kern_qparams *read_qparams(call *c, PyObject *const *args, kern_dtype type, const char *scale_name,
                                  const char *zero_point_name, const char *owner)
{
    const bool has_codes = type == KERN_U8 || type == KERN_I8;
    const int32_t zero_point = read_i32(c, args[1], zero_point_name);
    REQUIRE(c, (args[0] != Py_None) == has_codes, "%s is needed for %s of uint8 or int8, and for no other",
            scale_name, owner);
    REQUIRE(c, has_codes || zero_point == 0, "%s must be 0 except for %s of uint8 or int8", zero_point_name,
            owner);
    kern_qparams *qparams = has_codes ? scratch(c, 1, sizeof *qparams) : NULL;
    if (qparams)
        *qparams =
            (kern_qparams){.scale = (float)read_double(c, args[0], scale_name), .zero_point = zero_point};
    return qparams;
}

/* Reads the arguments (output_scale, output_zero_point, code_range). */
static const kern_qparams *read_output_qparams(call *c, PyObject *const *args, kern_dtype type)
{
    kern_qparams *qparams = read_qparams(c, args, type, "output_scale", "output_zero_point", "a dtype");
    REQUIRE(c, qparams || args[2] == Py_None, "code_range needs a dtype of uint8 or int8");
    if (qparams)
        read_code_range(c, args[2], &qparams->qmin, &qparams->qmax);
    return qparams;
}

static const array *read_images(call *c, PyObject *object, kern_windows *windows)
{
    const array *x = read_array(c, object, "x", PIXEL_GAPS);
    REQUIRE(c, x->ndim >= 3 && x->ndim <= KERN_MOST_AXES + 2,
            "x must have 3, 4 or 5 dimensions, with the samples first and the channels last, not %d",
            x->ndim);
    if (!c->failed)
        *windows = windows_over(x->shape[0], x->shape[x->ndim - 1], x->ndim - 2, x->shape + 1);
    return x;
}

static const array *windows_output(call *c, PyObject *out, const kern_windows *windows, kern_dtype type,
                                   int64_t channels)
{
    int64_t shape[KERN_MOST_AXES + 2] = {windows->samples};
    find_output_lengths(c, windows, shape + 1);
    shape[windows->axis_count + 1] = channels;
    return output_images(c, out, type, windows->axis_count + 2, shape);
}

static void require_floats_or_codes(call *c, const array *images)
{
    if (images->object && images->type != KERN_F32 && images->type != KERN_U8 && images->type != KERN_I8)
        refuse_type(c, images, "float32, uint8 or int8");
}

/* Arguments: (x, weights, kernel_size, stride, padding, dilation, transposed, output_padding, groups, bias,
 * integer_bias, activation, scale, zero_point, residual, residual_scale, residual_zero_point, dtype,
 * output_scale, output_zero_point, code_range, out). `weights` is a handle, or an array of a stored form. */
static PyObject *conv(call *c, PyObject *const *args)
{
    kern_windows windows = {0};
    const array *x = read_images(c, args[0], &windows);
    require_floats_or_codes(c, x);
    const kern_weights *weights =
        PyCapsule_CheckExact(args[1]) ? read_handle(c, args[1], &WEIGHTS) : read_stored_form(c, args[1]);
    const int64_t outputs = describe_weights(c, weights).outputs;
    read_window(c, args + 2, &windows);
    read_transposition(c, args + 6, &windows);
    const kern_dtype type = read_dtype(c, args[17]);
    kern_conv_options options = {.size = sizeof options, .groups = read_groups(c, args[8])};
    REQUIRE(c, args[10] == Py_None || x->type != KERN_F32, "integer_bias needs an x of uint8 or int8");
    REQUIRE(c, type != KERN_I32 || args[9] == Py_None || args[10] == Py_None,
            "a dtype of int32 takes bias or integer_bias, but not both");
    if (type == KERN_I32 && args[10] == Py_None) {
        options.integer_bias = read_values(c, args[9], "bias", OPTIONAL, KERN_I32, outputs);
    } else {
        options.bias = read_values(c, args[9], "bias", OPTIONAL, KERN_F32, outputs);
        options.integer_bias = read_values(c, args[10], "integer_bias", OPTIONAL, KERN_I32, outputs);
    }
    options.activation = read_activation(c, args[11]);

    /* Sums need no scale, but kern_qparams must hold one. */
    const bool needs_no_scale = type == KERN_I32 && x->type != KERN_F32 && args[12] == Py_None;
    PyObject *const of_x[] = {needs_no_scale ? BUILD(c, "d", 1.0) : args[12], args[13]};
    options.src_qparams = read_qparams(c, of_x, x->type, "scale", "zero_point", "an x");
    options.dst_qparams = read_output_qparams(c, args + 18, type);

    const array *y = windows_output(c, args[21], &windows, type, outputs);
    const array *residual = read_array(c, args[14], "residual", OPTIONAL | PIXEL_GAPS);
    if (residual->object)
        require_exact_shape(c, residual, y->ndim, y->shape);
    require_floats_or_codes(c, residual);
    if (!c->failed && residual->object && residual->data == y->data && residual->type == y->type &&
        element_stride(residual) == element_stride(y))
        c->replaced = residual;
    options.residual_qparams =
        read_qparams(c, args + 15, residual->type, "residual_scale", "residual_zero_point", "a residual");
    if (c->failed)
        return Py_None;
    options.residual_type = residual->type;
    options.residual = residual->data;
    options.residual_stride = residual->object ? element_stride(residual) : 0;
    RUN(c, kern_conv(c->ctx, weights, &windows, x->type, x->data, element_stride(x), y->type, y->data,
                     element_stride(y), &options));
    return result(c, y);
}

/* Reads the arguments (x, kernel_size, stride, padding, dilation, ceil_mode). */
static const array *read_pooled_images(call *c, PyObject *const *args, kern_windows *windows)
{
    const array *x = read_images(c, args[0], windows);
    if (x->type != KERN_U8 && x->type != KERN_I8)
        refuse_type(c, x, "uint8 or int8");
    read_window(c, args + 1, windows);
    windows->mode = read_flag(c, args[5]) ? KERN_WINDOWS_CEIL : KERN_WINDOWS_WHOLE;
    return x;
}

/* Arguments: those of read_pooled_images(), and out. */
static PyObject *max_pool(call *c, PyObject *const *args)
{
    kern_windows windows = {0};
    const array *x = read_pooled_images(c, args, &windows);
    const array *y = windows_output(c, args[6], &windows, x->type, windows.channels);
    RUN(c, kern_max_pool(c->ctx, &windows, x->type, x->data, element_stride(x), y->data, element_stride(y)));
    return result(c, y);
}

/* Arguments: those of read_pooled_images(), and (count_include_pad, scale, zero_point, dtype, output_scale,
 * output_zero_point, code_range, out). */
static PyObject *average_pool(call *c, PyObject *const *args)
{
    kern_windows windows = {0};
    const array *x = read_pooled_images(c, args, &windows);
    kern_average_pool_options options = {.size = sizeof options, .counts_padding = read_flag(c, args[6])};
    options.src_qparams = read_qparams(c, args + 7, x->type, "scale", "zero_point", "an x");
    const kern_dtype type = read_dtype(c, args[9]);
    options.dst_qparams = read_output_qparams(c, args + 10, type);
    const array *y = windows_output(c, args[13], &windows, type, windows.channels);
    RUN(c, kern_average_pool(c->ctx, &windows, x->type, x->data, element_stride(x), y->type, y->data,
                             element_stride(y), &options));
    return result(c, y);
}

/* Arguments: (shape, kernel_size, stride, padding, dilation, transposed, output_padding, ceil_mode). */
static PyObject *windows_output_shape(call *c, PyObject *const *args)
{
    const items axes = read_items(c, args[0], "shape", -1);
    REQUIRE(c, axes.count >= 1 && axes.count <= KERN_MOST_AXES,
            "shape must have 1, 2 or 3 lengths, without the samples and the channels, not %" PRId64,
            axes.count);
    const int64_t *lengths = read_i64s(c, axes, "a length of shape");
    if (c->failed)
        return Py_None;
    kern_windows windows = windows_over(1, 1, (int)axes.count, lengths);
    read_window(c, args + 1, &windows);
    read_transposition(c, args + 5, &windows);
    if (read_flag(c, args[7])) {
        REQUIRE(c, windows.mode == KERN_WINDOWS_WHOLE, "ceil_mode and transposed exclude each other");
        windows.mode = KERN_WINDOWS_CEIL;
    }
    int64_t outputs[KERN_MOST_AXES] = {0};
    find_output_lengths(c, &windows, outputs);
    return shape_tuple(c, windows.axis_count, outputs);
}

const binding conv_bindings[] = {BINDING(conv, 22),
                                 BINDING(max_pool, 7),
                                 BINDING(average_pool, 14),
                                 BINDING(windows_output_shape, 8),
                                 {0}};
