/* The CPU's side of formulas/gradient_check.h. */
#ifndef KERNI_CPU_EMBEDDING_GRADIENT_CHECK_H
#define KERNI_CPU_EMBEDDING_GRADIENT_CHECK_H

#include "cpu/embedding/backward_kernels.h"
#include "jobs/gradient_check.h"

/* For an update whose lookups `shares` threads have collected, and whose gradient they may have staged. */
kern_status kerni_check_batch_gradient(kern_context *ctx, const kerni_collect_work *collected, int32_t shares,
                                       bool is_staged);

/* For an update in which each row of `gradient` belongs to a row of its own. */
kern_status kerni_check_dense_gradient(kern_context *ctx, const kern_rows *gradient,
                                       kerni_gradient_bounds bounds);

#endif
