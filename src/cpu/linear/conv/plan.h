/* How a convolution is cut up and multiplied. */
#ifndef KERNI_CPU_LINEAR_CONV_PLAN_H
#define KERNI_CPU_LINEAR_CONV_PLAN_H

#include "cpu/linear/conv/kernels.h"
#include "cpu/linear/conv/parts.h"
#include "cpu/linear/tiles.h"

/* Strides are in bytes. One that is 0 means that the call has no use for its array. */
typedef struct kerni_conv_plan {
    kerni_conv_job job; /* with the windows of kerni_with_long_lines() */
    const kerni_microkernel *microkernel;
    kerni_output_stage output;
    bool stages_floats; /* whether every tile takes write_floats() to reach dst */

    /* A round is the samples that the threads work on together. Samples of f32 are read twice, so a round of
     * them fits the cache. */
    int64_t round_samples;
    int32_t shares;
    bool splits_rows;    /* whether the shares split the rows, or else the strips */
    int64_t strip_grain; /* the shares' strips meet at multiples of this */
    int64_t block_rows;
    int64_t strip_outputs, strips, panel_strips;

    int64_t patch_stride;           /* of gathered patches */
    int64_t packed_stride;          /* of patches that the activation packer has converted */
    int64_t derived_strip_bytes;    /* of the strips that parts.h describes */
    int64_t rearranged_strip_bytes; /* of a panel as the microkernel reads it */
    int64_t staged_stride;          /* of a tile's results, or of its residual */
} kerni_conv_plan;

void kerni_plan_conv(const kern_context *ctx, const kerni_conv_job *given, kerni_conv_plan *plan);

#endif
