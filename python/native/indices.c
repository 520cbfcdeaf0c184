/* Lengths, offsets, ranges and permutations. */
#include "jagged.h"

/* Converts each of the `rows` rows of `from` to one of `to`. */
static kern_status recode_rows(kern_context *ctx, bool to_offsets, const array *from, const array *to,
                               int64_t rows)
{
    const int64_t size = from->element.bits / 8, read = from->shape[from->ndim - 1],
                  written = to->shape[to->ndim - 1];
    kern_status status = KERN_OK;
    for (int64_t row = 0; row < rows && status == KERN_OK; row++) {
        const char *src = read ? (const char *)from->data + row * read * size : NULL;
        char *dst = written ? (char *)to->data + row * written * size : NULL;
        status = to_offsets ? kern_lengths_to_offsets(ctx, from->type, src, read, dst)
                            : kern_offsets_to_lengths(ctx, from->type, src, written, dst);
    }
    return status;
}

/* Arguments: (bounds, out). A matrix is converted row by row. */
static PyObject *recode(call *c, PyObject *const *args, bool to_offsets)
{
    const array *from = read_indices(c, args[0], to_offsets ? "lengths" : "offsets", 0);
    REQUIRE(c, from->ndim == 1 || from->ndim == 2, "%s must have 1 dimension or 2, not %d", from->name,
            from->ndim);
    if (c->failed)
        return Py_None;
    const int64_t rows = from->ndim == 2 ? from->shape[0] : 1,
                  n = from->shape[from->ndim - 1] + (to_offsets ? 1 : -1);
    REQUIRE(c, n >= 0, "offsets must not be empty: they end with the end of the last segment");
    const array *to =
        from->ndim == 2 ? output_matrix(c, args[1], 0, rows, n) : output_vector(c, args[1], 0, n);
    RUN(c, recode_rows(c->ctx, to_offsets, from, to, rows));
    return result(c, to);
}

static PyObject *lengths_to_offsets(call *c, PyObject *const *args) { return recode(c, args, true); }
static PyObject *offsets_to_lengths(call *c, PyObject *const *args) { return recode(c, args, false); }

static kern_status find_ends(kern_context *ctx, const array *lengths, char *offsets, void *ends)
{
    const int64_t size = lengths->element.bits / 8;
    const kern_status status =
        kern_lengths_to_offsets(ctx, lengths->type, lengths->data, lengths->count, offsets);
    return status == KERN_OK ? kern_copy(ctx, offsets + size, ends, lengths->count * size) : status;
}

/* Arguments: (lengths, is inclusive). Gives the start or the end of each segment, in the shape of the
 * lengths. */
static PyObject *cumulative_sums(call *c, PyObject *const *args)
{
    enum { FEW = 256 };
    const array *lengths = read_indices(c, args[0], "lengths", 0),
                *sums = new_array(c, 0, lengths->ndim, lengths->shape);
    const int64_t n = lengths->count;
    if (n > 0 && !read_flag(c, args[1])) {
        RUN(c, kern_lengths_to_offsets(c->ctx, lengths->type, lengths->data, n - 1, sums->data));
    } else if (n > 0) {
        int64_t few[FEW];
        void *offsets = c->device == CPU && n < FEW ? few : new_vector(c, 0, n + 1)->data;
        RUN(c, find_ends(c->ctx, lengths, offsets, sums->data));
    }
    return result(c, sums);
}

/* Arguments: (permutation, out). */
static PyObject *invert_permutation(call *c, PyObject *const *args)
{
    const array *permutation = read_indices(c, args[0], "permutation", 0),
                *inverse = output_array(c, args[1], 0, permutation->ndim, permutation->shape);
    RUN(c, kern_permutation_invert(c->ctx, permutation->type, permutation->data, permutation->count,
                                   inverse->data));
    return result(c, inverse);
}

/* Arguments: (bounds, form, count, firsts, picks, out). The result has the type of `firsts`, or else of the
 * bounds. */
static PyObject *jagged_ranges(call *c, PyObject *const *args)
{
    jagged j = read_bounds(c, args, NULL);
    const int64_t count = read_i64(c, args[2], "count");
    REQUIRE(c, count >= 0, "count must not be negative, but is %" PRId64, count);
    const array *firsts = read_indices(c, args[3], "firsts", OPTIONAL);
    const kern_dtype type = firsts->object ? firsts->type : j.bounds->type;
    const void *picks = read_values(c, args[4], "picks", OPTIONAL, type, j.view.batch);
    REQUIRE(c, !firsts->object || args[4] != Py_None || firsts->count == j.view.batch,
            "firsts must have %" PRId64 " elements, not %" PRId64, j.view.batch, firsts->count);
    set_values(c, &j, output_vector(c, args[5], type, count));
    RUN(c, kern_jagged_ranges(c->ctx, &j.view, firsts->data, firsts->count, picks));
    return result(c, j.values);
}

const binding index_bindings[] = {BINDING(cumulative_sums, 2),    BINDING(invert_permutation, 2),
                                  BINDING(jagged_ranges, 6),      BINDING(lengths_to_offsets, 2),
                                  BINDING(offsets_to_lengths, 2), {0}};
