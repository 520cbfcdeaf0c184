/* Operators that move blocks of columns, as those of pooled outputs. */
#include "jagged.h"

/* The C API moves floats. A matrix of any other type of 2 bytes or more moves as so many f16 for each
 * element. */
static int64_t floats_per_element(const array *matrix)
{
    return matrix->type >= KERN_F32 && matrix->type <= KERN_BF16 ? 1 : matrix->element.bits / 16;
}

static kern_rows movable_rows(call *c, const array *matrix)
{
    if (matrix->element.bits < 16)
        fail(c, PyExc_TypeError, "%s must have elements of 2 bytes or more", matrix->name);
    const bool is_float = matrix->type >= KERN_F32 && matrix->type <= KERN_BF16;
    return (kern_rows){.format = is_float ? (kern_row_format)matrix->type : KERN_ROW_F16,
                       .data = matrix->data,
                       .count = matrix->shape[0],
                       .dim = matrix->shape[1] * floats_per_element(matrix),
                       .stride_bytes = matrix->stride_bytes};
}

/* Arguments: (matrices, out). */
static PyObject *columns_concat(call *c, PyObject *const *args)
{
    const items list = read_items(c, args[0], "matrices", -1);
    REQUIRE(c, list.count > 0, "matrices must not be empty");
    kern_rows *srcs = scratch(c, list.count, sizeof *srcs);
    int64_t columns = 0;
    for (int64_t i = 0; i < list.count && !c->failed; i++) {
        const array *matrix = read_matrix(c, list.at[i], "matrices", ANY_TYPE);
        require_same_type(c, matrix, c->failed ? matrix : c->first_array);
        srcs[i] = movable_rows(c, matrix);
        columns += matrix->shape[1];
    }
    const array *joined = output_rows(c, args[1], 0, c->failed ? 0 : srcs[0].count, columns);
    const kern_rows dst = movable_rows(c, joined);
    RUN(c, kern_columns_concat(c->ctx, srcs, list.count, &dst));
    return result(c, joined);
}

/* Arguments: (x, bounds, form, permutation, is inverse, out). The bounds are widths if their form is
 * "lengths". */
static PyObject *columns_permute(call *c, PyObject *const *args)
{
    const array *x = read_matrix(c, args[0], "x", ANY_TYPE);
    const bool has_offsets = read_choice(c, args[2], "form", CHOICES("lengths", "offsets"));
    const integers bounds = read_integers(c, args[1], has_offsets ? "offsets" : "widths"),
                   permutation = read_integers(c, args[3], "permutation");
    REQUIRE(c, bounds.count - has_offsets == permutation.count,
            "the permutation has %" PRId64 " entries, but there are %" PRId64 " blocks", permutation.count,
            bounds.count - has_offsets);
    for (int64_t i = 0; i < permutation.count && !c->failed; i++) {
        const uint64_t width =
            has_offsets ? (uint64_t)bounds.at[i + 1] - (uint64_t)bounds.at[i] : (uint64_t)bounds.at[i];
        REQUIRE(c, width <= (uint64_t)x->shape[1],
                "block %" PRId64 " has %" PRId64 " columns, but x has %" PRId64, i, (int64_t)width,
                x->shape[1]);
        bounds.at[i] = (int64_t)(width * (uint64_t)floats_per_element(x));
    }
    const kern_permute_direction direction =
        read_flag(c, args[4]) ? KERN_PERMUTE_INVERSE : KERN_PERMUTE_FORWARD;
    const array *permuted = output_rows(c, args[5], 0, x->shape[0], x->shape[1]);
    const kern_rows src = movable_rows(c, x), dst = movable_rows(c, permuted);
    if (permutation.count > 0 || src.dim > 0)
        RUN(c, kern_columns_permute(c->ctx, &src, bounds.at, permutation.at, permutation.count, direction,
                                    &dst));
    return result(c, permuted);
}

const binding column_bindings[] = {BINDING(columns_concat, 2), BINDING(columns_permute, 6), {0}};
