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

static int device_count = 2;

/* So few that grid-stride loops take several turns over small inputs. */
constexpr int multiprocessors = 1;
constexpr int capability_major = 9, capability_minor = 0;

static bool exists(int device) { return device >= 0 && device < device_count; }

cudaError_t driver_status()
{
    return device_count > 0    ? cudaSuccess
           : device_count == 0 ? cudaErrorNoDevice
                               : cudaErrorInsufficientDriver;
}

} // namespace emulator

using namespace emulator;

emulator_counts emulator_get_counts()
{
    std::lock_guard<std::mutex> lock(runtime_mutex);
    return counts;
}

void emulator_set_devices(int count) { device_count = std::min(count, max_devices); }

/* Like the real one, it leaves the count unwritten when there is no driver. */
cudaError_t cudaGetDeviceCount(int *count)
{
    if (device_count >= 0)
        *count = device_count;
    return runtime_call([] { return cudaSuccess; });
}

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
        case cudaDevAttrWarpSize: *value = 32; break;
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
        snprintf(prop->name, sizeof prop->name, "CUDA emulator");
        prop->multiProcessorCount = multiprocessors;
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

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorNotReady: return "device not ready";
    default: return "unrecognized error code";
    }
}
