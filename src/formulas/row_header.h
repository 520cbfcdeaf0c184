/* The header that a row's extremes give it. A lane is a row. */
#ifndef KERNI_FORMULAS_ROW_HEADER_H
#define KERNI_FORMULAS_ROW_HEADER_H

#include "formulas/row_format.h"

/* A row's code for x is that of (x - offset) * factor. */
typedef struct row_lanes {
    vf32 offset, factor, header[2];
    vf32 last_value; /* what the highest code stands for: if it is finite, so are all values */
} row_lanes;

VEC_INLINE row_lanes fit_fp8(const kerni_row_traits *to, vf32 min, vf32 max)
{
    const vf32 top = vf32_splat(kerni_fp8_top(to->mantissa_bits)), zero = vf32_splat(0);
    vf32 largest = vf32_from_bits(vint_max_signed(4, vf32_magnitude(min), vf32_magnitude(max)));
    if (to->is_bare) {
        const vf32 past_top = vf32_splat(248); /* the least value that rounds to more than 240 */
        const vf32 divisor = vf32_splat(KERNI_BARE_FP8_DIVISOR);
        const vint overflows = vint_where_le(past_top, largest, vint_splat(KERNI_F32_INFINITY));
        return (row_lanes){.offset = zero,
                           .factor = divisor,
                           .header = {divisor, zero},
                           .last_value = vf32_add(largest, vf32_from_bits(overflows))};
    }
    vf32 divisor = vf32_div(top, vf32_add(largest, vf32_splat(KERNI_FP8_EPSILON)));
    return (row_lanes){
        .offset = zero, .factor = divisor, .header = {divisor, zero}, .last_value = vf32_div(top, divisor)};
}

/* For 8-bit codes, which are the same whichever type the header has. */
VEC_INLINE row_lanes fit_bytes(const kerni_row_traits *to, vf32 min, vf32 max)
{
    const vf32 top = vf32_splat(UINT8_MAX);
    vf32 width = vf32_sub(max, min), scale = vf32_div(width, top), bias = min;
    if (to->type == KERN_F16) {
        scale = vf32_round_to_f16(scale);
        bias = vf32_round_to_f16(bias);
    }
    vf32 factor = vf32_div(top, vf32_add(width, vf32_splat(KERNI_Q8_EPSILON)));
    return (row_lanes){
        .offset = min, .factor = factor, .header = {scale, bias}, .last_value = vf32_fma(top, scale, bias)};
}

VEC_INLINE row_lanes with_header(int bits, vf32 scale, vf32 bias)
{
    vf32 last_value = vf32_fma(vf32_splat((float)kerni_top_code(bits)), scale, bias);
    return (row_lanes){.offset = bias,
                       .factor = vf32_div(vf32_splat(1), scale),
                       .header = {scale, bias},
                       .last_value = last_value};
}

/* For codes that are fitted to an f16 header. A scale that rounds to 0 becomes 1. */
VEC_INLINE row_lanes fit_fields(int bits, vf32 min, vf32 max)
{
    vf32 bias = vf32_round_to_f16(min);
    vf32 scale = vf32_round_to_f16(vf32_div(vf32_sub(max, bias), vf32_splat((float)kerni_top_code(bits))));
    vint one_if_zero =
        vint_where_le(vf32_from_bits(vf32_magnitude(scale)), vf32_splat(0), vf32_bits(vf32_splat(1)));
    return with_header(bits, vf32_add(scale, vf32_from_bits(one_if_zero)), bias);
}

VEC_INLINE row_lanes fit_affine(const kerni_row_traits *to, vf32 min, vf32 max)
{
    return to->fits_stored_header ? fit_fields(to->bits, min, max) : fit_bytes(to, min, max);
}

VEC_INLINE row_lanes fit_range(const kerni_row_traits *to, vf32 min, vf32 max)
{
    return to->coding == KERNI_FP8 ? fit_fp8(to, min, max) : fit_affine(to, min, max);
}

#endif
