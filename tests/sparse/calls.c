#include "calls.h"

kern_status run_call(kern_context *ctx, const sparse_call *c)
{
    switch (c->op) {
    case TO_OFFSETS: return kern_lengths_to_offsets(ctx, c->type, c->lengths, c->n, c->offsets);
    case TO_LENGTHS: return kern_offsets_to_lengths(ctx, c->type, c->offsets, c->n, c->lengths);
    case CONCAT: return kern_jagged_concat(ctx, c->srcs, c->src_count, c->padded_batch, &c->dst);
    case PERMUTE:
        return kern_jagged_permute(ctx, &c->src, c->permutation_type, c->permutation, &c->dst, c->needed);
    case BUCKETIZE:
        return kern_jagged_bucketize(ctx, &c->src, c->ranks, c->block_sizes, &c->dst,
                                     &(kern_bucketize_options){.size = sizeof(kern_bucketize_options),
                                                               .destinations = c->destinations,
                                                               .positions = c->positions});
    case TO_DENSE:
        return kern_jagged_to_dense(ctx, &c->jagged, c->widths, c->padding, c->dense, c->dense_count);
    case TO_JAGGED: return kern_dense_to_jagged(ctx, c->dense, c->dense_count, c->widths, &c->jagged);
    case PRODUCT: return kern_jagged_product(ctx, &c->jagged, c->heads, c->vectors, c->width, c->out);
    case PRODUCT_BACKWARD:
        return kern_jagged_product_backward(ctx, &c->jagged, c->heads, c->vectors, c->width, c->gradient,
                                            c->vector_gradient, c->value_gradient);
    case COLUMNS_CONCAT: return kern_columns_concat(ctx, c->srcs_rows, c->src_count, &c->dst_rows);
    case COLUMNS_PERMUTE:
        return kern_columns_permute(ctx, &c->src_rows, c->widths, c->block_order, c->blocks, c->direction,
                                    &c->dst_rows);
    case SELECT:
        return kern_jagged_select(ctx, &c->src, c->permutation_type, c->permutation, &c->dst, c->needed);
    case SELECT_BACKWARD:
        return kern_jagged_select_backward(ctx, &c->jagged, c->permutation_type, c->permutation, c->n,
                                           c->gradient, c->dense_count);
    case RANGES: return kern_jagged_ranges(ctx, &c->jagged, c->firsts, c->n, c->picks);
    case SUM: return kern_jagged_sum(ctx, &c->jagged, c->out);
    case REGROUP:
        return kern_columns_regroup(ctx, c->srcs_rows, c->src_count, c->moves, c->blocks, c->dsts_rows,
                                    c->dst_count);
    case ROWS_SELECT: return kern_rows_select(ctx, c->selections, c->src_count, c->permutation_type);
    case ROWS_SELECT_BACKWARD:
        return kern_rows_select_backward(ctx, c->selections, c->src_count, c->permutation_type);
    case INVERT: return kern_permutation_invert(ctx, c->type, c->permutation, c->n, c->out);
    case AUC:
        return kern_auc(ctx, c->type, c->predictions, c->label_type, c->labels, c->weights, c->tasks, c->n,
                        c->auc);
    default: return kern_zipf(ctx, c->exponent, c->type, c->draws, c->n, &c->options);
    }
}

void expect_outputs(const sparse_call *c)
{
    switch (c->op) {
    case TO_OFFSETS: ref_lengths_to_offsets(c->type, c->lengths, c->n, c->offsets); break;
    case TO_LENGTHS: ref_offsets_to_lengths(c->type, c->offsets, c->n, c->lengths); break;
    case CONCAT: ref_jagged_concat(c->srcs, c->src_count, c->padded_batch, &c->dst); break;
    case PERMUTE:
    case SELECT: {
        const int64_t needed = (c->op == PERMUTE ? ref_jagged_permute : ref_jagged_select)(
            &c->src, c->permutation_type, c->permutation, &c->dst);
        if (c->needed)
            *c->needed = needed;
        break;
    }
    case BUCKETIZE:
        ref_jagged_bucketize(&c->src, c->ranks, c->block_sizes, &c->dst, c->destinations, c->positions);
        break;
    case TO_DENSE: ref_jagged_to_dense(&c->jagged, c->widths, c->padding, c->dense); break;
    case TO_JAGGED: ref_dense_to_jagged(c->dense, c->widths, &c->jagged); break;
    case PRODUCT: ref_jagged_product(&c->jagged, c->heads, c->vectors, c->width, c->out); break;
    case PRODUCT_BACKWARD:
        ref_jagged_product_backward(&c->jagged, c->heads, c->vectors, c->width, c->gradient,
                                    c->vector_gradient, c->value_gradient);
        break;
    case COLUMNS_CONCAT: ref_columns_concat(c->srcs_rows, c->src_count, &c->dst_rows); break;
    case COLUMNS_PERMUTE:
        ref_columns_permute(&c->src_rows, c->widths, c->block_order, c->blocks, c->direction, &c->dst_rows);
        break;
    case SELECT_BACKWARD:
        ref_jagged_select_backward(&c->jagged, c->permutation_type, c->permutation, c->n, c->gradient);
        break;
    case RANGES: ref_jagged_ranges(&c->jagged, c->firsts, c->picks); break;
    case SUM: ref_jagged_sum(&c->jagged, c->out); break;
    case REGROUP: ref_columns_regroup(c->srcs_rows, c->moves, c->blocks, c->dsts_rows, c->dst_count); break;
    case ROWS_SELECT:
    case ROWS_SELECT_BACKWARD:
        for (int64_t k = 0; k < c->src_count; k++)
            (c->op == ROWS_SELECT ? ref_rows_select : ref_rows_select_backward)(&c->selections[k],
                                                                                c->permutation_type);
        break;
    case INVERT: ref_permutation_invert(c->type, c->permutation, c->n, c->out); break;
    default: ASSERT_OK(run_call(NULL, c));
    }
}

/* ---- Arrays ---- */

enum { IN = 0, OUT = 1, OPTIONAL = 2, ALIGNED = 4 };

static void add(call_array **end, const char *name, void *field, kern_dtype type, int64_t count, int traits)
{
    call_array array = {.name = name, .field = field, .count = count, .type = type};
    array.alignment = traits & ALIGNED ? ref_size(type) : 1;
    array.is_output = traits & OUT;
    array.is_optional = traits & OPTIONAL;
    memcpy(&array.data, field, sizeof array.data);
    if (array.data)
        *(*end)++ = array;
}

#define ADD(owner, field, type, count, traits) add(end, #field, &(owner)->field, type, count, traits)

static void add_values(call_array **end, kern_jagged *j, int bounds_traits, int values_traits)
{
    ADD(j, bounds, j->bounds_type, ref_bound_count(j), bounds_traits);
    ADD(j, values, j->type, j->count * ref_dim(j), values_traits);
}

static void add_jagged(call_array **end, kern_jagged *j, int traits)
{
    add_values(end, j, traits, traits);
    ADD(j, weights, KERN_F32, j->count, traits | OPTIONAL | ALIGNED);
}

/* The array includes the gaps between the rows. */
static void add_rows(call_array **end, kern_rows *rows, int traits)
{
    const int64_t bytes = ref_row_bytes(rows->format, rows->dim);
    const int64_t stride = rows->stride_bytes ? rows->stride_bytes : bytes;
    ADD(rows, data, KERN_U8, rows->count ? (rows->count - 1) * stride + bytes : 0, traits);
}

static void add_product(call_array **end, sparse_call *c)
{
    kern_jagged *j = &c->jagged;
    const int64_t factors = ref_segments(j) * c->heads * c->width, sums = ref_segments(j) * ref_dim(j);
    add_values(end, j, IN, IN);
    ADD(c, vectors, j->type, factors, IN);
    ADD(c, out, j->type, sums, OUT);
    ADD(c, gradient, j->type, sums, IN);
    ADD(c, vector_gradient, j->type, factors, OUT | OPTIONAL);
    ADD(c, value_gradient, j->type, j->count * ref_dim(j), OUT | OPTIONAL);
}

static void add_selections(call_array **end, sparse_call *c)
{
    for (kern_selection *s = c->selections; s < c->selections + c->src_count; s++) {
        add_rows(end, &s->table, c->op == ROWS_SELECT ? IN : OUT);
        ADD(s, indices, c->permutation_type, s->selected.count, IN);
        add_rows(end, &s->selected, c->op == ROWS_SELECT ? OUT : IN);
    }
}

static void add_all(call_array **end, sparse_call *c)
{
    switch (c->op) {
    case TO_OFFSETS:
    case TO_LENGTHS:
        ADD(c, lengths, c->type, c->n, c->op == TO_LENGTHS ? OUT : IN);
        ADD(c, offsets, c->type, c->n + 1, c->op == TO_OFFSETS ? OUT : IN);
        break;
    case CONCAT:
    case PERMUTE:
    case BUCKETIZE:
        for (int64_t i = 0; i < (c->op == CONCAT ? c->src_count : 1); i++)
            add_jagged(end, &c->srcs[i], IN);
        add_jagged(end, &c->dst, OUT);
        ADD(c, permutation, c->permutation_type, c->dst.features, IN);
        ADD(c, needed, KERN_I64, 1, OUT | OPTIONAL | ALIGNED);
        ADD(c, destinations, c->src.type, c->src.count, OUT | OPTIONAL);
        ADD(c, positions, c->src.type, c->dst.count, OUT | OPTIONAL);
        break;
    case TO_DENSE:
    case TO_JAGGED:
        add_values(end, &c->jagged, IN, c->op == TO_JAGGED ? OUT : IN);
        ADD(c, dense, c->jagged.type, c->dense_count, c->op == TO_DENSE ? OUT : IN);
        break;
    case PRODUCT:
    case PRODUCT_BACKWARD: add_product(end, c); break;
    case COLUMNS_CONCAT:
    case COLUMNS_PERMUTE:
        for (int64_t i = 0; i < (c->op == COLUMNS_CONCAT ? c->src_count : 1); i++)
            add_rows(end, &c->srcs_rows[i], IN);
        add_rows(end, &c->dst_rows, OUT);
        break;
    case SELECT:
        add_jagged(end, &c->src, IN);
        add_jagged(end, &c->dst, OUT);
        add(end, "indices", &c->permutation, c->permutation_type, c->dst.batch, IN);
        ADD(c, needed, KERN_I64, 1, OUT | OPTIONAL | ALIGNED);
        break;
    case SELECT_BACKWARD:
        add_values(end, &c->jagged, IN, OUT);
        add(end, "indices", &c->permutation, c->permutation_type, c->n, IN);
        ADD(c, gradient, c->jagged.type, c->dense_count * ref_dim(&c->jagged), IN);
        break;
    case RANGES:
        add_values(end, &c->jagged, IN, OUT);
        ADD(c, firsts, c->jagged.type, c->n, IN);
        ADD(c, picks, c->jagged.type, ref_segments(&c->jagged), IN | OPTIONAL);
        break;
    case SUM:
        add_values(end, &c->jagged, IN, IN);
        add(end, "sums", &c->out, c->jagged.type, ref_segments(&c->jagged), OUT);
        break;
    case REGROUP:
        for (int64_t i = 0; i < c->src_count; i++)
            add_rows(end, &c->srcs_rows[i], IN);
        for (int64_t i = 0; i < c->dst_count; i++)
            add_rows(end, &c->dsts_rows[i], OUT);
        break;
    case ROWS_SELECT:
    case ROWS_SELECT_BACKWARD: add_selections(end, c); break;
    case INVERT:
        ADD(c, permutation, c->type, c->n, IN);
        add(end, "inverse", &c->out, c->type, c->n, OUT);
        break;
    case AUC:
        ADD(c, predictions, c->type, c->tasks * c->n, IN);
        ADD(c, labels, c->label_type, c->tasks * c->n, IN);
        ADD(c, weights, KERN_F32, c->tasks * c->n, IN | OPTIONAL | ALIGNED);
        ADD(c, auc, KERN_I64, c->tasks, OUT | ALIGNED);
        break;
    default: add(end, "dst", &c->draws, c->type, c->n, OUT);
    }
}

int list_arrays(sparse_call *c, call_array arrays[MOST_ARRAYS])
{
    call_array *end = arrays;
    add_all(&end, c);
    return (int)(end - arrays);
}

void move_array(const call_array *array, const void *to) { memcpy(array->field, &to, sizeof to); }
