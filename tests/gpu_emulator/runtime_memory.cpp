/* The fake runtime's allocations and copies. */
#include <algorithm>
#include <cstring>
#include <vector>

#include "memory.h"
#include "overlap.h"
#include "races.h"
#include "runtime.h"

using namespace emulator;

namespace
{

constexpr size_t max_pitch = INT32_MAX;

int64_t failing_allocation, free_bytes = 1 << 30;

cudaError_t allocate_for(int owner, void **pointer, size_t bytes, bool managed = false)
{
    return runtime_call([&] {
        if (++counts.allocations == failing_allocation)
            return cudaErrorMemoryAllocation;
        *pointer = bytes ? allocate(owner, bytes) : nullptr;
        if (*pointer) {
            allocation_near(*pointer)->managed = managed;
            counts.live_allocations++;
        }
        return *pointer || !bytes ? cudaSuccess : cudaErrorMemoryAllocation;
    });
}

/* Like the real ones, both kinds of free wait for the device. */
cudaError_t free_memory(void *pointer, bool is_pinned)
{
    return runtime_call([&] {
        if (!pointer)
            return cudaSuccess;
        Allocation *allocation = allocation_near(pointer);
        if (!allocation || allocation->freed || allocation->begin != pointer ||
            (allocation->owner == pinned && !allocation->managed) != is_pinned)
            return cudaErrorInvalidValue;
        finish_device(allocation->owner == pinned ? current_device : allocation->owner);
        release(*allocation);
        counts.live_allocations--;
        return cudaSuccess;
    });
}

bool is_valid(const void *address, size_t bytes)
{
    return address && (is_pageable(address) || allocation_near(address)->holds(address, bytes));
}

void will_use(const void *array, size_t bytes, Access access)
{
    if (bytes > 0 && !(shares_host_memory && is_pageable(array)))
        reachable_allocation(array, bytes);
    overlap::note(array, bytes, access);
}

void copy(void *to, const void *from, size_t bytes)
{
    if (!is_pageable(from))
        will_use(from, bytes, Access::read);
    if (!is_pageable(to))
        will_use(to, bytes, Access::write);
    memcpy(to, from, bytes);
    races::note_fill(to, bytes, from);
}

cudaMemcpyKind direction_of(const void *to, const void *from)
{
    return static_cast<cudaMemcpyKind>(2 * is_on_device(from) + is_on_device(to));
}

bool is_kind_of(cudaMemcpyKind kind, const void *to, const void *from)
{
    return kind == cudaMemcpyDefault || shares_host_memory || kind == direction_of(to, from);
}

/* A copy from pageable memory to the device takes its source at once, and arrives in stream order. One into
 * pageable memory, or within the host, is complete on return. All others only enqueue.
 * HIP says that the first kind waits too. That counts as a wait, but kern may not rely on it. */
void enqueue_copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    const cudaMemcpyKind direction = direction_of(to, from);
    if (direction == cudaMemcpyHostToDevice && is_pageable(from)) {
        counts.synchronizations += is_hip;
        auto *first = static_cast<const char *>(from);
        enqueue(stream,
                [=, staged = std::vector<char>(first, first + bytes)] { copy(to, staged.data(), bytes); });
        return;
    }
    enqueue(stream, [=] { copy(to, from, bytes); });
    if (direction == cudaMemcpyHostToHost || is_pageable(to))
        finish_stream(stream);
}

/* HIP makes no promise about the source of a pitched copy, so even pageable memory is read late. */
void enqueue_row_copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    if (is_hip && direction_of(to, from) == cudaMemcpyHostToDevice)
        enqueue(stream, [=] { copy(to, from, bytes); });
    else
        enqueue_copy(to, from, bytes, stream);
}

/* Only one device's memory is mapped at a time, so the bytes pass through the host. */
void enqueue_copy_from_peer(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    enqueue(stream, [=, device = current_device, peer = allocation_near(from)->owner] {
        std::vector<char> staged(bytes);
        open_device(peer);
        copy(staged.data(), from, bytes);
        open_device(device);
        copy(to, staged.data(), bytes);
    });
}

} // namespace

void emulator::will_read(const void *array, size_t bytes) { will_use(array, bytes, Access::read); }

void emulator::will_write(void *array, size_t bytes)
{
    will_use(array, bytes, Access::write);
    races::note_fill(array, bytes);
}

void emulator_fail_allocation(int64_t nth) { failing_allocation = counts.allocations + nth; }

void emulator_set_free_memory(int64_t bytes) { free_bytes = bytes; }

void emulator_share_host_memory() { shares_host_memory = true; }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    return runtime_call([&] {
        *free = *total = static_cast<size_t>(free_bytes);
        return cudaSuccess;
    });
}

cudaError_t cudaMalloc(void **devPtr, size_t size) { return allocate_for(current_device, devPtr, size); }
cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned /* flags */)
{
    return allocate_for(pinned, pHost, size);
}
cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned /* flags */)
{
    return allocate_for(pinned, devPtr, size, true);
}
cudaError_t cudaFree(void *devPtr) { return free_memory(devPtr, false); }
cudaError_t cudaFreeHost(void *ptr) { return free_memory(ptr, true); }

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return runtime_call([&] {
        if (count == 0)
            return cudaSuccess;
        if (!is_valid(dst, count) || !is_valid(src, count) || !is_kind_of(kind, dst, src))
            return cudaErrorInvalidValue;
        counts.copies_and_fills++;
        enqueue_copy(dst, src, count, stream);
        return cudaSuccess;
    });
}

/* This is the one call that may read another device's memory. */
cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream)
{
    return runtime_call([&] {
        if (width == 0 || height == 0)
            return cudaSuccess;
        if (width > std::min(dpitch, spitch) || std::max(dpitch, spitch) > max_pitch)
            return cudaErrorInvalidPitchValue;
        if (!is_valid(dst, (height - 1) * dpitch + width) || !is_valid(src, (height - 1) * spitch + width) ||
            !is_kind_of(kind, dst, src))
            return cudaErrorInvalidValue;
        const bool from_peer =
            is_on_device(src) && is_on_device(dst) && allocation_near(src)->owner != current_device;
        for (size_t row = 0; row < height; row++)
            (from_peer ? enqueue_copy_from_peer
                       : enqueue_row_copy)(static_cast<char *>(dst) + row * dpitch,
                                           static_cast<const char *>(src) + row * spitch, width, stream);
        return cudaSuccess;
    });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return runtime_call([&] {
        if (count == 0)
            return cudaSuccess;
        if ((is_pageable(devPtr) && !shares_host_memory) || !is_valid(devPtr, count))
            return cudaErrorInvalidValue;
        counts.copies_and_fills++;
        enqueue(stream, [=] {
            will_write(devPtr, count);
            memset(devPtr, value, count);
        });
        return cudaSuccess;
    });
}
