/* The search for a row's scale and bias with the least squared error. From each of several ranges it
 * alternates between finding the codes and fitting a line to them, and it keeps the best header that it
 * meets.
 *
 * A lane is a candidate and every sum runs along the row, so all tiers and devices give the same bits. */
#ifndef KERNI_FORMULAS_RANGE_SEARCH_H
#define KERNI_FORMULAS_RANGE_SEARCH_H

#include "formulas/row_format.h"

enum { SHRINKS = 4, CANDIDATES = SHRINKS * SHRINKS, PASSES = 7 };

VEC_INLINE vf32 mean_of_row(kern_dtype type, const kerni_row_fit *row)
{
    vf32 sum = vf32_splat(0);
    for (int64_t col = 0; col < row->dim; col++)
        sum = vf32_add(sum, vf32_splat_as(type, row->values + col * kerni_dtype_size(type)));
    return vf32_div(sum, vf32_splat((float)row->dim));
}

/* The starting header of candidate `i`. Each end of the row's range moves toward the mean on its own.
 * Candidate 0 is the row's header so far. The results are still to be rounded to f16. */
VEC_INLINE void first_candidate(const kerni_row_fit *row, float mean, int i, float *scale, float *bias)
{
    static const float shrinks[][SHRINKS] = {{1, 0.6F, 0.45F, 0.3F}, /* for 2 bits */
                                             {1, 0.9F, 0.8F, 0.7F}}; /* for 4 bits */
    const float *shrink = shrinks[row->bits == 4];
    const float low = mean + shrink[i / SHRINKS] * (row->min - mean),
                high = mean + shrink[i % SHRINKS] * (row->max - mean);
    *scale = i == 0 ? row->scale : (high - low) / (float)kerni_top_code(row->bits);
    *bias = i == 0 ? row->bias : low;
}

/* Candidate 0's error must be beaten by more than rounding and underflow in the two sums can account for. */
VEC_INLINE float error_to_beat(const kerni_row_fit *row, float first_error)
{
    return first_error * (1 - (float)(row->dim + 8) * 0x1p-23F) - 0x1p-100F;
}

/* A fit moves only part of the way to where later fits would, so each pass moves past the fit. */
VEC_INLINE vf32 overshoot(vf32 from, vf32 to)
{
    return vf32_round_to_f16(vf32_fma(vf32_sub(to, from), vf32_splat(1.75F), from));
}

/* Returns the squared errors of a vector of candidates, and replaces each by a better fit. A candidate whose
 * codes are all equal becomes NaN, and never wins again. */
VEC_INLINE vf32 try_candidates(kern_dtype type, const kerni_row_fit *row, vf32 mean, float *scales,
                               float *biases)
{
    const vf32 scale = vf32_load(scales), bias = vf32_load(biases), factor = vf32_div(vf32_splat(1), scale);
    const vf32 top = vf32_splat((float)kerni_top_code(row->bits)), zero = vf32_splat(0);
    vf32 error = zero, codes = zero, squares = zero, products = zero;
    for (int64_t col = 0; col < row->dim; col++) {
        vf32 x = vf32_splat_as(type, row->values + col * kerni_dtype_size(type));
        vint below_top = vf32_bits(vf32_at_most(vf32_mul(vf32_sub(x, bias), factor), top));
        vf32 code = vf32_round(vf32_from_bits(vint_max_signed(4, below_top, vint_splat(0))));
        vf32 miss = vf32_sub(vf32_fma(code, scale, bias), x);
        error = vf32_fma(miss, miss, error);
        codes = vf32_add(codes, code);
        squares = vf32_fma(code, code, squares);
        products = vf32_fma(code, vf32_sub(x, mean), products);
    }
    vf32 mean_code = vf32_div(codes, vf32_splat((float)row->dim));
    vf32 slope = vf32_div(products, vf32_sub(squares, vf32_mul(codes, mean_code)));
    vf32_store(scales, overshoot(scale, slope));
    vf32_store(biases, overshoot(bias, vf32_sub(mean, vf32_mul(slope, mean_code))));
    return error;
}

/* The scale must be large enough that no code overflows before it is clamped. And a row whose values fit f16
 * must still unpack to finite f16. */
VEC_INLINE bool is_usable(const kerni_row_fit *row, float scale, float bias)
{
    const float f16_max = 65504, last_value = scale * (float)kerni_top_code(row->bits) + bias;
    return scale > (row->max - row->min) * 0x1p-10F + 0x1p-25F &&
           (last_value <= f16_max || row->max > f16_max);
}

#endif
