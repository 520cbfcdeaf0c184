/* The distinct indices of each group. Two stable sorts order the positions by index and then by group. A scan
 * then counts the places at which either changes. */
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

struct unique_task {
    jagged_output out;
    sorting by_index, by_group; /* the second reads the first's sorted values */
    int64_t group_count;        /* also the group of an index that is in no segment */
    int64_t *group_starts;      /* each group's first segment, and the end */
    int64_t *earlier; /* for each sorted place and the end, the distinct indices that start before it */
    void *inverse;

    __device__ const kern_jagged &src() const { return out.in.only.array; }
    __device__ int64_t group_of(int64_t segment) const
    {
        return last_at_most(group_count, segment, [&](int64_t g) { return group_starts[g]; });
    }
    __device__ int64_t group_at(int64_t place) const { return (int64_t)by_group.sorted_keys[place]; }
    __device__ int64_t index_at(int64_t place) const
    {
        return load_index(src().type, src().values, by_group.sorted_values[place]);
    }

    /* Sorting keeps each group's indices where they were, apart from those in no segment. */
    __device__ int64_t distinct_before(int64_t group) const
    {
        return earlier[out.in.offsets[group_starts[group]]];
    }
};

/* Flipping the sign bit makes the keys' unsigned order that of the indices. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) index_keys_kernel(const __grid_constant__ unique_task task)
{
    const uint64_t sign = uint64_t{1} << (task.by_index.key_bits - 1);
    for (int64_t position = thread_number(); position < task.by_index.n; position += thread_count()) {
        task.by_index.keys[position] =
            (uint64_t)load_index(task.src().type, task.src().values, position) ^ sign;
        task.by_index.values[position] = (int32_t)position;
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) group_keys_kernel(const __grid_constant__ unique_task task)
{
    const segments &in = task.out.in;
    for (int64_t place = thread_number(); place < task.by_group.n; place += thread_count()) {
        const int64_t segment = in.has_bad_input() ? -1 : in.place_of(task.by_group.values[place]).segment;
        task.by_group.keys[place] = segment < 0 ? task.group_count : task.group_of(segment);
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) changes_kernel(const __grid_constant__ unique_task task)
{
    for (int64_t place = thread_number(); place <= task.by_group.n; place += thread_count())
        task.earlier[place] = place < task.by_group.n && task.group_at(place) < task.group_count &&
                              (place == 0 || task.group_at(place) != task.group_at(place - 1) ||
                               task.index_at(place) != task.index_at(place - 1));
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) spread_kernel(const __grid_constant__ unique_task task)
{
    for (int64_t segment = thread_number(); segment <= task.out.in.n; segment += thread_count()) {
        if (segment == task.out.in.n || task.out.in.has_bad_input()) {
            task.out.offsets[segment] = task.earlier[task.by_group.n];
            continue;
        }
        const int64_t group = task.group_of(segment), s = segment - task.group_starts[group];
        const int64_t segment_count = task.group_starts[group + 1] - task.group_starts[group];
        const int64_t first = task.distinct_before(group), count = task.distinct_before(group + 1) - first;
        task.out.offsets[segment] = first + s * (count / segment_count) + kerni_min(s, count % segment_count);
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) list_kernel(const __grid_constant__ unique_task task)
{
    if (!task.out.can_be_written())
        return;
    const kern_dtype type = task.src().type;
    for (int64_t place = thread_number(); place < task.by_group.n; place += thread_count()) {
        const int64_t number = task.earlier[place + 1] - 1;
        store_index(type, task.inverse, task.by_group.sorted_values[place],
                    task.group_at(place) < task.group_count ? number : -1);
        if (task.earlier[place] == number)
            store_index(type, task.out.dst.values, number, task.index_at(place));
    }
}

kern_status send_groups(context *ctx, const kerni_unique_job *job, int64_t *group_starts)
{
    sender starts(ctx, group_starts);
    int64_t start = 0;
    starts.add(start);
    for (int64_t g = 0; g < job->group_count; g++)
        starts.add(start += kerni_group_segments(job, g));
    return starts.flush();
}

} // namespace

kern_status jagged_unique(context *ctx, const kerni_unique_job *job)
{
    const kern_jagged &src = job->src.array;
    const int64_t n = src.count, offsets = kerni_segment_count(&src) + 1;
    if (n > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "finding unique indices on a GPU takes under 2^31, but src->count is %" PRId64, n);
    unique_task task = {.out = {.dst = job->dst}, .group_count = job->group_count, .inverse = job->inverse};
    KERNI_TRY(plan_sorting_by_bits(ctx, n, 8 * (int)kerni_dtype_size(src.type), &task.by_index));
    KERNI_TRY(plan_sorting(ctx, n, job->group_count, &task.by_group));
    KERNI_TRY(begin_segments(ctx, &job->src, 1, n + 1, &task.out.in, [&](kerni_arena *a) {
        take_for_sorting(a, &task.by_index);
        take(a, n, &task.by_index.keys);
        take_workspace(a, &task.by_group.work);
        take(a, job->group_count + 1, &task.group_starts);
        take(a, n + 1, &task.earlier);
        take(a, offsets, &task.out.offsets);
    }));
    task.by_group.keys = task.by_index.keys;
    task.by_group.sorted_keys = task.by_index.sorted_keys;
    task.by_group.values = task.by_index.sorted_values;
    task.by_group.sorted_values = task.by_index.values;
    KERNI_TRY(send_groups(ctx, job, task.group_starts));
    KERNI_TRY(launch(ctx, n, index_keys_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_index)));
    KERNI_TRY(launch(ctx, n, group_keys_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_group)));
    KERNI_TRY(launch(ctx, n + 1, changes_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, scan(ctx, task.earlier, n + 1, task.out.in.work)));
    KERNI_TRY(launch(ctx, offsets, spread_kernel, task));
    KERNI_TRY(write_bounds(ctx, task.out, job->needed));
    KERNI_TRY(launch(ctx, n, list_kernel, task));
    return conclude(ctx, task.out);
}

} // namespace kerni
