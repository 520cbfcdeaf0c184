/* The GPU's side of formulas/gradient_check.h. */
#ifndef KERNI_GPU_EMBEDDING_GRADIENT_CHECK_CUH
#define KERNI_GPU_EMBEDDING_GRADIENT_CHECK_CUH

#include "gpu/context.cuh"

extern "C" {
#include "jobs/gradient_check.h"
}

namespace kerni
{

/* Reads an update's whole gradient, and its `weight_count` sample weights unless they are NULL. If the
 * fault record's `first_suspect` stays NOWHERE, every term is good. Without weights, it becomes the first row
 * with a bad one. */
kern_status screen_gradient(context *ctx, const kern_rows &gradient, const float *weights,
                            int64_t weight_count, kerni_gradient_bounds bounds);

} // namespace kerni

#endif
