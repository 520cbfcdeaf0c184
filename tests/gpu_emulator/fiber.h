/* Stacks that take turns on one host thread. swapcontext would cost a system call for each turn. */
#ifndef KERN_EMULATOR_FIBER_H
#define KERN_EMULATOR_FIBER_H

#include <cstddef>

namespace emulator
{

/* An empty one can stand for the host thread's own stack. */
struct Fiber {
    void *stack_pointer;
    const void *stack;
    size_t stack_bytes;
    void (*body)();
};

/* `body` starts at the first switch to the fiber, and must not return. `stack` is aligned to 16 bytes. */
Fiber make_fiber(void (*body)(), char *stack, size_t stack_bytes);

/* Suspends the caller in `from`, and returns when another fiber switches back. */
void switch_fiber(Fiber &from, Fiber &to);

} // namespace emulator

#endif
