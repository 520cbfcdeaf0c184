/* The product of vectors and jagged matrices, with each sum in the CPU's order. */
#include "gpu/formulas.cuh"
#include "gpu/operations.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

struct product_task {
    segments in;
    kerni_product_job job;
    divisor dim, head_dim, heads, width;

    __device__ float element(const void *array, int64_t i) const
    {
        return load_float(in.only.array.type, array, i);
    }
    __device__ void set(void *array, int64_t i, float x) const
    {
        store_floats<1>(in.only.array.type, array, i, {{x}});
    }
    __device__ int64_t used(int64_t segment) const { return kerni_min(in.length(segment), job.width); }
    __device__ int64_t first_element(int64_t segment) const
    {
        return (in.first_value(in.only) + in.offsets[segment]) * dim.value;
    }
};

/* A thread takes an element of the output. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) product_kernel(const __grid_constant__ product_task t)
{
    if (t.in.has_bad_input())
        return;
    for (int64_t i = thread_number(); i < t.in.n * t.dim.value; i += thread_count()) {
        const int64_t segment = t.dim.quotient(i), used = t.used(segment);
        const int64_t in_vectors = t.head_dim.quotient(i) * t.job.width,
                      in_values = t.first_element(segment) + t.dim.remainder(i);
        float sum = 0;
        for (int64_t l = 0; l < used; l++)
            sum = __fmaf_rn(t.element(t.job.vectors, in_vectors + l),
                            t.element(t.in.only.array.values, in_values + l * t.dim.value), sum);
        t.set(t.job.out, i, sum);
    }
}

/* A group takes an element of the vectors, and each lane keeps one of the CPU's partial sums. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) vector_gradient_kernel(const __grid_constant__ product_task t)
{
    const group g(KERNI_PARTIAL_SUMS);
    if (t.in.has_bad_input())
        return;
    for (int64_t i = g.number(); i < t.in.n * t.job.heads * t.job.width; i += g.count()) {
        const int64_t row = t.width.quotient(i), l = t.width.remainder(i), segment = t.heads.quotient(row);
        float sum = 0;
        if (l < t.used(segment)) {
            const int64_t in_values =
                t.first_element(segment) + l * t.dim.value + t.heads.remainder(row) * t.job.head_dim;
            for (int64_t col = g.lane; col < t.job.head_dim; col += g.size)
                sum = __fmaf_rn(t.element(t.job.gradient, row * t.job.head_dim + col),
                                t.element(t.in.only.array.values, in_values + col), sum);
            sum = g.sum(sum);
        }
        if (g.lane == 0)
            t.set(t.job.vector_gradient, i, __fadd_rn(sum, 0));
    }
}

/* A group takes a value. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) value_gradient_kernel(const __grid_constant__ product_task t)
{
    const group g(group_size_for(t.dim.value));
    if (t.in.has_bad_input())
        return;
    for (int64_t value = g.number(); value < t.in.only.array.count; value += g.count()) {
        const segments::place p = t.in.place_of(value);
        for (int64_t col = g.lane; col < t.dim.value; col += g.size) {
            const int64_t in_out = p.segment * t.dim.value + col;
            t.set(
                t.job.value_gradient, value * t.dim.value + col,
                p.segment < 0 || p.index >= t.job.width
                    ? 0
                    : __fmul_rn(t.element(t.job.vectors, t.head_dim.quotient(in_out) * t.job.width + p.index),
                                t.element(t.job.gradient, in_out)));
        }
    }
}

} // namespace

kern_status jagged_product(context *ctx, const kerni_product_job *job)
{
    const kern_jagged &j = job->jagged.array;
    product_task task = {.job = *job,
                         .dim = divisor(j.dim),
                         .head_dim = divisor(job->head_dim),
                         .heads = divisor(job->heads),
                         .width = divisor(job->width)};
    KERNI_TRY(begin_segments(ctx, &job->jagged, 1, 0, &task.in, [](kerni_arena *) {}));
    if (job->out)
        KERNI_TRY(launch(ctx, task.in.n * j.dim, product_kernel, task));
    if (job->vector_gradient)
        KERNI_TRY(launch(ctx, task.in.n * job->heads * job->width * KERNI_PARTIAL_SUMS,
                         vector_gradient_kernel, task));
    if (job->value_gradient)
        KERNI_TRY(launch(ctx, j.count * group_size_for(j.dim), value_gradient_kernel, task));
    return conclude(ctx, task.in);
}

} // namespace kerni
