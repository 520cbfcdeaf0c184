/* Selecting rows from several matrices, which are arrays of their own or the parts of one vector. */
#include "jagged.h"

static void run_selections(call *c, bool is_backward, const kern_selection *list, int64_t count,
                           kern_dtype index_type)
{
    if (count > 0)
        RUN(c, (is_backward ? kern_rows_select_backward : kern_rows_select)(c->ctx, list, count, index_type));
}

/* Arguments: (arrays, indices, rows, out). If `rows` is None the arrays are tables. Otherwise they are the
 * gradients of the selected rows, and `rows` counts those of each table. */
static PyObject *rows_select(call *c, PyObject *const *args)
{
    const bool is_backward = args[2] != Py_None;
    const char *name = is_backward ? "gradients" : "tables";
    const items arrays = read_items(c, args[0], name, -1),
                indices = read_items(c, args[1], "indices", arrays.count);
    const int64_t *rows =
        is_backward ? read_i64s(c, read_items(c, args[2], "rows", arrays.count), "rows") : NULL;
    PyObject *const *out = read_output_list(c, args[3], arrays.count);
    kern_selection *list = scratch(c, arrays.count, sizeof *list);
    const array **made = scratch(c, arrays.count, sizeof(array *)), *first_indices = NULL;
    int64_t count = 0;
    for (int64_t k = 0; k < arrays.count && !c->failed; k++) {
        const array *given = read_array(c, arrays.at[k], name, ANY_TYPE | STRIDED),
                    *own = read_indices(c, indices.at[k], "indices", 0);
        first_indices = k == 0 ? own : first_indices;
        require_same_type(c, given, c->failed ? given : c->first_array);
        require_same_type(c, own, first_indices);
        REQUIRE(c, own->ndim == 1, "indices[%" PRId64 "] must have 1 dimension, not %d", k, own->ndim);
        const kern_rows read = movable_rows(c, given);
        if (is_backward) {
            require_floats(c, given);
            REQUIRE(c, read.count == own->count, "gradients[%" PRId64 "] must have a row for each index", k);
        }
        made[k] = output_values(c, out[k], given, 1, rows ? rows[k] : own->count);
        const kern_rows written = movable_rows(c, made[k]);
        list[count] = (kern_selection){.table = is_backward ? written : read,
                                       .indices = own->data,
                                       .selected = is_backward ? read : written};
        count += read.dim > 0; /* the C API takes no matrix without columns */
    }
    run_selections(c, is_backward, list, count, first_indices ? first_indices->type : KERN_I64);
    return results(c, (int)arrays.count, made);
}

/* The sizes of matrices that follow each other in one vector. */
typedef struct parts {
    int64_t count;
    const int64_t *selected, *rows, *columns;
    int64_t all_selected, all_columns, table_elements, selected_elements; /* the totals */
} parts;

/* Adds a * b to `*sum`. */
static void add_product(call *c, int64_t *sum, int64_t a, int64_t b)
{
    int64_t product = 0;
    REQUIRE(c, a >= 0 && b >= 0, "the sizes of the tables and of their indices must not be negative");
    REQUIRE(c, !__builtin_mul_overflow(a, b, &product) && !__builtin_add_overflow(*sum, product, sum),
            "the sizes of the tables are too large");
}

/* Reads the arguments (the numbers of indices, rows, columns). */
static parts read_parts(call *c, PyObject *const *args)
{
    const items selected = read_items(c, args[0], "input_num_indices", -1);
    parts p = {.count = selected.count};
    p.selected = read_i64s(c, selected, "input_num_indices");
    p.rows = read_i64s(c, read_items(c, args[1], "input_rows", p.count), "input_rows");
    p.columns = read_i64s(c, read_items(c, args[2], "input_columns", p.count), "input_columns");
    for (int64_t k = 0; k < p.count && !c->failed; k++) {
        add_product(c, &p.all_selected, p.selected[k], 1);
        add_product(c, &p.all_columns, p.columns[k], 1);
        add_product(c, &p.table_elements, p.rows[k], p.columns[k]);
        add_product(c, &p.selected_elements, p.selected[k], p.columns[k]);
    }
    return p;
}

/* The `count` x `columns` elements of a vector from `first` on, whose rows are `stride` elements apart. */
static kern_rows part_of(const array *vector, int64_t first, int64_t count, int64_t columns, int64_t stride)
{
    const int64_t size = vector->element.bits / 8;
    return (kern_rows){.format = has_floats(vector) ? (kern_row_format)vector->type : KERN_ROW_F16,
                       .data = count > 0 ? (char *)vector->data + first * size : NULL,
                       .count = count,
                       .dim = columns * floats_per_element(vector),
                       .stride_bytes = count > 0 ? stride * size : 0};
}

/* Arguments: (vector, indices, the numbers of indices, rows, columns, are side by side, is backward). The
 * tables follow each other in one vector, and so do the indices. The selected rows do too, unless they are
 * the columns of one matrix, side by side. A backward reads their gradient, and gives that of the tables. */
static PyObject *rows_select_flat(call *c, PyObject *const *args)
{
    const bool side_by_side = read_flag(c, args[5]), is_backward = read_flag(c, args[6]);
    const array *given = read_array(c, args[0], is_backward ? "gradient" : "inputs", ANY_TYPE),
                *indices = read_indices(c, args[1], "indices", 0);
    (void)movable_rows(c, given);
    if (is_backward)
        require_floats(c, given);
    const parts p = read_parts(c, args + 2);
    const int64_t read = is_backward ? p.selected_elements : p.table_elements;
    REQUIRE(c, given->count == read, "%s must have %" PRId64 " elements, not %" PRId64, given->name, read,
            given->count);
    REQUIRE(c, indices->count == p.all_selected, "indices must have %" PRId64 " elements, not %" PRId64,
            p.all_selected, indices->count);
    const array *made = new_vector(c, 0, is_backward ? p.table_elements : p.selected_elements),
                *tables = is_backward ? made : given, *selected = is_backward ? given : made;
    kern_selection *list = scratch(c, p.count, sizeof *list);
    int64_t count = 0;
    for (int64_t k = 0, in_tables = 0, in_indices = 0, in_selected = 0; k < p.count && !c->failed; k++) {
        const int64_t n = p.selected[k], columns = p.columns[k];
        REQUIRE(c, !side_by_side || n == p.selected[0],
                "to lie side by side, all tables need as many indices");
        if (columns > 0 && !c->failed)
            list[count++] = (kern_selection){
                .table = part_of(tables, in_tables, p.rows[k], columns, columns),
                .indices =
                    n > 0 ? (const char *)indices->data + in_indices * (indices->element.bits / 8) : NULL,
                .selected =
                    part_of(selected, in_selected, n, columns, side_by_side ? p.all_columns : columns)};
        in_tables += p.rows[k] * columns;
        in_indices += n;
        in_selected += side_by_side ? columns : n * columns;
    }
    run_selections(c, is_backward, list, count, indices->type);
    return result(c, made);
}

const binding selection_bindings[] = {BINDING(rows_select, 4), BINDING(rows_select_flat, 7), {0}};
