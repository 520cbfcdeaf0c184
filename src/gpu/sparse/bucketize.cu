/* Bucketizing. The output's order makes it a stable sort of all indices by rank. Each key carries the index's
 * segment in the bits above the rank. */
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

struct bucketize_task {
    jagged_output out;
    sorting by_rank;
    int64_t ranks; /* also the rank of an index that is in no segment */
    divisor by_batch;
    kerni_divisor *blocks;
    void *destinations, *positions;

    __device__ kerni_route route(int64_t segment, int64_t position) const
    {
        const kern_jagged &src = out.in.only.array;
        return kerni_route_of(src.type, &blocks[by_batch.quotient(segment)], ranks,
                              load_index(src.type, src.values, position));
    }
    __device__ int64_t rank_at(int64_t place) const
    {
        return (int64_t)by_rank.sorted_keys[place] & ((1 << by_rank.key_bits) - 1);
    }
    __device__ int64_t segment_at(int64_t place) const
    {
        return (int64_t)(by_rank.sorted_keys[place] >> by_rank.key_bits);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) rank_kernel(const __grid_constant__ bucketize_task task)
{
    for (int64_t position = thread_number(); position < task.by_rank.n; position += thread_count()) {
        const int64_t segment = task.out.in.has_bad_input() ? -1 : task.out.in.place_of(position).segment;
        task.by_rank.keys[position] =
            segment < 0 ? task.ranks : segment << task.by_rank.key_bits | task.route(segment, position).rank;
        task.by_rank.values[position] = (int32_t)position;
    }
}

/* A segment of the output starts after all the indices of the earlier segments. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) rank_offsets_kernel(const __grid_constant__ bucketize_task task)
{
    for (int64_t i = thread_number(); i <= kerni_segment_count(&task.out.dst); i += thread_count())
        task.out.offsets[i] = last_at_most(int64_t{task.by_rank.n} + 1, i - 1, [&](int64_t count) {
            return task.rank_at(count - 1) * kerni_max(task.out.in.n, 1) + task.segment_at(count - 1);
        });
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) scatter_kernel(const __grid_constant__ bucketize_task task)
{
    if (!task.out.can_be_written())
        return;
    const segments &in = task.out.in;
    const kern_jagged &src = in.only.array, &dst = task.out.dst;
    for (int64_t place = thread_number(); place < src.count; place += thread_count()) {
        const int64_t position = task.by_rank.sorted_values[place], segment = task.segment_at(place);
        const bool is_used = place < task.out.total();
        if (task.destinations)
            store_index(src.type, task.destinations, position, is_used ? place : -1);
        if (!is_used)
            continue;
        store_index(src.type, dst.values, place, task.route(segment, position).index);
        if (dst.weights)
            dst.weights[place] = src.weights ? src.weights[position] : 1;
        if (task.positions)
            store_index(src.type, task.positions, place,
                        position - in.first_value(in.only) - in.offsets[segment]);
    }
}

} // namespace

kern_status jagged_bucketize(context *ctx, const kerni_bucketize_job *job)
{
    const kern_jagged &src = job->src.array;
    if (src.count > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "bucketizing on CUDA takes under 2^31 indices, but src->count is %" PRId64,
                          src.count);
    bucketize_task task = {.out = {.dst = job->dst},
                           .ranks = job->ranks,
                           .by_batch = divisor(src.batch),
                           .destinations = job->destinations,
                           .positions = job->positions};
    const int64_t offsets = kerni_segment_count(&job->dst) + 1;
    KERNI_TRY(plan_sorting(ctx, src.count, job->ranks, &task.by_rank));
    KERNI_TRY(begin_segments(ctx, &job->src, 1, 0, &task.out.in, [&](kerni_arena *a) {
        take_for_sorting(a, &task.by_rank);
        take(a, src.count, &task.by_rank.keys);
        take(a, src.features, &task.blocks);
        take(a, offsets, &task.out.offsets);
    }));
    sender blocks(ctx, task.blocks);
    for (int64_t f = 0; f < src.features; f++)
        blocks.add(kerni_divisor_of(job->block_sizes[f]));
    KERNI_TRY(blocks.flush());
    KERNI_TRY(launch(ctx, src.count, rank_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_rank)));
    KERNI_TRY(launch(ctx, offsets, rank_offsets_kernel, task));
    KERNI_TRY(write_bounds(ctx, task.out, nullptr));
    KERNI_TRY(launch(ctx, src.count, scatter_kernel, task));
    return conclude(ctx, task.out);
}

} // namespace kerni
