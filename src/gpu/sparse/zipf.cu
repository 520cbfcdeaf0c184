/* Draws Zipf-distributed indices by rejection, a thread to an index. */
#include "gpu/access.cuh"
#include "gpu/launch.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

__global__ void LAUNCH_BOUNDS(BLOCK, 4) zipf_kernel(const __grid_constant__ kerni_zipf_job job)
{
    for (int64_t i = thread_number(); i < job.n; i += thread_count()) {
        const uint64_t key = kerni_zipf_key(&job, i);
        int64_t k = -1;
        for (uint64_t attempt = 0; k < 0; attempt++)
            k = kerni_zipf_attempt(&job.law, key, attempt);
        store_index(job.type, job.dst, i, kerni_zipf_output(&job, k));
    }
}

} // namespace

kern_status zipf(context *ctx, const kerni_zipf_job *job) { return launch(ctx, job->n, zipf_kernel, *job); }

} // namespace kerni
