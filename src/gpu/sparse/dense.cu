/* Copies between a jagged array and a padded dense array. */
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/sparse/gather.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

/* A feature's part of the dense array, in bytes. */
struct dense_part {
    int64_t start, width;
    divisor by_width;
};

struct dense_task {
    segments in;
    dense_part *parts;
    char *dense;
    int64_t written_bytes;
    divisor size; /* of a value, in bytes */
    divisor by_batch;

    __device__ int64_t bytes() const { return in.has_bad_input() ? 0 : written_bytes; }
    __device__ char *values() const { return static_cast<char *>(in.only.array.values); }
};

struct to_dense_map : dense_task {
    __device__ stretch operator()(int64_t at) const
    {
        const int64_t f = last_at_most(in.only.array.features, at, [&](int64_t i) { return parts[i].start; });
        const dense_part &part = parts[f];
        const int64_t segment = f * by_batch.value + part.by_width.quotient(at - part.start),
                      within = part.by_width.remainder(at - part.start);
        const int64_t kept = kerni_min(in.length(segment) * size.value, part.width);
        if (within >= kept)
            return {nullptr, dense + at, part.width - within};
        return {values() + (in.first_value(in.only) + in.offsets[segment]) * size.value + within, dense + at,
                kept - within};
    }
};

struct from_dense_map : dense_task {
    __device__ stretch operator()(int64_t at) const
    {
        const segments::place p = in.place_of(size.quotient(at));
        if (p.segment < 0) { /* before the first segment, or after the last */
            const int64_t start = in.first_value(in.only) * size.value;
            return {nullptr, values() + at, (at < start ? start : written_bytes) - at};
        }
        const dense_part &part = parts[by_batch.quotient(p.segment)];
        const int64_t within = p.index * size.value + size.remainder(at),
                      length = in.length(p.segment) * size.value;
        if (within >= part.width)
            return {nullptr, values() + at, length - within};
        return {dense + part.start + by_batch.remainder(p.segment) * part.width + within, values() + at,
                kerni_min(length, part.width) - within};
    }
};

} // namespace

kern_status jagged_dense(context *ctx, const kerni_dense_job *job)
{
    const kern_jagged &j = job->jagged.array;
    const int64_t size = kerni_value_bytes(&j), written = job->to_dense ? job->dense_bytes : j.count * size;
    dense_task task = {
        .dense = job->dense, .written_bytes = written, .size = divisor(size), .by_batch = divisor(j.batch)};
    KERNI_TRY(begin_segments(ctx, &job->jagged, 1, 0, &task.in,
                             [&](kerni_arena *a) { take(a, j.features, &task.parts); }));
    sender parts(ctx, task.parts);
    for (int64_t f = 0, start = 0; f < j.features && j.batch > 0; f++) {
        const int64_t width = job->widths[f] * size;
        parts.add(dense_part{start, width, divisor(width)});
        start += j.batch * width;
    }
    KERNI_TRY(parts.flush());
    /* In the dense array a segment is two stretches: its values and its padding. */
    const int64_t segment_count = kerni_segment_count(&j);
    KERNI_TRY(job->to_dense ? gather(ctx, to_dense_map{task}, written, 2 * segment_count, job->padding)
                            : gather(ctx, from_dense_map{task}, written, segment_count, 0));
    return conclude(ctx, task.in);
}

} // namespace kerni
