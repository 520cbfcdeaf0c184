/* Lengths, offsets and permutations. */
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

const binding index_bindings[] = {BINDING(lengths_to_offsets, 2), BINDING(offsets_to_lengths, 2), {0}};
