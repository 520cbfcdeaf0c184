/* Device memory and pinned host memory.
 *
 * Allocations have gaps between them, start out poisoned, and are never reused. A device's memory is mapped
 * only while one of its streams does work, so host code and other devices fault on it. */
#ifndef KERN_EMULATOR_MEMORY_H
#define KERN_EMULATOR_MEMORY_H

#include <cstddef>
#include <vector>

namespace emulator
{

constexpr int max_devices = 4;

/* The owner of pinned memory, where others are owned by a device. */
constexpr int pinned = max_devices;

struct Allocation {
    char *begin;
    size_t bytes;
    int owner;
    bool freed;
    char *shadow; /* the race checker's */
    bool managed; /* pinned memory that the runtime reports and frees as managed */

    bool holds(const void *address, size_t length) const
    {
        size_t offset = static_cast<const char *>(address) - begin;
        return !freed && offset <= bytes && length <= bytes - offset;
    }
};

/* Returns null if there is no room. */
void *allocate(int owner, size_t bytes);
void release(Allocation &allocation);

/* The allocation at or near `address`, which may have been freed. Null means pageable host memory. */
Allocation *allocation_near(const void *address);

inline bool is_pageable(const void *address) { return !allocation_near(address); }
inline bool is_on_device(const void *address)
{
    return !is_pageable(address) && allocation_near(address)->owner != pinned;
}

/* The allocation that holds the whole range. Fails unless there is one that the open device can reach. */
Allocation &reachable_allocation(const void *address, size_t bytes);

/* All that the open device can reach. */
std::vector<const Allocation *> reachable_allocations();

/* Maps the memory of `device` and of no other; -1 stands for none. */
void open_device(int device);

/* Zeroed pages that cost nothing until they are touched. */
char *reserve_zeros(size_t bytes);

} // namespace emulator

#endif
