/* The backward's state. A lookup's key is its row among those of all tables, so sorting makes a run for each
 * row. The threads that update a row sum a short run themselves. A longer one is cut into the CPU's pieces,
 * each of which a block sums first; they then add those up in order. */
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
    int32_t first; /* of its sources in `sorted` if it is short, and otherwise of its pieces */
    int32_t dim;   /* the table's, or INT32_MAX if that is more: it spares a load that the others wait for */
};

struct alignas(16) piece {
    int64_t dim;
    int32_t start, length;
};

struct run_counts {
    int32_t runs, pieces;
    /* These two are from settle_update(). */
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
    int64_t widest;    /* of the features, in whole quads */
    float *piece_sums; /* `widest` for each piece */
    float *directions; /* `widest` for each row that is updated at once, if a row takes several passes */
};

DEVICE bool is_held_back(const backward_task &task) { return task.counts->is_held_back; }

DEVICE kerni_gradient_bounds bounds_of(const backward_task &task)
{
    return {task.max_gradient, task.term_limit};
}

/* For the thread that concludes an update's checks. A graph repeats its step number, so each replay gets
 * other noise from a count on the device. */
DEVICE void settle_update(const backward_task &task, bool has_bad_data)
{
    task.counts->is_held_back = has_bad_data;
    task.counts->noise_offset = task.is_captured ? kerni_random(task.b.faults->replayed_updates++, 0) : 0;
}

/* Fills in what an update adds to a task, or refuses one that a graph could not replay. */
kern_status plan_step(context *ctx, const kerni_step &step, kerni_gradient_bounds bounds,
                      backward_task *task);

/* Each run that is not short has one piece that may not be full. */
inline int64_t most_pieces(int64_t lookups)
{
    return lookups / (LONGEST_SHORT_RUN + 1) + lookups / KERNI_PIECE;
}

/* Whether whole quads of the gradient can be loaded at multiples of their size. */
bool has_aligned_gradient(const kerni_lookup_job &job);

kern_status sum_pieces(context *ctx, const backward_task &task, const kerni_lookup_job &job);

/* For a task whose `widest` is set. */
void take_directions(const context *ctx, const kerni_backward_job &job, kerni_arena *a, backward_task *task);

kern_status update_rows(context *ctx, const backward_task &task, const kerni_backward_job &job);

kern_status store_row_gradients(context *ctx, const backward_task &task, const kerni_backward_job &job);

} // namespace kerni

#endif
