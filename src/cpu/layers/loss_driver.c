#include "cpu/layers/drivers.h"
#include "cpu/layers/kernels.h"
#include "runtime/status.h"

enum { BYTES_AS_SLOW_AS_A_LOGIT = 64 };

typedef struct loss_work {
    const kerni_loss_job *job;
    double *group_sums;
} loss_work;

static void score_group(void *state, int64_t group, int32_t share)
{
    (void)share;
    const loss_work *work = state;
    const double sum = KERNI_BEST(score_logits)(work->job, group * KERNI_LOSS_GROUP);
    if (work->job->loss)
        work->group_sums[group] = sum;
}

kern_status kerni_cpu_logistic_loss(kern_context *ctx, const kerni_loss_job *job)
{
    for (int64_t i = 0; job->labels && i < job->n; i++)
        if (!kerni_is_label(job->labels[i]))
            return kerni_report((kerni_fault){.kind = KERNI_FAULT_LABEL,
                                              .element = {.position = i, .value = job->labels[i]}});
    const int64_t groups = kerni_divide_up(job->n, KERNI_LOSS_GROUP);
    void *group_sums;
    KERNI_TRY(kerni_scratch_borrow(ctx, job->loss ? 8 * groups : 0, &group_sums));
    kerni_run_uneven(ctx, kerni_share_count(ctx, kerni_capped_product(job->n, BYTES_AS_SLOW_AS_A_LOGIT)),
                     groups, score_group, &(loss_work){.job = job, .group_sums = group_sums});
    if (job->loss)
        *job->loss = kerni_mean_loss(group_sums, job->n);
    kerni_scratch_return(ctx, group_sums);
    return KERN_OK;
}
