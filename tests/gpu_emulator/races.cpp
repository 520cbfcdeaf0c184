#include "races.h"

#include <algorithm>
#include <cstring>
#include <link.h>
#include <sys/mman.h>

#include "grid.h"
#include "ordering.h"
#include "overlap.h"
#include "report.h"

/* The linker puts code and constants between these. */
extern "C" const char __executable_start[], __data_start[]; // NOLINT(bugprone-reserved-identifier)

namespace emulator::races
{
namespace
{

using ordering::Event;

/* Two of the accesses that may overlap each other: the oldest that is still unordered, and the latest. */
struct Overlapping {
    Event oldest, latest;
    void add() { (ordering::is_behind_barrier(oldest) ? oldest : latest) = ordering::now(); }
};

struct History {
    Event write;
    Overlapping reads, atomics;
};

/* A word has one history until it is first used in parts, and then one for each byte. */
constexpr size_t word_bytes = 4;

/* The tables for a range of memory, laid out in pages that are touched only where the range is. */
struct Shadow {
    History *of_word, *of_byte;
    bool *is_split, *is_written;

    static size_t words(size_t bytes) { return bytes / word_bytes + 1; }
    static size_t size(size_t bytes) { return words(bytes) * (1 + word_bytes) * (sizeof(History) + 1); }

    Shadow(char *pages, size_t bytes)
        : of_word(reinterpret_cast<History *>(pages)), of_byte(of_word + words(bytes)),
          is_split(reinterpret_cast<bool *>(of_byte + words(bytes) * word_bytes)),
          is_written(is_split + words(bytes))
    {
    }
    explicit Shadow(const Allocation &allocation) : Shadow(allocation.shadow, allocation.bytes) {}
};

bool enabled;
Allocation launch_arguments;

/* The program's thread-local variables, among which are all the __shared__ ones. */
Allocation shared;

int find_shared_memory(dl_phdr_info *program, size_t /* size */, void * /* data */)
{
    shared.begin = static_cast<char *>(program->dlpi_tls_data);
    for (int i = 0; i < program->dlpi_phnum; i++) {
        if (program->dlpi_phdr[i].p_type == PT_TLS)
            shared.bytes = program->dlpi_phdr[i].p_memsz;
    }
    return 1; /* the program comes before its libraries */
}

void check_and_record(History &history, Access access, bool is_shared)
{
    auto require_order = [&](Event earlier, const char *what) {
        if (ordering::is_behind_barrier(earlier) || (is_shared && !ordering::is_in_this_block(earlier)) ||
            ordering::is_handed_over(earlier))
            return;
        fail("race on %s memory: nothing orders this %s after the %s by block %u, thread %u",
             is_shared ? "shared" : "global", writes(access) ? "write" : "read", what,
             ordering::block_of(earlier), static_cast<unsigned>(earlier.thread));
    };
    require_order(history.write, "write");
    if (writes(access)) {
        require_order(history.reads.oldest, "read");
        require_order(history.reads.latest, "read");
    }
    if (!is_atomic(access)) {
        require_order(history.atomics.oldest, "atomic");
        require_order(history.atomics.latest, "atomic");
    }
    /* In shared memory, the history of an earlier block must not take up the places. */
    Overlapping &peers = access == Access::read ? history.reads : history.atomics;
    if (is_shared && !ordering::is_in_this_block(peers.oldest))
        peers = {};
    if (access == Access::write)
        history = {ordering::now(), {}, {}};
    else if (access != Access::atomic_read)
        peers.add();
}

void check_range(const Allocation &allocation, size_t begin, size_t end, Access access)
{
    Shadow shadow(allocation);
    for (size_t at = begin; at < end;) {
        size_t word = at / word_bytes;
        bool whole = at % word_bytes == 0 && end - at >= word_bytes && !shadow.is_split[word];
        if (!whole && !shadow.is_split[word]) {
            std::fill_n(shadow.of_byte + word * word_bytes, word_bytes, shadow.of_word[word]);
            shadow.is_split[word] = true;
        }
        check_and_record(whole ? shadow.of_word[word] : shadow.of_byte[at], access, &allocation == &shared);
        at += whole ? word_bytes : 1;
    }
}

/* One written byte is enough, since a wide load may take in padding. The host writes pinned memory unseen. */
void require_written(const Allocation &allocation, size_t begin, size_t end)
{
    const bool *is_written = Shadow(allocation).is_written;
    if (allocation.owner != pinned &&
        std::find(is_written + begin, is_written + end, true) == is_written + end)
        fail("read of %s memory that was never written", &allocation == &shared ? "shared" : "global");
}

bool is_constant(const char *address)
{
    auto *coordinates = reinterpret_cast<const char *>(&place);
    return (address >= coordinates && address < coordinates + sizeof place) ||
           (address >= __executable_start && address < __data_start) || launch_arguments.holds(address, 1);
}

void check_outside_stack(const char *address, size_t bytes, Access access, bool reads)
{
    if (bytes == 0 || (!writes(access) && is_constant(address)))
        return;
    const Allocation &allocation =
        shared.holds(address, bytes) ? shared : reachable_allocation(address, bytes);
    size_t begin = address - allocation.begin;
    if (reads)
        require_written(allocation, begin, begin + bytes);
    check_range(allocation, begin, begin + bytes, access);
    if (&allocation != &shared)
        overlap::note(address, bytes, access);
    if (writes(access))
        std::fill_n(Shadow(allocation).is_written + begin, bytes, true);
}

inline void check(const void *address, size_t bytes, Access access, bool reads)
{
    auto *at = static_cast<const char *>(address);
    if (running_stack && (at < running_stack || at >= running_stack + thread_stack_bytes))
        check_outside_stack(at, bytes, access, reads);
}

} // namespace

void note_allocation(Allocation &allocation)
{
    if (enabled)
        allocation.shadow = reserve_zeros(Shadow::size(allocation.bytes));
}

void note_release(Allocation &allocation)
{
    if (enabled)
        munmap(allocation.shadow, Shadow::size(allocation.bytes));
}

void note_fill(void *to, size_t bytes, const void *from)
{
    const Allocation *target = allocation_near(to), *source = allocation_near(from);
    if (!enabled || !target)
        return;
    bool *is_written = Shadow(*target).is_written + (static_cast<char *>(to) - target->begin);
    if (source && source->owner != pinned)
        memmove(is_written, Shadow(*source).is_written + (static_cast<const char *>(from) - source->begin),
                bytes);
    else
        std::fill_n(is_written, bytes, true);
}

bool *written_flags(const Allocation &allocation)
{
    return enabled && allocation.owner != pinned ? Shadow(allocation).is_written : nullptr;
}

void begin_launch(const void *arguments, size_t bytes)
{
    ordering::begin_launch();
    if (!enabled)
        return;
    launch_arguments.begin = static_cast<char *>(const_cast<void *>(arguments));
    launch_arguments.bytes = bytes;
    dl_iterate_phdr(find_shared_memory, nullptr); /* it moves with the host thread */
    if (!shared.shadow)
        note_allocation(shared);
}

void begin_block()
{
    ordering::begin_block();
    if (enabled)
        std::fill_n(Shadow(shared).is_written, shared.bytes, false);
}

/* ---- What g++ calls under -fsanitize=thread ---- */

// NOLINTBEGIN(bugprone-reserved-identifier)
#define DEFINE_HOOKS(bytes)                                                                                  \
    void __tsan_read##bytes(void *at) { check(at, bytes, Access::read, true); }                              \
    void __tsan_write##bytes(void *at) { check(at, bytes, Access::write, false); }                           \
    void __tsan_volatile_read##bytes(void *at) { check(at, bytes, Access::atomic_read, true); }              \
    void __tsan_volatile_write##bytes(void *at) { check(at, bytes, Access::atomic_write, false); }

extern "C" {
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(4)
DEFINE_HOOKS(8)
DEFINE_HOOKS(16)
void __tsan_read_range(void *at, size_t bytes) { check(at, bytes, Access::read, true); }
void __tsan_write_range(void *at, size_t bytes) { check(at, bytes, Access::write, false); }
void __tsan_vptr_update(void * /* object */, void * /* table */) {}
/* Only the host has these: kernels use CUDA's atomics. */
int __tsan_atomic32_load(const volatile int *at, int /* order */)
{
    return __atomic_load_n(at, __ATOMIC_SEQ_CST);
}
void __tsan_atomic32_store(volatile int *at, int x, int /* order */)
{
    __atomic_store_n(at, x, __ATOMIC_SEQ_CST);
}

void __tsan_init() { enabled = true; }
}
// NOLINTEND(bugprone-reserved-identifier)

} // namespace emulator::races

void emulator::note_atomic(const void *address, size_t bytes)
{
    if (!races::enabled)
        return;
    races::check(address, bytes, Access::atomic_write, true);
    ordering::note_atomic(address);
}
