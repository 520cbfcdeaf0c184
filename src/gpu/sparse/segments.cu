#include "gpu/sender.cuh"
#include "gpu/sparse/segments.cuh"

namespace kerni
{
namespace
{

/* A segment's length, or 0 if its bounds are bad. A bad start is noted at twice the segment's number, and a
 * bad end at one more. */
DEVICE int64_t checked_length(const segments &s, int64_t number)
{
    const kerni_source &src = s.source_of(number);
    const kern_jagged &j = src.array;
    int64_t i = number - src.first_segment;
    if (src.padded_batch > j.batch) {
        if (i % src.padded_batch >= j.batch)
            return 0;
        i = i / src.padded_batch * j.batch + i % src.padded_batch;
    }
    const int64_t bound = load_index(j.bounds_type, j.bounds, i);
    if (bound < 0 || bound > j.count) {
        note_bad(s.faults, BAD_INPUT, 2 * number);
        return 0;
    }
    if (j.form == KERN_BOUNDS_LENGTHS)
        return bound;
    const int64_t end = j.form == KERN_BOUNDS_STARTS && i + 1 == kerni_segment_count(&j)
                            ? j.count
                            : load_index(j.bounds_type, j.bounds, i + 1);
    if (end >= bound && end <= j.count)
        return end - bound;
    note_bad(s.faults, BAD_INPUT, 2 * number + 1);
    return 0;
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) lengths_kernel(const __grid_constant__ segments s)
{
    for (int64_t number = thread_number(); number <= s.n; number += thread_count())
        s.offsets[number] = number < s.n ? checked_length(s, number) : 0;
}

/* Checks that lengths add up to no more than their source's values. The sums may have wrapped, but only after
 * the first that is too large. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_sums_kernel(const __grid_constant__ segments s)
{
    for (int64_t number = thread_number(); number < s.n; number += thread_count())
        if (const kerni_source &src = s.source_of(number);
            src.array.form == KERN_BOUNDS_LENGTHS &&
            (uint64_t)s.offsets[number + 1] - (uint64_t)s.offsets[src.first_segment] >
                (uint64_t)src.array.count)
            note_bad(s.faults, BAD_INPUT, 2 * number);
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    bounds_kernel(const __grid_constant__ jagged_output out, int64_t *total)
{
    if (out.in.has_bad_input())
        return;
    if (thread_number() == 0 && total)
        *total = out.total();
    if (thread_number() == 0 && !out.can_be_written())
        note_bad(out.in.faults, BAD_OUTPUT, 0);
    const kern_jagged &dst = out.dst;
    for (int64_t i = thread_number(); i < kerni_segment_count(&dst) + (dst.form == KERN_BOUNDS_OFFSETS);
         i += thread_count())
        store_index(dst.bounds_type, dst.bounds, i,
                    dst.form == KERN_BOUNDS_LENGTHS ? out.offsets[i + 1] - out.offsets[i] : out.offsets[i]);
}

} // namespace

kern_status plan_segments(context *ctx, const kerni_source *srcs, int64_t count, int64_t other_terms,
                          segments *s)
{
    const kerni_source &last = srcs[count - 1];
    *s = {.only = srcs[0],
          .source_count = count,
          .n = last.first_segment + last.array.features * last.padded_batch,
          .faults = ctx->faults};
    KERNI_TRY(plan_scan(ctx, s->n + 1, &s->work));
    return other_terms > 0 ? plan_scan(ctx, other_terms, &s->work) : KERN_OK;
}

void take_for_segments(kerni_arena *a, segments *s)
{
    take_workspace(a, &s->work);
    take(a, s->source_count, &s->several);
    take(a, s->n + 1, &s->offsets);
}

kern_status find_offsets(context *ctx, const kerni_source *srcs, const segments &s)
{
    if (s.source_count > 1) {
        sender descriptors(ctx, s.several);
        descriptors.add(srcs, s.source_count * int64_t{sizeof *srcs});
        KERNI_TRY(descriptors.flush());
    }
    KERNI_TRY(launch(ctx, s.n + 1, lengths_kernel, s));
    KERNI_TRY(clear_notes_on_failure(ctx, scan(ctx, s.offsets, s.n + 1, s.work)));
    for (int64_t k = 0; k < s.source_count; k++)
        if (srcs[k].array.form == KERN_BOUNDS_LENGTHS)
            return launch(ctx, s.n, check_sums_kernel, s);
    return KERN_OK;
}

kern_status write_bounds(context *ctx, const jagged_output &out, int64_t *total)
{
    return launch(ctx, kerni_segment_count(&out.dst) + 1, bounds_kernel, out, total);
}

} // namespace kerni
