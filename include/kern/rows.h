/** @file
 *  Tables of rows, and the formats that compress each row by its own range.
 *  docs/quantize.md gives their bytes.
 */
#ifndef KERN_ROWS_H
#define KERN_ROWS_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** In the Q formats a code q stands for fma(q, scale, bias), and the first column is in the lowest bits. */
typedef enum kern_row_format {
    /* Plain rows. Each has the value of its kern_dtype. */
    KERN_ROW_F32 = 1,
    KERN_ROW_F16 = 2,
    KERN_ROW_BF16 = 3,

    /* PyTorch's fused rows: the codes, then the scale and the bias. */
    KERN_ROW_Q8 = 4, /**< The scale and bias are f32. */
    KERN_ROW_Q4 = 5, /**< They are f16. */
    KERN_ROW_Q2 = 6, /**< They are f16. */

    /* FBGEMM's table-batched inference rows: an f16 scale and bias, then the same codes. */
    KERN_ROW_TBE_Q8 = 7,
    KERN_ROW_TBE_Q4 = 8,
    KERN_ROW_TBE_Q2 = 9,

    /* FBGEMM's row-wise FP8: small floats, then an f32 that divides them. Their exponents have other biases
     * than the OCP types'. */
    KERN_ROW_HFP8_E4M3 = 10, /**< Its forward format. */
    KERN_ROW_HFP8_E5M2 = 11, /**< Its backward format. */

    /** FBGEMM's n-bit rows at 8 bits: the codes, then an f16 scale and bias. As in Q4, the codes are fitted
     *  to the rounded scale and bias. Converted to TBE_Q8, these are the rows that TorchRec serves. */
    KERN_ROW_Q8_F16 = 12,

    /** FBGEMM's table-batched FP8: a byte for each value, and no header. It has the values of
     *  KERN_F8_E4M3FN, with 480 in place of NaN. Packing takes values that round to at most 240. */
    KERN_ROW_TBE_FP8 = 13
} kern_row_format;

/** `count` rows of `dim` values. What lies between rows is neither read nor written. */
typedef struct kern_rows {
    kern_row_format format;
    void *data; /**< At any address. Written only if the table is an output. */
    int64_t count, dim;
    int64_t stride_bytes; /**< At least kern_row_bytes(), or 0 for dense. */
} kern_rows;

/** The range that a packed row's codes span. */
typedef enum kern_row_range {
    KERN_RANGE_MIN_MAX = 0, /**< The row's extremes, as in PyTorch. */
    /** For 4 and 2 bits: a narrower range if that cuts the row's squared error in f32, which is thus never
     *  larger than with KERN_RANGE_MIN_MAX. It takes over a hundred times as long. */
    KERN_RANGE_LEAST_SQUARES = 1
} kern_row_range;

typedef struct kern_rows_options {
    size_t size;
    kern_row_range range; /**< Any but the default needs float rows in and 4- or 2-bit rows out. */
    int32_t reserved;     /**< 0 */
} kern_rows_options;

/** The bytes of one row, or -1 if the format is unknown or `dim` is outside [1, 2^56]. */
KERN_API int64_t kern_row_bytes(kern_row_format format, int64_t dim);

/** Converts a table to another of the same `count` and `dim`.
 *
 *  It packs float rows into any format, and unpacks any format into float rows. Between the Q formats of
 *  one width, such as Q4 and TBE_Q4, it keeps the codes. Within one format it copies the bytes. Any other
 *  pair would round twice, and is KERN_UNSUPPORTED.
 *
 *  These are KERN_OUT_OF_RANGE, and the message names the first such row:
 *  - packing an infinity or a NaN, or a range whose scale or bias overflows its type, or that
 *    KERN_ROW_TBE_FP8 cannot hold;
 *  - a packed row whose codes span values that are not finite in `dst`;
 *  - a finite value that overflows the f16 or bf16 of `dst`.
 *
 *  @param options NULL for the defaults.
 */
KERN_API kern_status kern_rows_convert(kern_context *ctx, const kern_rows *src, const kern_rows *dst,
                                       const kern_rows_options *options);

#ifdef __cplusplus
}
#endif

#endif
