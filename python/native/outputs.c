/* Results that go into the caller's arrays. binding.h has the convention for `out`. */
#include "binding.h"

#include <stdlib.h>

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
    int device;
    uintptr_t reach; /* in a sorted list, the furthest end of this footprint and of those before it */
} footprint;

/* The array must have elements. */
static footprint footprint_of(const array *a)
{
    const uint64_t bytes = (uint64_t)a->count * (a->element.bits / 8U);
    const uint64_t rows =
        a->stride_bytes ? (uint64_t)(a->count / a->shape[a->is_transposed ? 0 : a->ndim - 1]) : 1;
    return (footprint){.start = (uintptr_t)a->data,
                       .rows = rows,
                       .width = bytes / rows,
                       .stride = (uint64_t)a->stride_bytes,
                       .device = a->device};
}

static uintptr_t end_of(const footprint *f) { return f->start + (f->rows - 1) * f->stride + f->width; }

/* Blocks of columns of one matrix interleave without touching. Other arrays that interleave count as
 * overlapping. */
static bool overlap(const footprint *one, const footprint *other)
{
    const footprint *low = one->start <= other->start ? one : other, *high = low == one ? other : one;
    if (one->device != other->device || high->start >= end_of(low))
        return false;
    if (low->stride == 0 || low->stride != high->stride)
        return true;
    const uint64_t column = (high->start - low->start) % low->stride;
    return column < low->width || column + high->width > low->stride;
}

/* Whether `f` overlaps any in a sorted list. It looks only at those that start before `f` ends, and reach
 * past its start. */
static bool overlaps_any(const footprint *sorted, int64_t count, const footprint *f)
{
    int64_t before = 0;
    for (int64_t after = count; before < after;) {
        const int64_t middle = before + (after - before) / 2;
        if (sorted[middle].start < end_of(f))
            before = middle + 1;
        else
            after = middle;
    }
    for (int64_t i = before - 1; i >= 0 && sorted[i].reach > f->start; i--)
        if (overlap(&sorted[i], f))
            return true;
    return false;
}

static int by_start(const void *one, const void *other)
{
    const uintptr_t a = ((const footprint *)one)->start, b = ((const footprint *)other)->start;
    return (a > b) - (a < b);
}

static void sort_footprints(footprint *list, int64_t count)
{
    qsort(list, (size_t)count, sizeof *list, by_start);
    uintptr_t reach = 0;
    for (footprint *f = list; f < list + count; f++)
        f->reach = reach = end_of(f) > reach ? end_of(f) : reach;
}

/* A call may have thousands of arrays, so they are not compared in pairs. */
void require_outputs_apart(call *c)
{
    int64_t count = 0;
    for (const array *a = c->arrays; a; a = a->earlier)
        count += a->is_out && a->count > 0;
    footprint *outs = scratch(c, count, sizeof *outs), *next = outs;
    if (!outs)
        return;
    for (const array *a = c->arrays; a; a = a->earlier)
        if (a->is_out && a->count > 0)
            *next++ = footprint_of(a);
    sort_footprints(outs, count);
    for (int64_t i = 1; i < count && !c->failed; i++)
        REQUIRE(c, !overlaps_any(outs, i, &outs[i]), "out must not share memory with another array of out");
    for (const array *a = c->arrays; a && !c->failed; a = a->earlier) {
        if (a->is_out || a == c->replaced || a->count == 0)
            continue;
        const footprint input = footprint_of(a);
        REQUIRE(c, !overlaps_any(outs, count, &input), "out must not share memory with %s", a->name);
    }
}
