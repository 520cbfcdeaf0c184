#include "core/arguments.h"
#include "core/log.h"
#include "cpu/layers/drivers.h"

kern_status kern_dense_update(kern_context *ctx, const kern_rows *weights, float *momentum, float *variance,
                              const kern_rows *gradient, const kern_optimizer *optimizer,
                              double learning_rate)
{
    KERNI_LOG(kern_dense_update, ctx, weights, momentum, variance, gradient, optimizer, learning_rate);
    kerni_dense_update_job job = {.table = {.momentum = momentum, .variance = variance}};
    kerni_array rows = {.name = "weights"}, gradients = {.name = "gradient"};
    KERNI_TRY(kerni_plan_step(optimizer, learning_rate, &job.step, &job.max_gradient));
    KERNI_TRY(kerni_read_matrix(weights, true, &job.table.rows, &rows));
    KERNI_TRY(kerni_read_matrix(gradient, false, &job.gradient, &gradients));
    KERNI_TRY(kerni_check_size("gradient", gradient, weights->count, weights->dim));
    const kerni_array arrays[] = {rows,
                                  {"momentum", momentum, kerni_momentum_bytes(job.step.kind, weights)},
                                  {"variance", variance, kerni_variance_bytes(job.step.kind, weights)},
                                  gradients};
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    return weights->count > 0 ? KERNI_KERNEL(ctx, dense_update)(ctx, &job) : KERN_OK;
}
