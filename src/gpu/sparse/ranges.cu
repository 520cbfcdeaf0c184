/* Numbering the values of each segment, and summing them. */
#include "gpu/operations.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

struct ranges_task {
    segments in;
    kerni_ranges_job job;

    __device__ int64_t pick(int64_t segment) const
    {
        return load_index(in.only.array.type, job.picks, segment);
    }
    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind == BAD_OUTPUT)
            return kerni_overflow_fault(where);
        const int64_t segment = where - in.after_bounds();
        return segment < 0 ? in(kind, where)
                           : kerni_choice_fault(KERNI_IN_PICKS, segment, pick(segment), job.first_count);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_picks_kernel(const __grid_constant__ ranges_task t)
{
    for (int64_t segment = thread_number(); segment < t.in.n; segment += thread_count())
        if ((uint64_t)t.pick(segment) >= (uint64_t)t.job.first_count)
            note_bad(t.in.faults, BAD_INPUT, t.in.after_bounds() + segment);
}

/* A thread takes a value. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) ranges_kernel(const __grid_constant__ ranges_task t)
{
    if (t.in.has_bad_input())
        return;
    const kern_jagged &j = t.in.only.array;
    for (int64_t value = thread_number(); value < j.count; value += thread_count()) {
        const segments::place p = t.in.place_of(value);
        const int64_t first =
            p.segment < 0 || !t.job.firsts
                ? 0
                : load_index(j.type, t.job.firsts, t.job.picks ? t.pick(p.segment) : p.segment);
        if (!kerni_range_fits(j.type, first, p.index + 1))
            note_bad(t.in.faults, BAD_OUTPUT, p.segment);
        store_index(j.type, j.values, value, (int64_t)((uint64_t)first + (uint64_t)p.index));
    }
}

struct sum_task {
    segments in;
    void *sums;

    /* Where a segment's elements start, or, for one past the last segment, where they all end. */
    __device__ int64_t first_element(int64_t segment) const
    {
        return (in.first_value(in.only) + in.offsets[segment]) * in.only.array.dim;
    }
    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        return kind == BAD_INPUT ? in(kind, where) : kerni_overflow_fault(where);
    }
};

/* A group takes a segment, since integers may be added in any order. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) sum_integers_kernel(const __grid_constant__ sum_task t, int lanes)
{
    const group g(lanes);
    if (t.in.has_bad_input())
        return;
    const kern_jagged &j = t.in.only.array;
    for (int64_t segment = g.number(); segment < t.in.n; segment += g.count()) {
        uint64_t sum = 0;
        for (int64_t i = t.first_element(segment) + g.lane, end = t.first_element(segment + 1); i < end;
             i += g.size)
            sum += (uint64_t)load_index(j.type, j.values, i);
        for (int distance = g.size / 2; distance > 0; distance /= 2)
            sum += g.across(distance, sum);
        if (g.lane != 0)
            continue;
        if (j.type == KERN_I32 && (int64_t)sum != (int32_t)sum)
            note_bad(t.in.faults, BAD_OUTPUT, segment);
        store_index(j.type, t.sums, segment, (int64_t)sum);
    }
}

/* A thread takes a segment, and adds in the CPU's order. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) sum_floats_kernel(const __grid_constant__ sum_task t)
{
    if (t.in.has_bad_input())
        return;
    const kern_jagged &j = t.in.only.array;
    for (int64_t segment = thread_number(); segment < t.in.n; segment += thread_count()) {
        float sum = 0;
        for (int64_t i = t.first_element(segment), end = t.first_element(segment + 1); i < end; i++)
            sum = __fadd_rn(sum, load_float(j.type, j.values, i));
        store_floats<1>(j.type, t.sums, segment, {{sum}});
    }
}

} // namespace

kern_status jagged_ranges(context *ctx, const kerni_ranges_job *job)
{
    ranges_task task = {.job = *job};
    KERNI_TRY(begin_segments(ctx, &job->jagged, 1, 0, &task.in, [](kerni_arena *) {}));
    KERNI_TRY(launch(ctx, job->picks ? task.in.n : 0, check_picks_kernel, task));
    KERNI_TRY(launch(ctx, job->jagged.array.count, ranges_kernel, task));
    return conclude(ctx, task);
}

kern_status jagged_sum(context *ctx, const kerni_segment_sum_job *job)
{
    const kern_jagged &j = job->jagged.array;
    sum_task task = {.sums = job->sums};
    KERNI_TRY(begin_segments(ctx, &job->jagged, 1, 0, &task.in, [](kerni_arena *) {}));
    const int lanes = group_size_for(j.count * j.dim / kerni_max(task.in.n, 1));
    KERNI_TRY(kerni_is_float(j.type) ? launch(ctx, task.in.n, sum_floats_kernel, task)
                                     : launch(ctx, task.in.n * lanes, sum_integers_kernel, task, lanes));
    return conclude(ctx, task);
}

} // namespace kerni
