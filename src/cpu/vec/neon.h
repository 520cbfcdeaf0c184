/* The NEON tier, for AArch64. */
#ifndef KERNI_CPU_VEC_NEON_H
#define KERNI_CPU_VEC_NEON_H

#include <simde/arm/neon.h>

#define VEC_KERNEL(name) kerni_##name##_neon
#define VEC_BYTES 16
#define VEC_LANES 4
#define VEC_REGISTERS 32

typedef simde_int32x4_t vint;
typedef simde_float32x4_t vf32;

/* NEON has a type for each kind of lane. AS() views a vint as such a type, FROM() is the reverse, and ON()
 * applies a binary operation to two views. */
#define AS(lane, v) simde_vreinterpretq_##lane##_s32(v)
#define FROM(lane, v) simde_vreinterpretq_s32_##lane(v)
#define ON(lane, operation, a, b) FROM(lane, simde_##operation##_##lane(AS(lane, a), AS(lane, b)))
#define ON_SIZE(size, operation, a, b)                                                                       \
    ((size) == 1   ? ON(u8, operation, a, b)                                                                 \
     : (size) == 2 ? ON(u16, operation, a, b)                                                                \
     : (size) == 4 ? ON(u32, operation, a, b)                                                                \
                   : ON(u64, operation, a, b))

#ifdef SIMDE_ARM_NEON_A64V8_NATIVE
#include "cpu/vec/part_by_copy.h"

/* Arm cores notice a run of whole lines being written, and stream it themselves. */
VEC_INLINE void vint_stream(void *p, vint v) { vst1q_u8(p, AS(u8, v)); }
VEC_INLINE void vec_finish_streams(void) {}

VEC_INLINE vint vint_load_widened(kern_dtype type, const void *p)
{
    uint32_t four;
    memcpy(&four, p, sizeof four);
    const uint32x4_t spread = {0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03}; /* 0xff picks a zero */
    if (type == KERN_U8)
        return FROM(u8,
                    vqtbl1q_u8(vcombine_u8(vcreate_u8(four), vcreate_u8(0)), vreinterpretq_u8_u32(spread)));
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
}

VEC_INLINE vf32 vf32_load_widened(kern_dtype type, const void *p)
{
    uint8x8_t halves = vld1_u8(p);
    return type == KERN_F16 ? vcvt_f32_f16(vreinterpret_f16_u8(halves))
                            : vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(halves), 16));
}

VEC_INLINE vf32 vf32_splat_f16(const void *p)
{
    uint16_t half;
    memcpy(&half, p, sizeof half);
    return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half)));
}

VEC_INLINE void vf32_splat_f16_pair(const char *p, vf32 *first, vf32 *second)
{
    uint32_t halves;
    memcpy(&halves, p, sizeof halves);
    vf32 pair = vcvt_f32_f16(vcreate_f16(halves));
    *first = vdupq_laneq_f32(pair, 0);
    *second = vdupq_laneq_f32(pair, 1);
}

VEC_INLINE vint vint_load_fields(int bits, const char *p, int64_t first)
{
    uint16_t word = 0;
    memcpy(&word, p + (uint64_t)first / (8 / bits), (size_t)bits / 2);
    const int32x4_t shifts = {0, -bits, -2 * bits, -3 * bits};
    return vshlq_s32(vdupq_n_s32(word), shifts);
}

VEC_INLINE vint vint_load_nibbles_mixed(const char *p, int64_t first)
{
    return vint_load_fields(4, p, first);
}

VEC_INLINE vf32 vf32_look_up(vf32 table, vint indices)
{
    vint bytes = vmlaq_n_s32(vdupq_n_s32(0x03020100), vandq_s32(indices, vdupq_n_s32(3)), 0x04040404);
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(table), AS(u8, bytes)));
}

VEC_INLINE uint8x16_t join_neighbours(uint8x16_t fields, int bits)
{
    return vorrq_u8(vuzp1q_u8(fields, fields), vshlq_u8(vuzp2q_u8(fields, fields), vdupq_n_s8((int8_t)bits)));
}

VEC_INLINE vint vint_squeeze(int bits, vint v)
{
    uint8x16_t pairs = join_neighbours(vminq_u8(AS(u8, v), vdupq_n_u8((uint8_t)((1 << bits) - 1))), bits);
    return FROM(u8, bits == 4 ? pairs : join_neighbours(pairs, 4));
}

VEC_INLINE vint vf32_to_f16(vf32 a, vf32 b)
{
    return vreinterpretq_s32_f16(vcvt_high_f16_f32(vcvt_f16_f32(a), b));
}
VEC_INLINE void vf32_store_f16(void *p, vf32 x) { vst1_u8(p, vreinterpret_u8_f16(vcvt_f16_f32(x))); }
VEC_INLINE vf32 vf32_round(vf32 x) { return vrndnq_f32(x); }
VEC_INLINE vint vf32_to_i32(vf32 x) { return vcvtnq_s32_f32(x); }
VEC_INLINE vint vf32_truncate_to_i32(vf32 x) { return vcvtq_s32_f32(x); }
VEC_INLINE vf32 vf32_from_i32(vint v) { return vcvtq_f32_s32(v); }
VEC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
VEC_INLINE vf32 vf32_sqrt(vf32 x) { return vsqrtq_f32(x); }
VEC_INLINE vf32 vf32_at_most(vf32 x, vf32 limit) { return vminnmq_f32(x, limit); }
VEC_INLINE vint vint_shift_left(vint v, int bits) { return vshlq_s32(v, vdupq_n_s32(bits)); }
VEC_INLINE vint vint_shift_right(vint v, int bits) { return vshlq_s32(v, vdupq_n_s32(-bits)); }
VEC_INLINE vint vint_where_le(vf32 a, vf32 b, vint v) { return vandq_s32(FROM(u32, vcleq_f32(a, b)), v); }

/* FMAX passes a NaN on. */
VEC_INLINE bool vf32_any_nan(vf32 a, vf32 b, vf32 c, vf32 d)
{
    return __builtin_isnan(vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))));
}

VEC_INLINE bool vint_any_equal_i16(vint a, vint b)
{
    return vmaxvq_u16(vceqq_u16(AS(u16, a), AS(u16, b))) != 0;
}
#else
#include "cpu/vec/lanes.h"
#endif

VEC_INLINE vint vint_load(const void *p) { return FROM(u8, simde_vld1q_u8(p)); }
VEC_INLINE void vint_store(void *p, vint v) { simde_vst1q_u8(p, AS(u8, v)); }

VEC_INLINE vf32 vf32_from_bits(vint v) { return AS(f32, v); }
VEC_INLINE vint vf32_bits(vf32 x) { return FROM(f32, x); }
VEC_INLINE vf32 vf32_splat(float x) { return simde_vdupq_n_f32(x); }
VEC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return simde_vaddq_f32(a, b); }
VEC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return simde_vsubq_f32(a, b); }
VEC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return simde_vmulq_f32(a, b); }

/* SIMDe has no vdivq before 0.8. */
VEC_INLINE vf32 vf32_div(vf32 a, vf32 b)
{
    union {
        vf32 simde;
        float __attribute__((vector_size(VEC_BYTES))) plain;
    } quotient = {a}, divisor = {b};
    quotient.plain /= divisor.plain;
    return quotient.simde;
}

VEC_INLINE vint vint_splat(int32_t x) { return simde_vdupq_n_s32(x); }
VEC_INLINE vint vint_and(vint a, vint b) { return simde_vandq_s32(a, b); }
VEC_INLINE vint vint_or(vint a, vint b) { return simde_vorrq_s32(a, b); }
VEC_INLINE vint vint_xor(vint a, vint b) { return simde_veorq_s32(a, b); }
VEC_INLINE vint vint_add(vint a, vint b) { return ON(u32, vaddq, a, b); }
VEC_INLINE vint vint_sub(vint a, vint b) { return ON(u32, vsubq, a, b); }
VEC_INLINE vint vint_mul(vint a, vint b) { return ON(u32, vmulq, a, b); }

VEC_INLINE vint vint_mul_even(vint a, vint b)
{
    return FROM(u64, simde_vmull_u32(simde_vmovn_u64(AS(u64, a)), simde_vmovn_u64(AS(u64, b))));
}

VEC_INLINE vint vint_fold(vint v, int bytes)
{
    return bytes == 8 ? ON(u64, vuzp2q, v, v) : bytes == 4 ? ON(u32, vuzp2q, v, v) : ON(u16, vuzp2q, v, v);
}

VEC_INLINE uint32_t vint_first(vint v) { return (uint32_t)simde_vgetq_lane_s32(v, 0); }

VEC_INLINE vint vint_min_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_vminq_s32(a, b) : ON(s16, vminq, a, b);
}
VEC_INLINE vint vint_max_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_vmaxq_s32(a, b) : ON(s16, vmaxq, a, b);
}
VEC_INLINE vint vint_min_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? ON(u32, vminq, a, b) : ON(u16, vminq, a, b);
}
VEC_INLINE vint vint_max_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? ON(u32, vmaxq, a, b) : ON(u16, vmaxq, a, b);
}

VEC_INLINE vint vint_pack_i16(vint a, vint b)
{
    return FROM(s16, simde_vqmovn_high_s32(simde_vqmovn_s32(a), b));
}
VEC_INLINE vint vint_add_i16(vint a, vint b) { return ON(s16, vqaddq, a, b); }

VEC_INLINE vint vint_pack_bytes(kern_dtype type, vint a, vint b)
{
    if (type == KERN_U8)
        return FROM(u8, simde_vcombine_u8(simde_vqmovun_s16(AS(s16, a)), simde_vqmovun_s16(AS(s16, b))));
    return FROM(s8, simde_vqmovn_high_s16(simde_vqmovn_s16(AS(s16, a)), AS(s16, b)));
}

/* ---- Shuffles, as transposes_simd.h describes them. A vector is a single segment. ---- */

VEC_INLINE vint vint_zip_low(int64_t size, vint a, vint b) { return ON_SIZE(size, vzip1q, a, b); }
VEC_INLINE vint vint_zip_high(int64_t size, vint a, vint b) { return ON_SIZE(size, vzip2q, a, b); }
VEC_INLINE void vint_transpose_segments(const vint v[1]) { (void)v; }

VEC_INLINE vint vint_load_segments(const char *p, int64_t stride)
{
    (void)stride;
    return vint_load(p);
}

VEC_INLINE void vint_store_segment(void *p, vint v, int segment)
{
    (void)segment;
    vint_store(p, v);
}

VEC_INLINE vint vint_shuffle_bytes(vint v, vint indices) { return ON(u8, vqtbl1q, v, indices); }
VEC_INLINE vint vint_select_bytes(vint mask, vint a, vint b) { return simde_vbslq_s32(AS(u32, mask), a, b); }

VEC_INLINE void vint_interleave(int64_t size, vint a, vint b, vint *first, vint *second)
{
    *first = vint_zip_low(size, a, b);
    *second = vint_zip_high(size, a, b);
}

VEC_INLINE void vint_deinterleave(int64_t size, vint a, vint b, vint *even, vint *odd)
{
    *even = ON_SIZE(size, vuzp1q, a, b);
    *odd = ON_SIZE(size, vuzp2q, a, b);
}

/* The high half rounds up if the low half, with the high half's last bit to break ties, exceeds 0x8000. */
VEC_INLINE vint vf32_to_bf16(vf32 a, vf32 b)
{
    vint low, high;
    vint_deinterleave(2, vf32_bits(a), vf32_bits(b), &low, &high);
    vint rest = simde_vorrq_s32(low, vint_and(high, vint_splat(0x00010001)));
    vint minus_carry = FROM(u16, simde_vcgtq_u16(AS(u16, rest), simde_vdupq_n_u16(0x8000)));
    return ON(u16, vsubq, high, minus_carry);
}

#endif
