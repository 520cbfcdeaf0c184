/* Selects segments of a jagged array, each of which is copied as a piece, and sums their gradients. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/choices.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/pieces.h"

/* Finds where the selected segments of all `features` lie. `pieces.firsts` may be NULL. */
static void list_pieces(const int64_t *offsets, int64_t features, kerni_choices indices, kerni_pieces pieces)
{
    int64_t start = 0, k = 0;
    for (int64_t f = 0; f < features; f++, offsets += indices.limit) {
        for (int64_t i = 0; i < indices.count; i++, k++) {
            const int64_t *segment = offsets + kerni_index_at(indices.type, indices.indices, i);
            const int64_t first = segment[0], n = segment[1] - first;
            if (pieces.firsts)
                pieces.firsts[k] = first;
            pieces.starts[k] = start;
            start += n;
        }
    }
    pieces.starts[k] = start;
}

static kern_status select_segments(kern_context *ctx, const kerni_permute_job *job, int64_t *offsets)
{
    const kern_jagged *src = &job->src.array, *dst = &job->dst;
    const kerni_choices indices = {
        .type = job->permutation_type, .indices = job->permutation, .count = dst->batch, .limit = src->batch};
    KERNI_TRY(kerni_check_choices(indices, KERNI_IN_INDICES));
    const kerni_pieces pieces =
        kerni_pieces_in(offsets + kerni_segment_count(src) + 1, &job->src, 0, kerni_segment_count(dst));
    list_pieces(offsets, src->features, indices, pieces);
    const int64_t total = pieces.starts[pieces.count];
    if (job->needed)
        *job->needed = total;
    KERNI_TRY(kerni_finish_bounds(dst, total));
    if (pieces.count > 0)
        KERNI_BEST(recode)
    ((kerni_bounds){.data = (char *)pieces.starts, .type = KERN_I64}, pieces.count, kerni_bounds_at(dst, 0),
     &(kerni_total){0});
    return kerni_copy_pieces(ctx, &pieces, dst);
}

kern_status kerni_cpu_jagged_select(kern_context *ctx, const kerni_permute_job *job)
{
    int64_t *offsets;
    KERNI_TRY(
        kerni_borrow_offsets(ctx, &job->src, kerni_piece_bytes(kerni_segment_count(&job->dst)), &offsets));
    const kern_status status = select_segments(ctx, job, offsets);
    kerni_scratch_return(ctx, offsets);
    return status;
}

/* ---- The gradient ---- */

typedef struct backward_work {
    const kerni_select_backward_job *job;
    const int64_t *offsets;
    const int64_t *firsts; /* of the groups of equal indices */
    const int64_t
        *places; /* feature by feature, where the gradient of each index starts, in the groups' order */
    int32_t shares;
} backward_work;

/* Each share takes a part of every feature. */
static void sum_share(void *state, int32_t share)
{
    const backward_work *work = state;
    const kern_jagged *j = &work->job->jagged.array;
    for (int64_t f = 0; f < j->features; f++) {
        const kerni_sums sums = {.type = j->type,
                                 .targets = j->values,
                                 .offsets = work->offsets + f * j->batch,
                                 .width = j->dim,
                                 .stride_bytes = kerni_value_bytes(j),
                                 .firsts = work->firsts,
                                 .places = work->places + f * work->job->index_count,
                                 .terms = work->job->gradient,
                                 .term_stride_bytes = kerni_value_bytes(j)};
        const int32_t part = (int32_t)((share + f) % work->shares);
        KERNI_BEST(sum_terms)(&sums, kerni_segment_share(sums.offsets, j->batch, part, work->shares));
    }
}

static kern_status sum_gradients(kern_context *ctx, const kerni_select_backward_job *job, int64_t *offsets)
{
    const kern_jagged *j = &job->jagged.array;
    const int64_t n = job->index_count, selected = j->features * n;
    const kerni_choices indices = {
        .type = job->index_type, .indices = job->indices, .count = n, .limit = j->batch};
    KERNI_TRY(kerni_check_choices(indices, KERNI_IN_INDICES));
    int64_t *starts = offsets + kerni_segment_count(j) + 1, *places = starts + selected + 1,
            *order = places + selected, *firsts = order + n;
    list_pieces(offsets, j->features, indices, (kerni_pieces){.starts = starts});
    if (starts[selected] > job->gradient_count)
        return kerni_report(kerni_gradient_room_fault(job->gradient_count, starts[selected]));
    if (j->count == 0)
        return KERN_OK;
    kerni_group_choices(indices, firsts, order);
    for (int64_t f = 0; f < j->features; f++)
        for (int64_t k = 0; k < n; k++)
            places[f * n + k] = starts[f * n + order[k]];
    kerni_fill_outside(j, offsets, j->values, 0);
    backward_work work = {.job = job,
                          .offsets = offsets,
                          .firsts = firsts,
                          .places = places,
                          .shares =
                              kerni_share_count(ctx, (j->count + starts[selected]) * kerni_value_bytes(j))};
    kerni_run_shares(ctx, work.shares, sum_share, &work);
    return KERN_OK;
}

kern_status kerni_cpu_jagged_select_backward(kern_context *ctx, const kerni_select_backward_job *job)
{
    const kern_jagged *j = &job->jagged.array;
    const int64_t starts_and_places = 2 * j->features * job->index_count + 1,
                  order_and_firsts = job->index_count + (j->count > 0 ? j->batch + 2 : 0);
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->jagged, 8 * (starts_and_places + order_and_firsts), &offsets));
    const kern_status status = sum_gradients(ctx, job, offsets);
    kerni_scratch_return(ctx, offsets);
    return status;
}
