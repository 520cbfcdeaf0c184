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

/** A small handle on a layer's weights in their stored form: bytes that are the same on every CPU, hold no
 *  pointers, and are multiplied as they lie. docs/linear.md gives the format. Any number of threads and CPU
 *  contexts may use a handle at once. */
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
    kern_scaling scaling; /**< Of codes. A bad entry of its arrays is KERN_OUT_OF_RANGE. */
    /** Where to put the stored form, which the handle then borrows as in kern_weights_open(). With NULL, the
     *  handle owns a form that kern allocates. After KERN_OUT_OF_RANGE, the memory may hold no valid form. */
    void *memory;
    int64_t memory_bytes; /**< At least kern_weights_size(), or 0 without `memory`. */
    /** 0; or 4 or 8, to quantize float weights to so many bits, in the groups of weight_groups.h. Each
     *  weight must then be finite and below 2^100, or the call is KERN_OUT_OF_RANGE. The next two fields need
     *  `bits`. */
    int32_t bits;
    int32_t group_size;   /**< A multiple of 32, at most 256. 0 means 32. */
    int32_t is_symmetric; /**< 1 leaves out the zero points, which costs some accuracy. */
    int32_t reserved;     /**< 0 */
} kern_weights_options;

/** Gives the bytes of the stored form that kern_weights_pack() makes from these arguments, a multiple of 64.
 *  Of the options, only `packed_type` and those for groups count. */
KERN_API kern_status kern_weights_size(kern_dtype type, int64_t outputs, int64_t inputs,
                                       const kern_weights_options *options, int64_t *bytes);

/** Packs weights of I8, U8 or a float type. Codes have at most 32768 `inputs`, so that no sum can wrap. U8
 *  weights serve wherever I8 weights do. The same weights and scaling always give the same bytes.
 *  The result holds a copy of what it needs, so `src` and the arrays of `scaling` may then be freed.
 *
 *  @param outputs, inputs At least 1 each. Weights in groups have under 2^31 inputs.
 *  @param stride  Elements from one row of `src` to the next, or 0 for dense.
 *  @param options NULL for the defaults.
 *  @param weights Receives the weights; untouched on failure.
 */
KERN_API kern_status kern_weights_pack(kern_context *ctx, kern_dtype type, const void *src, int64_t outputs,
                                       int64_t inputs, int64_t stride, const kern_weights_options *options,
                                       kern_weights **weights);

typedef enum kern_weights_check {
    /** Reads every byte, and checks the checksum, the scales and the zero points. */
    KERN_CHECK_ALL = 0,
    /** Checks only the header and the sizes, in constant time, and stays out of the context's log. Damage to
     *  the rest then gives wrong results, but never an access outside the bytes. */
    KERN_CHECK_HEADER = 1
} kern_weights_check;

typedef struct kern_weights_open_options {
    size_t size;
    kern_weights_check check;
    int32_t reserved; /**< 0 */
} kern_weights_open_options;

/** Makes a handle on a stored form, without copying it. kern never writes the bytes, so they may be a file
 *  that is mapped read-only. They must outlive the handle, and not change while it is in use.
 *
 *  Bytes that are damaged, cut short or no stored form are KERN_INVALID_ARGUMENT. A version or a form that
 *  only a later kern knows is KERN_UNSUPPORTED.
 *
 *  @param data    Any address. Products are fastest at a multiple of 64.
 *  @param bytes   How many may be read. Those after the form are ignored, and kern_weights_describe() tells
 *                 where it ends.
 *  @param options NULL for the defaults.
 *  @param weights Receives the handle; untouched on failure.
 */
KERN_API kern_status kern_weights_open(kern_context *ctx, const void *data, int64_t bytes,
                                       const kern_weights_open_options *options, kern_weights **weights);

/** Reads back `count` outputs from `first` on, each as a row of `inputs` weights.
 *
 *  @param type   The `packed_type` of codes, to get them as they were given. Or a float type, to get the
 *                values: (code - zero point) * scale in f32, then rounded. A finite value that overflows the
 *                type is KERN_OUT_OF_RANGE.
 *  @param dst    NULL to get only the scales or zero points.
 *  @param stride Elements from one row of `dst` to the next, or 0 for dense.
 *  @param scales, zero_points Each is NULL, or receives a dense row for each of those outputs, with an entry
 *                for each group, or one if there are no groups. Float weights have neither. Only in
 *                groups can a zero point have a fraction.
 */
KERN_API kern_status kern_weights_unpack(kern_context *ctx, const kern_weights *weights, int64_t first,
                                         int64_t count, kern_dtype type, void *dst, int64_t stride,
                                         float *scales, float *zero_points);

/** Frees a handle, and its stored form unless that is borrowed. Any context will do that has the allocator of
 *  the one that made the handle. NULL is ignored. */
KERN_API void kern_weights_destroy(kern_context *ctx, kern_weights *weights);

typedef struct kern_weights_info {
    size_t size;
    int64_t outputs, inputs;
    int64_t bytes; /**< Of the stored form. */
    kern_dtype packed_type;
    int32_t reserved;
    const void *data;      /**< The stored form. To save the weights, write its `bytes`. */
    int64_t group_size;    /**< The inputs that share a scale, or 0 unless the weights are in groups. */
    int32_t bits;          /**< Of a weight. */
    kern_dtype scale_type; /**< 0 if there are no scales. */
} kern_weights_info;

/** Fills in `info`, whose `size` the caller sets. */
KERN_API kern_status kern_weights_describe(const kern_weights *weights, kern_weights_info *info);

#ifdef __cplusplus
}
#endif

#endif
