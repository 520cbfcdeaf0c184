/** @file
 *  Min/max, affine quantization, and conversion between float types. small_floats.h quantizes to FP8.
 *
 *  A code q stands for the value (q - zero_point) * scale. Arithmetic is in f32: f16 and bf16 are widened
 *  first, and rounded once at the end.
 *
 *  A call named `_channels` sees a dense tensor as [outer, channels, inner], and treats each channel on its
 *  own. For an axis of any tensor, `outer` is the product of the sizes before it and `inner` of those after.
 *  So a matrix is (1, rows, cols) per row and (rows, cols, 1) per column, and one channel means per tensor.
 */
#ifndef KERN_QUANTIZE_H
#define KERN_QUANTIZE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Ranges ---- */

/** Finds the smallest and the largest of `n` values of a float type in one pass.
 *
 *  Any NaN makes both results NaN, and -0 counts as less than +0. With `n` = 0 the results are +inf and
 *  -inf, so that partial results can be merged.
 */
KERN_API kern_status kern_min_max(kern_context *ctx, kern_dtype type, const void *x, int64_t n, float *min,
                                  float *max);

/** kern_min_max() of each channel. `min` and `max` have `channels` entries. */
KERN_API kern_status kern_min_max_channels(kern_context *ctx, kern_dtype type, const void *x, int64_t outer,
                                           int64_t channels, int64_t inner, float *min, float *max);

/* ---- Parameters ---- */

/** How x becomes a code, with r = 1 / scale in f32, z the zero point, and ties rounded to even. The rules
 *  disagree on a few values in a million. */
typedef enum kern_rounding {
    KERN_ROUND_THEN_ADD = 0,   /**< round(x * r) + z: FBGEMM, PyTorch 2.10, PyTorch's fake quantization */
    KERN_FMA_THEN_ROUND = 1,   /**< round(fma(x, r, z)): FBGEMM's LEGACY, PyTorch 2.13 per tensor */
    KERN_ADD_THEN_ROUND = 2,   /**< round(x * r + z): PyTorch 2.13 per channel */
    KERN_DIVIDE_THEN_ROUND = 3 /**< round(x / scale) + z: ONNX */
} kern_rounding;

typedef struct kern_qparams {
    float scale;        /**< Positive and finite, with a finite reciprocal. */
    int32_t zero_point; /**< In [qmin, qmax]. */
    int32_t qmin, qmax; /**< The codes in use. Both 0: the whole range of the type. */
    kern_rounding rounding;
} kern_qparams;

/** kern_qparams with a scale and a zero point for each channel. A bad entry is KERN_OUT_OF_RANGE; the CPU
 *  finds it before it writes anything. Neither struct ever grows. */
typedef struct kern_channel_qparams {
    const float *scales;
    const int32_t *zero_points; /**< NULL: all 0. */
    int32_t qmin, qmax;
    kern_rounding rounding;
} kern_channel_qparams;

/** Whose arithmetic turns a range into parameters. Their affine scales differ in the last bit at times. */
typedef enum kern_choose_method {
    KERN_CHOOSE_DEFAULT = 0,  /**< The observers' for a kern_observer, and otherwise FBGEMM's */
    KERN_CHOOSE_FBGEMM = 1,   /**< ChooseQuantizationParams, as in PyTorch's dynamic quantization */
    KERN_CHOOSE_OBSERVER = 2, /**< PyTorch's observers */
    /** ONNX's DynamicQuantizeLinear: the observers' without their least scale. An empty range gets 1. */
    KERN_CHOOSE_ONNX = 3
} kern_choose_method;

typedef enum kern_scheme {
    KERN_AFFINE = 0, /**< The codes span [min, max]. */
    /** Zero lies in the middle of the codes. FBGEMM's method does so only if min < 0 < max. The observers'
     *  always does, and gives signed types a zero point of 0. */
    KERN_SYMMETRIC = 1
} kern_scheme;

typedef enum kern_scale_form {
    KERN_SCALE_ANY = 0,
    KERN_SCALE_POWER_OF_TWO = 1 /**< Rounded up, before the method's least scale applies. */
} kern_scale_form;

typedef struct kern_choose_options {
    size_t size;
    kern_choose_method method;
    kern_scheme scheme;
    kern_scale_form scale_form;
    /** As in kern_qparams. PyTorch's reduced range is [0, 127] for u8 and [-64, 63] for i8. For i32 the most
     *  is [-2^24, 2^24 - 1], and that is the default: f32 cannot add a larger zero point exactly. */
    int32_t qmin, qmax;
    kern_rounding rounding; /**< For quantizing with the result; it does not affect the choice. */
} kern_choose_options;

/** Chooses parameters that cover [min, max], widened to hold 0, with codes of `code_type`. Runs on the host.
 *
 *  The range must be finite, or be what kern_min_max() gives for no values.
 *
 *  @param options NULL for the defaults.
 */
KERN_API kern_status kern_choose_qparams(float min, float max, kern_dtype code_type,
                                         const kern_choose_options *options, kern_qparams *params);

/** kern_choose_qparams() for each channel. All four arrays have `channels` entries. */
KERN_API kern_status kern_choose_qparams_channels(kern_context *ctx, const float *min, const float *max,
                                                  int64_t channels, kern_dtype code_type,
                                                  const kern_choose_options *options, float *scales,
                                                  int32_t *zero_points);

/* ---- Quantizing ---- */

/** Turns `n` values of a float type into codes.
 *
 *  Codes saturate at qmin and qmax, and NaN gives qmax. For i32 the zero point is added in f32, as in
 *  FBGEMM, so codes beyond 2^24 are rounded.
 */
KERN_API kern_status kern_quantize(kern_context *ctx, kern_dtype src_type, const void *src,
                                   kern_dtype dst_type, void *dst, int64_t n, const kern_qparams *params);

KERN_API kern_status kern_quantize_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                            kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                            int64_t inner, const kern_channel_qparams *params);

/** Turns `n` codes into a float type: f32(q - zero_point) * scale. The subtraction never wraps. */
KERN_API kern_status kern_dequantize(kern_context *ctx, kern_dtype src_type, const void *src,
                                     kern_dtype dst_type, void *dst, int64_t n, const kern_qparams *params);

KERN_API kern_status kern_dequantize_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                              kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                              int64_t inner, const kern_channel_qparams *params);

/** kern_quantize() with parameters for each block, as ONNX's `block_size` asks for.
 *
 *  The tensor is [outer, length, inner], and its middle axis is cut into blocks of `block_size`, the last of
 *  which may be shorter. The arrays of `params` are [outer, blocks, inner]. It is quickest if `inner` is
 *  1 and all blocks are whole, or else if a block times `inner` is thousands of values.
 */
KERN_API kern_status kern_quantize_blocks(kern_context *ctx, kern_dtype src_type, const void *src,
                                          kern_dtype dst_type, void *dst, int64_t outer, int64_t length,
                                          int64_t inner, int64_t block_size,
                                          const kern_channel_qparams *params);

/** kern_dequantize() with parameters for each block, as in kern_quantize_blocks(). */
KERN_API kern_status kern_dequantize_blocks(kern_context *ctx, kern_dtype src_type, const void *src,
                                            kern_dtype dst_type, void *dst, int64_t outer, int64_t length,
                                            int64_t inner, int64_t block_size,
                                            const kern_channel_qparams *params);

/** Finds the range of `src`, chooses parameters for it, and quantizes with them.
 *
 *  An infinity or a NaN in `src` is KERN_OUT_OF_RANGE, and the message gives the first one's position.
 *
 *  @param options           NULL for the defaults.
 *  @param scale, zero_point Receive the choice.
 */
KERN_API kern_status kern_quantize_dynamic(kern_context *ctx, kern_dtype src_type, const void *src,
                                           kern_dtype dst_type, void *dst, int64_t n,
                                           const kern_choose_options *options, float *scale,
                                           int32_t *zero_point);

/** kern_quantize_dynamic() of each channel. Per row, with `outer` = 1, it quantizes rows while they are
 *  still in the cache, unless they are very few or very short. */
KERN_API kern_status kern_quantize_dynamic_channels(kern_context *ctx, kern_dtype src_type, const void *src,
                                                    kern_dtype dst_type, void *dst, int64_t outer,
                                                    int64_t channels, int64_t inner,
                                                    const kern_choose_options *options, float *scales,
                                                    int32_t *zero_points);

/* ---- Training with quantization ---- */

/** Gives what kern_quantize() to `code_type` and kern_dequantize() back to `type` would, in one pass. */
KERN_API kern_status kern_fake_quantize(kern_context *ctx, kern_dtype type, const void *src, void *dst,
                                        int64_t n, kern_dtype code_type, const kern_qparams *params);

KERN_API kern_status kern_fake_quantize_channels(kern_context *ctx, kern_dtype type, const void *src,
                                                 void *dst, int64_t outer, int64_t channels, int64_t inner,
                                                 kern_dtype code_type, const kern_channel_qparams *params);

/** The straight-through gradient of kern_fake_quantize(): `src_grad` is `dst_grad` where the code of `src`
 *  lay in [qmin, qmax] before it saturated, and 0 elsewhere and at NaN. All three arrays are of `type`. */
KERN_API kern_status kern_fake_quantize_backward(kern_context *ctx, kern_dtype type, const void *src,
                                                 const void *dst_grad, void *src_grad, int64_t n,
                                                 kern_dtype code_type, const kern_qparams *params);

KERN_API kern_status kern_fake_quantize_backward_channels(kern_context *ctx, kern_dtype type, const void *src,
                                                          const void *dst_grad, void *src_grad, int64_t outer,
                                                          int64_t channels, int64_t inner,
                                                          kern_dtype code_type,
                                                          const kern_channel_qparams *params);

/* ---- Requantizing ---- */

/** Takes the i32 sums of a product A * B to the codes of C. For row i and column j:
 *
 *      t = src[i][j] + bias[j] - row_sums[i] * weight_zero_points[j]   in i32, wrapping
 *      y = fma(float_bias[j], float_bias_scale, f32(t))
 *      q = round(y * multipliers[j]) + zero_point                      saturating at qmin and qmax
 *
 *  Each array may be NULL. The scalar of the same name then stands in, or else the term is left out. Below,
 *  p is A's scale times B's scale.
 */
typedef struct kern_requantize_params {
    size_t size;
    float multiplier; /**< p / C's scale, limited as a scale is. */
    int32_t zero_point;
    int32_t qmin, qmax;        /**< As in kern_qparams. For ReLU, let qmin be the zero point. */
    int32_t weight_zero_point; /**< B's. Any but 0 needs `row_sums`. */
    /** 1 / p; 0 means 1. Where p differs by column, leave it 0 and divide `float_bias` by p. */
    float float_bias_scale;
    const float *multipliers;          /**< Per column. */
    const int32_t *weight_zero_points; /**< Per column. They need `row_sums`. */
    const int32_t *row_sums;           /**< Per row: the sum of A's codes. */
    /** Per column. A zero point z of A goes in here, as -z * sum over k of (B[k][j] - B's zero point). */
    const int32_t *bias;
    const float *float_bias; /**< Per column. */
} kern_requantize_params;

/** Requantizes a dense `rows` x `cols` matrix of i32 to a code type. A flat array is one row. */
KERN_API kern_status kern_requantize(kern_context *ctx, const void *src, kern_dtype dst_type, void *dst,
                                     int64_t rows, int64_t cols, const kern_requantize_params *params);

/* ---- Converting ---- */

/** Converts `n` values between float types and FP8 types. It rounds to nearest, ties to even, keeps
 *  subnormals, and overflows to infinity. KERN_F8_E4M3FN has none, and saturates at 448, as in PyTorch
 *  2.13 and ONNX. A NaN stays a NaN. kern_float_quantize() has a choice for overflow. */
KERN_API kern_status kern_convert(kern_context *ctx, kern_dtype src_type, const void *src,
                                  kern_dtype dst_type, void *dst, int64_t n);

#ifdef __cplusplus
}
#endif

#endif
