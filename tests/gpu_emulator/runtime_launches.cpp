/* The fake runtime's launches. */
#include <memory>

#include "grid.h"
#include "races.h"
#include "report.h"
#include "runtime.h"

namespace emulator
{

cudaError_t launch_kernel(const Launch &launch, const void *kernel, Task *task, size_t task_bytes)
{
    std::shared_ptr<const Task> owned(task);
    return runtime_call([&] {
        dim3 grid = launch.grid, block = launch.block;
        /* CUDA limits a grid's blocks, and HIP its threads. */
        const bool is_too_large = is_hip ? uint64_t{grid.x} * block.x > UINT32_MAX : grid.x > INT32_MAX;
        if (grid.x < 1 || block.x < 1 || block.x > max_block_threads || is_too_large)
            return cudaErrorInvalidConfiguration;
        if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1 || launch.dynamic_shared_bytes)
            fail("only launches of one dimension, without dynamic shared memory, are emulated");
        enqueue(launch.stream, [=, number = counts.launches++] {
            log_launch(kernel);
            races::begin_launch(owned.get(), task_bytes);
            run_grid(grid.x, block.x, *owned, number);
        });
        return cudaSuccess;
    });
}

cudaError_t launch_stand_in(cudaStream_t stream, Task *task)
{
    std::shared_ptr<const Task> owned(task);
    return runtime_call([&] {
        counts.launches++;
        enqueue(stream, [owned] { owned->run(); });
        return cudaSuccess;
    });
}

} // namespace emulator
