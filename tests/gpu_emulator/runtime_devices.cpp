/* The fake runtime's devices and errors. */
#include <algorithm>
#include <cstdio>

#include "grid.h"
#include "memory.h"
#include "runtime.h"

namespace emulator
{

emulator_counts counts;
thread_local int current_device;
thread_local cudaError_t last_error;
std::mutex runtime_mutex;
bool shares_host_memory;
int device_count = 2;

/* So few that grid-stride loops take several turns over small inputs. */
constexpr int multiprocessors = 1;
constexpr int capability_major = 9, capability_minor = 0;

static bool exists(int device) { return device >= 0 && device < device_count; }

} // namespace emulator

using namespace emulator;

emulator_counts emulator_get_counts()
{
    std::lock_guard<std::mutex> lock(runtime_mutex);
    return counts;
}

void emulator_set_devices(int count) { device_count = std::min(count, max_devices); }

cudaError_t cudaGetDevice(int *device)
{
    return runtime_call([&] {
        *device = current_device;
        return cudaSuccess;
    });
}

cudaError_t cudaSetDevice(int device)
{
    return runtime_call([&] {
        if (!exists(device))
            return cudaErrorInvalidDevice;
        current_device = device;
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    return runtime_call([&] {
        if (!exists(device))
            return cudaErrorInvalidDevice;
        switch (attr) {
        case cudaDevAttrPageableMemoryAccess: *value = device % 2; break; /* one of each kind */
        case cudaDevAttrMultiProcessorCount: *value = multiprocessors; break;
        case cudaDevAttrWarpSize: *value = warp_size; break;
        case cudaDevAttrComputeCapabilityMajor: *value = capability_major; break;
        case cudaDevAttrComputeCapabilityMinor: *value = capability_minor; break;
        default: return cudaErrorInvalidValue;
        }
        return cudaSuccess;
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    return runtime_call([&] {
        if (!exists(device))
            return cudaErrorInvalidDevice;
        *prop = {};
        snprintf(prop->name, sizeof prop->name, "%s emulator", is_hip ? "HIP" : "CUDA");
        prop->multiProcessorCount = multiprocessors;
        prop->warpSize = warp_size;
        prop->major = capability_major;
        prop->minor = capability_minor;
        return cudaSuccess;
    });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void * /* func */)
{
    return runtime_call([&] {
        *attr = {};
        attr->maxThreadsPerBlock = max_block_threads;
        return cudaSuccess;
    });
}

cudaError_t cudaGetLastError()
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}
