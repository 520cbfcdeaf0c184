/* Operators between jagged arrays and dense ones, whose segments are cut or padded to a width. */
#include "jagged.h"

/* The sum of `widths` for a whole batch. */
static int64_t count_places(call *c, integers widths, int64_t batch)
{
    int64_t sum = 0, places = 0;
    for (int64_t f = 0; f < widths.count; f++) {
        REQUIRE(c, widths.at[f] >= 0, "a width must not be negative, but is %" PRId64, widths.at[f]);
        REQUIRE(c, !__builtin_add_overflow(sum, widths.at[f], &sum), "the widths are too large");
    }
    REQUIRE(c, !__builtin_mul_overflow(sum, batch, &places), "the widths are too large");
    return places;
}

static const array *output_padded(call *c, PyObject *out, const jagged *j, int64_t width)
{
    const array *values = j->values;
    int64_t *shape = scratch(c, values->ndim + 1, sizeof *shape);
    for (int i = 0; shape && i <= values->ndim; i++)
        shape[i] = i == 0 ? j->view.batch : i == 1 ? width : values->shape[i - 1];
    return output_array(c, out, 0, values->ndim + 1, shape);
}

/* The elements of `dense` as the C API counts them, for which a type that kern lacks is bytes. */
static int64_t element_count(const array *dense)
{
    return dense->count * (dense->type ? 1 : dense->element.bits / 8);
}

/* Arguments: (values, bounds, form, width, widths, padding, out). One of `width` and `widths` is None. */
static PyObject *jagged_to_dense(call *c, PyObject *const *args)
{
    const bool has_one_width = args[4] == Py_None;
    int64_t width = has_one_width ? read_i64(c, args[3], "width") : 0;
    const integers widths = has_one_width ? (integers){&width, 1} : read_integers(c, args[4], "widths");
    const jagged j = read_jagged(c, args, has_one_width ? NULL : BUILD(c, "L", (long long)widths.count));
    const double padding = read_double(c, args[5], "padding");
    if (j.view.type == KERN_I64 && PyIndex_Check(args[5]) && !c->failed)
        REQUIRE(
            c, PyObject_RichCompareBool(held(c, PyNumber_Index(args[5])), BUILD(c, "d", padding), Py_EQ) == 1,
            "padding must be an integer that a float64 holds exactly");
    if (j.view.type != j.values->type && padding != 0)
        fail(c, PyExc_TypeError, "values of this type can be padded only with 0");
    const int64_t places = count_places(c, widths, j.view.batch);
    const array *dense =
        has_one_width ? output_padded(c, args[6], &j, width) : output_values(c, args[6], j.values, 1, places);
    RUN(c, kern_jagged_to_dense(c->ctx, &j.view, widths.at, padding, dense->data, element_count(dense)));
    return result(c, dense);
}

/* Arguments: (dense, bounds, form, widths, count, out). If `widths` is None, the shape of `dense` has the
 * width. */
static PyObject *dense_to_jagged(call *c, PyObject *const *args)
{
    const array *dense = read_array(c, args[0], "dense", ANY_TYPE);
    const bool has_one_width = args[3] == Py_None;
    const int leading = has_one_width ? 2 : 1;
    REQUIRE(c, dense->ndim >= leading, "dense must have at least %d dimensions, not %d", leading,
            dense->ndim);
    if (c->failed)
        return Py_None;
    int64_t width = dense->shape[leading - 1];
    const integers widths = has_one_width ? (integers){&width, 1} : read_integers(c, args[3], "widths");
    jagged j = read_bounds(c, args + 1, has_one_width ? NULL : BUILD(c, "L", (long long)widths.count));
    const int64_t first = has_one_width ? j.view.batch : count_places(c, widths, j.view.batch);
    REQUIRE(c, dense->shape[0] == first, "the first dimension of dense must be %" PRId64 ", not %" PRId64,
            first, dense->shape[0]);
    const int64_t count = read_i64(c, args[4], "count");
    REQUIRE(c, widths.count > 0 || count == 0, "widths is empty, but count is %" PRId64, count);
    set_values(c, &j, output_values(c, args[5], dense, leading, count));
    RUN(c, kern_dense_to_jagged(c->ctx, dense->data, element_count(dense), widths.at, &j.view));
    return result(c, j.values);
}

typedef struct product {
    jagged j;
    const array *vectors;
    int64_t heads, width, out_shape[3];
} product;

/* Reads the arguments (values, bounds, form, vectors). The vectors are segments x heads x width, or have the
 * first two as one dimension. */
static product read_product(call *c, PyObject *const *args)
{
    product p = {.j = read_jagged(c, args, NULL)};
    const array *vectors = p.vectors = read_array(c, args[3], "vectors", ANY_TYPE);
    require_floats(c, p.j.values);
    require_same_type(c, vectors, p.j.values);
    REQUIRE(c, vectors->ndim == 2 || vectors->ndim == 3, "vectors must have 2 dimensions or 3, not %d",
            vectors->ndim);
    if (c->failed)
        return p;
    const int64_t segments = p.j.view.batch, rows = vectors->shape[0];
    p.heads = vectors->ndim == 3 ? vectors->shape[1] : segments ? rows / segments : 1;
    p.width = vectors->shape[vectors->ndim - 1];
    REQUIRE(c, p.heads > 0 && rows == segments * (vectors->ndim == 3 ? 1 : p.heads),
            "vectors must have the same number of heads for each of the %" PRId64 " segments", segments);
    REQUIRE(c, c->failed || p.j.view.dim % p.heads == 0,
            "%" PRId64 " heads cannot share values of %" PRId64 " elements", p.heads, p.j.view.dim);
    p.out_shape[0] = rows;
    p.out_shape[1] = p.heads;
    p.out_shape[vectors->ndim - 1] = c->failed ? 0 : p.j.view.dim / p.heads;
    return p;
}

/* Arguments: (values, bounds, form, vectors, out). */
static PyObject *jagged_product(call *c, PyObject *const *args)
{
    const product p = read_product(c, args);
    const array *out = output_array(c, args[4], 0, p.vectors->ndim, p.out_shape);
    RUN(c, kern_jagged_product(c->ctx, &p.j.view, p.heads, p.vectors->data, p.width, out->data));
    return result(c, out);
}

/* Arguments: (values, bounds, form, vectors, gradient, out). */
static PyObject *jagged_product_backward(call *c, PyObject *const *args)
{
    const product p = read_product(c, args);
    const array *gradient = read_array(c, args[4], "gradient", ANY_TYPE);
    require_same_type(c, gradient, p.j.values);
    REQUIRE(c,
            !c->failed && gradient->ndim == p.vectors->ndim &&
                memcmp(gradient->shape, p.out_shape, (size_t)gradient->ndim * sizeof(int64_t)) == 0,
            "gradient must have the shape of the product");
    PyObject *const *out = read_outputs(c, args[5], 2);
    const array *of_values = output_array(c, out[0], 0, p.j.values->ndim, p.j.values->shape),
                *of_vectors = output_array(c, out[1], 0, p.vectors->ndim, p.vectors->shape);
    RUN(c, kern_jagged_product_backward(c->ctx, &p.j.view, p.heads, p.vectors->data, p.width, gradient->data,
                                        of_vectors->data, of_values->data));
    return RESULTS(c, of_values, of_vectors);
}

const binding padded_bindings[] = {BINDING(jagged_to_dense, 7),
                                   BINDING(dense_to_jagged, 6),
                                   BINDING(jagged_product, 5),
                                   BINDING(jagged_product_backward, 6),
                                   {0}};
