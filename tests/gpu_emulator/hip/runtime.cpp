/* The calls of the fake runtime in which HIP differs from CUDA. */
#include "../runtime.h"
#include "../memory.h"

using namespace emulator;

/* HIP does not tell a missing driver from a missing card. */
hipError_t emulator::driver_status() { return device_count > 0 ? hipSuccess : hipErrorInvalidDevice; }

hipError_t hipGetDeviceCount(int *count)
{
    *count = device_count > 0 ? device_count : 0;
    return *count > 0 ? hipSuccess : last_error = hipErrorNoDevice;
}

/* Before version 6, HIP refuses ordinary host memory, and knows managed memory only by a flag. */
hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *ptr)
{
    return runtime_call([&] {
        *attributes = {};
        if (is_pageable(ptr))
            return HIP_VERSION_MAJOR < 6 ? hipErrorInvalidValue : hipSuccess;
        const Allocation &allocation = *allocation_near(ptr);
        const hipMemoryType type = is_on_device(ptr) ? hipMemoryTypeDevice : hipMemoryTypeHost;
#if HIP_VERSION_MAJOR < 6
        attributes->memoryType = type;
#else
        attributes->type = allocation.managed ? hipMemoryTypeManaged : type;
#endif
        attributes->isManaged = allocation.managed;
        attributes->device = is_on_device(ptr) ? allocation.owner : current_device;
        attributes->devicePointer = const_cast<void *>(ptr);
        attributes->hostPointer = is_on_device(ptr) ? nullptr : const_cast<void *>(ptr);
        return hipSuccess;
    });
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus *pCaptureStatus,
                                   unsigned long long *pId)
{
    return get_capture(stream, pCaptureStatus, pId);
}

/* HIP 5.2 describes an error by its name. */
const char *hipGetErrorString(hipError_t hipError)
{
    switch (hipError) {
    case hipSuccess: return "hipSuccess";
    case hipErrorInvalidValue: return "hipErrorInvalidValue";
    case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
    case hipErrorInvalidConfiguration: return "hipErrorInvalidConfiguration";
    case hipErrorNoDevice: return "hipErrorNoDevice";
    case hipErrorInvalidDevice: return "hipErrorInvalidDevice";
    case hipErrorInvalidHandle: return "hipErrorInvalidHandle";
    case hipErrorNotReady: return "hipErrorNotReady";
    default: return "hipErrorUnknown";
    }
}
