/** @file
 *  Weights of 4 or 8 bits, whose inputs share a scale and a zero point in groups. They are kern_weights like
 *  any others. kern_weights_pack() quantizes floats into them, and the calls here take the codes of other
 *  libraries as they are. docs/linear.md has the formulas.
 */
#ifndef KERN_WEIGHT_GROUPS_H
#define KERN_WEIGHT_GROUPS_H

#include "weights.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The layouts of codes, each of which stands for (code - zero point) * scale. All arrays are dense. `groups`
 *  is `inputs` / `group_size`, and every division rounds up. Fields that share a byte or a word fill it from
 *  its lowest bits. Where there are no zero points, each is the middle code: 8 or 128. */
typedef enum kern_codes_format {
    /** The inputs of ONNX Runtime's MatMulNBits.
     *  - `codes`: bytes, [outputs][groups][group_size * bits / 8]
     *  - `scales`: [outputs][groups]
     *  - `zero_points`: NULL; or bytes, [outputs][groups * bits / 8]; or floats, [outputs][groups] */
    KERN_CODES_ONNX = 1,
    /** A GGUF tensor of Q4_0 or of Q8_0, by `bits`. `group_size` is 32, and `scale_type` is F16.
     *  - `codes`: [outputs][groups] blocks of 18 or 34 bytes, which hold the scales too */
    KERN_CODES_GGUF = 2,
    /** GPTQ's qweight, scales, qzeros and g_idx. A zero point is its field plus 1. A field of all ones
     *  is KERN_OUT_OF_RANGE, since the writers of this format disagree on it.
     *  - `codes`: i32, [inputs * bits / 32][outputs]
     *  - `scales`: [groups][outputs]
     *  - `zero_points`: NULL; or i32, [groups][outputs * bits / 32] */
    KERN_CODES_GPTQ = 3,
    /** The same, for a checkpoint whose format is "gptq_v2". A zero point is its field. */
    KERN_CODES_GPTQ_V2 = 4
} kern_codes_format;

/** Quantized weights in another library's arrays, which may lie at any address. Arrays that the format lacks
 *  must be NULL. */
typedef struct kern_grouped_codes {
    size_t size;
    kern_codes_format format;
    int32_t bits;               /**< 4 or 8 */
    int64_t outputs, inputs;    /**< At least 1 each, and under 2^31 inputs. The last group may be short. */
    int32_t group_size;         /**< A multiple of 32, at most 256. */
    kern_dtype scale_type;      /**< F32, F16 or BF16, which the stored form keeps. */
    kern_dtype zero_point_type; /**< 0 for packed zero points, or the float type of ONNX's. */
    int32_t reserved;           /**< 0 */
    const void *codes;
    const void *scales;      /**< Of either sign, and below 2^104. Another is KERN_OUT_OF_RANGE. */
    const void *zero_points; /**< Floats must be finite. */
    /** NULL, or GPTQ's g_idx: the group of each input, which need not rise. Each group must have as many
     *  inputs as it would have without this array, or the call gives KERN_OUT_OF_RANGE. */
    const int32_t *input_groups;
} kern_grouped_codes;

/** Gives the bytes of the stored form that kern_weights_import() makes of `src`, a multiple of 64. It reads
 *  none of the arrays. */
KERN_API kern_status kern_weights_import_size(const kern_grouped_codes *src, int64_t *bytes);

/** Packs quantized weights without rounding them again.
 *
 *  @param options NULL for the defaults. Only `memory` and `memory_bytes` may be set.
 *  @param weights Receives the weights; untouched on failure.
 */
KERN_API kern_status kern_weights_import(kern_context *ctx, const kern_grouped_codes *src,
                                         const kern_weights_options *options, kern_weights **weights);

#ifdef __cplusplus
}
#endif

#endif
