#include "select.h"

#include <stdlib.h>
#include <string.h>

/* A sum in f32 that starts from its first term, and is 0 if it has none. */
typedef struct sum {
    float value;
    bool has_terms;
} sum;

static sum *new_sums(int64_t n) { return calloc((size_t)n + 1, sizeof(sum)); }

static void add_terms(sum *sums, kern_dtype type, const void *array, int64_t first, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        const float term = (float)ref_load(type, array, first + i);
        sums[i] = (sum){sums[i].has_terms ? sums[i].value + term : term, true};
    }
}

static void store_sums(const sum *sums, kern_dtype type, void *array, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        ref_store(type, array, i, sums[i].value);
}

static void store_rows(const sum *sums, const kern_rows *rows)
{
    for (int64_t r = 0; r < rows->count; r++)
        store_sums(sums + r * rows->dim, (kern_dtype)rows->format, row_of(rows, r), rows->dim);
}

void ref_jagged_select_backward(const kern_jagged *j, kern_dtype index_type, const void *indices,
                                int64_t index_count, const void *gradient)
{
    const int64_t dim = ref_dim(j);
    int64_t *offsets = ref_offsets(j), read = 0;
    sum *sums = new_sums(j->count * dim);
    for (int64_t f = 0; f < j->features; f++) {
        for (int64_t i = 0; i < index_count; i++) {
            const int64_t s = f * j->batch + ref_load_integer(index_type, indices, i),
                          n = (offsets[s + 1] - offsets[s]) * dim;
            add_terms(sums + offsets[s] * dim, j->type, gradient, read, n);
            read += n;
        }
    }
    store_sums(sums, j->type, j->values, j->count * dim);
    free(sums);
    free(offsets);
}

void ref_rows_select(const kern_selection *s, kern_dtype index_type)
{
    for (int64_t i = 0; i < s->selected.count; i++)
        memcpy(row_of(&s->selected, i), row_of(&s->table, ref_load_integer(index_type, s->indices, i)),
               (size_t)ref_row_bytes(s->table.format, s->table.dim));
}

void ref_rows_select_backward(const kern_selection *s, kern_dtype index_type)
{
    const int64_t dim = s->table.dim;
    sum *sums = new_sums(s->table.count * dim);
    for (int64_t i = 0; i < s->selected.count; i++)
        add_terms(sums + ref_load_integer(index_type, s->indices, i) * dim, (kern_dtype)s->table.format,
                  row_of(&s->selected, i), 0, dim);
    store_rows(sums, &s->table);
    free(sums);
}

void ref_columns_regroup(const kern_rows *srcs, const kern_column_move *moves, int64_t move_count,
                         const kern_rows *dsts, int64_t dst_count)
{
    for (int64_t k = 0; k < dst_count; k++) {
        const kern_rows *dst = &dsts[k];
        sum *sums = new_sums(dst->count * dst->dim);
        for (const kern_column_move *m = moves; m < moves + move_count; m++)
            for (int64_t r = 0; m->dst == k && r < dst->count; r++)
                add_terms(sums + r * dst->dim + m->dst_column, (kern_dtype)dst->format,
                          row_of(&srcs[m->src], r), m->src_column, m->width);
        store_rows(sums, dst);
        free(sums);
    }
}
