/* Lookups, as docs/embedding.md defines them. */
#include <math.h>
#include <string.h>

#include "reference.h"

static bool has_codes(kern_row_format f)
{
    return (f >= KERN_ROW_Q8 && f <= KERN_ROW_TBE_Q2) || f == KERN_ROW_Q8_F16;
}

static void add_to_all(float *sum, int64_t dim, float x)
{
    for (int64_t i = 0; i < dim; i++)
        sum[i] += x;
}

/* Adds a row to `sum`. Returns the part of its bias that is added only at the end of the piece. */
static float add_row(const kern_rows *rows, const ref_lookup *l, float *sum)
{
    float x[REF_MAX_DIM], scale, bias;
    ref_split_row(rows->format, row_of(rows, l->row), rows->dim, x, &scale, &bias);
    scale *= l->weight;
    bias *= l->weight;
    const bool apart = has_codes(rows->format), first = l->place % REF_PIECE == 0;
    if (apart && first)
        add_to_all(sum, rows->dim, bias);
    for (int64_t i = 0; i < rows->dim; i++)
        sum[i] = fmaf(x[i], scale, sum[i]);
    return apart && !first ? bias : 0;
}

void ref_forward(const ref_batch *b, float *out)
{
    memset(out, 0, (size_t)(b->out_count * b->out_dim) * sizeof *out);
    float biases = 0;
    for (const ref_lookup *l = b->lookups; l < b->lookups + b->bags.index_count; l++) {
        const kern_rows *rows = &b->tables[l->table].rows;
        const bool ends_bag = l->place + 1 == l->length;
        float *sum = out + l->out;
        if (l->row >= 0)
            biases += add_row(rows, l, sum);
        if (has_codes(rows->format) && (ends_bag || (l->place + 1) % REF_PIECE == 0)) {
            add_to_all(sum, rows->dim, biases);
            biases = 0;
        }
        for (int64_t i = 0; ends_bag && i < rows->dim; i++)
            sum[i] *= l->scale;
    }
}

void ref_forward_in_double(const ref_batch *b, double *out, double *error)
{
    for (int64_t i = 0; i < b->out_count * b->out_dim; i++)
        out[i] = error[i] = 0;
    for (const ref_lookup *l = b->lookups; l < b->lookups + b->bags.index_count; l++) {
        if (l->row < 0)
            continue;
        const kern_rows *rows = &b->tables[l->table].rows;
        float x[REF_MAX_DIM], scale, bias;
        ref_split_row(rows->format, row_of(rows, l->row), rows->dim, x, &scale, &bias);
        double factor = (double)l->weight / (double)(b->bags.pooling == KERN_POOL_MEAN ? l->length : 1);
        for (int64_t i = 0; i < rows->dim; i++) {
            double term = factor * x[i] * scale, magnitude = fabs(term) + fabs(factor * bias);
            out[l->out + i] += term + factor * bias;
            /* The second part is for a subnormal scale, whose error the code multiplies. */
            error[l->out + i] += magnitude * (double)(l->length + 5) * 0x1p-24 + 0x1p-141;
        }
    }
}
