/* What the files of the fake runtime share. */
#ifndef KERN_EMULATOR_RUNTIME_H
#define KERN_EMULATOR_RUNTIME_H

#include <functional>
#include <mutex>

#include "control.h"
#include "include/emulator.h"

namespace emulator
{

extern emulator_counts counts;
extern thread_local int current_device;
extern thread_local cudaError_t last_error;
extern std::mutex runtime_mutex;
extern bool shares_host_memory; /* see emulator_share_host_memory() */

/* Why no call can work, or cudaSuccess. */
cudaError_t driver_status();

/* Runs the body of a runtime function: one at a time, only with a device, and with its failure remembered. */
template <class Body> cudaError_t runtime_call(Body body)
{
    std::lock_guard<std::mutex> lock(runtime_mutex);
    cudaError_t status = driver_status();
    if (status == cudaSuccess)
        status = body();
    if (status != cudaSuccess)
        last_error = status;
    return status;
}

/* `work` runs as late as CUDA allows: when the host, or work that it waits for, needs it done.
 * The stream must be the current device's. */
void enqueue(cudaStream_t handle, std::function<void()> work);

/* Each of these counts as a synchronization. */
void finish_stream(cudaStream_t handle);
void finish_device(int device);

} // namespace emulator

#endif
