/* Copies selected rows, and sums their gradients. */
#include "cpu/sparse/choices.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/writer.h"

typedef struct rows_work {
    const kerni_rows_select_job *job;
    int64_t *groups; /* in a backward, the firsts and the order of each selection in turn */
    int32_t shares;
} rows_work;

static kerni_choices choices_of(const kerni_rows_select_job *job, const kerni_selection *s)
{
    return (kerni_choices){
        .type = job->index_type, .indices = s->indices, .count = s->selected.count, .limit = s->table.count};
}

static kern_status check_indices(const kerni_rows_select_job *job)
{
    for (int64_t k = 0; k < job->count; k++)
        KERNI_TRY(kerni_check_choices(choices_of(job, &job->selections[k]), k));
    return KERN_OK;
}

/* The share's part of selection k's `n` rows. Rotating the shares evens out the rows that do not divide. */
static kerni_span own_rows(const rows_work *work, int32_t share, int64_t k, int64_t n)
{
    return kerni_share(n, 1, (int32_t)((share + k) % work->shares), work->shares);
}

/* How many selections from `k` on write neighbouring columns of one matrix, which are best written row by
 * row. */
static int64_t count_neighbours(const kerni_rows_select_job *job, int64_t k)
{
    const kerni_selection *first = &job->selections[k], *s = first + 1;
    while (s < job->selections + job->count && s->selected.count == first->selected.count &&
           s->selected.stride_bytes == first->selected.stride_bytes &&
           (uintptr_t)s->selected.data == (uintptr_t)s[-1].selected.data + (uintptr_t)s[-1].row_bytes)
        s++;
    return s - first;
}

static void copy_share(void *state, int32_t share)
{
    const rows_work *work = state;
    const kerni_rows_select_job job = *work->job;
    kerni_sink sink;
    kerni_writer w = kerni_start_writing(&sink, &sink, 2 * job.bytes, 0); /* the first row seeks */
    for (int64_t k = 0, neighbours; k < job.count; k += neighbours) {
        neighbours = count_neighbours(&job, k);
        const kerni_selection *first = &job.selections[k], *end = first + neighbours;
        int64_t row_bytes = 0;
        for (const kerni_selection *s = first; s < end; s++)
            row_bytes += s->row_bytes;
        const kerni_span own = own_rows(work, share, k, first->selected.count);
        for (int64_t row = own.begin; row < own.end; row++) {
            if (row == own.begin || first->selected.stride_bytes != row_bytes)
                kerni_seek(&w, kerni_row(&first->selected, row));
            for (const kerni_selection *s = first; s < end; s++)
                kerni_write(&w, s->table.data,
                            kerni_index_at(job.index_type, s->indices, row) * s->table.stride_bytes,
                            s->row_bytes);
        }
    }
    kerni_flush(&w);
}

kern_status kerni_cpu_rows_select(kern_context *ctx, const kerni_rows_select_job *job)
{
    KERNI_TRY(check_indices(job));
    rows_work work = {.job = job, .shares = kerni_share_count(ctx, 2 * job->bytes)};
    kerni_run_shares(ctx, work.shares, copy_share, &work);
    return KERN_OK;
}

/* ---- The gradient ---- */

static int64_t *firsts_of(const rows_work *work, int64_t k)
{
    const kerni_selection *s = &work->job->selections[k];
    return work->groups + s->first_row + 2 * k + s->first_index;
}

static int64_t *order_of(const rows_work *work, int64_t k)
{
    return firsts_of(work, k) + work->job->selections[k].table.count + 2;
}

static void group_share(void *state, int32_t share)
{
    const rows_work *work = state;
    for (int64_t k = share; k < work->job->count; k += work->shares)
        kerni_group_choices(choices_of(work->job, &work->job->selections[k]), firsts_of(work, k),
                            order_of(work, k));
}

static void sum_share(void *state, int32_t share)
{
    const rows_work *work = state;
    for (int64_t k = 0; k < work->job->count; k++) {
        const kerni_selection *s = &work->job->selections[k];
        const kerni_sums sums = {.type = (kern_dtype)s->table.format,
                                 .targets = s->table.data,
                                 .width = s->table.dim,
                                 .stride_bytes = s->table.stride_bytes,
                                 .firsts = firsts_of(work, k),
                                 .places = order_of(work, k),
                                 .terms = s->selected.data,
                                 .term_stride_bytes = s->selected.stride_bytes};
        KERNI_BEST(sum_terms)(&sums, own_rows(work, share, k, s->table.count));
    }
}

kern_status kerni_cpu_rows_select_backward(kern_context *ctx, const kerni_rows_select_job *job)
{
    KERNI_TRY(check_indices(job));
    int64_t traffic = job->bytes;
    for (const kerni_selection *s = job->selections; s < job->selections + job->count; s++)
        traffic = kerni_min(traffic + s->table.count * s->row_bytes, KERNI_MAX_LENGTH);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, kerni_capped_product(8, job->rows + 2 * job->count + job->indices),
                                   &scratch));
    rows_work work = {.job = job, .groups = scratch, .shares = kerni_share_count(ctx, traffic)};
    kerni_run_shares(ctx, work.shares, group_share, &work);
    kerni_run_shares(ctx, work.shares, sum_share, &work);
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
