/* Gradients and optimizers, as docs/embedding.md defines them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"

static float upstream(const float *gradient, float limit, const ref_lookup *l, int64_t column)
{
    float g = gradient[l->out + column];
    return (g > limit ? limit : g < -limit ? -limit : g) * l->scale;
}

static void add_piece(float *sum, float *piece, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        sum[i] += piece[i];
        piece[i] = 0;
    }
}

void ref_row_gradients(const ref_batch *b, const float *gradient, float limit, int64_t table, float *sums,
                       int64_t *uses)
{
    const int64_t count = b->tables[table].rows.count, dim = b->tables[table].rows.dim;
    float *pieces = calloc((size_t)(count * dim + 1), sizeof *pieces);
    memset(sums, 0, (size_t)(count * dim) * sizeof *sums);
    memset(uses, 0, (size_t)count * sizeof *uses);
    for (const ref_lookup *l = b->lookups; l < b->lookups + b->bags.index_count; l++) {
        if (l->row < 0 || l->table != table)
            continue;
        float *piece = pieces + l->row * dim;
        for (int64_t i = 0; i < dim; i++)
            piece[i] = fmaf(l->weight, upstream(gradient, limit, l, i), piece[i]);
        if (++uses[l->row] % REF_PIECE == 0)
            add_piece(sums + l->row * dim, piece, dim);
    }
    add_piece(sums, pieces, count * dim);
    free(pieces);
}

double ref_weight_gradient(const ref_batch *b, const float *gradient, float limit, int64_t position,
                           double *error)
{
    const ref_lookup *l = &b->lookups[position];
    const kern_rows *rows = &b->tables[l->table].rows;
    double dot = *error = 0;
    for (int64_t i = 0; l->row >= 0 && i < rows->dim; i++) {
        double term =
            upstream(gradient, limit, l, i) * ref_load((kern_dtype)rows->format, row_of(rows, l->row), i);
        dot += term;
        *error += fabs(term) * (double)(rows->dim + 2) * 0x1p-24;
    }
    return dot;
}

int64_t ref_momentum_dim(kern_optimizer_kind kind, int64_t dim)
{
    return kind >= KERN_OPTIMIZER_ADAM ? dim : 0;
}

int64_t ref_variance_dim(kern_optimizer_kind kind, int64_t dim)
{
    if (kind == KERN_OPTIMIZER_SGD || kind == KERN_OPTIMIZER_LARS)
        return 0;
    return kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD || kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
                   kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB
               ? 1
               : dim;
}

static double norm(const double *x, int64_t n)
{
    double squares = 0;
    for (int64_t i = 0; i < n; i++)
        squares += x[i] * x[i];
    return sqrt(squares);
}

static double ratio(double above, double below) { return above == 0 || below == 0 ? 1 : above / below; }
static double or_default(double x, double otherwise) { return x == 0 ? otherwise : x; }

/* Feeds the gradient u to an optimizer that has a variance, and replaces it by the direction of the step. */
static void adapt(const kern_optimizer *o, int64_t dim, double *u, double *m, double *v)
{
    const bool adam = ref_momentum_dim(o->kind, dim) > 0;
    const int64_t variances = ref_variance_dim(o->kind, dim), span = dim / variances;
    for (int64_t j = 0; j < variances; j++) {
        double square = pow(norm(u + j * span, span), 2) / (double)span;
        v[j] = adam ? o->beta2 * v[j] + (1 - o->beta2) * square : v[j] + square;
    }
    const double m_share = 1 - pow(o->beta1, (double)o->step), v_share = 1 - pow(o->beta2, (double)o->step);
    for (int64_t i = 0; i < dim; i++) {
        if (adam) {
            m[i] = o->beta1 * m[i] + (1 - o->beta1) * u[i];
            u[i] = m[i] / m_share / (sqrt(v[i / span] / v_share) + o->epsilon);
        } else {
            u[i] /= sqrt(v[i / span]) + o->epsilon;
        }
    }
}

void ref_optimize(kern_optimizer o, double rate, const float *gradient, int64_t dim, double *w, double *m,
                  double *v)
{
    o.epsilon = fmax(or_default(o.epsilon, 1e-8), 0x1p-126);
    o.beta1 = or_default(o.beta1, 0.9);
    o.beta2 = or_default(o.beta2, 0.999);
    const double l2 = o.decay == KERN_DECAY_L2 ? o.weight_decay : 0;
    double decoupled = o.decay == KERN_DECAY_DECOUPLED ? o.weight_decay : 0, u[REF_MAX_DIM], r = 1;

    for (int64_t i = 0; i < dim; i++)
        u[i] = gradient[i];
    if (o.kind == KERN_OPTIMIZER_LARS)
        r = ratio(or_default(o.trust, 0.001) * norm(w, dim), norm(u, dim) + l2 * norm(w, dim));
    for (int64_t i = 0; i < dim; i++)
        u[i] += l2 * w[i];
    if (ref_variance_dim(o.kind, dim) > 0)
        adapt(&o, dim, u, m, v);
    if (o.kind == KERN_OPTIMIZER_LAMB || o.kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB) {
        for (int64_t i = 0; i < dim; i++)
            u[i] += decoupled * w[i];
        decoupled = 0;
        r = ratio(norm(w, dim), norm(u, dim));
    }
    for (int64_t i = 0; i < dim; i++) {
        double move = rate * r * u[i];
        if (o.kind == KERN_OPTIMIZER_LARS)
            move = m[i] = o.beta1 * m[i] + move;
        w[i] -= move + rate * decoupled * w[i];
    }
}
