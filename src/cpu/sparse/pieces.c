#include "cpu/sparse/pieces.h"

#include "cpu/sparse/writer.h"

typedef struct copy_work {
    kerni_pieces pieces;
    int64_t traffic;
    const kern_jagged *dst;
    int32_t shares;
    atomic_bool overflows;
} copy_work;

/* Copies the output's values in `own`, or their weights. `own` starts within piece `k`. A source without
 * weights gives weights of 1. */
KERNI_INLINE void copy_part(bool of_weights, copy_work *work, int64_t k, kerni_span own)
{
    const kerni_pieces p = work->pieces;
    const kern_jagged *dst = work->dst;
    const int64_t size = of_weights ? 4 : kerni_value_bytes(dst);
    char *const out = of_weights ? (void *)dst->weights : dst->values;
    kerni_sink sink;
    kerni_writer w = kerni_start_writing(&sink, out + own.begin * size, work->traffic, KERNI_TWO_ONES);
    const kerni_source *src = p.srcs + k * p.src_stride;
    for (int64_t at = own.begin, skipped = at - p.starts[k]; at < own.end; k++, src += p.src_stride) {
        const kern_jagged *j = &src->array;
        const int64_t first = p.firsts[k] + skipped, n = kerni_min(p.starts[k + 1], own.end) - at;
        if (of_weights ? j->weights != NULL : j->type == dst->type) {
            kerni_write(&w, of_weights ? j->weights : j->values, first * size, n * size);
        } else if (of_weights) {
            kerni_pad(&w, n * size);
        } else if (n > 0) {
            kerni_seek(&w, out + (at + n) * size);
            if (!KERNI_BEST(resize_indices)(j->type, (char *)j->values + first * kerni_value_bytes(j),
                                            out + at * size, n * dst->dim))
                work->overflows = true;
        }
        at += n;
        skipped = 0;
    }
    kerni_flush(&w);
}

static void copy_share(void *state, int32_t share)
{
    copy_work *work = state;
    const kerni_pieces *p = &work->pieces;
    const kerni_span own = kerni_share(p->starts[p->count], 1, share, work->shares);
    if (own.begin == own.end)
        return;
    int64_t k = 0; /* the last piece that starts at or before own.begin */
    for (int64_t count = p->count; count > 1; count -= count / 2)
        k += p->starts[k + count / 2] <= own.begin ? count / 2 : 0;
    copy_part(false, work, k, own);
    if (work->dst->weights)
        copy_part(true, work, k, own);
}

static kern_status report_overflow(const kerni_pieces *p)
{
    for (int64_t k = 0; k < p->count; k++) {
        const kerni_source *src = &p->srcs[k * p->src_stride];
        const kern_jagged *j = &src->array;
        const int64_t end = (p->firsts[k] + p->starts[k + 1] - p->starts[k]) * j->dim;
        for (int64_t i = p->firsts[k] * j->dim; i < end; i++)
            if (kerni_index_at(j->type, j->values, i) != (int32_t)kerni_index_at(j->type, j->values, i))
                return kerni_report(kerni_narrowing_fault(src, i));
    }
    return KERN_OK;
}

kern_status kerni_copy_pieces(kern_context *ctx, const kerni_pieces *pieces, const kern_jagged *dst)
{
    if (!kerni_takes_values(dst))
        return KERN_OK;
    const int64_t traffic =
        2 * pieces->starts[pieces->count] * (kerni_value_bytes(dst) + (dst->weights ? 4 : 0));
    copy_work work = {
        .pieces = *pieces, .traffic = traffic, .dst = dst, .shares = kerni_share_count(ctx, traffic)};
    kerni_run_shares(ctx, work.shares, copy_share, &work);
    return work.overflows ? report_overflow(pieces) : KERN_OK;
}
