/* What the files of the fake runtime share. */
#ifndef KERN_EMULATOR_RUNTIME_H
#define KERN_EMULATOR_RUNTIME_H

#include <functional>
#include <mutex>

#include "control.h"
#include "include/cuda_language.h"
#include "tests/support/device/runtime_names.h"

namespace emulator
{

extern emulator_counts counts;
extern thread_local int current_device;
extern thread_local cudaError_t last_error;
extern std::mutex runtime_mutex;
extern bool shares_host_memory; /* see emulator_share_host_memory() */
extern int device_count;        /* see emulator_set_devices() */

/* Why no call can work, or cudaSuccess. Each vendor's runtime.cpp defines it. */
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

/* The bodies of two calls whose arguments differ between the vendors. */
cudaError_t get_capture(cudaStream_t handle, cudaStreamCaptureStatus *status, unsigned long long *id);
const void *stream_address(cudaStream_t handle);

/* `work` runs as late as CUDA allows: when the host, or work that it waits for, needs it done.
 * The stream must be the current device's. */
void enqueue(cudaStream_t handle, std::function<void()> work);

/* Each of these counts as a synchronization. */
void finish_stream(cudaStream_t handle);
void finish_device(int device);

} // namespace emulator

#endif
