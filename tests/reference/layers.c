#include "layers.h"

#include <math.h>
#include <stdlib.h>

static void add_product(ref_sum *sum, float a, float b, int64_t terms)
{
    sum->ordered = fmaf(a, b, sum->ordered);
    sum->exact += (double)a * b;
    sum->error += fabs((double)a * b) * (double)terms * 0x1p-23 + 0x1p-149;
}

double ref_smooth_activation(double x, kern_activation activation)
{
    if (x == -INFINITY)
        return 0;
    if (activation == KERN_ACTIVATION_GELU)
        return x * erfc(-x / sqrt(2)) / 2;
    /* (1 + tanh(u)) / 2 is written as 1 / (1 + exp(-2 u)), which does not cancel. */
    const double logit =
        activation == KERN_ACTIVATION_SILU ? x : sqrt(8 / acos(-1)) * (x + 0.044715 * x * x * x);
    return x / (1 + exp(-logit));
}

float ref_activate(float x, const float *bias, kern_activation activation)
{
    x = bias ? x + *bias : x;
    return ref_activate_backward(x, activation, x);
}

float ref_activate_backward(float output, kern_activation activation, float gradient)
{
    return activation == KERN_ACTIVATION_RELU && output <= 0 ? 0 : gradient;
}

ref_sum ref_column_sum(const float *column, int64_t count, int64_t stride)
{
    ref_sum sum = {0};
    float total = 0;
    for (int64_t i = 0; i < count; i++) {
        add_product(&sum, column[i * stride], 1, count);
        if (i % 32 == 31 || i == count - 1) {
            total += sum.ordered;
            sum.ordered = 0;
        }
    }
    sum.ordered = total;
    return sum;
}

int64_t ref_interaction_dim(int64_t features, int64_t dim)
{
    return dim + (features * features - features) / 2;
}

/* Counts the pairs that come before the one of features `a` and `b`, a row of the triangle at a time. */
static int64_t number_of_pair(int64_t features, kern_pair_order order, int64_t a, int64_t b)
{
    const int64_t earlier = a < b ? a : b, later = a < b ? b : a;
    int64_t number = order == KERN_PAIRS_UPPER ? later - earlier - 1 : earlier;
    for (int64_t row = 0; row < (order == KERN_PAIRS_UPPER ? earlier : later); row++)
        number += order == KERN_PAIRS_UPPER ? features - 1 - row : row;
    return number;
}

void ref_interact(const float *x, int64_t features, int64_t dim, kern_pair_order order, ref_sum *out)
{
    for (int64_t k = 0; k < dim; k++)
        out[k] = (ref_sum){x[k], x[k], 0};
    for (int64_t i = 0; i < features; i++) {
        for (int64_t j = 0; j < i; j++) {
            ref_sum *product = out + dim + number_of_pair(features, order, i, j);
            *product = (ref_sum){0};
            for (int64_t k = 0; k < dim; k++)
                add_product(product, x[i * dim + k], x[j * dim + k], dim);
        }
    }
}

void ref_interact_backward(const float *x, int64_t features, int64_t dim, kern_pair_order order,
                           const float *gradient, ref_sum *out)
{
    for (int64_t i = 0; i < features; i++, out += dim) {
        for (int64_t k = 0; k < dim; k++)
            out[k] = (ref_sum){0};
        for (int64_t j = 0; j < features; j++) {
            const float factor = j == i ? 0 : gradient[dim + number_of_pair(features, order, i, j)];
            for (int64_t k = 0; k < dim; k++)
                add_product(out + k, factor, x[j * dim + k], features + 1);
        }
        for (int64_t k = 0; i == 0 && k < dim; k++)
            add_product(out + k, gradient[k], 1, features + 1);
    }
}

/* -log(sigmoid(x)) */
static double surprise(double x) { return fmax(-x, 0) + log1p(exp(-fabs(x))); }

ref_score ref_score_logit(double logit, double label)
{
    const double yes = 1 / (1 + exp(-logit)), no = 1 / (1 + exp(logit));
    return (ref_score){yes, label * surprise(logit) + (1 - label) * surprise(-logit),
                       (1 - label) * yes - label * no};
}

/* The matrix as a dense array of doubles, which the caller frees. */
static double *unpacked(const kern_rows *m, bool transposes)
{
    double *x = calloc((size_t)(m->count * m->dim + 1), sizeof *x);
    for (int64_t r = 0; r < m->count; r++)
        for (int64_t i = 0; i < m->dim; i++)
            x[transposes ? i * m->count + r : r * m->dim + i] =
                ref_load((kern_dtype)m->format, row_of(m, r), i);
    return x;
}

void ref_gemm(kern_transposed transposed, double alpha, const kern_rows *a, const kern_rows *b, double beta,
              const kern_rows *c)
{
    const kern_dtype type = (kern_dtype)c->format;
    const int64_t depth = transposed & KERN_TRANSPOSED_A ? a->count : a->dim;
    double *rows = unpacked(a, transposed & KERN_TRANSPOSED_A),
           *columns = unpacked(b, !(transposed & KERN_TRANSPOSED_B));
    for (int64_t i = 0; i < c->count; i++) {
        for (int64_t j = 0; j < c->dim; j++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += rows[i * depth + k] * columns[j * depth + k];
            ref_store(type, row_of(c, i), j,
                      alpha * sum + (beta != 0 ? beta * ref_load(type, row_of(c, i), j) : 0));
        }
    }
    free(rows);
    free(columns);
}
