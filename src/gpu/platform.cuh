/* All that differs between GPU vendors: the runtime's headers, the warp's width and masks, launch bounds, and
 * hints to the compiler. The rest of src/gpu uses CUDA's names for the runtime and for intrinsics, so a port
 * supplies those names here. Only sort.cu (CUB) and layers/blas.cu (cuBLAS) name a vendor's library. */
#ifndef KERNI_GPU_PLATFORM_CUH
#define KERNI_GPU_PLATFORM_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define DEVICE static __device__ __forceinline__

/* Goes before a loop that is rare, or whose loads are in flight already. Unrolling would only cost
 * registers. */
#ifdef __CUDA_ARCH__
#define NO_UNROLL _Pragma("unroll 1")
#else
#define NO_UNROLL
#endif

/* The most threads that an SM holds at once. */
#if __CUDA_ARCH__ == 750
#define KERNI_SM_THREADS 1024
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define KERNI_SM_THREADS 2048
#else
#define KERNI_SM_THREADS 1536
#endif

/* Whether this is the architecture whose registers the `resident_blocks` of tuning_table.inc fill. */
#if __CUDA_ARCH__ == 900
#define KERNI_IS_TUNED_ARCH 1
#else
#define KERNI_IS_TUNED_ARCH 0
#endif

/* Goes before a kernel's name: a block has `threads`, and an SM must have registers for `blocks` blocks. The
 * request is capped at what the SM can hold, since nvcc refuses a larger one. */
#define LAUNCH_BOUNDS(threads, blocks)                                                                       \
    __launch_bounds__(threads,                                                                               \
                      (threads) * (blocks) <= KERNI_SM_THREADS ? (blocks) : KERNI_SM_THREADS / (threads))

namespace kerni
{

constexpr int WARP = 32;

/* A bit for each lane of a warp, from the lowest. */
using lane_mask = unsigned;
constexpr lane_mask ALL_LANES = ~lane_mask{0};

/* The mask of `count` lanes from `first` on. `count` is in [1, WARP]. */
DEVICE lane_mask lane_range(unsigned first, int count) { return ALL_LANES >> (WARP - count) << first; }

DEVICE lane_mask lanes_below(int lane) { return ~(ALL_LANES << lane); }
DEVICE int count_lanes(lane_mask lanes) { return __popc(lanes); }

/* The 64-bit type of the atomics. */
using counter = unsigned long long;

/* Correctly rounded, as the CPU's square root is. HIP's intrinsic of this name is only approximate. */
DEVICE float rounded_sqrt(float x) { return __fsqrt_rn(x); }

/* Promises that `p` is in global memory, and not NULL. The compiler cannot tell where a pointer that it read
 * from memory leads, and would use slower generic accesses. */
DEVICE void assume_global([[maybe_unused]] const void *p)
{
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(p));
#endif
}

/* Asks for the memory at `p` to be brought into L2. */
DEVICE void prefetch([[maybe_unused]] const void *p)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(p));
#endif
}

} // namespace kerni

#endif
