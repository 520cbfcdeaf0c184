#include "gpu/embedding/gradient_check.cuh"

#include "gpu/embedding/gradients.cuh"

namespace kerni
{
namespace
{

constexpr int IN_FLIGHT = 4; /* quads, for each thread */

struct screen_task {
    kern_rows gradient;
    divisor quads; /* of a row */
    const float *weights;
    int64_t weight_count;
    kerni_gradient_bounds bounds;
    float usual_weight; /* a larger weight is suspect, and so is an element that is bad at this weight */
    fault_record *faults;
};

/* Gives a NaN if the quad holds any. */
DEVICE float largest_magnitude(const quad &x)
{
    uint32_t largest = 0;
    UNROLL
    for (int i = 0; i < 4; i++)
        largest = max(largest, vf32_magnitude(x.at[i]));
    return __uint_as_float(largest);
}

template <bool ALIGNED>
__global__ void LAUNCH_BOUNDS(BLOCK, 4) screen_gradient_kernel(const __grid_constant__ screen_task task)
{
    const int64_t quads = task.gradient.count * task.quads.value;
    int64_t first_suspect = INT64_MAX; /* among the quads */
    with_float_type(kern_dtype(task.gradient.format), [&](kern_dtype type) {
        for (int64_t first = thread_number(); first < quads; first += IN_FLIGHT * thread_count()) {
            packed<16> stored[IN_FLIGHT];
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++) {
                const int64_t i = kerni_min(first + k * thread_count(), quads - 1),
                              row = task.quads.quotient(i), column = 4 * (i - row * task.quads.value);
                stored[k] = load_quad<ALIGNED>(type, kerni_row(&task.gradient, row), column,
                                               ALIGNED ? 4 : up_to(4, task.gradient.dim - column));
            }
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++)
                if (!kerni_is_good_term(task.bounds, largest_magnitude(widen_quad(type, stored[k])),
                                        task.usual_weight))
                    first_suspect =
                        kerni_min(first_suspect, kerni_min(first + k * thread_count(), quads - 1));
        }
    });
    for (int64_t i = thread_number(); i < task.weight_count; i += thread_count())
        if (!(fabsf(task.weights[i]) <= task.usual_weight))
            first_suspect = 0;
    if (first_suspect != INT64_MAX)
        atomicMin(&task.faults->first_suspect, (counter)task.quads.quotient(first_suspect));
}

} // namespace

kern_status screen_gradient(context *ctx, const kern_rows &gradient, const float *weights,
                            int64_t weight_count, kerni_gradient_bounds bounds)
{
    const screen_task task = {.gradient = gradient,
                              .quads = divisor(kerni_divide_up(gradient.dim, 4)),
                              .weights = weights,
                              .weight_count = weights ? weight_count : 0,
                              .bounds = bounds,
                              .usual_weight = weights ? sqrtf(bounds.limit) : 1,
                              .faults = ctx->faults};
    const int64_t work = kerni_max(gradient.count * task.quads.value, task.weight_count);
    return launch(ctx, kerni_divide_up(work, IN_FLIGHT),
                  has_aligned_quads(gradient) ? screen_gradient_kernel<true> : screen_gradient_kernel<false>,
                  task);
}

} // namespace kerni
