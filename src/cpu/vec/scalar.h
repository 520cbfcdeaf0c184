/* The scalar tier: one 32-bit lane in plain C. With lanes.h it defines what each operation means. */
#ifndef KERNI_CPU_VEC_SCALAR_H
#define KERNI_CPU_VEC_SCALAR_H

#define VEC_KERNEL(name) kerni_##name##_scalar
#define VEC_BYTES 4
#define VEC_LANES 1
#define VEC_REGISTERS 16

typedef uint32_t vint;
typedef float vf32;

#include "cpu/vec/lanes.h"

VEC_INLINE vint vint_load(const void *p) { return vint_load_part(p, VEC_BYTES); }
VEC_INLINE void vint_store(void *p, vint v) { vint_store_part(p, v, VEC_BYTES); }

VEC_INLINE vf32 vf32_from_bits(vint v) { return kerni_f32_from_bits(v); }
VEC_INLINE vint vf32_bits(vf32 x) { return kerni_f32_bits(x); }
VEC_INLINE vf32 vf32_splat(float x) { return x; }
VEC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return a + b; }
VEC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return a - b; }
VEC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return a * b; }
VEC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return a / b; }

/* ---- 32-bit integers, which wrap ---- */

VEC_INLINE vint vint_splat(int32_t x) { return (vint)x; }
VEC_INLINE vint vint_and(vint a, vint b) { return a & b; }
VEC_INLINE vint vint_or(vint a, vint b) { return a | b; }
VEC_INLINE vint vint_xor(vint a, vint b) { return a ^ b; }
VEC_INLINE vint vint_add(vint a, vint b) { return a + b; }
VEC_INLINE vint vint_sub(vint a, vint b) { return a - b; }
VEC_INLINE vint vint_mul(vint a, vint b) { return a * b; }
/* The other tiers also have vint_mul_even(): the 64-bit products of the even lanes, as unsigned. */

/* Moves bytes [bytes, 2 * bytes) to the front, for reductions; `bytes` is a power of two from 2 to
 * VEC_BYTES / 2. What follows them is unspecified. */
VEC_INLINE vint vint_fold(vint v, int bytes) { return v >> 8 * bytes; }

/* The first 32-bit lane. */
VEC_INLINE uint32_t vint_first(vint v) { return v; }

/* ---- Order, on lanes of `size` bytes: 2 or 4 ---- */

VEC_INLINE vint join_halves(int64_t low, int64_t high) { return (vint)(uint16_t)low | (vint)high << 16; }

VEC_INLINE vint vint_min_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? (vint)kerni_min((int32_t)a, (int32_t)b)
                     : join_halves(kerni_min((int16_t)a, (int16_t)b),
                                   kerni_min((int16_t)(a >> 16), (int16_t)(b >> 16)));
}

VEC_INLINE vint vint_max_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? (vint)kerni_max((int32_t)a, (int32_t)b)
                     : join_halves(kerni_max((int16_t)a, (int16_t)b),
                                   kerni_max((int16_t)(a >> 16), (int16_t)(b >> 16)));
}

VEC_INLINE vint vint_min_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? (vint)kerni_min(a, b)
                     : join_halves(kerni_min(a & 0xffff, b & 0xffff), kerni_min(a >> 16, b >> 16));
}

VEC_INLINE vint vint_max_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? (vint)kerni_max(a, b)
                     : join_halves(kerni_max(a & 0xffff, b & 0xffff), kerni_max(a >> 16, b >> 16));
}

/* The even and the odd lanes of a followed by b. */
VEC_INLINE void vint_deinterleave(int64_t size, vint a, vint b, vint *even, vint *odd)
{
    *even = size == 4 ? a : join_halves(a, b);
    *odd = size == 4 ? b : join_halves(a >> 16, b >> 16);
}

/* The reverse of vint_deinterleave(). */
VEC_INLINE void vint_interleave(int64_t size, vint a, vint b, vint *first, vint *second)
{
    vint_deinterleave(size, a, b, first, second);
}

/* ---- Narrowing ---- */

VEC_INLINE int64_t clamp(int64_t x, int64_t lowest, int64_t highest)
{
    return kerni_max(lowest, kerni_min(x, highest));
}

/* Saturates i32 to i16. The lanes come in an order of the tier's own, which vint_pack_bytes undoes. */
VEC_INLINE vint vint_pack_i16(vint a, vint b)
{
    return join_halves(clamp((int32_t)a, INT16_MIN, INT16_MAX), clamp((int32_t)b, INT16_MIN, INT16_MAX));
}

/* Adds lanes of i16, and saturates. */
VEC_INLINE vint vint_add_i16(vint a, vint b)
{
    return vint_pack_i16((vint)((int16_t)a + (int16_t)b), (vint)((int16_t)(a >> 16) + (int16_t)(b >> 16)));
}

/* Saturates two results of vint_pack_i16 to u8 or i8. */
VEC_INLINE vint vint_pack_bytes(kern_dtype type, vint a, vint b)
{
    const int16_t halves[] = {(int16_t)a, (int16_t)(a >> 16), (int16_t)b, (int16_t)(b >> 16)};
    vint bytes = 0;
    UNROLL
    for (int i = 0; i < 4; i++)
        bytes |= (vint)(uint8_t)clamp(halves[i], kerni_lowest_code(type), kerni_highest_code(type)) << 8 * i;
    return bytes;
}

/* Converts `a` and then `b` to one vector of bf16, to nearest with ties to even. A NaN must have a zero low
 * half, or rounding could carry out of it. */
VEC_INLINE vint vf32_to_bf16(vf32 a, vf32 b)
{
    return join_halves(kerni_f32_to_bf16(a), kerni_f32_to_bf16(b));
}

#endif
