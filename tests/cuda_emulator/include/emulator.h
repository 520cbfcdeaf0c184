/* The calls that code compiled for the emulator makes into it. Kernels reach them through CUDA's names. */
#ifndef KERN_EMULATOR_H
#define KERN_EMULATOR_H

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

namespace emulator
{

constexpr int warp_size = 32;

/* Where the running thread is in its grid. */
struct Place {
    uint3 thread, block, block_size, grid_size;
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

/* Each thread will run `task`, an object of `task_bytes`, which the stream now owns. */
cudaError_t launch_kernel(const cudaLaunchConfig_t &config, const void *kernel, Task *task,
                          size_t task_bytes);

/* For stand-ins of device libraries: `task` will run once, and may touch the stream's device. */
cudaError_t launch_stand_in(cudaStream_t stream, Task *task);

/* A stand-in names the arrays that it uses, which must be within the device's reach. */
void will_read(const void *array, size_t bytes);
void will_write(void *array, size_t bytes);

/* ---- For the running thread ---- */

bool block_barrier(const char *file, int line, bool vote); /* whether any thread voted yes */
void warp_barrier(unsigned mask);
unsigned ballot(unsigned mask, bool vote);

enum class Shuffle { index, up, down, butterfly };
uint64_t shuffle(Shuffle kind, unsigned mask, uint64_t value, int operand, int width);

void note_atomic(const void *address, size_t bytes);
void note_fence();

} // namespace emulator

#endif
