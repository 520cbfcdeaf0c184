/* What the backward's kernels share.
 *
 * A lookup's key is its row among those of all tables, so sorting makes a run for each
 * row. The threads that update a row sum a short run themselves. A longer run is cut into pieces of
 * KERNI_PIECE lookups, as on the CPU. A block sums each piece first, and the row's threads then add the
 * pieces' sums in order. */
#ifndef KERNI_GPU_EMBEDDING_RUNS_CUH
#define KERNI_GPU_EMBEDDING_RUNS_CUH

#include "gpu/embedding/batch.cuh"
#include "gpu/embedding/gradient_check.cuh"
#include "gpu/embedding/lookup_sort.cuh"
#include "gpu/formulas.cuh"

namespace kerni
{

constexpr int LONGEST_SHORT_RUN = 32;

/* A lookup's gradient is weight * (scale * clamp(values)). */
struct alignas(16) source {
    const char *values;
    float scale, weight;
};

struct alignas(16) row_run {
    int64_t row;
    char *weights; /* in its table, or in a cache */
    int32_t table;
    int32_t length;
    int32_t first; /* a short run's first source in `sorted`, or a long run's first piece */
    int32_t dim;   /* the table's, capped at INT32_MAX: a copy here shortens the chain of loads */
};

struct alignas(16) piece {
    int64_t dim;
    int32_t start, length; /* of its sources in `sorted` */
};

struct run_counts {
    int32_t runs, pieces;

    /* Set by settle_update(). An update that is held back, for its bad data, changes nothing. */
    bool is_held_back;
    uint64_t noise_offset;
};

struct backward_task {
    batch b; /* its extras are the key of each table's first row, and then the key of no row */
    float max_gradient;
    float term_limit; /* of an update: see kerni_gradient_bounds */
    bool updates, is_captured;
    lookup_sort sort;
    source *by_position, *sorted;
    row_run *runs; /* in the order of their keys only if the caller gets their gradients */
    piece *pieces;
    run_counts *counts;
    int64_t widest;    /* the most columns of any feature, rounded up to whole quads */
    float *piece_sums; /* `widest` for each piece */
    float *directions; /* `widest` for each row that is updated at once, if a row takes several passes */
};

DEVICE bool is_held_back(const backward_task &task) { return task.counts->is_held_back; }

DEVICE kerni_gradient_bounds bounds_of(const backward_task &task)
{
    return {task.max_gradient, task.term_limit};
}

/* Decides whether an update goes ahead, and with what noise. The thread that concludes the checks calls it. A
 * graph repeats its step number, so each replay gets new noise from a count on the device. */
DEVICE void settle_update(const backward_task &task, bool has_bad_data)
{
    task.counts->is_held_back = has_bad_data;
    task.counts->noise_offset = task.is_captured ? kerni_random(task.b.faults->replayed_updates++, 0) : 0;
}

/* Fills in what an update adds to a task, or refuses an update that a graph could not replay. */
kern_status plan_step(context *ctx, const kerni_step &step, kerni_gradient_bounds bounds,
                      backward_task *task);

/* Bounds the number of pieces: each long run has full pieces, and at most one that is not full. */
inline int64_t most_pieces(int64_t lookups)
{
    return lookups / (LONGEST_SHORT_RUN + 1) + lookups / KERNI_PIECE;
}

/* A job, with what the host needs in order to choose its kernels. */
struct backward_job : kerni_backward_job {
    kerni_table_summary tables;
    bool has_aligned_gradient; /* whether its whole quads can be loaded at multiples of their size */

    explicit backward_job(const kerni_backward_job &job);
};

kern_status sum_pieces(context *ctx, const backward_task &task, const backward_job &job);

/* Takes the task's `directions`. Its `widest` must be set. */
void take_directions(const context *ctx, const backward_job &job, kerni_arena *a, backward_task *task);

kern_status update_rows(context *ctx, const backward_task &task, const backward_job &job);

kern_status store_row_gradients(context *ctx, const backward_task &task, const backward_job &job);

} // namespace kerni

#endif
