/* Packing, opening and unpacking a linear layer's weights. */
#include "binding.h"

static void destroy(kern_context *ctx, void *weights) { kern_weights_destroy(ctx, weights); }
const handle_kind WEIGHTS = {.name = "weights", .destroy = destroy};

kern_scaling read_scaling(call *c, PyObject *const *args, int64_t count)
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

kern_weights_info describe_weights(call *c, const kern_weights *weights)
{
    kern_weights_info info = {.size = sizeof info};
    if (!c->failed)
        check(c, kern_weights_describe(weights, &info));
    return info;
}

static void release_opened(void *weights) { kern_weights_destroy(NULL, weights); }

const kern_weights *open_for_call(call *c, const array *stored)
{
    const kern_weights_open_options options = {.size = sizeof options, .check = KERN_CHECK_HEADER};
    kern_weights *weights = NULL;
    require_type(c, stored, KERN_U8);
    REQUIRE(c, stored->device == CPU, "%s must be in host memory", stored->name);
    if (!c->failed)
        check(c, kern_weights_open(NULL, stored->data, stored->count, &options, &weights));
    if (weights)
        hold(c, weights, release_opened);
    return weights;
}

/* Arguments: (dtype, outputs, inputs, bits, group_size, is symmetric). The last three are 0 for weights
 * without groups. */
static PyObject *weights_size(call *c, PyObject *const *args)
{
    const kern_dtype type = read_dtype(c, args[0]);
    const int64_t outputs = read_i64(c, args[1], "outputs"), inputs = read_i64(c, args[2], "inputs");
    kern_weights_options options = {.size = sizeof options, .bits = read_i32(c, args[3], "bits")};
    options.group_size = read_i32(c, args[4], "group_size");
    options.is_symmetric = read_flag(c, args[5]);
    int64_t bytes = 0;
    if (!c->failed)
        check(c, kern_weights_size(type, outputs, inputs, &options, &bytes));
    return BUILD(c, "L", (long long)bytes);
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
    RUN(c, kern_weights_pack(c->ctx, src->type, src->data, src->shape[0], src->shape[1], element_stride(src),
                             &options, &weights));
    return new_handle(c, &WEIGHTS, weights);
}

/* Arguments: (data, verify). The caller keeps `data` alive for as long as the handle. */
static PyObject *weights_open(call *c, PyObject *const *args)
{
    const array *data = read_array(c, args[0], "data", ON_HOST);
    require_type(c, data, KERN_U8);
    REQUIRE(c, c->copies == 0, "data is used in place, so it must be contiguous");
    const kern_weights_open_options options = {
        .size = sizeof options, .check = read_flag(c, args[1]) ? KERN_CHECK_ALL : KERN_CHECK_HEADER};
    kern_weights *weights = NULL;
    RUN(c, kern_weights_open(c->ctx, data->data, data->count, &options, &weights));
    return new_handle(c, &WEIGHTS, weights);
}

/* Gives (address, bytes, outputs, inputs, dtype, bits, group size). */
static PyObject *weights_describe(call *c, PyObject *const *args)
{
    const kern_weights_info info = describe_weights(c, read_handle(c, args[0], &WEIGHTS));
    return BUILD(c, "KLLLsiL", (unsigned long long)(uintptr_t)info.data, (long long)info.bytes,
                 (long long)info.outputs, (long long)info.inputs, DTYPE_NAMES[info.packed_type], info.bits,
                 (long long)info.group_size);
}

/* Arguments: (weights, values, scales, zero_points). It fills the arrays, of which the last two may be None.
 */
static PyObject *weights_unpack(call *c, PyObject *const *args)
{
    const kern_weights *weights = read_handle(c, args[0], &WEIGHTS);
    const kern_weights_info info = describe_weights(c, weights);
    const int64_t groups = info.group_size ? (info.inputs + info.group_size - 1) / info.group_size : 1;
    const array *values = read_array(c, args[1], "values", WRITTEN);
    REQUIRE(c, values->count == info.outputs * info.inputs, "values must have an element for each weight");
    float *scales = read_values(c, args[2], "scales", OPTIONAL | WRITTEN, KERN_F32, info.outputs * groups);
    float *zero_points =
        read_values(c, args[3], "zero_points", OPTIONAL | WRITTEN, KERN_F32, info.outputs * groups);
    RUN(c, kern_weights_unpack(c->ctx, weights, 0, info.outputs, values->type, values->data, 0, scales,
                               zero_points));
    return Py_None;
}

const binding weights_bindings[] = {BINDING(weights_size, 6),   BINDING(weights_pack, 4),
                                    BINDING(weights_open, 2),   BINDING(weights_describe, 1),
                                    BINDING(weights_unpack, 4), {0}};
