/* A writer fills an array from left to right. It gathers runs and hands them to the copy kernel in batches,
 * so that the kernel can prefetch the runs that come next. */
#ifndef KERNI_CPU_SPARSE_WRITER_H
#define KERNI_CPU_SPARSE_WRITER_H

#include "cpu/sparse/kernels.h"

/* The writer is separate from its sink so that it can stay in registers. */
typedef struct kerni_writer {
    kerni_sink *sink;
    kerni_run *next;
} kerni_writer;

/* `traffic` is the bytes that the whole call moves, which decides whether to stream. `padding` is the element
 * that kerni_pad() writes, repeated to 8 bytes. */
static inline kerni_writer kerni_start_writing(kerni_sink *sink, void *to, int64_t traffic, uint64_t padding)
{
    sink->to = to;
    sink->held = 0;
    sink->streams = kerni_exceeds_cache(traffic);
    for (int i = 0; i < KERNI_COUNT(sink->padding); i++)
        sink->padding[i] = padding;
    return (kerni_writer){.sink = sink, .next = sink->runs};
}

KERNI_INLINE void kerni_hand_over(kerni_writer *w, bool is_last)
{
    KERNI_BEST(copy_runs)(w->sink, w->next - w->sink->runs, is_last);
    w->next = w->sink->runs;
}

/* Writes out all that the writer has gathered. Call it after the last write. */
KERNI_INLINE void kerni_flush(kerni_writer *w) { kerni_hand_over(w, true); }

KERNI_INLINE void kerni_seek(kerni_writer *w, char *to)
{
    kerni_flush(w);
    w->sink->to = to;
}

/* Appends `bytes` from `from` + `offset`. `from` may be NULL if `bytes` is 0. */
KERNI_INLINE void kerni_write(kerni_writer *w, const void *from, int64_t offset, int64_t bytes)
{
    if (bytes == 0)
        return;
    *w->next++ = (kerni_run){(const char *)from + offset, bytes};
    if (__builtin_expect(w->next == w->sink->runs + KERNI_COUNT(w->sink->runs), 0))
        kerni_hand_over(w, false);
}

KERNI_INLINE void kerni_pad(kerni_writer *w, int64_t bytes)
{
    const int64_t most = sizeof w->sink->padding;
    for (; __builtin_expect(bytes > most, 0); bytes -= most)
        kerni_write(w, w->sink->padding, 0, most);
    kerni_write(w, w->sink->padding, 0, bytes);
}

#endif
