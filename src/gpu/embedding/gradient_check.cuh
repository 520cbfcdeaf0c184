/* The GPU's side of jobs/gradient_check.h. */
#ifndef KERNI_GPU_EMBEDDING_GRADIENT_CHECK_CUH
#define KERNI_GPU_EMBEDDING_GRADIENT_CHECK_CUH

#include "gpu/context.cuh"

extern "C" {
#include "jobs/gradient_check.h"
}

namespace kerni
{

/* Reads an update's whole gradient, and its `weight_count` sample weights unless they are NULL. If every term
 * is certainly good, the fault record's `first_suspect` stays NOWHERE. Without weights the test is exact, and
 * `first_suspect` becomes the first row with a bad term. */
kern_status screen_gradient(context *ctx, const kern_rows &gradient, const float *weights,
                            int64_t weight_count, kerni_gradient_bounds bounds);

} // namespace kerni

#endif
