#include "memory.h"

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <sys/mman.h>

#include "races.h"
#include "report.h"
#include "sanitizer.h"

namespace emulator
{
namespace
{

/* Each owner has an arena, and each allocation has whole granules of it. Any page size divides a granule. */
constexpr size_t arena_bytes = size_t{32} << 30, all_bytes = (pinned + 1) * arena_bytes, granule = 64 << 10;

/* The gap on each side of an allocation. It leaves no more alignment than the 256 bytes that CUDA promises.
 */
constexpr size_t gap = 4096 + 256;

/* Only this much of an allocation is poisoned, so that a test can use a huge one sparsely. */
constexpr size_t poison_limit = 64 << 20;

/* A NaN in every float format, and -1 as an index. */
constexpr int poison = 0xff;

char *arenas;
size_t used[pinned + 1];
Allocation **allocation_of_granule;
int open = -1;
struct sigaction previous_handler;

size_t offset_of(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arenas);
}

size_t span_of(size_t bytes) { return (bytes + 2 * gap + granule - 1) / granule * granule; }

void protect(char *begin, size_t bytes, int protection)
{
    if (mprotect(begin, bytes, protection) != 0)
        fail("cannot change the protection of %zu bytes", bytes);
}

void forbid(const char *begin, size_t bytes)
{
    if (__asan_poison_memory_region)
        __asan_poison_memory_region(begin, bytes);
}

void explain_fault(int signal, siginfo_t *fault, void * /* context */)
{
    if (offset_of(fault->si_addr) < all_bytes) {
        if (open < 0)
            fail("host code touches device memory at %p", fault->si_addr);
        reachable_allocation(fault->si_addr, 1);
    }
    sigaction(signal, &previous_handler, nullptr); /* the access then faults again */
}

void reserve_arenas()
{
    arenas = reserve_zeros(all_bytes);
    protect(arenas, pinned * arena_bytes, PROT_NONE);
    allocation_of_granule =
        reinterpret_cast<Allocation **>(reserve_zeros(all_bytes / granule * sizeof(void *)));
    struct sigaction handler = {};
    handler.sa_sigaction = explain_fault;
    handler.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &handler, &previous_handler);
}

} // namespace

char *reserve_zeros(size_t bytes)
{
    void *pages =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        fail("cannot reserve %zu bytes of addresses", bytes);
    return static_cast<char *>(pages);
}

void *allocate(int owner, size_t bytes)
{
    if (!arenas)
        reserve_arenas();
    size_t span = span_of(bytes);
    if (bytes > arena_bytes || span > arena_bytes - used[owner])
        return nullptr;
    char *start = arenas + owner * arena_bytes + used[owner];
    used[owner] += span;
    auto *allocation = new Allocation{start + gap, bytes, owner, false, nullptr, false};
    std::fill_n(allocation_of_granule + offset_of(start) / granule, span / granule, allocation);

    protect(start, span, PROT_READ | PROT_WRITE);
    memset(allocation->begin, poison, std::min(bytes, poison_limit));
    if (owner != pinned)
        protect(start, span, PROT_NONE);
    forbid(start, gap);
    forbid(allocation->begin + bytes, span - gap - bytes);
    races::note_allocation(*allocation);
    return allocation->begin;
}

void release(Allocation &allocation)
{
    races::note_release(allocation);
    allocation.freed = true;
    madvise(allocation.begin - gap, span_of(allocation.bytes), MADV_DONTNEED);
    forbid(allocation.begin, std::min(allocation.bytes, poison_limit));
}

Allocation *allocation_near(const void *address)
{
    size_t offset = offset_of(address);
    return arenas && offset < all_bytes ? allocation_of_granule[offset / granule] : nullptr;
}

Allocation &reachable_allocation(const void *address, size_t bytes)
{
    Allocation *near = allocation_near(address);
    if (!near)
        fail("the device is given %p, which is a host pointer or a wild one", address);
    if (near->freed)
        fail("the device uses memory at %p after it was freed", address);
    if (!near->holds(address, bytes))
        fail("%zu bytes at offset %td overrun an allocation of %zu", bytes,
             static_cast<const char *>(address) - near->begin, near->bytes);
    if (near->owner != open && near->owner != pinned)
        fail("device %d uses the memory of device %d", open, near->owner);
    return *near;
}

std::vector<const Allocation *> reachable_allocations()
{
    std::vector<const Allocation *> live;
    for (int owner : {open, pinned}) {
        for (size_t at = 0; at < used[owner];) {
            const Allocation *allocation = allocation_near(arenas + owner * arena_bytes + at);
            if (!allocation->freed)
                live.push_back(allocation);
            at += span_of(allocation->bytes);
        }
    }
    return live;
}

void open_device(int device)
{
    if (device == open)
        return;
    if (open >= 0 && used[open] > 0)
        protect(arenas + open * arena_bytes, used[open], PROT_NONE);
    open = device;
    if (open >= 0 && used[open] > 0)
        protect(arenas + open * arena_bytes, used[open], PROT_READ | PROT_WRITE);
}

} // namespace emulator
