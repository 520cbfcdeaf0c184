/* The entry points of lookups. */
#include "cpu/embedding/drivers.h"
#include "embedding/plan.h"
#include "profile/logged_call.h"

/* A batch with no more indices or bags than SHORT_BATCH takes less time than its plan would. Up to the second
 * limit the plan still takes a twentieth of the time, which only pays if it finds work for other threads. */
enum { SHORT_BATCH = 256, SHORT_BATCH_ON_ONE_THREAD = KERNI_LONGEST_BURST };

/* Does a short call on one table of the CPU, without a plan. Returns false if the call is not of that kind,
 * or if anything is wrong with it. The output may then hold anything. The planned call does it over, or finds
 * the message. */
KERNI_INLINE bool did_short_lookup(const kern_context *ctx, kerni_short_lookup *job)
{
    const uint64_t most = ctx && ctx->cpu.threads > 1 ? SHORT_BATCH : SHORT_BATCH_ON_ONE_THREAD;
    if (!kerni_on_cpu(ctx) || (uint64_t)job->index_count > most || (uint64_t)job->batch > most ||
        !job->indices || !job->offsets || !kerni_is_index(job->index_type) ||
        (job->pooling != KERN_POOL_SUM && job->pooling != KERN_POOL_MEAN))
        return false;
    if (job->out.format != KERN_ROW_F32 || job->out.count != job->batch || job->out.dim != job->rows.dim)
        return false;
    kerni_array rows = {0}, out = {0};
    if (kerni_check_rows_inline(&job->rows, &rows) != KERN_OK ||
        kerni_check_rows_inline(&job->out, &out) != KERN_OK || rows.bytes == 0 || out.bytes == 0)
        return false;
    const int64_t size = kerni_dtype_size(job->index_type);
    const kerni_array indices = {.data = job->indices, .bytes = job->index_count * size},
                      offsets = {.data = job->offsets, .bytes = (job->batch + 1) * size};
    return !kerni_overlap(out, rows) && !kerni_overlap(out, indices) && !kerni_overlap(out, offsets) &&
           kerni_cpu_short_lookup(job);
}

/* Whether a call on one table leaves at their defaults all the options that kerni_short_lookup lacks. */
static bool has_default_options(const kern_table *table, const kern_bags *bags)
{
    return table->size == sizeof *table && bags->size == sizeof *bags && table->remap_count == 0 &&
           table->reserved == 0 && !table->cache && (uint64_t)bags->features <= 1 && !bags->feature_tables &&
           !bags->sample_weights && (bags->offset_type == 0 || bags->offset_type == bags->index_type) &&
           bags->bad_indices == KERN_BAD_INDICES_FAIL && !bags->skipped && bags->ticket == 0 &&
           (unsigned)bags->coverage <= KERN_COVER_ALL && bags->reserved == 0 && !bags->feature_batches &&
           !bags->feature_order;
}

/* did_short_lookup() for the arguments of kern_embedding_forward() with one table. */
KERNI_INLINE bool did_short_forward(const kern_context *ctx, const kern_table *table, const kern_bags *bags,
                                    const kern_rows *out)
{
    if (!bags || !out || !has_default_options(table, bags))
        return false;
    kerni_short_lookup job = {.rows = table->rows,
                              .out = *out,
                              .indices = bags->indices,
                              .offsets = bags->offsets,
                              .index_count = bags->index_count,
                              .batch = bags->batch,
                              .index_type = bags->index_type,
                              .pooling = bags->pooling,
                              .coverage = bags->coverage};
    return did_short_lookup(ctx, &job);
}

static kern_status check_and_look_up(kern_context *ctx, const kerni_lookup_arguments *arguments,
                                     kerni_lookup_job *job, kerni_plan *plan)
{
    KERNI_TRY(kerni_plan_begin(ctx, arguments, job, plan));
    KERNI_TRY(kerni_check_regions(plan));
    return KERNI_KERNEL(ctx, embedding_forward)(ctx, job);
}

KERNI_NOINLINE kern_status look_up(kern_context *ctx, const kern_table_set *set, const kern_table *tables,
                                   int64_t table_count, const kern_bags *bags, const kern_rows *out)
{
    kerni_lookup_job job;
    kerni_plan plan;
    const kerni_lookup_arguments arguments = {.set = set,
                                              .tables = tables,
                                              .table_count = table_count,
                                              .bags = bags,
                                              .matrix = out,
                                              .call = KERNI_FORWARD};
    const kern_status status = check_and_look_up(ctx, &arguments, &job, &plan);
    kerni_plan_end(ctx, &plan);
    return status;
}

kern_status kern_embedding_forward(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                   const kern_bags *bags, const kern_rows *out)
{
    KERNI_LOG(kern_embedding_forward, ctx, tables, table_count, bags, out);
    if (table_count == 1 && tables && did_short_forward(ctx, tables, bags, out))
        return KERN_OK;
    return look_up(ctx, NULL, tables, table_count, bags, out);
}

/* The short lookup knows nothing of a table's state, which a call on a set must not write over. */
kern_status kern_table_set_forward(kern_context *ctx, const kern_table_set *set, const kern_bags *bags,
                                   const kern_rows *out)
{
    KERNI_LOG(kern_table_set_forward, ctx, set, bags, out);
    KERNI_REQUIRE(set, "set must not be NULL");
    if (set->table_count == 1 && set->features == 1 && !set->tables->momentum && !set->tables->variance &&
        did_short_forward(ctx, set->tables, bags, out))
        return KERN_OK;
    return look_up(ctx, set, NULL, 0, bags, out);
}

kern_status kern_embedding_bag(kern_context *ctx, const kern_rows *table, kern_pooling pooling,
                               kern_dtype index_type, const void *indices, int64_t index_count,
                               const void *offsets, int64_t batch, float *out)
{
    KERNI_LOG(kern_embedding_bag, ctx, table, pooling, index_type, indices, index_count, offsets, batch, out);
    KERNI_REQUIRE(table, "table must not be NULL");
    kerni_short_lookup job = {
        .rows = *table,
        .out = {.format = KERN_ROW_F32, .data = out, .count = batch, .dim = table->dim, .stride_bytes = 0},
        .indices = indices,
        .offsets = offsets,
        .index_count = index_count,
        .batch = batch,
        .index_type = index_type,
        .pooling = pooling,
        .coverage = KERN_COVER_ANY};
    if (did_short_lookup(ctx, &job))
        return KERN_OK;
    const kern_rows rows = {.format = KERN_ROW_F32,
                            .data = out,
                            .count = pooling == KERN_POOL_NONE ? index_count : batch,
                            .dim = table->dim};
    const kern_table only = {.size = sizeof only, .rows = *table};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = batch,
                            .indices = indices,
                            .index_count = index_count,
                            .offsets = offsets,
                            .index_type = index_type,
                            .pooling = pooling};
    return look_up(ctx, NULL, &only, 1, &bags, &rows);
}
