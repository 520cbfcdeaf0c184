#include "gpu/sender.cuh"
#include "gpu/sparse/selections.cuh"

namespace kerni
{
namespace
{

/* The source's offsets may be nonsense here, so they are subtracted without a sign. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) selected_lengths_kernel(const __grid_constant__ segment_selection out)
{
    const auto is_good = [&](int64_t i) {
        return (uint64_t)out.index(i) < (uint64_t)out.in.only.array.batch;
    };
    for (int64_t i = thread_number(); i < out.dst.batch; i += thread_count())
        if (!is_good(i))
            note_bad(out.in.faults, BAD_INPUT, out.in.after_bounds() + i);
    const int64_t n = kerni_segment_count(&out.dst);
    for (int64_t i = thread_number(); i <= n; i += thread_count()) {
        uint64_t length = 0;
        if (i < n && is_good(out.by_batch.remainder(i))) {
            const int64_t *from = out.in.offsets + out.source_segment(i);
            length = (uint64_t)from[1] - (uint64_t)from[0];
        }
        out.offsets[i] = (int64_t)length;
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_indices_kernel(const __grid_constant__ row_selections all)
{
    for (int64_t i = thread_number(); i < all.indices; i += thread_count()) {
        const kerni_selection &s = all.list[all.with_index(i)];
        if ((uint64_t)all.index(s, i - s.first_index) >= (uint64_t)s.table.count)
            note_bad(all.faults, ONLY_KIND, i);
    }
}

} // namespace

kern_status find_selected_offsets(context *ctx, const segment_selection &out)
{
    const int64_t terms = kerni_segment_count(&out.dst) + 1;
    KERNI_TRY(launch(ctx, kerni_max(terms, out.dst.batch), selected_lengths_kernel, out));
    return clear_notes_on_failure(ctx, scan(ctx, out.offsets, terms, out.in.work));
}

kern_status send_selections(context *ctx, const kerni_rows_select_job *job, row_selections *all)
{
    *all = {.list = all->list,
            .count = job->count,
            .indices = job->indices,
            .type = job->index_type,
            .faults = ctx->faults};
    sender list(ctx, all->list);
    list.add(job->selections, job->count * int64_t{sizeof(kerni_selection)});
    KERNI_TRY(list.flush());
    return launch(ctx, job->indices, check_indices_kernel, *all);
}

} // namespace kerni
