#include "cpu/embedding/drivers.h"
#include "cpu/embedding/kernels.h"
#include "cpu/embedding/prefetch.h"
#include "runtime/status.h"

enum { STAGE_FLOATS = 4096, FEW_PER_FEATURE = 32, FEW_IN_ALL = 2048 };

static bool tables_are_cold(const kerni_lookup_job *job)
{
    int64_t bytes = 0;
    for (int64_t t = 0; t < job->table_count && bytes <= KERNI_NEAR_BYTES; t++)
        bytes += job->tables[t].rows.count * job->tables[t].rows.stride_bytes;
    return bytes > KERNI_NEAR_BYTES || kerni_exceeds_cache(bytes);
}

/* Each feature of a small batch would wait for memory in turn. */
static void prefetch_batch(const kerni_lookup_job *job)
{
    for (int64_t f = 0, position = kerni_feature_start(job, 0); f < job->bags.features; f++) {
        const kern_table *table = kerni_table_of(job, f);
        const int64_t bytes = kerni_layout(table->rows.format, table->rows.dim).bytes;
        for (const int64_t end = kerni_feature_start(job, f + 1); position < end; position++) {
            const int64_t row =
                kerni_row_of_index(table, kerni_index_at(job->bags.index_type, job->bags.indices, position));
            if (row >= 0)
                kerni_prefetch_row(kerni_row(&table->rows, row), bytes);
        }
    }
}

kern_status kerni_cpu_embedding_forward(kern_context *ctx, const kerni_lookup_job *job)
{
    KERNI_TRY(kerni_check_offsets(ctx, job));
    const int32_t shares = ctx && ctx->cpu.threads > 1 ? kerni_share_count(ctx, kerni_batch_bytes(job)) : 1;
    kerni_forward_work work = {.job = job, .cold = tables_are_cold(job)};
    if (work.cold && shares == 1 &&
        job->bags.index_count <= kerni_min(FEW_PER_FEATURE * job->bags.features, FEW_IN_ALL)) {
        prefetch_batch(job);
        work.cold = false;
    }
    void *stage = NULL;
    if (job->matrix.format != KERN_ROW_F32 && job->matrix.count > 0) {
        work.stage_size = STAGE_FLOATS;
        for (int64_t f = 0; f < job->bags.features; f++)
            work.stage_size = kerni_max(work.stage_size, kerni_padded(kerni_table_of(job, f)->rows.dim));
        KERNI_TRY(kerni_scratch_borrow(ctx, kerni_capped_product(shares, 4 * work.stage_size), &stage));
        work.stage = stage;
    }
    if (job->bags.pooling == KERN_POOL_NONE)
        kerni_clear_unused(job, &job->matrix);
    kern_status status = kerni_run_parts(ctx, shares, job, KERNI_BEST(forward), &work);
    kerni_scratch_return(ctx, stage);
    return status;
}
