/* Bias and activation, in both directions. A thread takes four columns. */
#include "gpu/formulas.cuh"
#include "gpu/groups.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{
using quad = chunk<float, 4>;

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    activate_kernel(const __grid_constant__ kerni_activate_job job, const divisor by_quads, int64_t threads)
{
    for (int64_t number = thread_number(); number < threads; number += thread_count()) {
        char *row = kerni_row(&job.x, by_quads.quotient(number));
        const int64_t col = 4 * by_quads.remainder(number);
        const int count = up_to(4, job.x.dim - col);
        quad x = load_floats<4>(KERN_F32, row, col, count);
        const quad bias = job.bias ? load_floats<4>(KERN_F32, job.bias, col, count) : quad{};
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float sum = job.bias ? __fadd_rn(x.at[i], bias.at[i]) : x.at[i];
            x.at[i] = kerni_activation_of(job.activation, sum);
        }
        store_floats(KERN_F32, row, col, x, count);
    }
}

/* A thread goes down four columns of a band of rows. `sums` gets a dense row of column sums for each band,
 * unless it is NULL. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    activate_backward_kernel(const __grid_constant__ kerni_activate_backward_job job, int64_t band_rows,
                             float *sums, const divisor by_quads, int64_t threads)
{
    for (int64_t number = thread_number(); number < threads; number += thread_count()) {
        const int64_t band = by_quads.quotient(number), col = 4 * by_quads.remainder(number),
                      end = kerni_min((band + 1) * band_rows, job.gradient.count);
        const int count = up_to(4, job.gradient.dim - col);
        quad sum = {};
        for (int64_t row = band * band_rows; row < end; row++) {
            quad x = load_floats<4>(KERN_F32, kerni_row(&job.gradient, row), col, count);
            if (job.activation == KERN_ACTIVATION_RELU) {
                const quad output = load_floats<4>(KERN_F32, kerni_row(&job.output, row), col, count);
                UNROLL
                for (int i = 0; i < 4; i++)
                    x.at[i] = kerni_rectify(output.at[i], x.at[i]);
                store_floats(KERN_F32, kerni_row(&job.gradient, row), col, x, count);
            }
            UNROLL
            for (int i = 0; i < 4; i++)
                sum.at[i] = __fadd_rn(sum.at[i], x.at[i]);
        }
        if (sums)
            store_floats(KERN_F32, sums, band * job.gradient.dim + col, sum, count);
    }
}

kern_status pass_back(context *ctx, const kerni_activate_backward_job &job, int64_t bands, int64_t band_rows,
                      void *sums)
{
    const int64_t quads = kerni_divide_up(job.gradient.dim, 4);
    return launch(ctx, bands * quads, activate_backward_kernel, job, band_rows, static_cast<float *>(sums),
                  divisor(quads), bands * quads);
}

} // namespace

kern_status activate(context *ctx, const kerni_activate_job *job)
{
    const int64_t quads = kerni_divide_up(job->x.dim, 4), threads = job->x.count * quads;
    return launch(ctx, threads, activate_kernel, *job, divisor(quads), threads);
}

kern_status activate_backward(context *ctx, const kerni_activate_backward_job *job)
{
    const int64_t count = job->gradient.count, dim = job->gradient.dim,
                  bands = kerni_divide_up(count, KERNI_BAND_ROWS);
    if (!job->bias_gradient)
        return pass_back(ctx, *job, count, 1, nullptr);
    /* A second pass, with no activation, sums the bands' sums as one band. */
    kerni_activate_backward_job totals = {};
    totals.gradient = {.format = KERN_ROW_F32, .count = bands, .dim = dim, .stride_bytes = 4 * dim};
    KERNI_TRY(kerni_scratch_borrow(ctx, 4 * bands * dim, &totals.gradient.data));
    KERNI_TRY(pass_back(ctx, *job, bands, KERNI_BAND_ROWS, totals.gradient.data));
    return pass_back(ctx, totals, 1, bands, job->bias_gradient);
}

} // namespace kerni
