/* How every operator on jagged arrays begins and ends: it checks its sources' bounds and turns them into one
 * array of offsets, and it writes its output's bounds from a second array of offsets. */
#ifndef KERNI_GPU_SPARSE_SEGMENTS_CUH
#define KERNI_GPU_SPARSE_SEGMENTS_CUH

#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/groups.cuh"
#include "gpu/sort.cuh"

namespace kerni
{

/* The kinds of note_bad(). A kernel that asks has_bad_input() may note only BAD_OUTPUT, so that all its
 * threads get the same answer. */
constexpr int BAD_INPUT = 0, BAD_OUTPUT = 1;

/* The segments of all sources, with their padding. */
struct segments {
    kerni_source only; /* the source, if there is just one: passing it here spares a launch */
    kerni_source *several;
    int64_t source_count, n;
    int64_t *offsets; /* n + 1, which start at 0 */
    workspace work;   /* for a scan */
    fault_record *faults;

    /* Both give a reference under CUDA, and a copy under HIP: see by_value(). */
    __device__ decltype(auto) source(int64_t k) const
    {
        return source_count == 1 ? by_value(only) : several[k];
    }
    __device__ decltype(auto) source_of(int64_t segment) const
    {
        return source(
            last_at_most(source_count, segment, [&](int64_t k) { return source(k).first_segment; }));
    }
    __device__ int64_t length(int64_t segment) const { return offsets[segment + 1] - offsets[segment]; }
    __device__ bool has_bad_input() const { return faults->first_bad[BAD_INPUT] != NOWHERE; }

    /* A place for note_bad() that comes after those of all bounds. */
    __device__ int64_t after_bounds() const { return 2 * n; }

    /* The diagnosis of a bad bound: `where` is before after_bounds(). */
    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        const kerni_source &src = source_of(where / 2);
        const int64_t padded = where / 2 - src.first_segment;
        const int64_t segment = padded / src.padded_batch * src.array.batch + padded % src.padded_batch;
        return kerni_bound_fault(&src, segment + where % 2, offsets[where / 2] - offsets[src.first_segment]);
    }

    /* Where a value of the only source is. */
    struct place {
        int64_t segment, index; /* the segment is -1 if it is in none */
    };
    __device__ place place_of(int64_t value) const
    {
        value -= first_value(only);
        if (value < 0 || value >= offsets[n])
            return {-1, 0};
        const int64_t segment = last_at_most(n, value, [&](int64_t i) { return offsets[i]; });
        return {segment, value - offsets[segment]};
    }

    /* kerni_first_value(), in a wide load. */
    DEVICE int64_t first_value(const kerni_source &src)
    {
        const kern_jagged &j = src.array;
        return j.form == KERN_BOUNDS_LENGTHS || kerni_segment_count(&j) == 0
                   ? 0
                   : load_index(j.bounds_type, j.bounds, 0);
    }
};

/* Sizes `s`, so that its workspace can also scan `other_terms`. */
kern_status plan_segments(context *ctx, const kerni_source *srcs, int64_t count, int64_t other_terms,
                          segments *s);
void take_for_segments(kerni_arena *a, segments *s);
kern_status find_offsets(context *ctx, const kerni_source *srcs, const segments &s);

/* Plans the segments, takes their scratch, and finds their offsets. `take_more(arena)` takes the operator's
 * own scratch. */
template <typename Take>
kern_status begin_segments(context *ctx, const kerni_source *srcs, int64_t count, int64_t other_terms,
                           segments *s, Take take_more)
{
    KERNI_TRY(plan_segments(ctx, srcs, count, other_terms, s));
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take_for_segments(a, s);
        take_more(a);
    }));
    return find_offsets(ctx, srcs, *s);
}

/* A call that makes a jagged array. */
struct jagged_output {
    segments in;
    kern_jagged dst;
    int64_t *offsets; /* the output's: one more than it has segments */

    __device__ int64_t total() const { return offsets[kerni_segment_count(&dst)]; }
    __device__ bool can_be_written() const
    {
        return !in.has_bad_input() && kerni_output_fault(&dst, total()).kind == KERNI_NO_FAULT;
    }

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        return kind == BAD_INPUT ? in(kind, where) : kerni_output_fault(&dst, total());
    }
};

/* Writes the output's bounds, and its count of values to `total` unless that is NULL. It notes a BAD_OUTPUT
 * at 0 if the values or the bounds do not fit. */
kern_status write_bounds(context *ctx, const jagged_output &out, int64_t *total);

} // namespace kerni

#endif
