/* AddressSanitizer's entry points. They are weak, so that the same objects serve the build without it. */
#ifndef KERN_EMULATOR_SANITIZER_H
#define KERN_EMULATOR_SANITIZER_H

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *begin, size_t bytes);
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *stack, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *fake_stack, const void **previous_stack,
                                                           size_t *previous_bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
