/* Small floats and MX4's scales, a vector at a time. The includer first supplies what vector_formulas.h asks
 * for, and vint_min_signed(). No formula makes an f32 subnormal unless that is its result. */
#ifndef KERNI_FORMULAS_SMALL_FLOATS_H
#define KERNI_FORMULAS_SMALL_FLOATS_H

#include <float.h>

#include "formulas/fp8.h"

enum { F32_EXPONENT_BIAS = 127 };

/* The code of NaN in both standard FP8 types. It has no sign, since a NaN's differs between devices. */
enum { FP8_NAN = 0x7f };

KERNI_SHARED int32_t kerni_power_of_two_bits(int32_t exponent)
{
    return (F32_EXPONENT_BIAS + exponent) << F32_MANTISSA_BITS;
}

/* Gives the code of |x|, or of `limit` if |x| is larger or is NaN.
 *
 * Adding a large enough multiple of |x|'s power of two rounds |x| to a whole number of the format's ulps, and
 * leaves that number in the sum's lowest bits. The sum's exponent gives the rest of the code, but for a
 * constant. The multiplier's own lowest bits take that constant off again. A set last bit puts a tie just
 * above the middle, and moves no other value across it. */
VEC_INLINE vint small_float_encode(int mantissa_bits, int exponent_bias, float limit, bool ties_away, vf32 x)
{
    const int32_t dropped = F32_MANTISSA_BITS - mantissa_bits, least_normal = 1 - exponent_bias;
    const int32_t excess = (F32_EXPONENT_BIAS + least_normal + dropped) << mantissa_bits;
    const vint multiplier = vint_splat(kerni_power_of_two_bits(dropped) + (-excess & 0xff));
    const vint magnitude = vint_min_signed(4, vint_or(vf32_magnitude(x), vint_splat(ties_away)),
                                           vint_or(vf32_bits(vf32_splat(limit)), vint_splat(ties_away)));
    const vint power = vint_max_signed(4, vint_and(magnitude, vint_splat(F32_EXPONENT)),
                                       vint_splat(kerni_power_of_two_bits(least_normal)));
    const vint sum =
        vf32_bits(vf32_fma(vf32_from_bits(power), vf32_from_bits(multiplier), vf32_from_bits(magnitude)));
    return vint_and(vint_add(sum, vint_shift_right(sum, dropped)), vint_splat(0xff));
}

/* The value of codes that have `bits` bits, taking all for numbers. Higher bits are ignored. It is
 * fp8_decode() for any exponent bias. */
VEC_INLINE vf32 small_float_decode(int mantissa_bits, int exponent_bias, int bits, vint codes)
{
    const vf32 least = vf32_from_bits(vint_splat(kerni_power_of_two_bits(1 - exponent_bias)));
    const vint fields = vint_shift_left(vint_and(codes, vint_splat((1 << (bits - 1)) - 1)),
                                        F32_MANTISSA_BITS - mantissa_bits);
    const vf32 normal = vf32_from_bits(vint_add(fields, vint_splat(kerni_power_of_two_bits(-exponent_bias))));
    const vf32 magnitude = vf32_at_most(normal, vf32_sub(vf32_add(normal, normal), least));
    const vint sign = vint_and(vint_shift_left(codes, 32 - bits), vint_splat(INT32_MIN));
    return vf32_from_bits(vint_or(sign, vf32_bits(magnitude)));
}

/* Readies values for rounding to f16 or bf16. NaNs stay as they are. */
VEC_INLINE vf32 limit_magnitude(float most, bool ties_away, vf32 x)
{
    const vf32 limit = vf32_splat(most), magnitude = vf32_from_bits(vf32_magnitude(x));
    vint bits = vint_xor(vf32_bits(x),
                         vint_where_le(limit, magnitude, vint_xor(vf32_bits(limit), vf32_bits(magnitude))));
    if (ties_away)
        bits = vint_or(bits, vint_where_le(magnitude, vf32_splat(FLT_MAX), vint_splat(1)));
    return vf32_from_bits(bits);
}

/* ---- MX4 ---- */

enum { MX4_BITS = 4, MX4_NAN = 255, MX4_HIGHEST_SCALE = 252, MX4_TOP_EXPONENT = 2 };

enum { E2M1_MANTISSA_BITS = 1, E2M1_EXPONENT_BIAS = 1, E2M1_LARGEST = 6 };

/* The byte of a group's scale, from the bits of its largest magnitude. */
VEC_INLINE vint mx4_scale_byte(int32_t exponent_rounding, vint largest)
{
    const vint finite = vint_min_signed(4, largest, vint_splat(KERNI_F32_INFINITY));
    const vint exponent =
        vint_shift_right(vint_add(finite, vint_splat(exponent_rounding)), F32_MANTISSA_BITS);
    const vint byte = vint_max_signed(4, vint_sub(exponent, vint_splat(MX4_TOP_EXPONENT)), vint_splat(0));
    return vint_or(vint_min_signed(4, byte, vint_splat(MX4_HIGHEST_SCALE)),
                   vint_where_le(vf32_splat(INFINITY), vf32_from_bits(finite), vint_splat(MX4_NAN)));
}

/* 1 over the scale. For MX4_NAN it is some number. */
VEC_INLINE vf32 mx4_inverse_scale(vint byte)
{
    const vint exponent =
        vint_sub(vint_splat(2 * F32_EXPONENT_BIAS), vint_min_signed(4, byte, vint_splat(MX4_HIGHEST_SCALE)));
    return vf32_from_bits(vint_shift_left(exponent, F32_MANTISSA_BITS));
}

/* The code of a scaled value, without its sign. */
VEC_INLINE vint mx4_encode(bool ties_away, vf32 x)
{
    return small_float_encode(E2M1_MANTISSA_BITS, E2M1_EXPONENT_BIAS, E2M1_LARGEST, ties_away, x);
}

VEC_INLINE vf32 mx4_decode(vint codes)
{
    return small_float_decode(E2M1_MANTISSA_BITS, E2M1_EXPONENT_BIAS, MX4_BITS, codes);
}

/* A scale is the product of these two. The least scale, which groups of zeros have, is a subnormal, and some
 * CPUs multiply by those slowly. */
KERNI_SHARED float kerni_mx4_first_factor(uint32_t byte)
{
    return byte == 0 ? 0.5F : byte == MX4_NAN ? NAN : 1;
}
KERNI_SHARED float kerni_mx4_second_factor(uint32_t byte)
{
    return kerni_f32_from_bits((byte == 0 ? 1 : byte) << F32_MANTISSA_BITS);
}

#endif
