/* Comparing a vector's bytes.
 *
 * - vint_find_bytes() has bit i set if the unsigned byte i is in a range.
 * - vint_count_bytes() is the number of such bytes.
 * - vint_max_bytes() is the larger of each two codes of `type`, which is U8 or I8. */
#ifndef KERNI_CPU_VEC_BYTES_H
#define KERNI_CPU_VEC_BYTES_H

#include "cpu/vec/vec.h"

/* Each byte of these has the range's first value, and its last less its first. */
typedef struct byte_range {
    vint first, span;
} byte_range;

VEC_INLINE vint vint_splat_byte(int64_t byte) { return vint_splat((int32_t)((uint32_t)byte * 0x01010101U)); }

/* 0 <= `first` <= `last` <= 255. */
VEC_INLINE byte_range bytes_from_to(int64_t first, int64_t last)
{
    return (byte_range){vint_splat_byte(first), vint_splat_byte(last - first)};
}

#if defined(KERNI_TIER_neon) && defined(SIMDE_ARM_NEON_A64V8_NATIVE)

VEC_INLINE uint8x16_t bytes_in_range(vint v, byte_range range)
{
    return vcleq_u8(vsubq_u8(AS(u8, v), AS(u8, range.first)), AS(u8, range.span));
}

VEC_INLINE uint64_t vint_find_bytes(vint v, byte_range range)
{
    const uint8x16_t places = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128},
                     bits = vandq_u8(bytes_in_range(v, range), places);
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

VEC_INLINE int64_t vint_count_bytes(vint v, byte_range range)
{
    return vaddvq_u8(vshrq_n_u8(bytes_in_range(v, range), 7));
}

VEC_INLINE vint vint_max_bytes(kern_dtype type, vint a, vint b)
{
    return type == KERN_U8 ? ON(u8, vmaxq, a, b) : ON(s8, vmaxq, a, b);
}

#elif (defined(KERNI_TIER_avx512) && defined(SIMDE_X86_AVX512F_NATIVE)) ||                                   \
    (defined(KERNI_TIER_avx2) && defined(SIMDE_X86_AVX2_NATIVE))

VEC_INLINE uint64_t vint_find_bytes(vint v, byte_range range)
{
#ifdef KERNI_TIER_avx512
    return _mm512_cmple_epu8_mask(_mm512_sub_epi8(v, range.first), range.span);
#else
    const vint past_first = _mm256_sub_epi8(v, range.first);
    return (uint32_t)_mm256_movemask_epi8(
        _mm256_cmpeq_epi8(_mm256_min_epu8(past_first, range.span), past_first));
#endif
}

VEC_INLINE int64_t vint_count_bytes(vint v, byte_range range)
{
    return __builtin_popcountll(vint_find_bytes(v, range));
}

VEC_INLINE vint vint_max_bytes(kern_dtype type, vint a, vint b)
{
#ifdef KERNI_TIER_avx512
    return type == KERN_U8 ? _mm512_max_epu8(a, b) : _mm512_max_epi8(a, b);
#else
    return type == KERN_U8 ? _mm256_max_epu8(a, b) : _mm256_max_epi8(a, b);
#endif
}

#else

VEC_INLINE uint64_t vint_find_bytes(vint v, byte_range range)
{
    const lanes x = {v}, first = {range.first}, span = {range.span};
    uint64_t found = 0;
    for (int i = 0; i < VEC_BYTES; i++)
        found |= (uint64_t)((uint8_t)(x.u8[i] - first.u8[0]) <= span.u8[0]) << i;
    return found;
}

VEC_INLINE int64_t vint_count_bytes(vint v, byte_range range)
{
    const lanes x = {v}, first = {range.first}, span = {range.span};
    int64_t count = 0;
    for (int i = 0; i < VEC_BYTES; i++)
        count += (uint8_t)(x.u8[i] - first.u8[0]) <= span.u8[0];
    return count;
}

VEC_INLINE vint vint_max_bytes(kern_dtype type, vint a, vint b)
{
    const int flip = type == KERN_U8 ? 0 : 0x80;
    lanes r = {a}, other = {b};
    for (int i = 0; i < VEC_BYTES; i++)
        r.u8[i] = (r.u8[i] ^ flip) > (other.u8[i] ^ flip) ? r.u8[i] : other.u8[i];
    return r.ints;
}

#endif
#endif
