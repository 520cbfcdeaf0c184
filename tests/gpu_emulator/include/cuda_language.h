/* Included ahead of each .cu file, this lets g++ compile CUDA C++, for either vendor's runtime. Types are
 * the vendor's own. */
#ifndef KERN_EMULATOR_CUDA_LANGUAGE_H
#define KERN_EMULATOR_CUDA_LANGUAGE_H

#include <cstring>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

#include "cuda_arithmetic.h"
#include "cuda_collectives.h"
#include "emulator.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's

#define __launch_bounds__(threads, blocks)
#undef __grid_constant__
#define __grid_constant__

/* Inlining everything would only slow the build. */
#undef __forceinline__
#define __forceinline__ inline

/* Blocks run one after another, so they can share a static variable. ASan guards the ends of a plain one,
 * and the race checker knows a thread-local one from host memory by its address. */
#undef __shared__
#ifdef __SANITIZE_THREAD__
#define __shared__ thread_local
#else
#define __shared__ static
#endif

template <class T> T __ldg(const T *p) { return *p; }

// NOLINTEND(bugprone-reserved-identifier)

inline constexpr const emulator::Coordinates &threadIdx = emulator::place.thread;
inline constexpr const emulator::Coordinates &blockIdx = emulator::place.block;
inline constexpr const emulator::Coordinates &blockDim = emulator::place.block_size;
inline constexpr const emulator::Coordinates &gridDim = emulator::place.grid_size;

namespace emulator
{

template <class... Parameters>
cudaError_t launch(const Launch &shape, void (*kernel)(Parameters...), Same<Parameters>... values)
{
    auto *task = new TaskOf([=] { kernel(values...); });
    return launch_kernel(shape, reinterpret_cast<const void *>(kernel), task, sizeof *task);
}

} // namespace emulator

#ifdef __HIP_PLATFORM_AMD__

/* As with the real macro, hipGetLastError() has the result. */
#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...)                                   \
    (void)emulator::launch({grid, block, shared_bytes, stream}, kernel, __VA_ARGS__)

/* For g++, HIP's vectors are classes with constructors, which a __shared__ variable must not run. */
namespace emulator
{
struct alignas(8) Uint2 {
    unsigned x, y;
};
struct alignas(16) Uint4 {
    unsigned x, y, z, w;
};
} // namespace emulator
#define uint2 emulator::Uint2
#define uint4 emulator::Uint4

/* HIP has these two only for its own compiler. */
inline unsigned short __half_as_ushort(__half x)
{
    return __half_raw(x).x;
} // NOLINT(bugprone-reserved-identifier)
inline __half __ushort_as_half(unsigned short x)
{
    return __half_raw{x};
} // NOLINT(bugprone-reserved-identifier)

#else

/* The toolkit's template forgets the sizes of the arguments, which a launch that runs later must copy. */
#define cudaLaunchKernelEx(config, ...) emulator::launch(emulator::launch_of(*(config)), __VA_ARGS__)

template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, Kernel *kernel)
{
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(kernel));
}

#endif

/* g++ reports no access for memcpy and memset, which it leaves to libtsan. */
#ifdef __SANITIZE_THREAD__
__attribute__((always_inline)) inline void *checked_memcpy(void *to, const void *from, size_t bytes)
{
    bool becomes_load_and_store = __builtin_constant_p(bytes) && (bytes == 2 || bytes == 4 || bytes == 8);
    if (!becomes_load_and_store) {
        __builtin___tsan_read_range(const_cast<void *>(from), bytes);
        __builtin___tsan_write_range(to, bytes);
    }
    return __builtin_memcpy(to, from, bytes);
}

inline void *checked_memset(void *to, int value, size_t bytes)
{
    __builtin___tsan_write_range(to, bytes);
    return __builtin_memset(to, value, bytes);
}

namespace std
{
using ::checked_memcpy, ::checked_memset;
}

#define memcpy(...) checked_memcpy(__VA_ARGS__)
#define memset(...) checked_memset(__VA_ARGS__)
#endif

#endif
