/** @file
 *  The packed weights of a linear layer, which kern_linear() applies on the CPU. A CUDA context gets
 *  KERN_UNSUPPORTED.
 */
#ifndef KERN_WEIGHTS_H
#define KERN_WEIGHTS_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A copy of a layer's weights, in the order that this process's kernels read. Any number of threads and CPU
 *  contexts may use it at once. To store a layer, store what it was packed from. */
typedef struct kern_weights kern_weights;

typedef enum kern_weights_layout {
    KERN_LAYOUT_ROW_PER_OUTPUT = 0, /**< `outputs` x `inputs`, as in torch.nn.Linear. */
    KERN_LAYOUT_ROW_PER_INPUT = 1   /**< `inputs` x `outputs`: the B of A * B. */
} kern_weights_layout;

/** What the codes of a matrix stand for: (code - zero point) * scale. Each array has an entry for each row of
 *  activations, or for each output of a layer. If it is NULL, the scalar of the same name stands in. Like
 *  kern_qparams, it never grows. */
typedef struct kern_scaling {
    float scale;        /**< As in kern_qparams. It may be 0 beside `scales`, or for I32 output. */
    int32_t zero_point; /**< A code of the matrix's type. */
    const float *scales;
    const int32_t *zero_points;
} kern_scaling;

typedef struct kern_weights_options {
    size_t size;
    kern_weights_layout layout;
    /** The float type that float weights are rounded to. 0 keeps their type. One that overflows it is
     *  KERN_OUT_OF_RANGE. */
    kern_dtype packed_type;
    kern_scaling scaling; /**< Of I8 weights. A bad entry of its arrays is KERN_OUT_OF_RANGE. */
} kern_weights_options;

/** Packs weights of I8 or of a float type. I8 weights have at most 32768 `inputs`, so that no sum can wrap.
 *
 *  @param outputs, inputs At least 1 each.
 *  @param stride  Elements from one row of `src` to the next, or 0 for dense.
 *  @param options NULL for the defaults.
 *  @param weights Receives the weights; untouched on failure.
 */
KERN_API kern_status kern_weights_pack(kern_context *ctx, kern_dtype type, const void *src, int64_t outputs,
                                       int64_t inputs, int64_t stride, const kern_weights_options *options,
                                       kern_weights **weights);

/** Frees weights, with any context that has the allocator of the one that packed them. NULL is ignored. */
KERN_API void kern_weights_destroy(kern_context *ctx, kern_weights *weights);

typedef struct kern_weights_info {
    size_t size;
    int64_t outputs, inputs;
    int64_t bytes; /**< Of memory. */
    kern_dtype packed_type;
    int32_t reserved;
} kern_weights_info;

/** Fills in `info`, whose `size` the caller sets. */
KERN_API kern_status kern_weights_describe(const kern_weights *weights, kern_weights_info *info);

#ifdef __cplusplus
}
#endif

#endif
