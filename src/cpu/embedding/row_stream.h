/* Keeps a batch's rows on their way from memory, ahead of the sums and on from one table into the next.
 *
 * Rows are asked for in L2, which can wait for several times as many lines as L1. They are asked for in
 * bursts, between two calls of the summing kernel: a core overlaps only the misses that fit in its window of
 * instructions, and a burst packs them densely. */
#ifndef KERNI_CPU_EMBEDDING_ROW_STREAM_H
#define KERNI_CPU_EMBEDDING_ROW_STREAM_H

#include "cpu/embedding/batch.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/sum.h"

/* A burst of more rows than this could overflow L2. */
enum { KERNI_LONGEST_BURST = 1024 };

/* Whether the stream asks for the whole of a table at once, in place of a feature's `lookups` in it. Such a
 * table takes at most a quarter of L2, and the feature has four lookups for each of its rows. */
static inline bool kerni_prefetches_whole_table(const kern_table *table, int64_t lookups)
{
    return 4 * table->rows.count <= lookups &&
           table->rows.count * table->rows.stride_bytes <= KERNI_NEAR_BYTES / 4;
}

typedef struct kerni_row_stream {
    const kerni_lookup_job *job;
    int64_t feature;   /* the last feature that the stream has entered */
    int64_t next;      /* the first position that the stream has not passed */
    int64_t lookups;   /* that the stream has in this feature */
    int64_t end;       /* of this feature's positions */
    int64_t final_end; /* of all the positions that the stream is for */
    bool is_short;     /* whether the stream has at most KERNI_FEW_ROWS positions */
} kerni_row_stream;

/* Starts a stream over `positions`, the first of which lies in `feature`. */
kerni_row_stream kerni_open_row_stream(const kerni_lookup_job *job, int64_t feature, kerni_span positions);

/* Asks for the rows before the position `until`. A caller may first move `next` on within its feature. */
void kerni_advance_row_stream(kerni_row_stream *stream, int64_t until);

/* Asks for the rows at some positions, whose indices need not have been checked. */
void kerni_prefetch_rows(const kern_rows *rows, kern_dtype index_type, const void *indices,
                         kerni_span positions);

/* The same in L1, for a stream or a call of at most KERNI_FEW_ROWS lookups. So few requests to L2 at times
 * have no effect on a Zen 4, and the call then takes four times as long. */
enum { KERNI_FEW_ROWS = 64 };
void kerni_prefetch_few_rows(const kern_rows *rows, kern_dtype index_type, const void *indices,
                             kerni_span positions);

#endif
