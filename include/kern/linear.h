/** @file
 *  Linear layers for serving on the CPU: weights are packed once, and each call multiplies, adds the bias and
 *  applies the activation. A CUDA context gets KERN_UNSUPPORTED. docs/linear.md has the formulas.
 */
#ifndef KERN_LINEAR_H
#define KERN_LINEAR_H

#include "layers.h"
#include "quantize.h"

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

/** Fields that a call's types give no use must be 0. */
typedef struct kern_linear_options {
    size_t size;
    const float *bias;           /**< One for each output, or NULL. I32 output takes none. */
    const int32_t *integer_bias; /**< The same for codes in `src`, added to their integer sums, wrapping. */
    kern_scaling src_scaling;    /**< For codes in `src`. A bad entry of its arrays is KERN_OUT_OF_RANGE. */
    const kern_qparams *dst_qparams; /**< For U8 or I8 output, which needs it, with the default rounding. */
    kern_activation activation;
    int32_t reserved; /**< 0 */
} kern_linear_options;

/** Applies a layer to `rows` rows of its `inputs`, and gives as many of its `outputs`. A row's result does
 *  not depend on the others.
 *
 *  - Codes times I8 weights are summed exactly. `dst_type` is F32, U8 or I8; or I32, for those sums less the
 *    zero points' share.
 *  - F32 times I8 weights first quantizes each row to U8 by its own range, as kern_quantize_dynamic() does by
 *    default. A row that holds an infinity or a NaN gives NaNs. `dst_type` is F32, U8 or I8.
 *  - F32 times float weights is summed in f32, by fma in the order of the inputs. `dst_type` is F32, U8 or
 *    I8.
 *
 *  Codes in `dst` saturate, and a NaN gives the highest. `dst` must lie wholly before or after `src`.
 *
 *  @param src_type F32, U8 or I8.
 *  @param options  NULL for the defaults.
 */
KERN_API kern_status kern_linear(kern_context *ctx, const kern_weights *weights, int64_t rows,
                                 kern_dtype src_type, const void *src, int64_t src_stride,
                                 kern_dtype dst_type, void *dst, int64_t dst_stride,
                                 const kern_linear_options *options);

#ifdef __cplusplus
}
#endif

#endif
