#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/pieces.h"

/* Checks a source's bounds and writes them to `dst`. The source's values go to `*start` of the output, which
 * then advances past them. A source that needs padding is written feature by feature, and any other in one
 * part. */
static kern_status append_bounds(kern_context *ctx, const kerni_source *src, const kern_jagged *dst,
                                 int64_t *start)
{
    const kern_jagged *j = &src->array;
    const bool pads = src->padded_batch > j->batch;
    const int64_t parts = src->padded_batch * j->features == 0 ? 0
                          : pads                               ? j->features
                                                               : 1,
                  part_segments = pads ? j->batch : kerni_segment_count(j);
    kerni_total total = {.sum = (uint64_t)*start};
    for (int64_t part = 0; part < parts; part++) {
        const kerni_bounds to = kerni_bounds_at(dst, src->first_segment + part * src->padded_batch);
        kerni_recode(ctx, j, (kerni_span){part * part_segments, (part + 1) * part_segments}, to, &total);
        for (int64_t i = j->batch; i < src->padded_batch; i++)
            kerni_set_index(to.type, to.data, i, to.are_lengths ? 0 : (int64_t)total.sum);
    }
    total.sum -= (uint64_t)*start;
    KERNI_TRY(kerni_check_bounds(src, total));
    *start += (int64_t)total.sum;
    return KERN_OK;
}

static kern_status concatenate(kern_context *ctx, const kerni_concat_job *job, int64_t *memory)
{
    const kerni_pieces pieces = kerni_pieces_in(memory, job->srcs, 1, job->src_count);
    int64_t start = 0;
    for (int64_t k = 0; k < job->src_count; k++) {
        pieces.firsts[k] = kerni_first_value(&job->srcs[k].array);
        pieces.starts[k] = start;
        KERNI_TRY(append_bounds(ctx, &job->srcs[k], &job->dst, &start));
    }
    pieces.starts[job->src_count] = start;
    KERNI_TRY(kerni_finish_bounds(&job->dst, start));
    return kerni_copy_pieces(ctx, &pieces, &job->dst);
}

kern_status kerni_cpu_jagged_concat(kern_context *ctx, const kerni_concat_job *job)
{
    int64_t on_stack[128];
    if (kerni_piece_bytes(job->src_count) <= (int64_t)sizeof on_stack)
        return concatenate(ctx, job, on_stack);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, kerni_piece_bytes(job->src_count), &scratch));
    const kern_status status = concatenate(ctx, job, scratch);
    kerni_scratch_return(ctx, scratch);
    return status;
}
