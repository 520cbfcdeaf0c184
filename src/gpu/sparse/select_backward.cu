/* The gradients of selections. A stable sort of the indices brings the terms of each target together, in the
 * order in which the CPU adds them. */
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/sparse/selections.cuh"

namespace kerni
{
namespace
{

/* How many of the sorted keys are below `key`. */
DEVICE int64_t keys_below(const sorting &s, int64_t key)
{
    return last_at_most(int64_t{s.n} + 1, key - 1,
                        [&](int64_t count) { return (int64_t)s.sorted_keys[count - 1]; });
}

/* Writes element `i` of the target `to`: the sum of element `i` of `term(k)`, for k in [first, end). */
template <typename Term>
DEVICE void write_sum(kern_dtype type, void *to, int64_t i, int64_t first, int64_t end, Term term)
{
    float sum = first < end ? load_float(type, term(first), i) : 0;
    for (int64_t k = first + 1; k < end; k++)
        sum = __fadd_rn(sum, load_float(type, term(k), i));
    store_floats<1>(type, to, i, {{sum}});
}

kern_status plan_grouping(context *ctx, int64_t indices, int64_t targets, sorting *s)
{
    if (indices > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "the gradient of a selection on a GPU takes under 2^31 indices, not %" PRId64,
                          indices);
    return plan_sorting(ctx, indices, targets, s);
}

void take_for_grouping(kerni_arena *a, sorting *s)
{
    take_for_sorting(a, s);
    take(a, s->n, &s->keys);
}

/* ---- Segments ---- */

struct segments_task {
    segment_selection selected;
    sorting by_index;
    const char *gradient;
    int64_t gradient_count;
    divisor by_batch; /* the source's */

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        return kind == BAD_INPUT ? selected(kind, where)
                                 : kerni_gradient_room_fault(gradient_count, selected.total());
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) segment_keys_kernel(const __grid_constant__ segments_task t)
{
    for (int64_t i = thread_number(); i < t.by_index.n; i += thread_count()) {
        t.by_index.keys[i] = (uint64_t)t.selected.index(i);
        t.by_index.values[i] = (int32_t)i;
    }
}

/* A group takes a value. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    segment_sums_kernel(const __grid_constant__ segments_task t, int lanes)
{
    const group g(lanes);
    const segments &in = t.selected.in;
    if (in.has_bad_input())
        return;
    if (t.selected.total() > t.gradient_count) {
        if (thread_number() == 0)
            note_bad(in.faults, BAD_OUTPUT, 0);
        return;
    }
    const kern_jagged &j = in.only.array;
    const int64_t size = kerni_value_bytes(&j);
    for (int64_t value = g.number(); value < j.count; value += g.count()) {
        const segments::place p = in.place_of(value);
        const int64_t segment = kerni_max(p.segment, 0), index = t.by_batch.remainder(segment);
        const int64_t first = keys_below(t.by_index, index),
                      end = p.segment < 0 ? first : keys_below(t.by_index, index + 1);
        const int64_t *starts = t.selected.offsets + t.by_batch.quotient(segment) * t.by_index.n;
        const auto term = [&](int64_t k) {
            return t.gradient + (starts[t.by_index.sorted_values[k]] + p.index) * size;
        };
        for (int64_t col = g.lane; col < j.dim; col += g.size)
            write_sum(j.type, static_cast<char *>(j.values) + value * size, col, first, end, term);
    }
}

/* ---- Rows ---- */

struct rows_task {
    row_selections all;
    sorting by_row;
    int64_t rows;
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) row_keys_kernel(const __grid_constant__ rows_task t)
{
    for (int64_t i = thread_number(); i < t.by_row.n; i += thread_count()) {
        const kerni_selection &s = t.all.list[t.all.with_index(i)];
        t.by_row.keys[i] = (uint64_t)s.first_row + (uint64_t)t.all.index(s, i - s.first_index);
        t.by_row.values[i] = (int32_t)(i - s.first_index);
    }
}

/* A group takes a row of a table. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) row_sums_kernel(const __grid_constant__ rows_task t, int lanes)
{
    const group g(lanes);
    if (t.all.has_bad_index())
        return;
    for (int64_t row = g.number(); row < t.rows; row += g.count()) {
        const kerni_selection &s =
            t.all.list[last_at_most(t.all.count, row, [&](int64_t k) { return t.all.list[k].first_row; })];
        const int64_t first = keys_below(t.by_row, row), end = keys_below(t.by_row, row + 1);
        const auto term = [&](int64_t k) { return kerni_row(&s.selected, t.by_row.sorted_values[k]); };
        for (int64_t col = g.lane; col < s.table.dim; col += g.size)
            write_sum((kern_dtype)s.table.format, kerni_row(&s.table, row - s.first_row), col, first, end,
                      term);
    }
}

/* ---- Columns ---- */

/* A group takes one row of a block, and sums it if the block is the first of those that share its `start`. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    column_sums_kernel(const kerni_column_block *blocks, const divisor count, const kern_rows dst, int lanes)
{
    const group g(lanes);
    const auto type = (kern_dtype)dst.format;
    for (int64_t i = g.number(); i < dst.count * count.value; i += g.count()) {
        const int64_t row = count.quotient(i), first = count.remainder(i), start = blocks[first].start;
        if (first > 0 && blocks[first - 1].start == start)
            continue;
        int64_t end = first + 1;
        while (end < count.value && blocks[end].start == start)
            end++;
        const auto term = [&](int64_t k) { return blocks[k].from + row * blocks[k].stride_bytes; };
        for (int64_t col = g.lane; col * kerni_dtype_size(type) < blocks[first].bytes; col += g.size)
            write_sum(type, kerni_row(&dst, row) + start, col, first, end, term);
    }
}

/* The lanes of a group for rows of `width` elements. Lanes here never exchange values, so one may be alone.
 */
int lanes_for(int64_t width) { return (int)kerni_power_of_two_up_to(kerni_min(width, 32)); }

} // namespace

kern_status jagged_select_backward(context *ctx, const kerni_select_backward_job *job)
{
    const kern_jagged &j = job->jagged.array;
    kern_jagged shape = j;
    shape.batch = job->index_count;
    segments_task task = {.selected = {{{}, shape}, job->index_type, job->indices, divisor(job->index_count)},
                          .gradient = job->gradient,
                          .gradient_count = job->gradient_count,
                          .by_batch = divisor(j.batch)};
    const int64_t terms = kerni_segment_count(&shape) + 1;
    KERNI_TRY(plan_grouping(ctx, job->index_count, j.batch, &task.by_index));
    KERNI_TRY(begin_segments(ctx, &job->jagged, 1, terms, &task.selected.in, [&](kerni_arena *a) {
        take(a, terms, &task.selected.offsets);
        take_for_grouping(a, &task.by_index);
    }));
    KERNI_TRY(find_selected_offsets(ctx, task.selected));
    KERNI_TRY(launch(ctx, job->index_count, segment_keys_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_index)));
    const int lanes = lanes_for(j.dim);
    KERNI_TRY(launch(ctx, kerni_max(j.count * lanes, 1), segment_sums_kernel, task, lanes));
    return conclude(ctx, task);
}

kern_status rows_select_backward(context *ctx, const kerni_rows_select_job *job)
{
    rows_task task = {.rows = job->rows};
    KERNI_TRY(plan_grouping(ctx, job->indices, job->rows, &task.by_row));
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take(a, job->count, &task.all.list);
        take_for_grouping(a, &task.by_row);
    }));
    KERNI_TRY(send_selections(ctx, job, &task.all));
    KERNI_TRY(launch(ctx, job->indices, row_keys_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.by_row)));
    int64_t widest = 1;
    for (int64_t k = 0; k < job->count; k++)
        widest = kerni_max(widest, job->selections[k].table.dim);
    KERNI_TRY(launch(ctx, job->rows * lanes_for(widest), row_sums_kernel, task, lanes_for(widest)));
    return conclude(ctx, task.all);
}

kern_status columns_sum(context *ctx, const kerni_columns_job *job)
{
    kerni_column_block *blocks = nullptr;
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) { take(a, job->block_count, &blocks); }));
    sender list(ctx, blocks);
    list.add(job->blocks, job->block_count * int64_t{sizeof *blocks});
    KERNI_TRY(list.flush());
    const int lanes = lanes_for(job->blocks->bytes / kerni_dtype_size((kern_dtype)job->dst.format));
    return launch(ctx, kerni_capped_product(job->dst.count, job->block_count * lanes), column_sums_kernel,
                  static_cast<const kerni_column_block *>(blocks), divisor(job->block_count), job->dst,
                  lanes);
}

} // namespace kerni
