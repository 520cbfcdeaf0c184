/* Copies a list of runs end to end. Most runs are short, so calling memcpy() for each would be slow. */
#include "cpu/sparse/kernels.h"
#include "cpu/vec/streams.h"

enum { LONG_RUN = 4096 };                     /* from this many bytes on, a run goes to memcpy() */
enum { RUNS_AHEAD = 32, BYTES_AHEAD = 8192 }; /* limits on the prefetch distance */

/* Copies `bytes` as a fixed number of `pieces` of `size` bytes, which overlap as far as they must. That
 * spares a branch on the length. */
KERNI_INLINE void copy_in_pieces(char *to, const char *from, int64_t bytes, int pieces, int64_t size)
{
    UNROLL
    for (int k = 0; k < pieces; k++) {
        const int64_t at = k == 0 ? 0 : k == pieces - 1 ? bytes - size : kerni_min(k * size, bytes - size);
        memcpy(to + at, from + at, (size_t)size);
    }
}

/* Copies at most a cache line. Only a tier whose vectors are a line wide has byte masks. */
VEC_INLINE void copy_little(char *to, const char *from, int64_t bytes)
{
    if (VEC_BYTES == KERNI_LINE)
        vint_store_part(to, vint_load_part(from, bytes), bytes);
    else if (bytes >= 16)
        copy_in_pieces(to, from, bytes, 4, 16);
    else if (bytes >= 4)
        copy_in_pieces(to, from, bytes, 4, 4);
    else
        memcpy(to, from, (size_t)bytes);
}

VEC_INLINE void copy(char *to, const char *from, int64_t bytes)
{
    if (bytes <= KERNI_LINE) {
        copy_little(to, from, bytes);
    } else if (VEC_LANES == 1 || bytes >= LONG_RUN) {
        memcpy(to, from, (size_t)bytes);
    } else {
        vint_store(to, vint_load(from));
        for (int64_t at = kerni_bytes_to_align(to + 1, VEC_BYTES) + 1; at < bytes - VEC_BYTES;
             at += VEC_BYTES)
            vint_store(to + at, vint_pin(vint_load(from + at)));
        vint_store(to + bytes - VEC_BYTES, vint_load(from + bytes - VEC_BYTES));
    }
}

/* Streams the whole lines in `staging` out, and moves the rest to its front. */
VEC_INLINE void drain(char **to, char *staging, int64_t *held)
{
    const int64_t rest = (int64_t)((uintptr_t)(*to + *held) % KERNI_LINE), bytes = *held - rest;
    stream_out(*to, staging, bytes);
    memmove(staging, staging + bytes, KERNI_LINE);
    *to += bytes;
    *held = rest;
}

/* How many runs ahead to prefetch. */
static int64_t lead_for(const kerni_run *runs, int64_t count)
{
    int64_t lead = 0;
    for (int64_t bytes = 0; lead < kerni_min(count, RUNS_AHEAD) && bytes < BYTES_AHEAD; lead++)
        bytes += runs[lead].bytes;
    return lead;
}

KERNI_INLINE void prefetch(kerni_run run)
{
    const int64_t bytes = kerni_min(run.bytes, BYTES_AHEAD / 4);
    vec_prefetch(run.from, 0);
    vec_prefetch_run(run.from, KERNI_LINE, bytes - KERNI_LINE);
    vec_prefetch(run.from, bytes - 1);
}

static void stream_runs(kerni_sink *sink, int64_t count)
{
    const kerni_run *runs = sink->runs;
    char *to = sink->to, *staging = sink->staging;
    int64_t held = sink->held;
    const int64_t lead = lead_for(runs, count);
    for (int64_t i = -lead; i < count; i++) {
        if (i + lead < count)
            prefetch(runs[i + lead]);
        if (i < 0)
            continue;
        kerni_run run = runs[i];
        if (run.bytes > KERNI_LONGEST_STAGED) { /* its whole lines need no staging */
            const int64_t head = kerni_bytes_to_align(to + held, KERNI_LINE),
                          lines = (run.bytes - head) / KERNI_LINE * KERNI_LINE;
            copy_little(staging + held, run.from, head);
            stream_out(to + held + head, run.from + head, lines);
            stream_out(to, staging, held + head);
            to += held + head + lines;
            held = 0;
            run = (kerni_run){run.from + head + lines, run.bytes - head - lines};
        }
        copy(staging + held, run.from, run.bytes);
        held += run.bytes;
        if (held >= KERNI_MOST_HELD)
            drain(&to, staging, &held);
    }
    sink->to = to;
    sink->held = held;
}

void VEC_KERNEL(copy_runs)(kerni_sink *sink, int64_t count, bool are_last)
{
    if (!sink->streams) {
        char *to = sink->to;
        for (int64_t i = 0; i < count; i++) {
            const kerni_run run = sink->runs[i];
            copy(to, run.from, run.bytes);
            to += run.bytes;
        }
        sink->to = to;
        return;
    }
    stream_runs(sink, count);
    if (are_last) {
        stream_out(sink->to, sink->staging, sink->held);
        sink->to += sink->held;
        sink->held = 0;
        vec_finish_streams();
    }
}
