/* The AVX2 tier, with FMA and F16C. */
#ifndef KERNI_CPU_VEC_AVX2_H
#define KERNI_CPU_VEC_AVX2_H

#include <simde/x86/avx2.h>

#define VEC_KERNEL(name) kerni_##name##_avx2
#define VEC_BYTES 32
#define VEC_LANES 8
#define VEC_REGISTERS 16

typedef simde__m256i vint;
typedef simde__m256 vf32;

#ifdef SIMDE_X86_AVX2_NATIVE
#include "cpu/vec/part_by_copy.h"

VEC_INLINE void vint_stream(void *p, vint v) { _mm256_stream_si256(p, v); }
VEC_INLINE void vec_finish_streams(void) { _mm_sfence(); }

VEC_INLINE vint vint_load_widened(kern_dtype type, const void *p)
{
    return type == KERN_U8 ? _mm256_cvtepu8_epi32(_mm_loadu_si64(p))
                           : _mm256_cvtepi8_epi32(_mm_loadu_si64(p));
}

VEC_INLINE vf32 vf32_load_widened(kern_dtype type, const void *p)
{
    __m128i halves = _mm_loadu_si128(p);
    return type == KERN_F16 ? _mm256_cvtph_ps(halves)
                            : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

VEC_INLINE vf32 vf32_splat_f16(const void *p)
{
    return _mm256_cvtph_ps(_mm_broadcastw_epi16(_mm_loadu_si16(p)));
}

VEC_INLINE void vf32_splat_f16_pair(const char *p, vf32 *first, vf32 *second)
{
    vf32 pairs = _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_broadcastd_epi32(_mm_loadu_si32(p))));
    *first = _mm256_moveldup_ps(pairs);
    *second = _mm256_movehdup_ps(pairs);
}

VEC_INLINE vint vint_load_fields(int bits, const char *p, int64_t first)
{
    p += (uint64_t)first / (8 / bits);
    vint words =
        bits == 4 ? _mm256_broadcastd_epi32(_mm_loadu_si32(p)) : _mm256_broadcastw_epi16(_mm_loadu_si16(p));
    vint shifts = _mm256_setr_epi32(0, bits, 2 * bits, 3 * bits, 4 * bits, 5 * bits, 6 * bits, 7 * bits);
    return _mm256_srlv_epi32(words, shifts);
}

VEC_INLINE vint vint_load_nibbles_mixed(const char *p, int64_t first)
{
    return vint_load_fields(4, p, first);
}

VEC_INLINE vf32 vf32_look_up(vf32 table, vint indices) { return _mm256_permutevar8x32_ps(table, indices); }

/* A multiply-add by (1, 2^bits) joins each pair of neighbouring fields. */
VEC_INLINE vint vint_squeeze(int bits, vint v)
{
    vint fields = _mm256_min_epu8(v, _mm256_set1_epi8((char)((1 << bits) - 1)));
    vint pairs = _mm256_maddubs_epi16(fields, _mm256_set1_epi16((short)(0x100 << bits | 1)));
    __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    if (bits == 2) {
        bytes = _mm_maddubs_epi16(bytes, _mm_set1_epi16(0x1001));
        bytes = _mm_packus_epi16(bytes, bytes);
    }
    return _mm256_castsi128_si256(bytes);
}

VEC_INLINE vint vf32_to_f16(vf32 a, vf32 b)
{
    return _mm256_set_m128i(_mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

VEC_INLINE void vf32_store_f16(void *p, vf32 x)
{
    _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
VEC_INLINE vf32 vf32_round(vf32 x)
{
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
VEC_INLINE vint vf32_to_i32(vf32 x) { return _mm256_cvtps_epi32(x); }
VEC_INLINE vint vf32_truncate_to_i32(vf32 x) { return _mm256_cvttps_epi32(x); }
VEC_INLINE vf32 vf32_from_i32(vint v) { return _mm256_cvtepi32_ps(v); }
VEC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
VEC_INLINE vf32 vf32_sqrt(vf32 x) { return _mm256_sqrt_ps(x); }
VEC_INLINE vf32 vf32_at_most(vf32 x, vf32 limit) { return _mm256_min_ps(x, limit); }
VEC_INLINE vint vint_shift_left(vint v, int bits) { return _mm256_slli_epi32(v, bits); }
VEC_INLINE vint vint_shift_right(vint v, int bits) { return _mm256_srai_epi32(v, bits); }
VEC_INLINE vint vint_where_le(vf32 a, vf32 b, vint v)
{
    return _mm256_and_si256(_mm256_castps_si256(_mm256_cmp_ps(a, b, _CMP_LE_OQ)), v);
}

VEC_INLINE bool vf32_any_nan(vf32 a, vf32 b, vf32 c, vf32 d)
{
    return _mm256_movemask_ps(
               _mm256_or_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q), _mm256_cmp_ps(c, d, _CMP_UNORD_Q))) != 0;
}

VEC_INLINE bool vint_any_equal_i16(vint a, vint b)
{
    return _mm256_movemask_epi8(_mm256_cmpeq_epi16(a, b)) != 0;
}
#else
#include "cpu/vec/lanes.h"
#endif

VEC_INLINE vint vint_load(const void *p) { return simde_mm256_loadu_si256(p); }
VEC_INLINE void vint_store(void *p, vint v) { simde_mm256_storeu_si256(p, v); }

VEC_INLINE vf32 vf32_from_bits(vint v) { return simde_mm256_castsi256_ps(v); }
VEC_INLINE vint vf32_bits(vf32 x) { return simde_mm256_castps_si256(x); }
VEC_INLINE vf32 vf32_splat(float x) { return simde_mm256_set1_ps(x); }
VEC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return simde_mm256_add_ps(a, b); }
VEC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return simde_mm256_sub_ps(a, b); }
VEC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return simde_mm256_mul_ps(a, b); }
VEC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return simde_mm256_div_ps(a, b); }

VEC_INLINE vint vint_splat(int32_t x) { return simde_mm256_set1_epi32(x); }
VEC_INLINE vint vint_and(vint a, vint b) { return simde_mm256_and_si256(a, b); }
VEC_INLINE vint vint_or(vint a, vint b) { return simde_mm256_or_si256(a, b); }
VEC_INLINE vint vint_xor(vint a, vint b) { return simde_mm256_xor_si256(a, b); }
VEC_INLINE vint vint_add(vint a, vint b) { return simde_mm256_add_epi32(a, b); }
VEC_INLINE vint vint_sub(vint a, vint b) { return simde_mm256_sub_epi32(a, b); }
/* The product wraps. SIMDe would emulate it by a signed multiplication, which must not. */
VEC_INLINE vint vint_mul(vint a, vint b)
{
    typedef uint32_t words __attribute__((vector_size(VEC_BYTES)));
    return (vint)((words)a * (words)b);
}
VEC_INLINE vint vint_mul_even(vint a, vint b) { return simde_mm256_mul_epu32(a, b); }

VEC_INLINE vint vint_fold(vint v, int bytes)
{
    switch (bytes) {
    case 16: return simde_mm256_permute2x128_si256(v, v, 0x11);
    case 8: return simde_mm256_unpackhi_epi64(v, v);
    case 4: return simde_mm256_srli_epi64(v, 32);
    default: return simde_mm256_srli_epi64(v, 16);
    }
}

VEC_INLINE uint32_t vint_first(vint v)
{
    return (uint32_t)simde_mm_cvtsi128_si32(simde_mm256_castsi256_si128(v));
}

VEC_INLINE vint vint_min_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm256_min_epi32(a, b) : simde_mm256_min_epi16(a, b);
}
VEC_INLINE vint vint_max_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm256_max_epi32(a, b) : simde_mm256_max_epi16(a, b);
}
VEC_INLINE vint vint_min_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm256_min_epu32(a, b) : simde_mm256_min_epu16(a, b);
}
VEC_INLINE vint vint_max_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm256_max_epu32(a, b) : simde_mm256_max_epu16(a, b);
}

VEC_INLINE vint vint_pack_i16(vint a, vint b) { return simde_mm256_packs_epi32(a, b); }
VEC_INLINE vint vint_add_i16(vint a, vint b) { return simde_mm256_adds_epi16(a, b); }

VEC_INLINE vint vint_pack_bytes(kern_dtype type, vint a, vint b)
{
    vint bytes = type == KERN_U8 ? simde_mm256_packus_epi16(a, b) : simde_mm256_packs_epi16(a, b);
    return simde_mm256_permutevar8x32_epi32(bytes, simde_mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* ---- Shuffles, as transposes_simd.h describes them ---- */

VEC_INLINE vint vint_zip_low(int64_t size, vint a, vint b)
{
    switch (size) {
    case 1: return simde_mm256_unpacklo_epi8(a, b);
    case 2: return simde_mm256_unpacklo_epi16(a, b);
    case 4: return simde_mm256_unpacklo_epi32(a, b);
    default: return simde_mm256_unpacklo_epi64(a, b);
    }
}

VEC_INLINE vint vint_zip_high(int64_t size, vint a, vint b)
{
    switch (size) {
    case 1: return simde_mm256_unpackhi_epi8(a, b);
    case 2: return simde_mm256_unpackhi_epi16(a, b);
    case 4: return simde_mm256_unpackhi_epi32(a, b);
    default: return simde_mm256_unpackhi_epi64(a, b);
    }
}

VEC_INLINE void vint_transpose_segments(vint v[2])
{
    vint lows = simde_mm256_permute2x128_si256(v[0], v[1], 0x20);
    v[1] = simde_mm256_permute2x128_si256(v[0], v[1], 0x31);
    v[0] = lows;
}

/* The even and the odd segments of a followed by b. */
VEC_INLINE void vint_deinterleave_segments(vint a, vint b, vint *even, vint *odd)
{
    *even = simde_mm256_permute2x128_si256(a, b, 0x20);
    *odd = simde_mm256_permute2x128_si256(a, b, 0x31);
}

VEC_INLINE vint vint_load_segments(const char *p, int64_t stride)
{
    vint low = simde_mm256_castsi128_si256(simde_mm_loadu_si128((const void *)p));
    return simde_mm256_inserti128_si256(low, simde_mm_loadu_si128((const void *)(p + stride)), 1);
}

VEC_INLINE void vint_store_segment(void *p, vint v, int segment)
{
    simde_mm_storeu_si128(p, segment == 0 ? simde_mm256_castsi256_si128(v)
                                          : simde_mm256_extracti128_si256(v, 1));
}

VEC_INLINE vint vint_shuffle_bytes(vint v, vint indices) { return simde_mm256_shuffle_epi8(v, indices); }
VEC_INLINE vint vint_select_bytes(vint mask, vint a, vint b) { return simde_mm256_blendv_epi8(b, a, mask); }

/* Segment `of_a` of a, followed by segment `of_b` of b. */
VEC_INLINE vint vint_join_segments(vint a, int64_t of_a, vint b, int64_t of_b)
{
    if (of_a == 0)
        return of_b == 0 ? simde_mm256_permute2x128_si256(a, b, 0x20) : simde_mm256_blend_epi32(a, b, 0xf0);
    return of_b == 0 ? simde_mm256_permute2x128_si256(a, b, 0x21)
                     : simde_mm256_permute2x128_si256(a, b, 0x31);
}

VEC_INLINE void vint_interleave(int64_t size, vint a, vint b, vint *first, vint *second)
{
    vint zipped[] = {vint_zip_low(size, a, b), vint_zip_high(size, a, b)};
    vint_transpose_segments(zipped);
    *first = zipped[0];
    *second = zipped[1];
}

/* Puts each segment's even elements in its low half, and the odd ones in its high half. */
VEC_INLINE vint evens_first(int64_t size, vint v)
{
    /* The byte numbers of a segment's even and odd elements of 1 and 2 bytes, from the right. */
    const int64_t even_1 = 0x0e0c0a0806040200, odd_1 = 0x0f0d0b0907050301;
    const int64_t even_2 = 0x0d0c090805040100, odd_2 = 0x0f0e0b0a07060302;
    switch (size) {
    case 1: return simde_mm256_shuffle_epi8(v, simde_mm256_setr_epi64x(even_1, odd_1, even_1, odd_1));
    case 2: return simde_mm256_shuffle_epi8(v, simde_mm256_setr_epi64x(even_2, odd_2, even_2, odd_2));
    case 4: return simde_mm256_shuffle_epi32(v, 0xd8);
    default: return v;
    }
}

/* From a0 b0 a1 b1, as vint_zip_low(8, a, b) leaves them, to a0 a1 b0 b1. */
VEC_INLINE vint swap_middle_quarters(vint v) { return simde_mm256_permute4x64_epi64(v, 0xd8); }

VEC_INLINE void vint_deinterleave(int64_t size, vint a, vint b, vint *even, vint *odd)
{
    a = evens_first(size, a);
    b = evens_first(size, b);
    *even = swap_middle_quarters(vint_zip_low(8, a, b));
    *odd = swap_middle_quarters(vint_zip_high(8, a, b));
}

/* The high half rounds up if the low half, with the high half's last bit to break ties, exceeds 0x8000. */
VEC_INLINE vint vf32_to_bf16(vf32 a, vf32 b)
{
    vint a_halves = evens_first(2, vf32_bits(a)), b_halves = evens_first(2, vf32_bits(b));
    vint low = vint_zip_low(8, a_halves, b_halves), high = vint_zip_high(8, a_halves, b_halves);
    vint one = simde_mm256_set1_epi16(1), rest = simde_mm256_or_si256(low, vint_and(high, one));
    vint carry = simde_mm256_srli_epi16(simde_mm256_subs_epu16(rest, one), 15);
    return swap_middle_quarters(simde_mm256_add_epi16(high, carry));
}

#endif
