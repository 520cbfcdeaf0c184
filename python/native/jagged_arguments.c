#include "jagged.h"

const array *read_indices(call *c, PyObject *object, const char *name, int flags)
{
    const array *a = read_array(c, object, name, flags | ANY_TYPE);
    if (a->object && a->type != KERN_I32 && a->type != KERN_I64)
        fail(c, PyExc_TypeError, "%s must be int32 or int64", name);
    return a;
}

integers read_integers(call *c, PyObject *object, const char *name)
{
    if (!is_numpy(object) && !is_torch(c, object)) {
        const items list = read_items(c, object, name, -1);
        int64_t *at = read_i64s(c, list, name);
        return (integers){at, c->failed ? 0 : list.count};
    }
    const array *a = read_indices(c, object, name, ON_HOST);
    int64_t *at = scratch(c, a->count, sizeof *at);
    for (int64_t i = 0; at && i < a->count; i++)
        at[i] = a->type == KERN_I32 ? ((const int32_t *)a->data)[i] : ((const int64_t *)a->data)[i];
    return (integers){at, at ? a->count : 0};
}

jagged read_bounds(call *c, PyObject *const *args, PyObject *features)
{
    const kern_bounds_form form =
        (kern_bounds_form)read_choice(c, args[1], "form", CHOICES("offsets", "lengths", "starts"));
    const bool has_offsets = form == KERN_BOUNDS_OFFSETS;
    const array *bounds = read_indices(c, args[0], form == KERN_BOUNDS_LENGTHS ? "lengths" : "offsets", 0);
    const bool is_matrix = form == KERN_BOUNDS_LENGTHS && bounds->ndim == 2;
    const int64_t segments = bounds->count - has_offsets;
    REQUIRE(c, bounds->ndim == 1 || is_matrix, "%s must have 1 dimension%s, not %d", bounds->name,
            form == KERN_BOUNDS_LENGTHS ? " or 2" : "", bounds->ndim);
    REQUIRE(c, segments >= 0, "offsets must not be empty: they end with the end of the last segment");
    const int64_t count = !features             ? 1
                          : features != Py_None ? read_i64(c, features, "features")
                          : is_matrix           ? bounds->shape[0]
                                                : segments;
    REQUIRE(c, !features || !is_matrix || count == bounds->shape[0],
            "lengths has a row for each of %" PRId64 " features, but features is %" PRId64, bounds->shape[0],
            count);
    REQUIRE(c, count > 0 ? segments % count == 0 : count == 0 && segments == 0,
            "%" PRId64 " segments cannot be shared evenly by %" PRId64 " features", segments, count);
    const int64_t batch = c->failed ? 0 : count > 0 ? segments / count : is_matrix ? bounds->shape[1] : 1;
    return (jagged){.view = {.size = sizeof(kern_jagged),
                             .features = count,
                             .batch = batch,
                             .bounds = bounds->data,
                             .form = form,
                             .bounds_type = bounds->type},
                    .bounds = bounds};
}

void set_values(call *c, jagged *j, const array *values)
{
    REQUIRE(c, values->ndim >= 1, "%s must have at least 1 dimension", values->name);
    int64_t dim = values->type ? 1 : values->element.bits / 8;
    for (int i = 1; i < values->ndim; i++)
        dim *= values->shape[i];
    REQUIRE(c, dim > 0, "%s must have no dimension of size 0 but its first", values->name);
    j->values = values;
    j->view.values = values->data;
    j->view.count = c->failed || j->view.features == 0 ? 0 : values->shape[0];
    j->view.dim = dim;
    j->view.type = values->type && values->type <= KERN_I64 ? values->type : KERN_U8; /* FP8 moves as bytes */
}

jagged read_jagged(call *c, PyObject *const *args, PyObject *features)
{
    const array *values = read_array(c, args[0], "values", ANY_TYPE);
    jagged j = read_bounds(c, args + 1, features);
    set_values(c, &j, values);
    return j;
}

const array *output_values(call *c, PyObject *out, const array *like, int dropped, int64_t count)
{
    REQUIRE(c, count >= 0, "count must not be negative, but is %" PRId64, count);
    const int ndim = like->ndim - dropped + 1;
    if (c->failed || ndim == 1)
        return output_vector(c, out, 0, count);
    int64_t *shape = scratch(c, ndim, sizeof *shape);
    for (int i = 0; shape && i < ndim; i++)
        shape[i] = i == 0 ? count : like->shape[dropped + i - 1];
    return output_array(c, out, 0, ndim, shape);
}

void require_same_type(call *c, const array *a, const array *like)
{
    if (a->element.code != like->element.code || a->element.bits != like->element.bits)
        fail(c, PyExc_TypeError, "%s must have %s", a->name,
             strcmp(a->name, like->name) == 0 ? "one type" : "the type of the values");
}

void require_floats(call *c, const array *a)
{
    if (!has_floats(a))
        fail(c, PyExc_TypeError, "%s must be float32, float16 or bfloat16", a->name);
}

kern_rows movable_rows(call *c, const array *a)
{
    if (a->element.bits < 16)
        fail(c, PyExc_TypeError, "%s must have elements of 2 bytes or more", a->name);
    REQUIRE(c, a->ndim >= 1, "%s must have at least 1 dimension", a->name);
    int64_t dim = floats_per_element(a);
    for (int i = 1; i < a->ndim; i++)
        dim *= a->shape[i];
    return (kern_rows){.format = has_floats(a) ? (kern_row_format)a->type : KERN_ROW_F16,
                       .data = a->data,
                       .count = c->failed ? 0 : a->shape[0],
                       .dim = dim,
                       .stride_bytes = a->stride_bytes};
}

PyObject *const *read_output_list(call *c, PyObject *out, int64_t count)
{
    if (out != Py_None && !PyTuple_Check(out) &&
        !PyList_Check(out)) /* an array is a sequence too, of its rows */
        fail(c, PyExc_TypeError, "out must be a list or a tuple of arrays");
    if (out != Py_None)
        return read_items(c, out, "out", count).at;
    PyObject **nones = scratch(c, count, sizeof(PyObject *));
    for (int64_t i = 0; nones && i < count; i++)
        nones[i] = Py_None;
    return nones;
}
