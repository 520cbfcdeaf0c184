/* The calls of the fake runtime in which CUDA differs from HIP. */
#include "../runtime.h"
#include "../memory.h"
#include "../report.h"

using namespace emulator;

cudaError_t emulator::driver_status()
{
    return device_count > 0    ? cudaSuccess
           : device_count == 0 ? cudaErrorNoDevice
                               : cudaErrorInsufficientDriver;
}

Launch emulator::launch_of(const cudaLaunchConfig_t &config)
{
    if (config.numAttrs)
        fail("the attributes of a launch are not emulated");
    return {config.gridDim, config.blockDim, config.dynamicSmemBytes, config.stream};
}

/* Like the real one, it leaves the count unwritten when there is no driver. */
cudaError_t cudaGetDeviceCount(int *count)
{
    if (device_count >= 0)
        *count = device_count;
    return runtime_call([] { return cudaSuccess; });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
    return runtime_call([&] {
        *attributes = {};
        if (is_pageable(ptr))
            return cudaSuccess; /* zero is cudaMemoryTypeUnregistered */
        const Allocation &allocation = *allocation_near(ptr);
        attributes->type = allocation.managed  ? cudaMemoryTypeManaged
                           : is_on_device(ptr) ? cudaMemoryTypeDevice
                                               : cudaMemoryTypeHost;
        attributes->device = is_on_device(ptr) ? allocation.owner : current_device;
        attributes->devicePointer = const_cast<void *>(ptr);
        attributes->hostPointer = is_on_device(ptr) ? nullptr : const_cast<void *>(ptr);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t * /* graph_out */,
                                     const cudaGraphNode_t ** /* dependencies_out */,
                                     const cudaGraphEdgeData ** /* edgeData_out */,
                                     size_t * /* numDependencies_out */)
{
    return get_capture(stream, captureStatus_out, id_out);
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId)
{
    return runtime_call([&] {
        *streamId = reinterpret_cast<uintptr_t>(stream_address(hStream));
        return cudaSuccess;
    });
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
