/* Runs a kernel: one block after another, with a fiber for each thread.
 *
 * KERN_EMULATOR_SCHEDULE ranks the blocks of a grid and the threads of a block: `up` (the default), `down`,
 * or a number that seeds a shuffle. The first thread that is not waiting always runs, so each gets as far
 * ahead of the others as CUDA allows. A thread that spins on memory is never interrupted. */
#ifndef KERN_EMULATOR_GRID_H
#define KERN_EMULATOR_GRID_H

#include "include/emulator.h"

namespace emulator
{

constexpr int max_block_threads = 1024;

/* Not a power of two, so that the tops of the stacks fall into different cache sets. */
constexpr size_t thread_stack_bytes = (512 << 10) + 320;

/* The lowest address of the running thread's stack, or null in host code. */
extern const char *running_stack;

/* A shuffle depends only on its seed and on `launch_number`, so a launch can be repeated exactly. */
void run_grid(unsigned blocks, unsigned threads, const Task &kernel, uint64_t launch_number);

/* Stops the running thread until it is woken, which it may be already. If no thread of the block can run,
 * `report_deadlock` is called in one that waits, and must not return. */
void wait(void (*report_deadlock)());
void wake(unsigned thread);

/* Also true past the end of the block. */
bool has_exited(unsigned thread);

/* A hash of the calls that led the running thread here. It needs frame pointers, and a compiler that makes no
 * copy of a call for only some of the threads. */
uint64_t call_path();

/* The lanes of a mask, for a range-based loop. */
struct Lanes {
    Mask mask;
    Lanes begin() const { return *this; }
    Lanes end() const { return {0}; }
    bool operator!=(Lanes other) const { return mask != other.mask; }
    void operator++() { mask &= mask - 1; }
    int operator*() const { return __builtin_ctzll(mask); }
};

} // namespace emulator

#endif
