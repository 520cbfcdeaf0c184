/* The calls that code compiled for the emulator makes into it. Kernels reach them through CUDA's names. */
#ifndef KERN_EMULATOR_H
#define KERN_EMULATOR_H

#include <stddef.h>
#include <stdint.h>
#include <type_traits>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define cudaError_t hipError_t
#define cudaStream_t hipStream_t
#else
#include <cuda_runtime_api.h>
#endif

namespace emulator
{

#ifdef __HIP_PLATFORM_AMD__
constexpr bool is_hip = true;
constexpr int warp_size = __AMDGCN_WAVEFRONT_SIZE;
#else
constexpr bool is_hip = false;
constexpr int warp_size = 32;
#endif

/* A bit for each lane of a warp. */
using Mask = std::conditional_t<warp_size == 64, unsigned long long, unsigned>;
constexpr Mask all_lanes = ~Mask{0};

struct Coordinates {
    unsigned x, y, z;
};

/* Where the running thread is in its grid. */
struct Place {
    Coordinates thread, block, block_size, grid_size;
};
extern Place place;

/* Work that waits in a stream, with a copy of everything that it needs. */
struct Task {
    virtual ~Task() = default;
    virtual void run() const = 0;
};

template <class Function> struct TaskOf final : Task {
    Function function;
    explicit TaskOf(const Function &f) : function(f) {}
    void run() const override { function(); }
};

struct Launch {
    dim3 grid, block;
    size_t dynamic_shared_bytes;
    cudaStream_t stream;
};

#ifndef __HIP_PLATFORM_AMD__
Launch launch_of(const cudaLaunchConfig_t &config);
#endif

/* Each thread will run `task`, an object of `task_bytes`, which the stream now owns. */
cudaError_t launch_kernel(const Launch &launch, const void *kernel, Task *task, size_t task_bytes);

/* For stand-ins of device libraries: `task` will run once, and may touch the stream's device. */
cudaError_t launch_stand_in(cudaStream_t stream, Task *task);

/* A stand-in names the arrays that it uses, which must be within the device's reach. */
void will_read(const void *array, size_t bytes);
void will_write(void *array, size_t bytes);

/* ---- For the running thread ---- */

bool block_barrier(const char *file, int line, bool vote); /* whether any thread voted yes */
void warp_barrier(Mask mask);
Mask ballot(Mask mask, bool vote);

enum class Shuffle { index, up, butterfly };
uint64_t shuffle(Shuffle kind, Mask mask, uint64_t value, int operand, int width);

void note_atomic(const void *address, size_t bytes);
void note_fence();

} // namespace emulator

#endif
