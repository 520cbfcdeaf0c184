/* What the kernels share that only stream through memory: min/max, maps, transposes and copies. */
#ifndef KERNI_GPU_STREAMING_CUH
#define KERNI_GPU_STREAMING_CUH

#include "gpu/access.cuh"

/* Goes before a loop that is rare, or that has its loads in flight already. Unrolling would cost registers.
 */
#ifdef __CUDA_ARCH__
#define KEEP_ROLLED _Pragma("unroll 1")
#else
#define KEEP_ROLLED
#endif

namespace kerni
{

/* The widest access. */
constexpr int VECTOR_BYTES = 16;

} // namespace kerni

#endif
