/* Launching kernels, and a thread's place in its grid. */
#ifndef KERNI_GPU_LAUNCH_CUH
#define KERNI_GPU_LAUNCH_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* The threads of a block, unless a kernel says otherwise. */
constexpr int BLOCK = 256;

/* The most blocks of a grid, for each SM. An SM holds 1, 2, 3, 4 or 6 blocks of most kernels at once, so a
 * full grid ends in a full wave. */
constexpr int BLOCKS_PER_SM = 12;

constexpr size_t MOST_ARGUMENT_BYTES = 4096;

/* The most threads that launch() gives a grid. Kernels stride over larger work. */
inline int64_t most_threads(const context *ctx) { return int64_t{ctx->sm_count} * BLOCKS_PER_SM * BLOCK; }

struct grid {
    int64_t blocks;
    int block_threads;
};

/* check() for the result of a launch. After a failure it clears the fault record's notes. */
kern_status check_launch(context *ctx, cudaError_t error);

/* Every kernel starts here. A grid of no blocks launches nothing. */
template <typename... Parameters, typename... Arguments>
kern_status launch_grid(context *ctx, grid g, void (*kernel)(Parameters...), const Arguments &...arguments)
{
    if (g.blocks == 0)
        return KERN_OK;
    static_assert((sizeof(Parameters) + ...) <= MOST_ARGUMENT_BYTES); // NOLINT(bugprone-sizeof-expression)
    return check_launch(
        ctx, start_kernel(kernel, (unsigned)g.blocks, (unsigned)g.block_threads, ctx->stream, arguments...));
}

constexpr int64_t ONE_THREAD = -1;

/* Runs a kernel on enough blocks for `threads`, up to most_threads(); or on ONE_THREAD. */
template <typename... Parameters, typename... Arguments>
kern_status launch(context *ctx, int64_t threads, void (*kernel)(Parameters...),
                   const Arguments &...arguments)
{
    const grid g = threads == ONE_THREAD
                       ? grid{1, 1}
                       : grid{kerni_divide_up(kerni_min(threads, most_threads(ctx)), BLOCK), BLOCK};
    return launch_grid(ctx, g, kernel, arguments...);
}

/* For grids whose blocks have BLOCK threads. */
DEVICE int64_t thread_number() { return int64_t{blockIdx.x} * BLOCK + threadIdx.x; }
DEVICE int64_t thread_count() { return int64_t{gridDim.x} * BLOCK; }

} // namespace kerni

#endif
