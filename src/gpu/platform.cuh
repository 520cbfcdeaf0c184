/* All that differs between GPU vendors: the runtime's names, the warp's width and its masks, launch bounds,
 * exact arithmetic, and which libraries sort and multiply. The rest of src/gpu is written with CUDA's names,
 * and this file supplies them under HIP. C programs may include it too, for the runtime's names.
 *
 * The build defines __HIP_PLATFORM_AMD__ to choose HIP. Only the real compiler defines __HIP__ as well: the
 * emulator brings its own intrinsics. */
#ifndef KERNI_GPU_PLATFORM_CUH
#define KERNI_GPU_PLATFORM_CUH

#ifdef __HIP_PLATFORM_AMD__

/* ======== HIP: the runtime ======== */

#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#define KERNI_GPU_NAME "HIP"
#define KERNI_GPU_IS_HIP 1
#define KERNI_SORT_LIBRARY "gpu/vendors/rocprim.cuh"
#define KERNI_BLAS_LIBRARY "gpu/vendors/rocblas.cuh"
#define KERNI_STREAMS_SHARE_BLAS 0 /* a handle has one workspace, which two streams would use at once */

#define cudaDevAttrMultiProcessorCount hipDeviceAttributeMultiprocessorCount
#define cudaDevAttrPageableMemoryAccess hipDeviceAttributePageableMemoryAccess
#define cudaDevAttrWarpSize hipDeviceAttributeWarpSize
#define cudaDeviceGetAttribute hipDeviceGetAttribute
#define cudaDeviceSynchronize hipDeviceSynchronize
#define cudaErrorMemoryAllocation hipErrorOutOfMemory
#define cudaErrorNoDevice hipErrorNoDevice
#define cudaErrorStreamCaptureImplicit hipErrorStreamCaptureImplicit
#define cudaErrorStreamCaptureInvalidated hipErrorStreamCaptureInvalidated
#define cudaError_t hipError_t
#define cudaEventCreateWithFlags hipEventCreateWithFlags
#define cudaEventDestroy hipEventDestroy
#define cudaEventDisableTiming hipEventDisableTiming
#define cudaEventRecord hipEventRecord
#define cudaEvent_t hipEvent_t
#define cudaFree hipFree
#define cudaFreeHost hipHostFree
#define cudaFuncAttributes hipFuncAttributes
#define cudaFuncGetAttributes hipFuncGetAttributes
#define cudaGetDevice hipGetDevice
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaHostAlloc hipHostMalloc
#define cudaHostAllocPortable hipHostMallocPortable
#define cudaMalloc hipMalloc
#define cudaMemGetInfo hipMemGetInfo
#define cudaMemcpy hipMemcpy
#define cudaMemcpy2DAsync hipMemcpy2DAsync
#define cudaMemcpyAsync hipMemcpyAsync
#define cudaMemcpyDefault hipMemcpyDefault
#define cudaMemsetAsync hipMemsetAsync
#define cudaSetDevice hipSetDevice
#define cudaStreamCaptureStatus hipStreamCaptureStatus
#define cudaStreamCaptureStatusActive hipStreamCaptureStatusActive
#define cudaStreamCaptureStatusInvalidated hipStreamCaptureStatusInvalidated
#define cudaStreamCaptureStatusNone hipStreamCaptureStatusNone
#define cudaStreamIsCapturing hipStreamIsCapturing
#define cudaStreamSynchronize hipStreamSynchronize
#define cudaStreamWaitEvent hipStreamWaitEvent
#define cudaStream_t hipStream_t
#define cudaSuccess hipSuccess

/* The host reads a fault's mailbox without a wait, which needs coherent memory. Without the second flag, the
 * environment variable HIP_HOST_COHERENT could turn coherence off. */
#define cudaHostAllocMapped (hipHostMallocMapped | hipHostMallocCoherent)

enum cudaMemoryType {
    cudaMemoryTypeUnregistered,
    cudaMemoryTypeHost,
    cudaMemoryTypeDevice,
    cudaMemoryTypeManaged
};

typedef struct cudaPointerAttributes {
    enum cudaMemoryType type;
    int device;
    void *devicePointer;
} cudaPointerAttributes;

/* Before version 6, HIP answers hipErrorInvalidValue for ordinary host memory, and calls the member `type`
 * `memoryType`. */
static inline hipError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *p)
{
    hipPointerAttribute_t of_hip;
    const hipError_t error = hipPointerGetAttributes(&of_hip, p);
    found->type = cudaMemoryTypeUnregistered;
    found->device = -1;
    found->devicePointer = NULL;
    if (error == hipErrorInvalidValue) {
        (void)hipGetLastError();
        return hipSuccess;
    }
    if (error != hipSuccess)
        return error;
#if HIP_VERSION_MAJOR >= 6
    const enum hipMemoryType type = of_hip.type;
    if (type == hipMemoryTypeUnregistered)
        return hipSuccess;
#else
    const enum hipMemoryType type = of_hip.memoryType;
#endif
    found->type = of_hip.isManaged            ? cudaMemoryTypeManaged
                  : type == hipMemoryTypeHost ? cudaMemoryTypeHost
                                              : cudaMemoryTypeDevice;
    found->device = of_hip.device;
    found->devicePointer = of_hip.devicePointer;
    return hipSuccess;
}

/* The default stream is never captured, and older versions of HIP fail when they are asked about it. */
static inline hipError_t cudaStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus *status,
                                                  unsigned long long *id)
{
    *status = hipStreamCaptureStatusNone;
    return stream ? hipStreamGetCaptureInfo(stream, status, id) : hipSuccess;
}

/* A stream's handle serves as its id. HIP finishes a stream's work before it frees the handle, so a later
 * stream with the same handle cannot overlap that work. hipStreamPerThread names another stream in each
 * thread, so its id is an address that belongs to the thread. */
static inline hipError_t cudaStreamGetId(hipStream_t stream, unsigned long long *id)
{
    static __thread char of_thread;
    *id = stream == hipStreamPerThread ? (unsigned long long)&of_thread : (unsigned long long)stream;
    return hipSuccess;
}

#else

/* ======== CUDA: the runtime ======== */

#include <cuda_runtime_api.h>

#define KERNI_GPU_NAME "CUDA"
#define KERNI_GPU_IS_HIP 0
#define KERNI_SORT_LIBRARY "gpu/vendors/cub.cuh"
#define KERNI_BLAS_LIBRARY "gpu/vendors/cublas.cuh"
#define KERNI_STREAMS_SHARE_BLAS 1

#endif

#ifdef __cplusplus

#include <stdint.h>

#define DEVICE static __device__ __forceinline__

/* Goes before a loop that is rare, or whose loads are in flight already. Unrolling would only cost
 * registers. */
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define NO_UNROLL _Pragma("unroll 1")
#else
#define NO_UNROLL
#endif

/* Each vendor's part below defines these names:
 *
 * WARP                The lanes of a warp. Only kernels may use it: the host compiles once for cards of both
 *                     widths, and asks its context.
 * lane_mask           A bit for each lane of a warp, from the lowest.
 * count_lanes()       The bits that a mask has set.
 * LAUNCH_BOUNDS()     Goes before a kernel's name. A block has `threads`, and an SM should have registers
 *                     for `blocks` blocks.
 * KERNI_IS_TUNED_ARCH Whether this card has registers for the `resident_blocks` of tuning_table.inc.
 * start_kernel()      Enqueues a kernel.
 * rounded_sqrt()      The correctly rounded square root, as the CPU's is.
 * two_f16(), two_bf16()
 *                     Round two floats, ties to even, to the low and the high half of a word.
 * lower_atomically(), raise_atomically()
 *                     atomicMin() and atomicMax() for a caller's array, which may lie in host memory.
 * as_global()         Gives `p`, with the promise that it is in global memory, and not NULL. The compiler
 *                     cannot tell where a pointer that it read from memory leads, and would use slower
 *                     generic accesses.
 * by_value()          Gives `x`, a local variable or a kernel's argument, for a choice between `x` and a
 *                     value in global memory. hipcc would otherwise choose between two addresses, and put
 *                     `x` in scratch memory so that it has one.
 * prefetch()          Asks for the memory at `p` to be brought into L2.
 */

#ifdef __HIP_PLATFORM_AMD__

/* ======== HIP: kernels ======== */

#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#include <type_traits>

#include "formulas/floats.h"

/* Newer compilers name the card's family, and warn at any mention of the macro for its width, which older
 * ones need. The compiler's pass for the host only parses the kernels, so any width serves it. */
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define KERNI_WARP 32
#elif defined(__GFX9__) || (defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__))
#define KERNI_WARP 64
#else
#define KERNI_WARP __AMDGCN_WAVEFRONT_SIZE
#endif

/* HIP's second bound counts warps for each of a compute unit's four SIMDs. These cards give a thread twice
 * the registers that sm_90 does. On the others the compiler chooses, since a bound could make it spill. */
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define LAUNCH_BOUNDS(threads, blocks) __launch_bounds__(threads, ((threads) * (blocks) + 255) / 256)
#else
#define LAUNCH_BOUNDS(threads, blocks) __launch_bounds__(threads, 1)
#endif
#define KERNI_IS_TUNED_ARCH 1

namespace kerni
{

constexpr int WARP = KERNI_WARP;
using lane_mask = std::conditional_t<WARP == 64, unsigned long long, unsigned>;

DEVICE int count_lanes(lane_mask lanes) { return __builtin_popcountll(lanes); }

#ifdef __HIP__
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's

#undef __grid_constant__
#define __grid_constant__

/* The lanes of a warp run in step, so HIP's shuffles take no mask. That is safe as long as all lanes of the
 * mask make the same call, and read only each other, which the emulator checks. These functions are in kern's
 * namespace, where they hide any that HIP has under the same names. */
template <typename T> DEVICE T __shfl_sync(lane_mask, T x, int source, int width = WARP)
{
    return __shfl(x, source & (width - 1), width);
}
template <typename T> DEVICE T __shfl_xor_sync(lane_mask, T x, int distance, int width = WARP)
{
    return __shfl_xor(x, distance, width);
}
template <typename T> DEVICE T __shfl_up_sync(lane_mask, T x, unsigned distance)
{
    return __shfl_up(x, distance, WARP);
}
DEVICE lane_mask __ballot_sync(lane_mask lanes, bool vote) { return (lane_mask)__ballot(vote) & lanes; }
DEVICE bool __any_sync(lane_mask lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
DEVICE bool __all_sync(lane_mask lanes, bool vote) { return __ballot_sync(lanes, !vote) == 0; }

/* No instruction is needed, but the compiler must not move memory accesses across this point. */
DEVICE void __syncwarp(lane_mask = 0)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* HIP's __byte_perm() indexes an array. The card does the work in one instruction, whose selector has a byte
 * where CUDA's has a hex digit. */
DEVICE unsigned __byte_perm(unsigned a, unsigned b, unsigned selector)
{
    const unsigned pairs = (selector & 0xff) | (selector & 0xff00) << 8;
    return __builtin_amdgcn_perm(b, a, (pairs | pairs << 4) & 0x07070707);
}

/* HIP's __float2int_rn() is a cast, which is undefined out of range. The instruction saturates, as CUDA's
 * does. */
DEVICE int __float2int_rn(float x)
{
    int rounded;
    asm("v_cvt_i32_f32 %0, %1" : "=v"(rounded) : "v"(rintf(x)));
    return rounded;
}

/* The compiler would merge the conversion with an FMA before it, and so skip the rounding to f32. */
DEVICE __half __float2half_rn(float x)
{
    asm("" : "+v"(x));
    return ::__float2half_rn(x);
}

// NOLINTEND(bugprone-reserved-identifier)

template <typename... Parameters, typename... Arguments>
hipError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, hipStream_t stream,
                        const Arguments &...arguments)
{
    return [&](Parameters... values) {
        void *addresses[] = {&values...};
        return hipLaunchKernel(reinterpret_cast<const void *>(kernel), blocks, threads, addresses, 0, stream);
    }(arguments...);
}

/* Makes `*p` equal `x`, unless `keeps(*p)`. A card reaches host memory through PCIe, which can compare and
 * swap, but has no minimum or maximum. */
template <typename T, typename Keeps> DEVICE void replace_atomically(T *p, T x, Keeps keeps)
{
    T seen = __atomic_load_n(p, __ATOMIC_RELAXED);
    while (!keeps(seen) &&
           !__atomic_compare_exchange_n(p, &seen, x, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        ;
}
template <typename T> DEVICE void lower_atomically(T *p, T x)
{
    replace_atomically(p, x, [x](T seen) { return seen <= x; });
}
template <typename T> DEVICE void raise_atomically(T *p, T x)
{
    replace_atomically(p, x, [x](T seen) { return seen >= x; });
}
#else
template <typename... Parameters, typename... Arguments>
hipError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, hipStream_t stream,
                        const Arguments &...arguments)
{
    hipLaunchKernelGGL(kernel, dim3(blocks), dim3(threads), 0, stream, arguments...);
    return hipGetLastError();
}
template <typename T> DEVICE void lower_atomically(T *p, T x) { atomicMin(p, x); }
template <typename T> DEVICE void raise_atomically(T *p, T x) { atomicMax(p, x); }
#endif

/* HIP's __fsqrt_rn() is only approximate. sqrtf() and division round correctly under the flags in
 * packaging/build.conf. */
DEVICE float rounded_sqrt(float x) { return sqrtf(x); }

DEVICE uint32_t two_f16(float low, float high)
{
    return __half_as_ushort(__float2half_rn(low)) | uint32_t{__half_as_ushort(__float2half_rn(high))} << 16;
}
DEVICE uint32_t two_bf16(float low, float high)
{
    return kerni_f32_to_bf16(low) | uint32_t{kerni_f32_to_bf16(high)} << 16;
}

/* The cast goes through an integer, since the compiler drops a cast to global memory and back. */
template <typename T> DEVICE T *as_global(T *p)
{
#ifdef __HIP_DEVICE_COMPILE__
    p = (T *)(__attribute__((address_space(1))) T *)(uintptr_t)p;
#endif
    return p;
}

template <typename T> DEVICE T by_value(const T &x)
{
    T copy = x;
#ifdef __HIP_DEVICE_COMPILE__
    uint32_t words[sizeof x / 4];
    __builtin_memcpy(words, &copy, sizeof words);
#pragma unroll
    for (uint32_t &word : words)
        asm("" : "+v"(word));
    __builtin_memcpy(&copy, words, sizeof words);
#endif
    return copy;
}

#define KERNI_BY_VALUE kerni::by_value /* for src/formulas */

/* Instinct cards have no instruction that prefetches. */
DEVICE void prefetch(const void *) {}

} // namespace kerni

#else

/* ======== CUDA: kernels ======== */

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

/* The most threads that an SM holds at once. */
#if __CUDA_ARCH__ == 750
#define KERNI_SM_THREADS 1024
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define KERNI_SM_THREADS 2048
#else
#define KERNI_SM_THREADS 1536
#endif

/* The request is capped at what the SM can hold, since nvcc refuses a larger one. */
#define LAUNCH_BOUNDS(threads, blocks)                                                                       \
    __launch_bounds__(threads,                                                                               \
                      (threads) * (blocks) <= KERNI_SM_THREADS ? (blocks) : KERNI_SM_THREADS / (threads))

#if __CUDA_ARCH__ == 900
#define KERNI_IS_TUNED_ARCH 1
#else
#define KERNI_IS_TUNED_ARCH 0
#endif

namespace kerni
{

constexpr int WARP = 32;
using lane_mask = unsigned;

DEVICE int count_lanes(lane_mask lanes) { return __popc(lanes); }

template <typename... Parameters, typename... Arguments>
cudaError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                         cudaStream_t stream, const Arguments &...arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(threads);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename T> DEVICE void lower_atomically(T *p, T x) { atomicMin(p, x); }
template <typename T> DEVICE void raise_atomically(T *p, T x) { atomicMax(p, x); }

DEVICE float rounded_sqrt(float x) { return __fsqrt_rn(x); }

DEVICE uint32_t two_f16(float low, float high)
{
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
}
DEVICE uint32_t two_bf16(float low, float high)
{
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
}

template <typename T> DEVICE T *as_global(T *p)
{
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(p));
#endif
    return p;
}

template <typename T> DEVICE const T &by_value(const T &x) { return x; }

DEVICE void prefetch([[maybe_unused]] const void *p)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(p));
#endif
}

} // namespace kerni

#endif

/* ======== Both ======== */

namespace kerni
{

constexpr lane_mask ALL_LANES = ~lane_mask{0};

/* The mask of `count` lanes from `first` on. `count` is in [1, WARP]. */
DEVICE lane_mask lane_range(unsigned first, int count) { return ALL_LANES >> (WARP - count) << first; }

DEVICE lane_mask lanes_below(int lane) { return ~(ALL_LANES << lane); }

/* The 64-bit type of the atomics. */
using counter = unsigned long long;

} // namespace kerni

#endif /* __cplusplus */
#endif
