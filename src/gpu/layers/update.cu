/* The dense update. It hands all the rows of a matrix to the embeddings' optimizer, each as a run of one
 * lookup. */
#include "gpu/embedding/runs.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

struct dense_diagnosis {
    const backward_task &task;

    __device__ kerni_fault operator()(int /* kind */, int64_t row) const
    {
        return kerni_gradient_fault(&task.b.matrix, {row, 0, task.b.matrix.dim}, 1, bounds_of(task), -1, -1);
    }
};

/* Lists a run for each row. It also concludes the check of the gradient, whose first suspect is certainly
 * bad, since there are no sample weights. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    describe_rows_kernel(const __grid_constant__ backward_task task, const __grid_constant__ kern_table table,
                         kern_table *table_on_device)
{
    if (thread_number() == 0) {
        *table_on_device = table;
        *task.counts = {.runs = (int32_t)table.rows.count};
        fault_record *faults = task.b.faults;
        faults->first_bad[ONLY_KIND] = faults->first_suspect;
        settle_update(task, conclude_here(faults, dense_diagnosis{task}, nullptr));
    }
    for (int64_t row = thread_number(); row < table.rows.count; row += thread_count()) {
        task.sorted[row] = {.values = kerni_row(&task.b.matrix, row), .scale = 1, .weight = 1};
        task.runs[row] = {.row = row,
                          .weights = kerni_row(&table.rows, row),
                          .length = 1,
                          .first = (int32_t)row,
                          .dim = (int32_t)kerni_min(table.rows.dim, INT32_MAX)};
    }
}

} // namespace

kern_status dense_update(context *ctx, const kerni_dense_update_job *job)
{
    const int64_t count = job->gradient.count;
    if (count > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED, "weights->rows.count must be under 2^31 on a GPU, not %" PRId64,
                          count);
    kerni_backward_job as_batch = {};
    as_batch.lookup.tables = &job->table;
    as_batch.lookup.table_count = 1;
    as_batch.lookup.bags.index_count = count;
    as_batch.lookup.matrix = job->gradient;
    as_batch.step = &job->step;
    const backward_job update(as_batch);

    backward_task task = {};
    task.b.matrix = job->gradient;
    task.b.faults = ctx->faults;
    const kerni_gradient_bounds bounds =
        kerni_bound_gradients(&job->step, job->max_gradient, 1, job->gradient.dim);
    KERNI_TRY(plan_step(ctx, job->step, bounds, &task));
    task.widest = kerni_round_up(job->gradient.dim, 4);
    kern_table *table;
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take(a, 1, &table);
        take(a, 1, &task.counts);
        take(a, count, &task.sorted);
        take(a, count, &task.runs);
        take_directions(ctx, update, a, &task);
    }));
    task.b.tables = table;
    KERNI_TRY(screen_gradient(ctx, job->gradient, nullptr, 0, bounds));
    KERNI_TRY(launch(ctx, count, describe_rows_kernel, task, job->table, table));
    return update_rows(ctx, task, update);
}

} // namespace kerni
