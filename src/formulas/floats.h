/* The float types, one value at a time. */
#ifndef KERNI_FORMULAS_FLOATS_H
#define KERNI_FORMULAS_FLOATS_H

#include "runtime/dtype.h"

KERNI_SHARED uint32_t kerni_f32_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

KERNI_SHARED float kerni_f32_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Turns the bits of an f32 into its key, and back. Keys sort as the floats do, with -0 below +0 and NaNs
 * beyond the infinities. */
KERNI_SHARED int32_t kerni_flip_key(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

/* The bits of positive infinity, and of a quiet NaN. */
#define KERNI_F32_INFINITY 0x7f800000
#define KERNI_F16_INFINITY 0x7c00
#define KERNI_F16_NAN 0x7e00
#define KERNI_BF16_NAN 0x7fc0

/* Moves an exponent field between the biases of f32 (127) and f16 (15). */
#define KERNI_F16_REBIAS ((127U - 15U) << 23)

KERNI_SHARED float kerni_f16_to_f32(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff, bits;
    if (magnitude < 0x0400) /* subnormal: a multiple of the smallest f16 */
        bits = kerni_f32_bits((float)magnitude * 0x1p-24F);
    else if (magnitude < KERNI_F16_INFINITY)
        bits = (magnitude << 13) + KERNI_F16_REBIAS;
    else
        bits = magnitude << 13 | KERNI_F32_INFINITY;
    return kerni_f32_from_bits(sign | bits);
}

/* `bits` / 2^shift to nearest, ties to even. A carry out of a mantissa rightly raises its exponent. */
KERNI_SHARED uint32_t kerni_shift_to_nearest(uint32_t bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

KERNI_SHARED uint16_t kerni_f32_to_f16(float x)
{
    uint32_t sign = kerni_f32_bits(x) >> 16 & 0x8000, magnitude = kerni_f32_bits(x) & 0x7fffffff, half;
    if (magnitude < kerni_f32_bits(0x1p-14F)) /* f32 above 0.5 are spaced as subnormal f16 are */
        half = kerni_f32_bits(kerni_f32_from_bits(magnitude) + 0.5F) - kerni_f32_bits(0.5F);
    else if (magnitude < kerni_f32_bits(0x1p16F))
        half = kerni_shift_to_nearest(magnitude - KERNI_F16_REBIAS, 13);
    else
        half = magnitude > KERNI_F32_INFINITY ? KERNI_F16_NAN : KERNI_F16_INFINITY;
    return (uint16_t)(sign | half);
}

KERNI_SHARED float kerni_bf16_to_f32(uint16_t half) { return kerni_f32_from_bits((uint32_t)half << 16); }

KERNI_SHARED uint16_t kerni_f32_to_bf16(float x)
{
    uint32_t bits = kerni_f32_bits(x);
    return (bits & 0x7fffffff) > KERNI_F32_INFINITY ? KERNI_BF16_NAN
                                                    : (uint16_t)kerni_shift_to_nearest(bits, 16);
}

/* Element `i` of an array of a float type, at any alignment. */
KERNI_SHARED float kerni_float_at(kern_dtype type, const void *array, int64_t i)
{
    if (type == KERN_F32) {
        float x;
        memcpy(&x, (const char *)array + 4 * i, sizeof x);
        return x;
    }
    uint16_t half;
    memcpy(&half, (const char *)array + 2 * i, sizeof half);
    return type == KERN_F16 ? kerni_f16_to_f32(half) : kerni_bf16_to_f32(half);
}

KERNI_INLINE void kerni_set_float(kern_dtype type, void *array, int64_t i, float x)
{
    const uint16_t half = type == KERN_F16 ? kerni_f32_to_f16(x) : kerni_f32_to_bf16(x);
    if (type == KERN_F32)
        memcpy((char *)array + 4 * i, &x, sizeof x);
    else
        memcpy((char *)array + 2 * i, &half, sizeof half);
}

#endif
