/* The jobs of the dense layers, and the order of their sums, on which results depend. Strides are spelled
 * out. */
#ifndef KERNI_JOBS_LAYERS_H
#define KERNI_JOBS_LAYERS_H

#include "formulas/loss.h"
#include "formulas/optimizer_step.h"
#include "formulas/row_format.h"
#include "kern/embedding.h"
#include "kern/layers.h"

/* ---- The matrix product, which each device hands to a BLAS ---- */

/* A row-major matrix in BLAS's terms. */
typedef struct kerni_operand {
    kern_dtype type;
    void *data;
    int32_t stride; /* in elements */
    bool is_transposed;
} kerni_operand;

/* `c` is m x n, and is never empty. `k` may be 0. */
typedef struct kerni_gemm_job {
    int32_t m, n, k;
    float alpha, beta;
    kerni_operand a, b, c;
} kerni_gemm_job;

/* ---- Bias and activation ---- */

/* Never empty. */
typedef struct kerni_activate_job {
    kern_rows x;
    const float *bias;
    kern_activation activation;
} kerni_activate_job;

typedef struct kerni_activate_backward_job {
    kern_rows output, gradient;
    kern_activation activation;
    float *bias_gradient;
} kerni_activate_backward_job;

/* For the bias gradient, a column is summed downwards in bands of this many rows, and then the bands' sums
 * are added in order. Every sum starts from +0. */
enum { KERNI_BAND_ROWS = 32 };

/* ---- The interaction ---- */

/* Never empty. Each result is a chain of FMAs from +0. In the forward the chain runs along the two vectors.
 * In the backward it runs over all the features, with a factor of 0 for the feature itself. The gradient of
 * the first vector's copy is added last. */
typedef struct kerni_interact_job {
    kern_rows src, dst;     /* in the backward, `dst` is the output's gradient */
    kern_rows src_gradient; /* only in the backward */
    int64_t features, dim;  /* a row of `src` is `features` vectors of `dim` elements */
    kern_pair_order order;
} kerni_interact_job;

/* In the lower order, pairs (i, j) with j < i are numbered row by row. This gives the number of (i, 0). */
KERNI_SHARED int64_t kerni_pairs_before(int64_t i) { return i * (i - 1) / 2; }

/* In the upper order, pairs (i, j) with j > i are numbered row by row. This gives the number of (i, j). */
KERNI_SHARED int64_t kerni_upper_pair(int64_t features, int64_t i, int64_t j)
{
    return i * (features - 1) - kerni_pairs_before(i) + (j - i - 1);
}

/* ---- The logistic loss ---- */

typedef struct kerni_loss_job {
    const float *logits, *labels;
    int64_t n;
    float *loss, *gradient, *probabilities;
} kerni_loss_job;

/* ---- The optimizer ---- */

/* Never empty. */
typedef struct kerni_dense_update_job {
    kern_table table;
    kern_rows gradient;
    kerni_step step;
    float max_gradient; /* infinite if nothing is clamped */
} kerni_dense_update_job;

#endif
