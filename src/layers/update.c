/* One optimizer step on a dense matrix of weights. */
#include "cpu/layers/drivers.h"
#include "entry/arguments.h"
#include "entry/optimizer.h"
#include "profile/logged_call.h"

kern_status kern_dense_update(kern_context *ctx, const kern_table *weights, const kern_rows *gradient,
                              const kern_optimizer *optimizer, double learning_rate)
{
    KERNI_LOG(kern_dense_update, ctx, weights, gradient, optimizer, learning_rate);
    KERNI_REQUIRE(weights, "weights must not be NULL");
    kerni_dense_update_job job;
    const kern_rows *rows = &job.table.rows;
    enum { WEIGHTS, STATE, GRADIENT = STATE + 2 }; /* an optimizer's state has up to two arrays */
    kerni_array arrays[] = {[WEIGHTS] = {.name = "weights->rows"}, [GRADIENT] = {.name = "gradient"}};
    KERNI_TRY(kerni_read_sized("weights", weights, &job.table, sizeof job.table));
    KERNI_REQUIRE_UNSET("weights", job.table.reserved);
    KERNI_REQUIRE(job.table.remap_count == 0 && !job.table.cache,
                  "weights must have no remapping and no cache");
    KERNI_TRY(kerni_plan_step(optimizer, learning_rate, &job.step, &job.max_gradient));
    KERNI_TRY_AS(kerni_check_matrix(&job.table.rows, true, &arrays[WEIGHTS]), "weights->rows.");
    KERNI_TRY_AS(kerni_check_state(job.step.kind, &job.table, &arrays[STATE]), "weights->");
    KERNI_TRY(kerni_read_matrix(gradient, false, &job.gradient, &arrays[GRADIENT]));
    KERNI_TRY(kerni_check_size("gradient", gradient, rows->count, rows->dim));
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    return rows->count > 0 ? KERNI_KERNEL(ctx, dense_update)(ctx, &job) : KERN_OK;
}
