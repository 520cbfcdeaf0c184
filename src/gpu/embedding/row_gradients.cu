/* The end of a backward that changes no table: it hands each row's gradient to the caller. */
#include "gpu/embedding/gradients.cuh"

namespace kerni
{
namespace
{

/* The runs are in the order of their keys, so run i is entry i of the caller's list. */
template <bool ALIGNED, int QUADS>
__global__ void LAUNCH_BOUNDS(BLOCK, 3)
    store_gradients_kernel(const __grid_constant__ backward_task task,
                           const __grid_constant__ kern_row_gradients found)
{
    const int64_t runs = task.counts->runs;
    for (int64_t t = thread_number(); t <= task.b.table_count; t += thread_count())
        found.offsets[t] = last_at_most(runs + 1, t - 1, [&](int64_t i) { return task.runs[i - 1].table; });
    if (thread_number() == 0 && runs > found.values.count)
        post_fault(task.b.faults, kerni_room_fault(found.values.count, runs));
    const group g(ROW_LANES);
    for (int64_t entry = g.number(); entry < kerni_min(runs, found.values.count); entry += g.count()) {
        const started_run r = start_run(task, entry);
        if (g.lane == 0)
            found.rows[entry] = r.row;
        for (int64_t column = 4 * g.lane; column < found.values.dim; column += QUADS * QUAD_STRIDE) {
            const lane_quads<QUADS> own(column, task.b.tables[r.table].rows.dim),
                room(column, found.values.dim);
            quad x[QUADS];
            sum_run<ALIGNED>(task, r, own, x);
            UNROLL
            for (int q = 0; q < QUADS; q++) {
                UNROLL
                for (int i = 0; i < 4; i++)
                    x[q].at[i] = i < own.count(q) ? x[q].at[i] : 0;
                if (room.has(q))
                    store_floats(KERN_F32, kerni_row(&found.values, entry), room.start(q), x[q],
                                 room.count(q));
            }
        }
    }
}

} // namespace

kern_status store_row_gradients(context *ctx, const backward_task &task, const backward_job &job)
{
    return launch(ctx, kerni_max(job.lookup.bags.index_count * ROW_LANES, BLOCK),
                  job.has_aligned_gradient ? store_gradients_kernel<true, 4>
                                           : store_gradients_kernel<false, 1>,
                  task, *job.row_gradients);
}

} // namespace kerni
