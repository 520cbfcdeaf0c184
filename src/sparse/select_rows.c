/* Selecting rows from several matrices in one call, and the gradient of that. */
#include "cpu/sparse/drivers.h"
#include "entry/regions.h"
#include "profile/logged_call.h"

typedef struct plan {
    kerni_rows_select_job job;
    kerni_selection *selections;
    kerni_regions inputs, outputs;
    bool is_backward;
    int64_t row_bytes; /* of the last output region, which may hold the columns of several selections */
} plan;

/* Whether selection `k` writes the columns just after those of the last output region. */
static bool continues_rows(const plan *p, int64_t k)
{
    const kerni_selection *s = &p->selections[k];
    if (k == 0 || s->selected.count == 0)
        return false;
    const kern_rows *before = &s[-1].selected;
    return before->count == s->selected.count && before->stride_bytes == s->selected.stride_bytes &&
           (uintptr_t)before->data + (uintptr_t)s[-1].row_bytes == (uintptr_t)s->selected.data &&
           p->row_bytes + s->row_bytes <= before->stride_bytes;
}

/* Messages start with a field's name, so that the caller can prefix the argument's name. */
static kern_status add_selection(plan *p, int64_t k, const kern_selection *theirs)
{
    kerni_rows_select_job *job = &p->job;
    kerni_selection *s = &p->selections[k];
    *s = (kerni_selection){.table = theirs->table,
                           .selected = theirs->selected,
                           .indices = theirs->indices,
                           .first_index = job->indices,
                           .first_row = job->rows,
                           .first_byte = job->bytes};
    kerni_array table = {.name = "table.data"}, selected = {.name = "selected.data"};
    KERNI_TRY_AS(kerni_check_matrix(&s->table, true, &table), "%s.", "table");
    KERNI_TRY_AS(kerni_check_matrix(&s->selected, true, &selected), "%s.", "selected");
    KERNI_REQUIRE(s->selected.format == s->table.format && s->selected.dim == s->table.dim,
                  "selected must have the format and dim of table, %s and %" PRId64,
                  kerni_traits(s->table.format)->name, s->table.dim);
    s->row_bytes = kerni_layout(s->table.format, s->table.dim).bytes;
    job->indices += s->selected.count;
    job->rows += s->table.count;
    job->bytes += s->selected.count * s->row_bytes;
    KERNI_REQUIRE(job->rows <= KERNI_MAX_LENGTH && job->bytes <= KERNI_MAX_LENGTH,
                  "table or selected takes the call past 2^56 rows or bytes");

    const kerni_array indices = {"indices", s->indices,
                                 s->selected.count * kerni_dtype_size(job->index_type)};
    KERNI_TRY(kerni_add_region(&p->inputs, k, indices));
    KERNI_TRY(kerni_add_region(&p->inputs, k, p->is_backward ? selected : table));
    if (!p->is_backward && continues_rows(p, k)) {
        p->outputs.at[p->outputs.count - 1].array.bytes += s->row_bytes;
        p->row_bytes += s->row_bytes;
        return KERN_OK;
    }
    p->row_bytes = s->row_bytes;
    return kerni_add_region(&p->outputs, k, p->is_backward ? table : selected);
}

static kern_status check_selections(plan *p, const kern_selection *selections)
{
    for (int64_t k = 0; k < p->job.count; k++)
        KERNI_TRY_AS(add_selection(p, k, &selections[k]), "selections[%" PRId64 "].", k);
    const kerni_clash clash = kerni_find_clash(p->outputs, p->inputs);
    KERNI_REQUIRE(!clash.output, "selections[%" PRId64 "].%s overlaps selections[%" PRId64 "].%s",
                  clash.output->table, clash.output->array.name, clash.other->table, clash.other->array.name);
    return KERN_OK;
}

typedef kern_status runner(kern_context *ctx, const kerni_rows_select_job *job);

static kern_status run(kern_context *ctx, const kern_selection *selections, int64_t count,
                       kern_dtype index_type, bool is_backward, runner *kernel)
{
    KERNI_REQUIRE_PARTS(count);
    KERNI_REQUIRE(selections, "selections must not be NULL");
    KERNI_REQUIRE_INDEX(index_type);
    void *memory;
    KERNI_TRY(kerni_plan_memory_borrow(
        ctx, count * (int64_t)(sizeof(kerni_selection) + 3 * sizeof(kerni_region)), &memory));
    plan p = {.job = {.selections = memory, .count = count, .index_type = index_type},
              .selections = memory,
              .is_backward = is_backward};
    p.outputs.at = (kerni_region *)(p.selections + count);
    p.inputs.at = p.outputs.at + count;
    kern_status status = check_selections(&p, selections);
    if (status == KERN_OK)
        status = kernel(ctx, &p.job);
    kerni_scratch_return(ctx, memory);
    return status;
}

kern_status kern_rows_select(kern_context *ctx, const kern_selection *selections, int64_t count,
                             kern_dtype index_type)
{
    KERNI_LOG(kern_rows_select, ctx, selections, count, index_type);
    return run(ctx, selections, count, index_type, false, KERNI_KERNEL(ctx, rows_select));
}

kern_status kern_rows_select_backward(kern_context *ctx, const kern_selection *selections, int64_t count,
                                      kern_dtype index_type)
{
    KERNI_LOG(kern_rows_select_backward, ctx, selections, count, index_type);
    return run(ctx, selections, count, index_type, true, KERNI_KERNEL(ctx, rows_select_backward));
}
