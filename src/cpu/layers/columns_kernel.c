/* The elementwise layers: bias and activation, their backward, and the clamping of gradients. */
#include "cpu/layers/kernels.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/formulas.h"

VEC_INLINE void activate_columns(kern_activation activation, const float *bias, char *row, int64_t col,
                                 int64_t count)
{
    vf32 x = load_columns(KERN_F32, row, col, count);
    if (bias)
        x = vf32_add(x, load_columns(KERN_F32, bias, col, count));
    store_columns(KERN_F32, row, col, count, kerni_activation_of(activation, x));
}

/* `job` is a copy, which no store can alias. */
VEC_INLINE void activate_rows(kern_activation activation, kerni_activate_job job, kerni_span rows)
{
    const int64_t whole = job.x.dim / VEC_LANES * VEC_LANES;
    for (int64_t i = rows.begin; i < rows.end; i++) {
        char *row = kerni_row(&job.x, i);
        for (int64_t col = 0; col < whole; col += VEC_LANES)
            activate_columns(activation, job.bias, row, col, VEC_LANES);
        if (whole < job.x.dim)
            activate_columns(activation, job.bias, row, whole, job.x.dim % VEC_LANES);
    }
}

/* Only ReLU is so cheap that its loop would notice a choice among the activations. */
void VEC_KERNEL(activate)(const kerni_activate_job *job, kerni_span rows)
{
    if (job->activation == KERN_ACTIVATION_RELU)
        activate_rows(KERN_ACTIVATION_RELU, *job, rows);
    else
        activate_rows(job->activation, *job, rows);
}

/* `output` is NULL if there is no activation. */
VEC_INLINE void backward_columns(const char *output, char *gradient, float *sums, int64_t col, int64_t count)
{
    vf32 x = load_columns(KERN_F32, gradient, col, count);
    if (output) {
        x = kerni_rectify(load_columns(KERN_F32, output, col, count), x);
        store_columns(KERN_F32, gradient, col, count, x);
    }
    if (sums)
        store_columns(KERN_F32, sums, col, count, vf32_add(load_columns(KERN_F32, sums, col, count), x));
}

void VEC_KERNEL(activate_backward)(const kerni_activate_backward_job *job, kerni_span rows, float *sums)
{
    const int64_t dim = job->gradient.dim, whole = dim / VEC_LANES * VEC_LANES;
    if (sums)
        memset(sums, 0, (size_t)dim * sizeof *sums);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const char *output = job->activation == KERN_ACTIVATION_RELU ? kerni_row(&job->output, i) : NULL;
        char *gradient = kerni_row(&job->gradient, i);
        for (int64_t col = 0; col < whole; col += VEC_LANES)
            backward_columns(output, gradient, sums, col, VEC_LANES);
        if (whole < dim)
            backward_columns(output, gradient, sums, whole, dim % VEC_LANES);
    }
}

void VEC_KERNEL(clamp_gradient)(const void *gradient, int64_t n, float limit, float *clamped)
{
    for (int64_t col = 0; col < n; col += VEC_LANES) {
        const int64_t count = kerni_min(VEC_LANES, n - col);
        store_columns(KERN_F32, clamped, col, count,
                      kerni_clamp_gradient(load_columns(KERN_F32, gradient, col, count), limit));
    }
}
