/* Writing around the cache at any alignment, from a staging buffer in L1. */
#ifndef KERNI_CPU_VEC_STREAMS_H
#define KERNI_CPU_VEC_STREAMS_H

#include "cpu/vec/vec.h"

/* Copies `bytes`. The whole lines of `to` are streamed, and its two ends are stored as usual. */
VEC_INLINE void stream_out(char *to, const char *from, int64_t bytes)
{
    int64_t at = kerni_min(kerni_bytes_to_align(to, KERNI_LINE), bytes);
    if (at > 0)
        memcpy(to, from, (size_t)at);
    for (; at + KERNI_LINE <= bytes; at += KERNI_LINE) {
        UNROLL
        for (int64_t i = 0; i < KERNI_LINE; i += VEC_BYTES)
            vint_stream(to + at + i, vint_load(from + at + i));
    }
    if (at < bytes)
        memcpy(to + at, from + at, (size_t)(bytes - at));
}

/* Streams one piece of a long run, which has been staged from the second line of `staging` on. A piece that
 * is not the `last` must be a line or more. Its unfinished line then waits in the first line for the next
 * piece, and `held`, 0 at first, counts those bytes. */
VEC_INLINE void stream_piece(char *to, char *staging, int64_t bytes, bool last, int64_t *held)
{
    int64_t to_hold = last ? 0 : (int64_t)((uintptr_t)(to + bytes) % KERNI_LINE);
    stream_out(to - *held, staging + KERNI_LINE - *held, *held + bytes - to_hold);
    if (to_hold > 0)
        memcpy(staging, staging + bytes, KERNI_LINE);
    *held = to_hold;
}

#endif
