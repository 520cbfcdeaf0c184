/* Operators that move blocks of columns, as those of pooled outputs. */
#include "jagged.h"

#include <stdlib.h>

/* Arguments: (matrices, out). */
static PyObject *columns_concat(call *c, PyObject *const *args)
{
    const items list = read_items(c, args[0], "matrices", -1);
    REQUIRE(c, list.count > 0, "matrices must not be empty");
    kern_rows *srcs = scratch(c, list.count, sizeof *srcs);
    int64_t count = 0, rows = 0, columns = 0;
    for (int64_t i = 0; i < list.count && !c->failed; i++) {
        const array *matrix = read_matrix(c, list.at[i], "matrices", ANY_TYPE);
        require_same_type(c, matrix, c->failed ? matrix : c->first_array);
        rows = i == 0 ? matrix->shape[0] : rows;
        REQUIRE(c, matrix->shape[0] == rows, "matrices[%" PRId64 "] must have %" PRId64 " rows, not %" PRId64,
                i, rows, matrix->shape[0]);
        srcs[count] = movable_rows(c, matrix);
        count += matrix->shape[1] > 0; /* the C API takes no matrix without columns */
        columns += matrix->shape[1];
    }
    const array *joined = output_rows(c, args[1], 0, rows, columns);
    const kern_rows dst = movable_rows(c, joined);
    if (count > 0)
        RUN(c, kern_columns_concat(c->ctx, srcs, count, &dst));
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

/* The matrices of one side of a regrouping. The C API takes only those that have columns. */
typedef struct side {
    kern_rows *rows;
    int64_t count;    /* of `rows` */
    int64_t *numbers; /* for each matrix of the caller's, its place in `rows`, or -1 */
    int64_t given;    /* of `numbers` */
} side;

static side new_side(call *c, int64_t given)
{
    return (side){.rows = scratch(c, given, sizeof(kern_rows)),
                  .numbers = scratch(c, given, sizeof(int64_t)),
                  .given = given};
}

static void add_matrix(call *c, side *s, int64_t number, const array *matrix)
{
    s->rows[s->count] = movable_rows(c, matrix);
    s->numbers[number] = matrix->shape[1] > 0 ? s->count++ : -1;
}

static int64_t place_of(call *c, const side *s, int64_t move, int64_t number, int64_t column, int64_t width,
                        int64_t scale)
{
    const int64_t place = number >= 0 && number < s->given ? s->numbers[number] : -1;
    REQUIRE(c, place >= 0 && column >= 0 && width > 0 && column <= s->rows[place].dim / scale - width,
            "move %" PRId64 " names %" PRId64 " columns from %" PRId64 " on, which matrix %" PRId64 " lacks",
            move, width, column, number);
    return place;
}

static int by_target(const void *one, const void *other)
{
    const kern_column_move *a = one, *b = other;
    if (a->dst != b->dst)
        return a->dst < b->dst ? -1 : 1;
    return (a->dst_column > b->dst_column) - (a->dst_column < b->dst_column);
}

/* Only floats can be summed. A copy of the moves is sorted, since the library's messages number them. */
static void require_distinct_targets(call *c, const kern_column_move *moves, int64_t count)
{
    kern_column_move *sorted = scratch(c, count, sizeof *sorted);
    if (!sorted)
        return;
    qsort(memcpy(sorted, moves, (size_t)count * sizeof *sorted), (size_t)count, sizeof *sorted, by_target);
    for (int64_t i = 1; i < count; i++)
        if (by_target(&sorted[i - 1], &sorted[i]) == 0)
            fail(c, PyExc_TypeError,
                 "only float32, float16 and bfloat16 can be summed into the same columns");
}

/* Arguments: (matrices, moves, the integers of each move, widths, is reversed, out). A move starts as a
 * kern_column_move does. If they are reversed, the two sides of each move are exchanged. */
static PyObject *columns_regroup(call *c, PyObject *const *args)
{
    const items list = read_items(c, args[0], "matrices", -1);
    const integers given = read_integers(c, args[1], "moves"), widths = read_integers(c, args[3], "widths");
    const int64_t stride = read_i64(c, args[2], "stride"), from = read_flag(c, args[4]), to = 1 - from;
    REQUIRE(c, list.count > 0, "matrices must not be empty");
    REQUIRE(c, stride >= 5 && given.count % stride == 0, "each move must have %" PRId64 " integers", stride);
    PyObject *const *out = read_output_list(c, args[5], widths.count);
    side srcs = new_side(c, list.count), dsts = new_side(c, widths.count);
    const array **made = scratch(c, widths.count, sizeof(array *));
    kern_column_move *moves = scratch(c, given.count / 5, sizeof *moves);
    for (int64_t i = 0; i < list.count && !c->failed; i++) {
        const array *matrix = read_matrix(c, list.at[i], "matrices", ANY_TYPE);
        require_same_type(c, matrix, c->failed ? matrix : c->first_array);
        add_matrix(c, &srcs, i, matrix);
    }
    for (int64_t i = 0; i < widths.count && !c->failed; i++) {
        REQUIRE(c, widths.at[i] >= 0, "a width must not be negative, but is %" PRId64, widths.at[i]);
        made[i] = output_rows(c, out[i], 0, c->first_array->shape[0], widths.at[i]);
        add_matrix(c, &dsts, i, made[i]);
    }
    if (c->failed)
        return Py_None;
    const int64_t scale = floats_per_element(c->first_array);
    int64_t count = 0;
    for (int64_t i = 0; i < given.count / stride && !c->failed; i++) {
        const int64_t *m = given.at + i * stride, width = m[4];
        if (width == 0)
            continue;
        const int64_t src = place_of(c, &srcs, i, m[from], m[2 + from], width, scale),
                      dst = place_of(c, &dsts, i, m[to], m[2 + to], width, scale);
        if (!c->failed)
            moves[count++] = (kern_column_move){.src = src,
                                                .dst = dst,
                                                .src_column = m[2 + from] * scale,
                                                .dst_column = m[2 + to] * scale,
                                                .width = width * scale};
    }
    if (!has_floats(c->first_array))
        require_distinct_targets(c, moves, count);
    if (dsts.count > 0)
        RUN(c, kern_columns_regroup(c->ctx, srcs.rows, srcs.count, moves, count, dsts.rows, dsts.count));
    return results(c, (int)widths.count, made);
}

const binding column_bindings[] = {
    BINDING(columns_regroup, 6), BINDING(columns_concat, 2), BINDING(columns_permute, 6), {0}};
