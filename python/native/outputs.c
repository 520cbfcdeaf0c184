/* Results that go into the caller's arrays. binding.h has the convention for `out`. */
#include "binding.h"

void require_exact_shape(call *c, const array *a, int ndim, const int64_t *shape)
{
    bool is_alike = a->ndim == ndim;
    for (int i = 0; is_alike && i < ndim; i++)
        is_alike = a->shape[i] == shape[i];
    if (is_alike || c->failed)
        return;
    PyObject *wanted = shape_tuple(c, ndim, shape), *given = shape_tuple(c, a->ndim, a->shape);
    if (!c->failed)
        PyErr_Format(PyExc_ValueError, "%s must have the shape %R, not %R", a->name, wanted, given);
    c->failed = true;
}

const array *read_alike(call *c, PyObject *object, const char *name, int flags, const array *model)
{
    const array *a = read_array(c, object, name, flags);
    require_type(c, a, model->type);
    require_exact_shape(c, a, model->ndim, model->shape);
    return a;
}

static const array *output(call *c, PyObject *object, int flags, kern_dtype type, int ndim,
                           const int64_t *shape)
{
    if (object == Py_None || c->failed)
        return new_array(c, type, ndim, shape);
    const array *out = read_array(c, object, "out", flags | WRITTEN | ANY_TYPE | AS_OUT);
    if (type)
        require_type(c, out, type);
    else if (!c->failed && memcmp(&out->element, &c->first_array->element, sizeof out->element) != 0)
        fail(c, PyExc_TypeError, "out must have the type of %s", c->first_array->name);
    require_exact_shape(c, out, ndim, shape);
    if (is_torch(c, object))
        (void)ASK(c, hooks.require_no_gradient, object);
    c->has_out = true;
    return c->failed ? new_array(c, type, ndim, shape) : out; /* a failed call gets an empty array */
}

const array *output_array(call *c, PyObject *out, kern_dtype type, int ndim, const int64_t *shape)
{
    return output(c, out, 0, type, ndim, shape);
}

const array *output_vector(call *c, PyObject *out, kern_dtype type, int64_t count)
{
    return output(c, out, 0, type, 1, &count);
}

const array *output_matrix(call *c, PyObject *out, kern_dtype type, int64_t rows, int64_t cols)
{
    return output(c, out, 0, type, 2, (const int64_t[]){rows, cols});
}

const array *output_rows(call *c, PyObject *out, kern_dtype type, int64_t rows, int64_t cols)
{
    return output(c, out, STRIDED, type, 2, (const int64_t[]){rows, cols});
}

const array *output_images(call *c, PyObject *out, kern_dtype type, int ndim, const int64_t *shape)
{
    return output(c, out, PIXEL_GAPS, type, ndim, shape);
}

const array *output_in_place(call *c, PyObject *out, const array *src)
{
    if (out == src->object)
        c->replaced = src;
    return output(c, out, 0, src->type, src->ndim, src->shape);
}

const array *no_output(call *c, PyObject *out)
{
    REQUIRE(c, out == Py_None, "out has an array for a result that this call does not give");
    return NULL;
}

PyObject *const *read_outputs(call *c, PyObject *out, int count)
{
    static PyObject *const NONES[MOST_OUTPUTS] = {Py_None, Py_None, Py_None, Py_None,
                                                  Py_None, Py_None, Py_None, Py_None};
    if (out == Py_None)
        return NONES;
    if (!PyTuple_Check(out)) /* an array is a sequence too, of its rows */
        fail(c, PyExc_TypeError, "out must be a tuple of %d arrays, one for each result", count);
    PyObject *const *given = read_items(c, out, "out", count).at;
    return given ? given : NONES;
}

/* An array's memory, as `rows` runs of `width` bytes. A dense array is one run. */
typedef struct footprint {
    uintptr_t start;
    uint64_t rows, width, stride;
} footprint;

static footprint footprint_of(const array *a)
{
    const uint64_t bytes = (uint64_t)a->count * (a->element.bits / 8U);
    const uint64_t rows =
        a->stride_bytes ? (uint64_t)(a->count / a->shape[a->is_transposed ? 0 : a->ndim - 1]) : 1;
    return (footprint){.start = (uintptr_t)a->data,
                       .rows = rows,
                       .width = bytes / rows,
                       .stride = (uint64_t)a->stride_bytes};
}

/* Blocks of columns of one matrix interleave without touching. Other arrays that interleave count as
 * overlapping. */
static bool overlap(const array *one, const array *other)
{
    if (one->count == 0 || other->count == 0 || one->device != other->device)
        return false;
    const bool is_first = (uintptr_t)one->data <= (uintptr_t)other->data;
    const footprint low = footprint_of(is_first ? one : other), high = footprint_of(is_first ? other : one);
    const uint64_t distance = high.start - low.start;
    if (distance >= (low.rows - 1) * low.stride + low.width)
        return false;
    if (low.stride == 0 || low.stride != high.stride)
        return true;
    const uint64_t column = distance % low.stride;
    return column < low.width || column + high.width > low.stride;
}

void require_outputs_apart(call *c)
{
    for (const array *out = c->arrays; out; out = out->earlier)
        for (const array *other = c->arrays; out->is_out && other; other = other->earlier)
            REQUIRE(c, other == out || other == c->replaced || !overlap(out, other),
                    "out must not share memory with %s",
                    other->is_out ? "another array of out" : other->name);
}
