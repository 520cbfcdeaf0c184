#include "cpu/embedding/drivers.h"
#include "embedding/plan.h"
#include "profile/logged_call.h"

static kern_status look_up(kern_context *ctx, const kerni_lookup_arguments *arguments, kerni_lookup_job *job,
                           kerni_plan *plan)
{
    KERNI_TRY(kerni_plan_begin(ctx, arguments, job, plan));
    KERNI_TRY(kerni_check_regions(plan));
    return KERNI_KERNEL(ctx, embedding_forward)(ctx, job);
}

kern_status kern_embedding_forward(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                   const kern_bags *bags, const kern_rows *out)
{
    KERNI_LOG(kern_embedding_forward, ctx, tables, table_count, bags, out);
    kerni_lookup_job job;
    kerni_plan plan;
    const kerni_lookup_arguments arguments = {tables, table_count, bags, out, KERNI_FORWARD};
    kern_status status = look_up(ctx, &arguments, &job, &plan);
    kerni_plan_end(ctx, &plan);
    return status;
}

kern_status kern_embedding_bag(kern_context *ctx, const kern_rows *table, kern_pooling pooling,
                               kern_dtype index_type, const void *indices, int64_t index_count,
                               const void *offsets, int64_t batch, float *out)
{
    KERNI_LOG(kern_embedding_bag, ctx, table, pooling, index_type, indices, index_count, offsets, batch, out);
    KERNI_REQUIRE(table, "table must not be NULL");
    const kern_table only = {.size = sizeof only, .rows = *table};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = batch,
                            .indices = indices,
                            .index_count = index_count,
                            .offsets = offsets,
                            .index_type = index_type,
                            .pooling = pooling};
    const kern_rows rows = {KERN_ROW_F32, out, pooling == KERN_POOL_NONE ? index_count : batch, table->dim,
                            0};
    return kern_embedding_forward(ctx, &only, 1, &bags, &rows);
}
