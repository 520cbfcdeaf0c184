/* Threads share the search of a map. What an insertion changes depends on the ids before it, so one thread
 * makes the changes. */
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/id_kernels.h"
#include "runtime/status.h"

enum { BYTES_AS_SLOW_AS_AN_ID = 128 };

typedef struct search_work {
    const kerni_slots_job *job;
    bool is_final;
    int32_t shares;
} search_work;

static void search_share(void *state, int32_t share)
{
    const search_work *work = state;
    KERNI_BEST(find_slots)
    (work->job, kerni_share(work->job->batch.count, KERNI_LINE / 8, share, work->shares), work->is_final);
}

static kern_status search(kern_context *ctx, const kerni_slots_job *job, bool is_final)
{
    const int64_t bad = job->batch.bucket_starts ? KERNI_BEST(first_bad_bucket)(job) : -1;
    if (bad >= 0)
        return kerni_report(kerni_bucket_fault(job, bad));
    const int64_t traffic = kerni_capped_product(job->batch.count, BYTES_AS_SLOW_AS_AN_ID);
    search_work work = {.job = job, .is_final = is_final, .shares = kerni_share_count(ctx, traffic)};
    kerni_run_shares(ctx, work.shares, search_share, &work);
    return KERN_OK;
}

kern_status kerni_cpu_slots_find(kern_context *ctx, const kerni_slots_job *job)
{
    return search(ctx, job, true);
}

kern_status kerni_cpu_slots_insert(kern_context *ctx, const kerni_slots_job *job)
{
    KERNI_TRY(search(ctx, job, false));
    KERNI_BEST(insert_ids)(job);
    return KERN_OK;
}
