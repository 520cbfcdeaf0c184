/* Exact sums of products of 8-bit codes, into 32-bit lanes.
 *
 * - vint_load_pairs() widens VEC_BYTES / 2 values of i8 to i16.
 * - vint_dot_pairs() adds to each lane the products of its two i16 of `a` and of `b`. Each product fits i16.
 * - vint_dot_quads() does likewise for its four bytes. `b` is signed, and `a` is too if
 *   VEC_QUADS_SIGNED. It takes an extension of the tier, so only a kernel that VEC_DOT_KERNEL() names may use
 *   it. Tiers without such an extension do not define that macro. See KERNI_BEST_WITH_DOT().
 * - vint_low_bytes() brings the lowest byte of each lane to the front.
 *
 * The dot products are written in assembly. So they need no compiler flag, which would let such instructions
 * into other code, and compilers keep the sums in their registers. */
#ifndef KERNI_CPU_VEC_DOT_H
#define KERNI_CPU_VEC_DOT_H

#include "cpu/vec/vec.h"

#if defined(KERNI_TIER_avx512)
#define VEC_DOT_KERNEL(name) kerni_##name##_vnni
enum { VEC_QUADS_SIGNED = false };
#elif defined(KERNI_TIER_neon)
#define VEC_DOT_KERNEL(name) kerni_##name##_dotprod
enum { VEC_QUADS_SIGNED = true };
#else
enum { VEC_QUADS_SIGNED = false };
#endif

#if defined(KERNI_TIER_avx512) && defined(SIMDE_X86_AVX512F_NATIVE)

VEC_INLINE vint vint_low_bytes(vint v) { return _mm512_castsi128_si512(_mm512_cvtepi32_epi8(v)); }
VEC_INLINE vint vint_load_pairs(const void *p) { return _mm512_cvtepi8_epi16(_mm256_loadu_si256(p)); }
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(_mm512_madd_epi16(a, b)));
    return sums;
}
VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#elif defined(KERNI_TIER_avx2) && defined(SIMDE_X86_AVX2_NATIVE)

VEC_INLINE vint vint_low_bytes(vint v)
{
    v = _mm256_shuffle_epi8(v, _mm256_set1_epi32(0x0c080400));
    return _mm256_castsi128_si256(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1)));
}
VEC_INLINE vint vint_load_pairs(const void *p) { return _mm256_cvtepi8_epi16(_mm_loadu_si128(p)); }
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    vint products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
    return sums;
}
#define vint_dot_quads vint_dot_pairs /* never reached, but shared kernel code names it */

#elif defined(KERNI_TIER_neon) && defined(SIMDE_ARM_NEON_A64V8_NATIVE)

/* sdot %0.4s, %1.16b, %2.16b by its encoding, since no directive makes every assembler accept its name. */
#define SDOT                                                                                                 \
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"         \
    ".set .Lnumber_of_v\\n, \\n\n"                                                                           \
    ".endr\n"                                                                                                \
    ".inst 0x4e809400 + .Lnumber_of_%0 + (.Lnumber_of_%1 << 5) + (.Lnumber_of_%2 << 16)"

VEC_INLINE vint vint_low_bytes(vint v)
{
    return FROM(u8, vqtbl1q_u8(AS(u8, v), AS(u8, vint_splat(0x0c080400))));
}
VEC_INLINE vint vint_load_pairs(const void *p) { return FROM(s16, vmovl_s8(vld1_s8(p))); }
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    return vpadalq_s16(sums, vmulq_s16(AS(s16, a), AS(s16, b)));
}
VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    __asm__(SDOT : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

#else

VEC_INLINE vint vint_low_bytes(vint v)
{
    lanes r = {v};
    EACH_LANE (i)
        r.u8[i] = (uint8_t)r.i32[i];
    return r.ints;
}

VEC_INLINE vint vint_load_pairs(const void *p)
{
    lanes r;
    for (int i = 0; i < 2 * VEC_LANES; i++)
        r.u16[i] = (uint16_t)((const int8_t *)p)[i];
    return r.ints;
}

VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    lanes r = {sums}, x = {a}, y = {b};
    for (int i = 0; i < 2 * VEC_LANES; i++)
        r.i32[i / 2] += (int16_t)x.u16[i] * (int16_t)y.u16[i];
    return r.ints;
}

VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    lanes r = {sums}, x = {a}, y = {b};
    for (int i = 0; i < VEC_BYTES; i++)
        r.i32[i / 4] += (VEC_QUADS_SIGNED ? (int8_t)x.u8[i] : x.u8[i]) * (int8_t)y.u8[i];
    return r.ints;
}

#endif
#endif
