#include "gpu/launch.cuh"

#include "gpu/faults.cuh"

namespace kerni
{

kern_status check_launch(context *ctx, cudaError_t error)
{
    return clear_notes_on_failure(ctx, check(error, "launching a kernel"));
}

} // namespace kerni
