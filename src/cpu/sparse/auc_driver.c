/* The area under the ROC curve: sorts the samples by prediction, and sums them in a tree of fixed shape.
 *
 * A sample is sorted as one 64-bit word, whose lower half is the key of its prediction. If every label is 0
 * or 1, the upper half is the sample's weight, with the label in the sign bit. Otherwise the upper half is
 * the sample's number, and fetching its label and weight later costs a cache miss. */
#include <stdatomic.h>

#include "cpu/sort.h"
#include "cpu/sparse/drivers.h"
#include "runtime/arena.h"
#include "runtime/status.h"

typedef struct auc_work {
    const kerni_auc_job *job;
    int64_t first; /* the task's first sample */
    int32_t shares;
    int dropped_bits; /* the low bits of a key that the predictions' type lacks, which the sort skips */
    bool by_number;   /* the words hold the samples' numbers */
    atomic_bool has_bad_sample, has_soft_label; /* a soft label lies strictly between 0 and 1 */
    uint64_t *words, *spare;
    kerni_sort_counts *counts;
    kerni_ranking *nodes;
} auc_work;

static void pack_share(void *state, int32_t share)
{
    auc_work *work = state;
    const kerni_auc_job job = *work->job;
    const kerni_span own = kerni_share(job.n, 1, share, work->shares);
    const int64_t first = work->first;
    const int dropped_bits = work->dropped_bits;
    uint64_t *words = work->words;
    bool all_good = true, has_soft_label = false;
    for (int64_t i = own.begin; i < own.end; i++) {
        const kerni_sample s = kerni_sample_at(&job, first + i);
        all_good &= kerni_is_good_sample(s);
        has_soft_label |= s.label * (1 - s.label) != 0;
        const uint32_t signed_weight = (kerni_f32_bits(s.weight) & INT32_MAX) | (uint32_t)(s.label > 0) << 31;
        words[i] = (work->by_number ? (uint64_t)i : signed_weight) << 32 |
                   kerni_prediction_key(s.prediction) >> dropped_bits;
    }
    if (!all_good)
        work->has_bad_sample = true;
    if (has_soft_label)
        work->has_soft_label = true;
}

KERNI_INLINE kerni_ranking rank_word(const auc_work *work, uint64_t word)
{
    const uint32_t upper = (uint32_t)(word >> 32);
    const kerni_sample s = work->by_number ? kerni_sample_at(work->job, work->first + upper)
                                           : (kerni_sample){.label = (float)(upper >> 31),
                                                            .weight = kerni_f32_from_bits(upper & INT32_MAX)};
    return kerni_rank_one((uint32_t)word, s.label, s.weight);
}

static void rank_share(void *state, int32_t share)
{
    const auc_work *work = state;
    const kerni_span own = kerni_share(work->job->n, KERNI_AUC_FAN, share, work->shares);
    for (int64_t first = own.begin; first < own.end; first += KERNI_AUC_FAN) {
        kerni_ranking node = rank_word(work, work->words[first]);
        for (int64_t i = first + 1; i < kerni_min(first + KERNI_AUC_FAN, own.end); i++)
            node = kerni_join(node, rank_word(work, work->words[i]));
        work->nodes[first / KERNI_AUC_FAN] = node;
    }
}

static kern_status find_area(kern_context *ctx, auc_work *work, double *auc)
{
    const kerni_auc_job *job = work->job;
    work->has_soft_label = work->by_number = false;
    kerni_run_shares(ctx, work->shares, pack_share, work);
    for (int64_t i = work->first; work->has_bad_sample; i++)
        if (!kerni_is_good_sample(kerni_sample_at(job, i)))
            return kerni_report(kerni_sample_fault(job, i));
    work->by_number = work->has_soft_label;
    if (work->by_number)
        kerni_run_shares(ctx, work->shares, pack_share, work);
    kerni_sort(ctx, work->shares, work->words, work->spare, job->n, 32 - work->dropped_bits, work->counts);

    work->nodes[0] = (kerni_ranking){0};
    kerni_run_shares(ctx, work->shares, rank_share, work);
    for (int64_t count = kerni_divide_up(job->n, KERNI_AUC_FAN); count > 1;
         count = kerni_divide_up(count, KERNI_AUC_FAN))
        for (int64_t number = 0; number * KERNI_AUC_FAN < count; number++)
            work->nodes[number] = kerni_join_node(work->nodes, count, number);
    *auc = kerni_area_share(work->nodes[0]);
    return KERN_OK;
}

static void take_scratch(kerni_arena *a, auc_work *work)
{
    work->words = kerni_take(a, work->job->n, sizeof *work->words);
    work->spare = kerni_take(a, work->job->n, sizeof *work->spare);
    work->counts = kerni_take(a, work->shares, sizeof *work->counts);
    work->nodes = kerni_take(a, work->job->n / KERNI_AUC_FAN + 1, sizeof *work->nodes);
}

kern_status kerni_cpu_auc(kern_context *ctx, const kerni_auc_job *job)
{
    auc_work work = {.job = job,
                     .shares = kerni_share_count(ctx, 16 * job->n),
                     .dropped_bits = job->type == KERN_BF16  ? 16
                                     : job->type == KERN_F16 ? 13
                                                             : 0};
    kerni_arena needed = {0};
    take_scratch(&needed, &work);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, needed.used, &scratch));
    take_scratch(&(kerni_arena){scratch, 0}, &work);
    kern_status status = KERN_OK;
    for (int64_t task = 0; task < job->tasks && status == KERN_OK; task++, work.first += job->n)
        status = find_area(ctx, &work, &job->auc[task]);
    kerni_scratch_return(ctx, scratch);
    return status;
}
