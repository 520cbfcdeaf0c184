/* FP8 elements, a vector at a time. Neither direction makes an f32 subnormal, which would be slow. */
#ifndef KERNI_FORMULAS_FP8_H
#define KERNI_FORMULAS_FP8_H

#include "formulas/row_format.h"

enum { F32_MANTISSA_BITS = 23, F32_EXPONENT = 0x7f800000 };

/* For |x| that rounds to at most kerni_fp8_top(). Adding a large enough power of two rounds |x| to a whole
 * number of FP8's ulps at its exponent, and leaves that number in the lowest bits. */
VEC_INLINE vint fp8_encode(int mantissa_bits, vf32 x)
{
    const int dropped = F32_MANTISSA_BITS - mantissa_bits;
    const vint least = vf32_bits(vf32_splat(kerni_fp8_least_normal(mantissa_bits)));
    vint exponent = vint_max_signed(4, vint_and(vf32_bits(x), vint_splat(F32_EXPONENT)), least);
    vint large = vint_add(exponent, vint_splat(dropped << F32_MANTISSA_BITS));
    vint ulps =
        vint_sub(vf32_bits(vf32_add(vf32_from_bits(vf32_magnitude(x)), vf32_from_bits(large))), large);
    vint sign = vint_and(vint_shift_right(vf32_bits(x), 24), vint_splat(0x80));
    return vint_or(sign, vint_add(ulps, vint_shift_right(vint_sub(exponent, least), dropped)));
}

/* Read as if it were normal, a subnormal comes out halfway from its value to the least normal. */
VEC_INLINE vf32 fp8_decode(int mantissa_bits, vint codes)
{
    const float least = kerni_fp8_least_normal(mantissa_bits);
    vint fields = vint_shift_left(vint_and(codes, vint_splat(0x7f)), F32_MANTISSA_BITS - mantissa_bits);
    vf32 normal = vf32_from_bits(vint_add(fields, vf32_bits(vf32_splat(least / 2))));
    vf32 magnitude = vf32_at_most(normal, vf32_fma(normal, vf32_splat(2), vf32_splat(-least)));
    vint sign = vint_and(vint_shift_left(codes, 24), vint_splat(INT32_MIN));
    return vf32_from_bits(vint_or(sign, vf32_bits(magnitude)));
}

#endif
