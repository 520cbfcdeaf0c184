/* Rejects two streams' pieces of work that may run at once and use the same byte, unless both read or both
 * are atomic. It sees a kernel's accesses only in the race checker's build. */
#ifndef KERN_EMULATOR_OVERLAP_H
#define KERN_EMULATOR_OVERLAP_H

#include <cstddef>

#include "access.h"

namespace emulator::overlap
{

/* Piece `number` of stream 0 or 1, counted from 1, comes after the first `awaited` of the other. */
void begin_piece(int stream, size_t number, size_t awaited);
void end();

/* Idle outside a piece. */
void note(const void *address, size_t bytes, Access access);

} // namespace emulator::overlap

#endif
