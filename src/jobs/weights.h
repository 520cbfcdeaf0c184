/* What packed weights hold. cpu/linear/kernels.h gives the layout.
 *
 * The outputs are cut into strips of `lanes`, and the inputs into k-groups of `k_group_size`. The
 * activations of a k-group take 4 bytes: an f32, two i16 or four bytes. */
#ifndef KERNI_JOBS_WEIGHTS_H
#define KERNI_JOBS_WEIGHTS_H

#include "kern/linear.h"
#include "runtime/base.h"

/* The layout that the microkernel for these weights reads. */
typedef struct kerni_linear_tier {
    int lanes, k_group_size;
    bool converts_freely; /* whether widening f16 in a tile does not slow the multiply-adds */
} kerni_linear_tier;

/* One allocation. The arrays for each output are padded to whole strips, and are there only for I8. */
struct kern_weights {
    kern_dtype type;
    int64_t outputs, inputs, bytes;
    kerni_linear_tier tier;
    int64_t k_groups, strip_bytes;
    char *strips;
    float *scales;
    int32_t *zero_points;
    int32_t *sums; /* for each output, the sum of (code - zero point) over its weights */
    bool has_scales, has_zero_points, is_per_output;
};

#endif
