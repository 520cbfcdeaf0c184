/* Bucketizing. The output's order makes it a stable sort of all indices by rank. Each key carries the index's
 * segment in the bits above the rank. */
#include "formulas/bucketize.h"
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
    kern_bucketize_options options; /* kernels use none of its pointers to the host */
    kerni_routing *routings;
    int64_t *feature_starts, *boundaries;

    __device__ int64_t feature_of(int64_t segment) const
    {
        return options.feature_batches ? last_at_most(options.feature_count, segment,
                                                      [&](int64_t f) { return feature_starts[f]; })
                                       : by_batch.quotient(segment);
    }
    __device__ kerni_route route(int64_t segment, int64_t position) const
    {
        const kern_jagged &src = out.in.only.array;
        return kerni_route_by(src.type, &routings[feature_of(segment)],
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
        if (task.options.destinations)
            store_index(src.type, task.options.destinations, position, is_used ? place : -1);
        if (task.options.owners)
            store_index(src.type, task.options.owners, position, is_used ? task.rank_at(place) : -1);
        if (!is_used)
            continue;
        store_index(src.type, dst.values, place, task.route(segment, position).index);
        if (dst.weights)
            dst.weights[place] = src.weights ? src.weights[position] : 1;
        if (task.options.positions)
            store_index(src.type, task.options.positions, place,
                        position - in.first_value(in.only) - in.offsets[segment]);
    }
}

/* A thread moves a Word, whose size divides that of a payload and both their addresses. */
template <typename Word>
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    payload_kernel(const __grid_constant__ bucketize_task task, divisor words)
{
    const int64_t count = task.out.can_be_written() ? task.out.total() * words.value : 0;
    const auto *from = static_cast<const Word *>(task.options.src_payload);
    for (int64_t i = thread_number(); i < count; i += thread_count())
        static_cast<Word *>(task.options.dst_payload)[i] =
            from[task.by_rank.sorted_values[words.quotient(i)] * words.value + words.remainder(i)];
}

kern_status move_payloads(context *ctx, const bucketize_task &task)
{
    const kern_bucketize_options &o = task.options;
    const bool has_words =
        ((uintptr_t)o.src_payload | (uintptr_t)o.dst_payload | (uintptr_t)o.payload_bytes) % 4 == 0;
    const int64_t words = o.payload_bytes / (has_words ? 4 : 1);
    return launch(ctx, task.by_rank.n * words, has_words ? payload_kernel<uint32_t> : payload_kernel<uint8_t>,
                  task, divisor(words));
}

kern_status send_features(context *ctx, const kerni_bucketize_job &job, const bucketize_task &task)
{
    const kern_bucketize_options &o = job.options;
    sender routings(ctx, task.routings), starts(ctx, task.feature_starts), boundaries(ctx, task.boundaries);
    for (int64_t f = 0, start = 0; f < o.feature_count; f++) {
        kerni_routing routing = kerni_routing_of(&o, job.ranks, f, job.block_sizes[f]);
        if (o.boundaries) {
            boundaries.add(routing.boundaries, 8 * (job.ranks + 1));
            routing.boundaries = task.boundaries + f * (job.ranks + 1);
        }
        routings.add(routing);
        if (o.feature_batches) {
            starts.add(start);
            start += o.feature_batches[f];
        }
    }
    KERNI_TRY(routings.flush());
    KERNI_TRY(starts.flush());
    return boundaries.flush();
}

} // namespace

kern_status jagged_bucketize(context *ctx, const kerni_bucketize_job *job)
{
    const kern_jagged &src = job->src.array;
    if (src.count > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "bucketizing on a GPU takes under 2^31 indices, but src->count is %" PRId64,
                          src.count);
    bucketize_task task = {.out = {.dst = job->dst},
                           .ranks = job->ranks,
                           .by_batch = divisor(src.batch),
                           .options = job->options};
    const int64_t features = job->options.feature_count;
    const int64_t offsets = kerni_segment_count(&job->dst) + 1;
    KERNI_TRY(plan_sorting(ctx, src.count, job->ranks, &task.by_rank));
    KERNI_TRY(begin_segments(ctx, &job->src, 1, 0, &task.out.in, [&](kerni_arena *a) {
        take_for_sorting(a, &task.by_rank);
        take(a, src.count, &task.by_rank.keys);
        take(a, features, &task.routings);
        take(a, job->options.feature_batches ? features : 0, &task.feature_starts);
        take(a, job->options.boundaries ? features * (job->ranks + 1) : 0, &task.boundaries);
        take(a, offsets, &task.out.offsets);
    }));
    KERNI_TRY(send_features(ctx, *job, task));
    KERNI_TRY(launch(ctx, src.count, rank_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_rank)));
    KERNI_TRY(launch(ctx, offsets, rank_offsets_kernel, task));
    KERNI_TRY(write_bounds(ctx, task.out, nullptr));
    KERNI_TRY(launch(ctx, src.count, scatter_kernel, task));
    KERNI_TRY(move_payloads(ctx, task));
    return conclude(ctx, task.out);
}

} // namespace kerni
