/* The helpers of modules.h. */
#include "modules.h"

void require_any_float(call *c, const array *a)
{
    if (a->object && (a->type < KERN_F32 || a->type > KERN_BF16))
        require_type(c, a, KERN_F32);
}

widened make_room_to_widen(call *c, const array *a)
{
    require_any_float(c, a);
    if (!a->object || a->type == KERN_F32 || c->failed)
        return (widened){.array = a, .values = a->data};
    float *values = PyMem_Malloc((size_t)a->count * sizeof *values); /* scratch() would clear it */
    if (values)
        hold(c, values, PyMem_Free);
    else
        fail(c, PyExc_MemoryError, "could not allocate %" PRId64 " floats", a->count);
    return (widened){.array = a, .values = values};
}

kern_status widen(kern_context *ctx, widened w)
{
    const array *a = w.array;
    return w.values == a->data ? KERN_OK : kern_convert(ctx, a->type, a->data, KERN_F32, w.values, a->count);
}

kern_status narrow(kern_context *ctx, widened w)
{
    const array *a = w.array;
    return w.values == a->data ? KERN_OK : kern_convert(ctx, KERN_F32, w.values, a->type, a->data, a->count);
}

typedef struct buffer_view {
    layout layout;
    array array;
} buffer_view;

/* As read_array(), but for a dense CPU vector of PyTorch's with the `usual` type, U8 or F32, it only fills in
 * a view. That runs far less code, all of which the last layer's weights have pushed out of the cache. */
static const array *read_buffer(call *c, PyObject *object, const char *name, int flags, kern_dtype usual)
{
    buffer_view *view = object == Py_None ? NULL : scratch(c, 1, sizeof *view);
    if (!view)
        return read_array(c, object, name, flags);
    const layout *found = &view->layout;
    const dl_dtype element = usual == KERN_U8 ? (dl_dtype){DL_UINT, 8, 1} : (dl_dtype){DL_FLOAT, 32, 1};
    const bool is_found = is_torch(c, object) && torch.exchange && find_layout(c, object, &view->layout);
    if (!is_found || found->device_type != DL_CPU || found->ndim != 1 || found->strides[0] != 1 ||
        found->element.code != element.code || found->element.bits != element.bits || !found->data ||
        (uintptr_t)found->data % (element.bits / 8U) != 0)
        return read_array(c, object, name, flags);
    view->array = (array){.name = name,
                          .object = object,
                          .data = (void *)found->data,
                          .element = element,
                          .type = usual,
                          .device = CPU,
                          .ndim = 1,
                          .shape = found->shape,
                          .count = found->shape[0]};
    return &view->array;
}

const kern_weights *read_stored_form(call *c, PyObject *object)
{
    return open_for_call(c, read_buffer(c, object, "packed_weight", 0, KERN_U8));
}

widened read_float_bias(call *c, PyObject *object, int64_t outputs)
{
    const array *bias = read_buffer(c, object, "bias", OPTIONAL, KERN_F32);
    REQUIRE(c, !bias->object || bias->count == outputs, "bias must have %" PRId64 " elements, not %" PRId64,
            outputs, bias->count);
    return make_room_to_widen(c, bias);
}
