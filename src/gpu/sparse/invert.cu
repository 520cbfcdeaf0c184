/* Inverting a permutation. Each entry is claimed by its first position, so later ones are repeats. */
#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/memory.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

struct invert_task {
    kerni_invert_job job;
    counter *claims;
    fault_record *faults;

    /* The entry at `i`, or -1 if it is out of range. */
    __device__ int64_t entry(int64_t i) const
    {
        const int64_t found = load_index(job.type, job.permutation, i);
        return found >= 0 && found < job.n ? found : -1;
    }
    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        return kerni_inversion_fault(&job, where);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) claim_kernel(const __grid_constant__ invert_task t)
{
    for (int64_t i = thread_number(); i < t.job.n; i += thread_count())
        if (const int64_t entry = t.entry(i); entry >= 0)
            atomicMin(&t.claims[entry], (counter)i);
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) invert_kernel(const __grid_constant__ invert_task t)
{
    for (int64_t i = thread_number(); i < t.job.n; i += thread_count()) {
        if (const int64_t entry = t.entry(i); entry >= 0 && t.claims[entry] == (counter)i)
            store_index(t.job.type, t.job.inverse, entry, i);
        else
            note_bad(t.faults, ONLY_KIND, i);
    }
}

} // namespace

kern_status permutation_invert(context *ctx, const kerni_invert_job *job)
{
    invert_task task = {.job = *job, .faults = ctx->faults};
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) { take(a, job->n, &task.claims); }));
    KERNI_TRY(fill_bytes(ctx, task.claims, 0xff, job->n * int64_t{sizeof(counter)}));
    KERNI_TRY(launch(ctx, job->n, claim_kernel, task));
    KERNI_TRY(launch(ctx, job->n, invert_kernel, task));
    return conclude(ctx, task);
}

} // namespace kerni
