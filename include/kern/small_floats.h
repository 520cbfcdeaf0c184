/** @file
 *  Quantization to small floats: FP8, f16 and bf16 with a scale, and MX4. docs/quantize.md has examples.
 *
 *  Arithmetic is in f32, and a code is the one nearest to its scaled value.
 */
#ifndef KERN_SMALL_FLOATS_H
#define KERN_SMALL_FLOATS_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Which code a value gets that lies halfway between two. */
typedef enum kern_ties {
    KERN_TIES_DEFAULT = 0, /**< Away from zero for MX4, as in FBGEMM, and otherwise to even */
    KERN_TIES_TO_EVEN = 1,
    KERN_TIES_AWAY = 2 /**< From zero. Not for f16. */
} kern_ties;

/* ---- A scale for a tensor or a channel ---- */

/** What becomes of an infinity, and of a value that rounds past the largest code. */
typedef enum kern_overflow {
    KERN_OVERFLOW_SATURATES = 0, /**< The largest code of its sign: ONNX's `saturate=1` */
    KERN_OVERFLOW_SHOWS = 1      /**< Infinity, or NaN in KERN_F8_E4M3FN: ONNX's `saturate=0` */
} kern_overflow;

typedef enum kern_scale_use {
    KERN_SCALE_DIVIDES = 0,   /**< A code is x / scale, and stands for code * scale, as in ONNX. */
    KERN_SCALE_MULTIPLIES = 1 /**< A code is x * scale, and stands for code / scale, as with a loss scale. */
} kern_scale_use;

/** The codes are f16, bf16, an FP8 type, or KERN_U8 for FBGEMM's HFP8. An HFP8 code has a sign,
 *  `exponent_bits`, a mantissa and subnormals. It has neither infinity nor NaN, so it always saturates, and
 *  NaN becomes its largest code. In the other types a NaN stays a NaN.
 *
 *  Dequantizing checks `overflow`, `ties` and `largest`, and does not use them. */
typedef struct kern_float_qparams {
    size_t size;
    /** One for each channel, or NULL. A bad entry is KERN_OUT_OF_RANGE; the CPU finds it before it writes
     *  anything. */
    const float *scales;
    float scale; /**< Of all channels if `scales` is NULL, and otherwise 0. Limited as in kern_qparams. */
    kern_scale_use use;
    kern_overflow overflow;
    kern_ties ties;
    float largest;         /**< The magnitude at which to saturate. 0 means the type's largest. */
    int32_t exponent_bits; /**< Of HFP8, from 1 to 6. Otherwise 0. */
    int32_t exponent_bias; /**< Of HFP8, from 0 to 63. Otherwise 0. */
    int32_t reserved;      /**< 0 */
} kern_float_qparams;

/** Turns values of a float type into small floats. The tensor is [outer, channels, inner], as in
 *  quantize.h, so `n` values with one scale are (1, 1, n). */
KERN_API kern_status kern_float_quantize(kern_context *ctx, kern_dtype src_type, const void *src,
                                         kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                         int64_t inner, const kern_float_qparams *params);

/** Turns small floats into the values of a float type that they stand for. */
KERN_API kern_status kern_float_dequantize(kern_context *ctx, kern_dtype src_type, const void *src,
                                           kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                           int64_t inner, const kern_float_qparams *params);

/* ---- MX4: a scale for each group ----
 *
 * MX4 is OCP's MXFP4 in FBGEMM's layout. A group is `group_size` E2M1 codes, the first in the low half of a
 * byte, and then an E8M0 byte e. A code is a sign and one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and stands for
 * that times 2^(e - 127). Each row of a dense matrix is padded with zeros to whole groups. */

/** How a group's largest magnitude becomes a power of two, a quarter of which is the scale. These are
 *  FBGEMM's deterministic modes. */
typedef enum kern_mx4_scale {
    KERN_MX4_EVEN = 0,    /**< Down, but up from above 1.75 times the lower power: FBGEMM's default */
    KERN_MX4_FLOOR = 1,   /**< Down. With KERN_TIES_TO_EVEN this is the rule of OCP's specification. */
    KERN_MX4_NEAREST = 2, /**< Down, but up from the square root of 2 times the lower power */
    KERN_MX4_CEIL = 3     /**< Up, so that no value saturates */
} kern_mx4_scale;

typedef struct kern_mx4_options {
    size_t size;
    int64_t group_size; /**< Even, and at most 1024. 0 means 32. */
    kern_mx4_scale scale;
    kern_ties ties;
} kern_mx4_options;

/** The bytes of a row of `cols` values, or -1 if `cols` is outside [0, 2^56] or `group_size` is not valid. */
KERN_API int64_t kern_mx4_row_bytes(int64_t cols, int64_t group_size);

/** Turns a dense matrix of a float type into `rows` times kern_mx4_row_bytes().
 *
 *  Codes saturate at 6, and the scale at 2^125. A group that holds an infinity or a NaN gets codes of 0 and
 *  the byte 255, which is E8M0's NaN, and so all its values come back as NaN.
 *
 *  @param options NULL for the defaults.
 */
KERN_API kern_status kern_mx4_quantize(kern_context *ctx, kern_dtype src_type, const void *src, void *dst,
                                       int64_t rows, int64_t cols, const kern_mx4_options *options);

/** The reverse of kern_mx4_quantize(). It leaves out the padding. A value that is too large for `dst_type`
 *  becomes an infinity. */
KERN_API kern_status kern_mx4_dequantize(kern_context *ctx, const void *src, kern_dtype dst_type, void *dst,
                                         int64_t rows, int64_t cols, const kern_mx4_options *options);

#ifdef __cplusplus
}
#endif

#endif
