/* The area under the ROC curve. For each task in turn, it sorts the samples, and joins their rankings level
 * by level up a tree, a thread to a node. */
#include "gpu/faults.cuh"
#include "gpu/operations.cuh"
#include "gpu/sort.cuh"

namespace kerni
{
namespace
{

struct auc_task {
    kerni_auc_job job;
    int64_t first; /* the current task's first sample */
    sorting order;
    fault_record *faults;

    __device__ kerni_ranking rank(int64_t place) const
    {
        const kerni_sample s = kerni_sample_at(&job, first + order.sorted_values[place]);
        return kerni_rank_one((uint32_t)order.sorted_keys[place], s.label, s.weight);
    }
    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        return kerni_sample_fault(&job, where);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) sample_keys_kernel(const __grid_constant__ auc_task task)
{
    for (int64_t i = thread_number(); i < task.job.n; i += thread_count()) {
        const kerni_sample s = kerni_sample_at(&task.job, task.first + i);
        if (!kerni_is_good_sample(s))
            note_bad(task.faults, ONLY_KIND, task.first + i);
        task.order.keys[i] = kerni_prediction_key(s.prediction);
        task.order.values[i] = (int32_t)i;
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 2)
    leaves_kernel(const __grid_constant__ auc_task task, kerni_ranking *leaves)
{
    for (int64_t number = thread_number(); number * KERNI_AUC_FAN < task.job.n; number += thread_count()) {
        const int64_t first = number * KERNI_AUC_FAN;
        kerni_ranking node = task.rank(first);
        for (int64_t i = first + 1; i < kerni_min(task.job.n, first + KERNI_AUC_FAN); i++)
            node = kerni_join(node, task.rank(i));
        leaves[number] = node;
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 2)
    level_kernel(const kerni_ranking *level, int64_t count, kerni_ranking *above)
{
    for (int64_t number = thread_number(); number * KERNI_AUC_FAN < count; number += thread_count())
        above[number] = kerni_join_node(level, count, number);
}

__global__ void LAUNCH_BOUNDS(1, 1) root_kernel(const kerni_ranking *level, int64_t count, double *auc)
{
    *auc = kerni_area_share(count > 0 ? kerni_join_node(level, count, 0) : kerni_ranking{});
}

/* The levels follow each other in `nodes`. */
kern_status find_area(context *ctx, const auc_task &task, kerni_ranking *nodes, double *auc)
{
    KERNI_TRY(launch(ctx, task.job.n, sample_keys_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, sort_by_key(ctx, task.order)));
    int64_t count = kerni_divide_up(task.job.n, KERNI_AUC_FAN);
    KERNI_TRY(launch(ctx, count, leaves_kernel, task, nodes));
    for (; count > KERNI_AUC_FAN; nodes += count, count = kerni_divide_up(count, KERNI_AUC_FAN))
        KERNI_TRY(
            launch(ctx, kerni_divide_up(count, KERNI_AUC_FAN), level_kernel, nodes, count, nodes + count));
    return launch(ctx, ONE_THREAD, root_kernel, nodes, count, auc);
}

} // namespace

kern_status auc(context *ctx, const kerni_auc_job *job)
{
    auc_task task = {.job = *job, .faults = ctx->faults};
    kerni_ranking *nodes;
    KERNI_TRY(plan_sorting(ctx, job->n, UINT32_MAX, &task.order));
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take_for_sorting(a, &task.order);
        take(a, job->n, &task.order.keys);
        take(a, 2 * kerni_divide_up(job->n, KERNI_AUC_FAN), &nodes);
    }));
    for (int64_t number = 0; number < job->tasks; number++, task.first += job->n)
        KERNI_TRY(find_area(ctx, task, nodes, &job->auc[number]));
    return conclude(ctx, task);
}

} // namespace kerni
