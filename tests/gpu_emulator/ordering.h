/* Which earlier events are sure to be visible to the running thread, under any schedule.
 *
 * Order comes from the end of a launch, from block and warp barriers, and from one hand-over between blocks:
 * a fence and then an atomic in the first, and an atomic on the same word and then a fence in the second.
 * Whether a fence comes before or after its atomic is judged by the schedule at hand. */
#ifndef KERN_EMULATOR_ORDERING_H
#define KERN_EMULATOR_ORDERING_H

#include <cstdint>

#include "include/emulator.h"

namespace emulator::ordering
{

/* Time advances at each barrier, fence and block, so it also tells the block. All zeros is before everything.
 */
struct Event {
    uint64_t time : 48;
    uint64_t thread : 16;
};

Event now();

/* Whether the event is the running thread's own, or precedes a barrier or launch that this thread has passed.
 */
bool is_behind_barrier(Event event);
bool is_handed_over(Event event);

bool is_in_this_block(Event event);
unsigned block_of(Event event);

void begin_launch();
void begin_block();
void note_block_barrier();
void note_warp_barrier(unsigned first_thread, Mask mask);
void note_fence();
void note_atomic(const void *word);

} // namespace emulator::ordering

#endif
