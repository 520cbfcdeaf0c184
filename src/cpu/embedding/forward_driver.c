/* Checks a forward's offsets, and runs it on one thread or on several. */
#include "cpu/embedding/drivers.h"
#include "cpu/embedding/forward.h"
#include "cpu/embedding/prefetch.h"
#include "runtime/status.h"

enum { LEAST_STAGE_FLOATS = 4096 };

/* The second condition is for a CPU whose whole cache is smaller than a usual L2. */
static bool tables_are_cold(const kerni_lookup_job *job)
{
    int64_t bytes = 0;
    for (int64_t t = 0; t < job->table_count && bytes <= KERNI_NEAR_BYTES; t++)
        bytes += job->tables[t].rows.count * job->tables[t].rows.stride_bytes;
    return bytes > KERNI_NEAR_BYTES || kerni_exceeds_cache(bytes);
}

/* An output of a third of the cache would not outlast the rows that stream through it. An output that L2
 * nearly holds is written fastest without a prefetch. So is one whose rows lie whole pages apart: they
 * share a set of the cache, where prefetched lines evict each other. */
static kerni_sum_store best_store(const kerni_lookup_job *job)
{
    if (job->matrix.format != KERN_ROW_F32)
        return job->matrix.format == KERN_ROW_F16 ? KERNI_STORE_F16 : KERNI_STORE_F32;
    const int64_t bytes = job->matrix.count * job->matrix.dim * 4;
    if (kerni_exceeds_cache(3 * bytes))
        return KERNI_STORE_STREAMED;
    const bool rows_collide = !job->blocks && job->matrix.stride_bytes % 4096 == 0;
    return bytes > 2 * KERNI_NEAR_BYTES && job->bags.features > 1 && !rows_collide ? KERNI_STORE_PREFETCHED
                                                                                   : KERNI_STORE_F32;
}

static kern_status borrow_stage(kern_context *ctx, int32_t shares, kerni_forward_work *work)
{
    work->stage_floats = LEAST_STAGE_FLOATS;
    for (int64_t f = 0; f < work->job->bags.features; f++)
        work->stage_floats =
            kerni_max(work->stage_floats, kerni_padded(kerni_table_of(work->job, f)->rows.dim));
    void *stage;
    KERNI_TRY(kerni_scratch_borrow(ctx, kerni_capped_product(shares, 4 * work->stage_floats), &stage));
    work->stage = stage;
    return KERN_OK;
}

kern_status kerni_cpu_embedding_forward(kern_context *ctx, const kerni_lookup_job *job)
{
    KERNI_TRY(kerni_check_offsets(ctx, job));
    const int32_t shares = ctx && ctx->cpu.threads > 1 ? kerni_share_count(ctx, kerni_batch_bytes(job)) : 1;
    kerni_forward_work work = {.job = job, .is_cold = tables_are_cold(job), .store = best_store(job)};
    if (job->matrix.format == KERN_ROW_BF16 && job->matrix.count > 0)
        KERNI_TRY(borrow_stage(ctx, shares, &work));
    if (job->bags.pooling == KERN_POOL_NONE)
        kerni_clear_unused(job, &job->matrix);
    const int64_t bad =
        kerni_run_parts(ctx, shares, job, KERNI_BEST(forward_part), KERNI_BEST(forward_features), &work);
    if (work.stage)
        kerni_scratch_return(ctx, work.stage);
    return kerni_report_bad_indices(job, bad);
}
