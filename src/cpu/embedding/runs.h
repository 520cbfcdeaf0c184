/* The backward's state. Sorted by row, a table's lookups form runs, one for each row. A run of more than
 * KERNI_PIECE lookups is long: any thread may sum any of its pieces, and a last pass adds those up. */
#ifndef KERNI_CPU_EMBEDDING_RUNS_H
#define KERNI_CPU_EMBEDDING_RUNS_H

#include "cpu/embedding/backward_kernels.h"
#include "cpu/sort.h"

/* A table's lookups. */
typedef struct kerni_runs {
    uint64_t *words; /* see kerni_collect_work */
    int64_t count;   /* once they are sorted, it leaves out the lookups that name no row */
    uint64_t row_mask;
    bool is_sorted;
    int64_t bags;
    const char *gradients; /* of each bag, in f32 */
    int64_t gradient_stride_bytes;
    bool cold_gradients; /* whether the gradients are spread too widely to stay near the core */
    float *pieces;       /* room for the sums of the long runs' pieces: see kerni_piece_slots() */
} kerni_runs;

/* Each stretch of KERNI_PIECE sorted lookups gets two slots: at most one run's first piece starts in it, and
 * at most one later piece. */
static inline int64_t kerni_piece_slots(int64_t lookups)
{
    return lookups > KERNI_PIECE ? 2 * kerni_divide_up(lookups, KERNI_PIECE) : 0;
}

/* A task: the runs and pieces that start among some of a table's sorted lookups. */
typedef struct kerni_chunk {
    int64_t table, begin, end;
    int64_t entry; /* the place of its first run among the row gradients; before that, its number of runs */
} kerni_chunk;

enum { KERNI_CHUNK = 4 * KERNI_PIECE };

typedef struct kerni_backward_work {
    kerni_collect_work collect;
    int32_t shares;

    kerni_runs *tables;
    uint64_t *spare_words;          /* as many as there are indices */
    kerni_sort_counts *sort_counts; /* for each share */
    kerni_chunk *chunks;
    kerni_chunk *long_runs; /* each spans one whole run */
    _Atomic int64_t long_run_count;
    float *groups; /* for each share, two buffers for a group of rows: their sums, and their directions */
    int64_t group_size; /* of each buffer */
} kerni_backward_work;

/* The first of the lookups in `within` whose row is at least `row`, or the end of `within`. */
int64_t kerni_find_row(const kerni_runs *runs, kerni_span within, uint64_t row);

/* These tasks take a kerni_backward_work, and the number of a chunk or of a long run. */
kerni_uneven_task kerni_count_runs; /* of a chunk, into its `entry` */
kerni_uneven_task kerni_apply_chunk;
kerni_uneven_task kerni_apply_long_run;

#endif
