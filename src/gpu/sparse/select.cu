/* Copies selected segments and rows. */
#include "gpu/operations.cuh"
#include "gpu/sparse/gather.cuh"
#include "gpu/sparse/selections.cuh"

namespace kerni
{
namespace
{

struct segment_map {
    segment_selection out;
    const char *from; /* the source's values or weights; NULL gives weights of 1 */
    char *to;
    divisor size; /* of a value or a weight */

    __device__ int64_t bytes() const { return out.can_be_written() ? out.total() * size.value : 0; }
    __device__ stretch operator()(int64_t at) const
    {
        const int64_t segment = last_at_most(kerni_segment_count(&out.dst), size.quotient(at),
                                             [&](int64_t i) { return out.offsets[i]; });
        const int64_t first = out.in.first_value(out.in.only) + out.in.offsets[out.source_segment(segment)];
        return {from ? from + (at + (first - out.offsets[segment]) * size.value) : nullptr, to + at,
                out.offsets[segment + 1] * size.value - at};
    }
};

kern_status copy_segments(context *ctx, const segment_selection &out, const void *from, void *to,
                          int64_t size)
{
    if (!to || !kerni_takes_values(&out.dst))
        return KERN_OK;
    const segment_map map = {out, static_cast<const char *>(from), static_cast<char *>(to), divisor(size)};
    return gather(ctx, map, out.dst.count * size, kerni_segment_count(&out.dst), KERNI_TWO_ONES);
}

struct row_map {
    row_selections all;
    int64_t total_bytes;

    __device__ int64_t bytes() const { return all.has_bad_index() ? 0 : total_bytes; }
    __device__ stretch operator()(int64_t at) const
    {
        const kerni_selection &s =
            all.list[last_at_most(all.count, at, [&](int64_t k) { return all.list[k].first_byte; })];
        const int64_t row = (at - s.first_byte) / s.row_bytes, within = at - s.first_byte - row * s.row_bytes;
        return {kerni_row(&s.table, all.index(s, row)) + within, kerni_row(&s.selected, row) + within,
                s.row_bytes - within};
    }
};

} // namespace

kern_status jagged_select(context *ctx, const kerni_permute_job *job)
{
    const kern_jagged &src = job->src.array, &dst = job->dst;
    segment_selection out = {{{}, dst}, job->permutation_type, job->permutation, divisor(dst.batch)};
    const int64_t terms = kerni_segment_count(&dst) + 1;
    KERNI_TRY(begin_segments(ctx, &job->src, 1, terms, &out.in,
                             [&](kerni_arena *a) { take(a, terms, &out.offsets); }));
    KERNI_TRY(find_selected_offsets(ctx, out));
    KERNI_TRY(write_bounds(ctx, out, job->needed));
    KERNI_TRY(copy_segments(ctx, out, src.values, dst.values, kerni_value_bytes(&dst)));
    KERNI_TRY(copy_segments(ctx, out, src.weights, dst.weights, sizeof(float)));
    return conclude(ctx, out);
}

kern_status rows_select(context *ctx, const kerni_rows_select_job *job)
{
    row_map map = {.total_bytes = job->bytes};
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) { take(a, job->count, &map.all.list); }));
    KERNI_TRY(send_selections(ctx, job, &map.all));
    KERNI_TRY(gather(ctx, map, job->bytes, job->indices, 0));
    return conclude(ctx, map.all);
}

} // namespace kerni
