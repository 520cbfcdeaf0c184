/* Concatenating and permuting. The output's values are pieces: one for each source, or for each feature. */
#include "gpu/operations.cuh"
#include "gpu/sparse/gather.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

/* Values of a source, from `first` on, that go to [start, end) of the output. */
struct piece {
    decltype(by_value(kerni_source{})) src; /* a reference under CUDA, and a copy under HIP */
    int64_t first, start, end;
};

struct concatenation : jagged_output {
    __device__ piece piece_at(int64_t value) const
    {
        const auto start = [&](int64_t k) { return offsets[in.source(k).first_segment]; };
        const int64_t k = last_at_most(in.source_count, value, start);
        const kerni_source &src = in.source(k);
        return {src, in.first_value(src), start(k), k + 1 < in.source_count ? start(k + 1) : total()};
    }

    /* A BAD_OUTPUT at 0 is a lack of room, so an index that does not fit the output's type is noted at its
     * place in the output plus 1. */
    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind == BAD_INPUT || where == 0)
            return jagged_output::operator()(kind, where);
        const piece p = piece_at((where - 1) / dst.dim);
        return kerni_narrowing_fault(&p.src, where - 1 + (p.first - p.start) * dst.dim);
    }
};

struct permutation : jagged_output {
    kern_dtype type;
    const void *features;

    __device__ int64_t source_feature(int64_t f) const { return load_index(type, features, f); }
    __device__ piece piece_at(int64_t value) const
    {
        const int64_t f =
            last_at_most(dst.features, value, [&](int64_t i) { return offsets[i * dst.batch]; });
        return {in.only, in.first_value(in.only) + in.offsets[source_feature(f) * dst.batch],
                offsets[f * dst.batch], offsets[(f + 1) * dst.batch]};
    }

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind != BAD_INPUT || where < in.after_bounds())
            return jagged_output::operator()(kind, where);
        const int64_t f = where - in.after_bounds();
        return kerni_permutation_fault(f, source_feature(f), in.only.array.features);
    }
};

template <typename Output> struct piece_map {
    Output out;
    bool of_weights;
    divisor size; /* of a value or a weight */

    __device__ int64_t bytes() const { return out.can_be_written() ? out.total() * size.value : 0; }
    __device__ stretch operator()(int64_t at) const
    {
        const piece p = out.piece_at(size.quotient(at));
        const auto *from = static_cast<const char *>(of_weights ? p.src.array.weights : p.src.array.values);
        return {from ? from + (at + (p.first - p.start) * size.value) : nullptr,
                static_cast<char *>(of_weights ? out.dst.weights : out.dst.values) + at,
                p.end * size.value - at};
    }
};

template <typename Output>
kern_status copy_pieces(context *ctx, const Output &out, int64_t pieces, bool of_weights)
{
    if (!kerni_takes_values(&out.dst))
        return KERN_OK;
    const int64_t size = of_weights ? (out.dst.weights ? 4 : 0) : kerni_value_bytes(&out.dst);
    return gather<std::is_same_v<Output, permutation>>(ctx, piece_map<Output>{out, of_weights, divisor(size)},
                                                       out.dst.count * size, pieces, KERNI_TWO_ONES);
}

/* Concatenates sources whose type of index differs from the output's. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    resize_kernel(const __grid_constant__ concatenation out, const divisor by_dim)
{
    const int64_t elements = out.can_be_written() ? out.total() * by_dim.value : 0;
    for (int64_t i = thread_number(); i < elements; i += thread_count()) {
        const piece p = out.piece_at(by_dim.quotient(i));
        const int64_t x =
            load_index(p.src.array.type, p.src.array.values, i + (p.first - p.start) * by_dim.value);
        if (out.dst.type == KERN_I32 && x != (int32_t)x)
            note_bad(out.in.faults, BAD_OUTPUT, i + 1);
        store_index(out.dst.type, out.dst.values, i, x);
    }
}

/* Checks the permutation, and writes the output's lengths. The source's offsets may be nonsense here, so they
 * are subtracted without a sign. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    permute_lengths_kernel(const __grid_constant__ permutation out, const divisor by_batch)
{
    const auto is_feature = [&](int64_t f) { return f >= 0 && f < out.in.only.array.features; };
    for (int64_t f = thread_number(); f < out.dst.features; f += thread_count())
        if (!is_feature(out.source_feature(f)))
            note_bad(out.in.faults, BAD_INPUT, out.in.after_bounds() + f);
    const int64_t n = kerni_segment_count(&out.dst);
    for (int64_t i = thread_number(); i <= n; i += thread_count()) {
        uint64_t length = 0;
        if (const int64_t f = i < n ? out.source_feature(by_batch.quotient(i)) : -1; is_feature(f)) {
            const int64_t *from = out.in.offsets + f * by_batch.value + by_batch.remainder(i);
            length = (uint64_t)from[1] - (uint64_t)from[0];
        }
        out.offsets[i] = (int64_t)length;
    }
}

} // namespace

kern_status jagged_concat(context *ctx, const kerni_concat_job *job)
{
    concatenation out = {{{}, job->dst}};
    KERNI_TRY(begin_segments(ctx, job->srcs, job->src_count, 0, &out.in, [](kerni_arena *) {}));
    out.offsets = out.in.offsets;
    KERNI_TRY(write_bounds(ctx, out, nullptr));
    bool resizes = false;
    for (int64_t k = 0; k < job->src_count; k++)
        resizes |= job->srcs[k].array.type != job->dst.type;
    KERNI_TRY(resizes ? launch(ctx, job->dst.count * job->dst.dim, resize_kernel, out, divisor(job->dst.dim))
                      : copy_pieces(ctx, out, job->src_count, false));
    KERNI_TRY(copy_pieces(ctx, out, job->src_count, true));
    return conclude(ctx, out);
}

kern_status jagged_permute(context *ctx, const kerni_permute_job *job)
{
    permutation out = {{{}, job->dst}, job->permutation_type, job->permutation};
    const int64_t terms = kerni_segment_count(&job->dst) + 1;
    KERNI_TRY(begin_segments(ctx, &job->src, 1, terms, &out.in,
                             [&](kerni_arena *a) { take(a, terms, &out.offsets); }));
    KERNI_TRY(launch(ctx, kerni_max(terms, job->dst.features), permute_lengths_kernel, out,
                     divisor(job->dst.batch)));
    KERNI_TRY(clear_notes_on_failure(ctx, scan(ctx, out.offsets, terms, out.in.work)));
    KERNI_TRY(write_bounds(ctx, out, job->needed));
    KERNI_TRY(copy_pieces(ctx, out, job->dst.features, false));
    KERNI_TRY(copy_pieces(ctx, out, job->dst.features, true));
    return conclude(ctx, out);
}

} // namespace kerni
