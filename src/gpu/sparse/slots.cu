/* Searching and changing a map of slots. A thread searches for one id. Insertions must come out as if they
 * were made in order, so the ids that can take a slot are listed, and one block works through that list. */
#include "gpu/faults.cuh"
#include "gpu/operations.cuh"
#include "gpu/sort.cuh"

#include "formulas/slots.h" /* after the platform's KERNI_BY_VALUE */

namespace kerni
{
namespace
{

struct slots_task : kerni_slots_job {
    fault_record *faults;
    int64_t *earlier;   /* for each id and the end, the newcomers before it */
    int64_t *newcomers; /* the positions of the ids that the map lacks, and has room for */

    /* The ids that kernels work on: none after a bad bucket. */
    __device__ int64_t good_count() const
    {
        return faults->first_bad[ONLY_KIND] == NOWHERE ? batch.count : 0;
    }

    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        return kerni_bucket_fault(this, where);
    }

    __device__ int64_t find(int64_t i) const
    {
        const kerni_search s = kerni_search_of(&map, &batch, i);
        const int64_t id = batch.ids[i];
        for (int64_t probe = 0; probe < s.ahead + s.wrapped; probe++)
            if (map.ids[kerni_probed_slot(&s, probe)] == id)
                return kerni_probed_slot(&s, probe);
        return KERNI_NO_SLOT;
    }

    __device__ int64_t choose(int64_t i) const
    {
        const kerni_search s = kerni_search_of(&map, &batch, i);
        return kerni_choose_slot(&map, &batch, i, &s);
    }

    __device__ void raise_score(int64_t i, int64_t slot) const
    {
        if (map.scores)
            raise_atomically(&map.scores[slot], batch.scores[i]);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_buckets_kernel(const __grid_constant__ slots_task task)
{
    for (int64_t i = thread_number(); i < task.batch.count; i += thread_count())
        if (!kerni_has_good_bucket(&task, i))
            note_bad(task.faults, ONLY_KIND, i);
}

/* If the search `follows_insertion`, an id that still has the slot in `slots` needs no other. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    find_kernel(const __grid_constant__ slots_task task, bool follows_insertion)
{
    for (int64_t i = thread_number(), n = task.good_count(); i < n; i += thread_count()) {
        if (follows_insertion && task.slots[i] != KERNI_NO_SLOT &&
            task.map.ids[task.slots[i]] == task.batch.ids[i])
            continue;
        const int64_t slot = task.find(i);
        task.slots[i] = slot != KERNI_NO_SLOT ? slot : kerni_missing_slot(&task.map, &task.batch, i);
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) raise_scores_kernel(const __grid_constant__ slots_task task)
{
    for (int64_t i = thread_number(), n = task.good_count(); i < n; i += thread_count()) {
        const int64_t slot = task.slots[i] = task.find(i);
        if (slot != KERNI_NO_SLOT && task.batch.ids[i] != KERNI_FREE_SLOT)
            task.raise_score(i, slot);
        if (task.evicted)
            task.evicted[i] = KERNI_NO_SLOT;
    }
}

/* Insertions only fill slots and raise scores. So an id that has no room now will find none later. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) mark_newcomers_kernel(const __grid_constant__ slots_task task)
{
    for (int64_t i = thread_number(), n = task.good_count(); i <= task.batch.count; i += thread_count())
        task.earlier[i] = i < n && task.slots[i] == KERNI_NO_SLOT && kerni_may_insert(&task.batch, i) &&
                          task.choose(i) != KERNI_NO_SLOT;
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) list_newcomers_kernel(const __grid_constant__ slots_task task)
{
    for (int64_t i = thread_number(); i < task.batch.count; i += thread_count())
        if (task.earlier[i + 1] > task.earlier[i])
            task.newcomers[task.earlier[i]] = i;
}

/* In each round the next newcomers choose their slots at once. An earlier choice could only have changed a
 * later one if they agree in the slot or in the id, but not in both. The round carries out the choices before
 * the first such clash, and the next round starts there. */
__global__ void LAUNCH_BOUNDS(BLOCK, 1) insert_kernel(const __grid_constant__ slots_task task)
{
    __shared__ int64_t chosen_ids[BLOCK], chosen_slots[BLOCK];
    __shared__ int first_clash;
    const int own = (int)threadIdx.x;
    for (int64_t next = 0, count = task.earlier[task.batch.count]; next < count;) {
        const int choosers = (int)kerni_min(BLOCK, count - next);
        const int64_t i = task.newcomers[next + min(own, choosers - 1)];
        const int64_t id = chosen_ids[own] = task.batch.ids[i], slot = chosen_slots[own] = task.choose(i);
        if (own == 0)
            first_clash = choosers;
        __syncthreads();
        bool clashes = false, is_repeat = false;
        for (int other = 0; other < own && own < choosers; other++) {
            const bool has_id = chosen_ids[other] == id, has_slot = chosen_slots[other] == slot;
            clashes |= has_id ? !has_slot : has_slot && slot != KERNI_NO_SLOT;
            is_repeat |= has_id;
        }
        if (clashes)
            atomicMin(&first_clash, own);
        __syncthreads();
        const int done = first_clash;
        if (own < done && slot != KERNI_NO_SLOT) {
            task.raise_score(i, slot);
            if (!is_repeat) {
                if (task.evicted && task.map.ids[slot] != id && task.map.ids[slot] != KERNI_FREE_SLOT)
                    task.evicted[i] = slot;
                task.map.ids[slot] = id;
            }
        }
        next += done;
        __syncthreads();
    }
}

kern_status check_buckets(context *ctx, const slots_task &task)
{
    return launch(ctx, task.batch.bucket_starts ? task.batch.count : 0, check_buckets_kernel, task);
}

kern_status find_and_conclude(context *ctx, const slots_task &task, bool follows_insertion)
{
    KERNI_TRY(launch(ctx, task.batch.count, find_kernel, task, follows_insertion));
    return task.batch.bucket_starts ? conclude(ctx, task) : KERN_OK;
}

} // namespace

kern_status slots_find(context *ctx, const kerni_slots_job *job)
{
    const slots_task task = {*job, ctx->faults};
    KERNI_TRY(check_buckets(ctx, task));
    return find_and_conclude(ctx, task, false);
}

kern_status slots_insert(context *ctx, const kerni_slots_job *job)
{
    const int64_t n = job->batch.count;
    slots_task task = {*job, ctx->faults};
    workspace work = {};
    KERNI_TRY(plan_scan(ctx, n + 1, &work));
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take_workspace(a, &work);
        take(a, n + 1, &task.earlier);
        take(a, n, &task.newcomers);
    }));
    KERNI_TRY(check_buckets(ctx, task));
    KERNI_TRY(launch(ctx, n, raise_scores_kernel, task));
    KERNI_TRY(launch(ctx, n + 1, mark_newcomers_kernel, task));
    KERNI_TRY(clear_notes_on_failure(ctx, scan(ctx, task.earlier, n + 1, work)));
    KERNI_TRY(launch(ctx, n, list_newcomers_kernel, task));
    KERNI_TRY(launch(ctx, BLOCK, insert_kernel, task));
    return find_and_conclude(ctx, task, true);
}

} // namespace kerni
