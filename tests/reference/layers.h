/* The dense layers, on dense arrays. */
#ifndef TESTS_REFERENCE_LAYERS_H
#define TESTS_REFERENCE_LAYERS_H

#include "kern/layers.h"
#include "reference.h"

/* A sum in f32 in the documented order, and in double with a bound on the error of any order in f32. */
typedef struct ref_sum {
    float ordered;
    double exact, error;
} ref_sum;

/* GELU or SiLU in f64, by libm. */
double ref_smooth_activation(double x, kern_activation activation);
/* For none and ReLU. */
float ref_activate(float x, const float *bias, kern_activation activation);
float ref_activate_backward(float output, kern_activation activation, float gradient);
ref_sum ref_column_sum(const float *column, int64_t count, int64_t stride);

/* The interaction of one sample, which has `features` vectors of `dim` values. */
int64_t ref_interaction_dim(int64_t features, int64_t dim);
void ref_interact(const float *x, int64_t features, int64_t dim, kern_pair_order order, ref_sum *out);
void ref_interact_backward(const float *x, int64_t features, int64_t dim, kern_pair_order order,
                           const float *gradient, ref_sum *out);

typedef struct ref_score {
    double probability, loss, slope;
} ref_score;

/* For a finite logit. */
ref_score ref_score_logit(double logit, double label);

/* kern_gemm() in double, rounded at the end to the format of `c`. */
void ref_gemm(kern_transposed transposed, double alpha, const kern_rows *a, const kern_rows *b, double beta,
              const kern_rows *c);

#endif
