/* The race checker. Kernels compiled with -fsanitize=thread report each access to it, in place of libtsan.
 * It rejects two accesses to a byte that nothing orders, unless both read or both are atomic; a read of
 * memory that was never written; and an access outside the device's memory. In other builds it is idle. */
#ifndef KERN_EMULATOR_RACES_H
#define KERN_EMULATOR_RACES_H

#include "memory.h"

namespace emulator::races
{

void note_allocation(Allocation &allocation);
void note_release(Allocation &allocation);

/* A write by the runtime. If it is a copy `from` device memory, unwritten bytes stay so. */
void note_fill(void *to, size_t bytes, const void *from = nullptr);

/* One for each byte, or null if the checker keeps none. Nothing else of its state outlasts a launch. */
bool *written_flags(const Allocation &allocation);

/* The launch's threads may read `arguments`. */
void begin_launch(const void *arguments, size_t bytes);
void begin_block();

} // namespace emulator::races

#endif
