/* The AVX-512 tier: F, BW, DQ and VL. */
#ifndef KERNI_CPU_VEC_AVX512_H
#define KERNI_CPU_VEC_AVX512_H

#include "cpu/vec/simde_avx512.h"

#define VEC_KERNEL(name) kerni_##name##_avx512
#define VEC_HALF_WIDTH_KERNEL(name) kerni_##name##_avx2 /* for work that is too narrow for this tier */
#define VEC_BYTES 64
#define VEC_LANES 16
#define VEC_REGISTERS 32

typedef simde__m512i vint;
typedef simde__m512 vf32;

#ifdef SIMDE_X86_AVX512F_NATIVE
VEC_INLINE __mmask64 first_bytes(int64_t bytes) { return _bzhi_u64(~UINT64_C(0), (unsigned)bytes); }
VEC_INLINE vint vint_load_part(const void *p, int64_t bytes)
{
    return _mm512_maskz_loadu_epi8(first_bytes(bytes), p);
}
VEC_INLINE void vint_store_part(void *p, vint v, int64_t bytes)
{
    _mm512_mask_storeu_epi8(p, first_bytes(bytes), v);
}
VEC_INLINE void vint_stream(void *p, vint v) { _mm512_stream_si512(p, v); }
VEC_INLINE void vec_finish_streams(void) { _mm_sfence(); }

VEC_INLINE vint vint_load_widened(kern_dtype type, const void *p)
{
    return type == KERN_U8 ? _mm512_cvtepu8_epi32(_mm_loadu_si128(p))
                           : _mm512_cvtepi8_epi32(_mm_loadu_si128(p));
}

VEC_INLINE vf32 vf32_load_widened(kern_dtype type, const void *p)
{
    __m256i halves = _mm256_loadu_si256(p);
    return type == KERN_F16 ? _mm512_cvtph_ps(halves)
                            : _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
}

VEC_INLINE vf32 vf32_splat_f16(const void *p)
{
    return _mm512_cvtph_ps(_mm256_broadcastw_epi16(_mm_loadu_si16(p)));
}

VEC_INLINE void vf32_splat_f16_pair(const char *p, vf32 *first, vf32 *second)
{
    vf32 pairs = _mm512_cvtph_ps(_mm256_broadcastd_epi32(_mm_loadu_si32(p)));
    *first = _mm512_moveldup_ps(pairs);
    *second = _mm512_movehdup_ps(pairs);
}

VEC_INLINE vint vint_load_fields(int bits, const char *p, int64_t first)
{
    p += (uint64_t)first / (8 / bits);
    vint words = _mm512_broadcastd_epi32(_mm_loadu_si32(p));
    if (bits == 4)
        words = _mm512_mask_broadcastd_epi32(words, 0xff00, _mm_loadu_si32(p + 4));
    vint shifts = bits == 4 ? _mm512_set_epi32(28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0)
                            : _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
    return _mm512_srlv_epi32(words, shifts);
}

VEC_INLINE vint vint_load_nibbles_mixed(const char *p, int64_t first)
{
    return _mm512_srlv_epi32(_mm512_broadcastq_epi64(_mm_loadu_si64(p + (uint64_t)first / 2)),
                             _mm512_set_epi32(28, 28, 24, 24, 20, 20, 16, 16, 12, 12, 8, 8, 4, 4, 0, 0));
}

VEC_INLINE vf32 vf32_look_up(vf32 table, vint indices) { return _mm512_permutexvar_ps(indices, table); }

/* A multiply-add by (1, 2^bits) joins each pair of neighbouring fields. */
VEC_INLINE vint vint_squeeze(int bits, vint v)
{
    vint fields = _mm512_min_epu8(v, _mm512_set1_epi8((char)((1 << bits) - 1)));
    vint pairs = _mm512_maddubs_epi16(fields, _mm512_set1_epi16((short)(0x100 << bits | 1)));
    if (bits == 4)
        return _mm512_castsi256_si512(_mm512_cvtepi16_epi8(pairs));
    return _mm512_castsi128_si512(
        _mm512_cvtepi32_epi8(_mm512_madd_epi16(pairs, _mm512_set1_epi32(0x100001))));
}

VEC_INLINE vint vf32_to_f16(vf32 a, vf32 b)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT)),
                              _mm512_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT), 1);
}

VEC_INLINE void vf32_store_f16(void *p, vf32 x)
{
    _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
VEC_INLINE vf32 vf32_round(vf32 x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
VEC_INLINE vint vf32_to_i32(vf32 x) { return _mm512_cvtps_epi32(x); }
VEC_INLINE vint vf32_truncate_to_i32(vf32 x) { return _mm512_cvttps_epi32(x); }
VEC_INLINE vf32 vf32_from_i32(vint v) { return _mm512_cvtepi32_ps(v); }
VEC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
VEC_INLINE vf32 vf32_sqrt(vf32 x) { return _mm512_sqrt_ps(x); }
VEC_INLINE vf32 vf32_at_most(vf32 x, vf32 limit) { return _mm512_min_ps(x, limit); }
VEC_INLINE vint vint_shift_left(vint v, int bits) { return _mm512_slli_epi32(v, (unsigned)bits); }
VEC_INLINE vint vint_shift_right(vint v, int bits) { return _mm512_srai_epi32(v, (unsigned)bits); }
VEC_INLINE vint vint_where_le(vf32 a, vf32 b, vint v)
{
    return _mm512_maskz_mov_epi32(_mm512_cmp_ps_mask(a, b, _CMP_LE_OQ), v);
}

VEC_INLINE bool vf32_any_nan(vf32 a, vf32 b, vf32 c, vf32 d)
{
    return !_kortestz_mask16_u8(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q),
                                _mm512_cmp_ps_mask(c, d, _CMP_UNORD_Q));
}

VEC_INLINE bool vint_any_equal_i16(vint a, vint b) { return _mm512_cmpeq_epi16_mask(a, b) != 0; }
#else
#include "cpu/vec/lanes.h"
#endif

VEC_INLINE vint vint_load(const void *p) { return simde_mm512_loadu_si512(p); }
VEC_INLINE void vint_store(void *p, vint v) { simde_mm512_storeu_si512(p, v); }

VEC_INLINE vf32 vf32_from_bits(vint v) { return simde_mm512_castsi512_ps(v); }
VEC_INLINE vint vf32_bits(vf32 x) { return simde_mm512_castps_si512(x); }
VEC_INLINE vf32 vf32_splat(float x) { return simde_mm512_set1_ps(x); }
VEC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return simde_mm512_add_ps(a, b); }
VEC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return simde_mm512_sub_ps(a, b); }
VEC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return simde_mm512_mul_ps(a, b); }
VEC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return simde_mm512_div_ps(a, b); }

VEC_INLINE vint vint_splat(int32_t x) { return simde_mm512_set1_epi32(x); }
VEC_INLINE vint vint_and(vint a, vint b) { return simde_mm512_and_si512(a, b); }
VEC_INLINE vint vint_or(vint a, vint b) { return simde_mm512_or_si512(a, b); }
VEC_INLINE vint vint_xor(vint a, vint b) { return simde_mm512_xor_si512(a, b); }
VEC_INLINE vint vint_add(vint a, vint b) { return simde_mm512_add_epi32(a, b); }
VEC_INLINE vint vint_sub(vint a, vint b) { return simde_mm512_sub_epi32(a, b); }
/* The product wraps. SIMDe would emulate it by a signed multiplication, which must not. */
VEC_INLINE vint vint_mul(vint a, vint b)
{
    typedef uint32_t words __attribute__((vector_size(VEC_BYTES)));
    return (vint)((words)a * (words)b);
}
VEC_INLINE vint vint_mul_even(vint a, vint b) { return simde_mm512_mul_epu32(a, b); }

VEC_INLINE vint vint_fold(vint v, int bytes)
{
    switch (bytes) {
    case 32: return simde_mm512_shuffle_i32x4(v, v, 0xee);
    case 16: return simde_mm512_shuffle_i32x4(v, v, 0x55);
    case 8: return simde_mm512_unpackhi_epi64(v, v);
    case 4: return simde_mm512_srli_epi64(v, 32);
    default: return simde_mm512_srli_epi64(v, 16);
    }
}

VEC_INLINE uint32_t vint_first(vint v)
{
    return (uint32_t)simde_mm_cvtsi128_si32(simde_mm512_castsi512_si128(v));
}

VEC_INLINE vint vint_min_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm512_min_epi32(a, b) : simde_mm512_min_epi16(a, b);
}
VEC_INLINE vint vint_max_signed(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm512_max_epi32(a, b) : simde_mm512_max_epi16(a, b);
}
VEC_INLINE vint vint_min_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm512_min_epu32(a, b) : simde_mm512_min_epu16(a, b);
}
VEC_INLINE vint vint_max_unsigned(int64_t size, vint a, vint b)
{
    return size == 4 ? simde_mm512_max_epu32(a, b) : simde_mm512_max_epu16(a, b);
}

VEC_INLINE vint vint_pack_i16(vint a, vint b) { return simde_mm512_packs_epi32(a, b); }
VEC_INLINE vint vint_add_i16(vint a, vint b) { return simde_mm512_adds_epi16(a, b); }

VEC_INLINE vint vint_pack_bytes(kern_dtype type, vint a, vint b)
{
    vint bytes = type == KERN_U8 ? simde_mm512_packus_epi16(a, b) : simde_mm512_packs_epi16(a, b);
    /* Constants come from tables: gcc builds those of SIMDe's `set` functions lane by lane, in the loop. */
    static const uint32_t order[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return simde_mm512_permutexvar_epi32(vint_load(order), bytes);
}

/* ---- Shuffles, as transposes_simd.h describes them ---- */

VEC_INLINE vint vint_zip_low(int64_t size, vint a, vint b)
{
    switch (size) {
    case 1: return simde_mm512_unpacklo_epi8(a, b);
    case 2: return simde_mm512_unpacklo_epi16(a, b);
    case 4: return simde_mm512_unpacklo_epi32(a, b);
    default: return simde_mm512_unpacklo_epi64(a, b);
    }
}

VEC_INLINE vint vint_zip_high(int64_t size, vint a, vint b)
{
    switch (size) {
    case 1: return simde_mm512_unpackhi_epi8(a, b);
    case 2: return simde_mm512_unpackhi_epi16(a, b);
    case 4: return simde_mm512_unpackhi_epi32(a, b);
    default: return simde_mm512_unpackhi_epi64(a, b);
    }
}

VEC_INLINE void vint_transpose_segments(vint v[4])
{
    vint ab_even = simde_mm512_shuffle_i32x4(v[0], v[1], 0x88),
         ab_odd = simde_mm512_shuffle_i32x4(v[0], v[1], 0xdd);
    vint cd_even = simde_mm512_shuffle_i32x4(v[2], v[3], 0x88),
         cd_odd = simde_mm512_shuffle_i32x4(v[2], v[3], 0xdd);
    v[0] = simde_mm512_shuffle_i32x4(ab_even, cd_even, 0x88);
    v[1] = simde_mm512_shuffle_i32x4(ab_odd, cd_odd, 0x88);
    v[2] = simde_mm512_shuffle_i32x4(ab_even, cd_even, 0xdd);
    v[3] = simde_mm512_shuffle_i32x4(ab_odd, cd_odd, 0xdd);
}

/* The even and the odd segments of a followed by b. */
VEC_INLINE void vint_deinterleave_segments(vint a, vint b, vint *even, vint *odd)
{
    *even = simde_mm512_shuffle_i32x4(a, b, 0x88);
    *odd = simde_mm512_shuffle_i32x4(a, b, 0xdd);
}

VEC_INLINE vint vint_load_segments(const char *p, int64_t stride)
{
    vint v = simde_mm512_broadcast_i32x4(simde_mm_loadu_si128((const void *)p));
    if (__builtin_constant_p(stride) && stride == 0)
        return v;
    v = simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)(p + stride)), 1);
    v = simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)(p + 2 * stride)), 2);
    return simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)(p + 3 * stride)), 3);
}

VEC_INLINE void vint_store_segment(void *p, vint v, int segment)
{
    switch (segment) {
    case 0: simde_mm_storeu_si128(p, simde_mm512_castsi512_si128(v)); break;
    case 1: simde_mm_storeu_si128(p, simde_mm512_extracti32x4_epi32(v, 1)); break;
    case 2: simde_mm_storeu_si128(p, simde_mm512_extracti32x4_epi32(v, 2)); break;
    default: simde_mm_storeu_si128(p, simde_mm512_extracti32x4_epi32(v, 3)); break;
    }
}

/* Picks elements of `size` bytes, 2 or more, from a followed by b: those at `indices` + `offset`. */
VEC_INLINE vint pick(int64_t size, vint a, vint b, const void *indices, int offset)
{
    vint at = vint_load(indices);
    switch (size) {
    case 2:
        return simde_mm512_permutex2var_epi16(
            a, simde_mm512_add_epi16(at, simde_mm512_set1_epi16((int16_t)offset)), b);
    case 4: return simde_mm512_permutex2var_epi32(a, vint_add(at, vint_splat(offset)), b);
    default:
        return simde_mm512_permutex2var_epi64(a, simde_mm512_add_epi64(at, simde_mm512_set1_epi64(offset)),
                                              b);
    }
}

VEC_INLINE vint vint_load_halves(const void *low, const void *high)
{
    return simde_mm512_inserti64x4(simde_mm512_castsi256_si512(simde_mm256_loadu_si256(low)),
                                   simde_mm256_loadu_si256(high), 1);
}

/* Puts the even elements of each half of `v` in that half's first segment, and the odd ones in its second.
 * `size` is 2 or 4. */
VEC_INLINE vint vint_deinterleave_halves(int64_t size, vint v)
{
    static const uint16_t by_2[] = {0,  2,  4,  6,  8,  10, 12, 14, 1,  3,  5,  7,  9,  11, 13, 15,
                                    16, 18, 20, 22, 24, 26, 28, 30, 17, 19, 21, 23, 25, 27, 29, 31};
    static const uint32_t by_4[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    return size == 2 ? simde_mm512_permutexvar_epi16(vint_load(by_2), v)
                     : simde_mm512_permutexvar_epi32(vint_load(by_4), v);
}

/* Deals the 2-byte elements of a and b to four ways, and gives ways `first` and `first` + 1 in alternate
 * segments. */
VEC_INLINE vint vint_pick_two_of_four_ways(vint a, vint b, int first)
{
    static const uint16_t two_ways[] = {0,  4,  8,  12, 16, 20, 24, 28, 1,  5,  9,  13, 17, 21, 25, 29,
                                        32, 36, 40, 44, 48, 52, 56, 60, 33, 37, 41, 45, 49, 53, 57, 61};
    return pick(2, a, b, two_ways, first);
}

VEC_INLINE vint vint_shuffle_bytes(vint v, vint indices) { return simde_mm512_shuffle_epi8(v, indices); }

/* Views `v` as 4 x `ways` (2, 4 or 8) cells, a row in each segment, and transposes them. `back` undoes that.
 */
VEC_INLINE vint vint_transpose_cells(int64_t ways, vint v, bool back)
{
    static const uint64_t of_2[] = {0, 2, 4, 6, 1, 3, 5, 7}, of_2_back[] = {0, 4, 1, 5, 2, 6, 3, 7};
    static const uint32_t of_4[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    static const uint16_t of_8[] = {0, 8,  16, 24, 1, 9,  17, 25, 2, 10, 18, 26, 3, 11, 19, 27,
                                    4, 12, 20, 28, 5, 13, 21, 29, 6, 14, 22, 30, 7, 15, 23, 31};
    static const uint16_t of_8_back[] = {0, 4, 8,  12, 16, 20, 24, 28, 1, 5, 9,  13, 17, 21, 25, 29,
                                         2, 6, 10, 14, 18, 22, 26, 30, 3, 7, 11, 15, 19, 23, 27, 31};
    if (ways == 2)
        return simde_mm512_permutexvar_epi64(vint_load(back ? of_2_back : of_2), v);
    return ways == 4 ? simde_mm512_permutexvar_epi32(vint_load(of_4), v)
                     : simde_mm512_permutexvar_epi16(vint_load(back ? of_8_back : of_8), v);
}

VEC_INLINE void vint_interleave(int64_t size, vint a, vint b, vint *first, vint *second)
{
    if (size >= 4) {
        static const uint32_t by_4[] = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
        static const uint64_t by_8[] = {0, 8, 1, 9, 2, 10, 3, 11};
        const void *alternating = size == 4 ? (const void *)by_4 : by_8;
        *first = pick(size, a, b, alternating, 0);
        *second = pick(size, a, b, alternating, 32 / (int)size);
        return;
    }
    static const uint64_t segments[] = {0, 1, 8, 9, 2, 3, 10, 11};
    vint low = vint_zip_low(size, a, b), high = vint_zip_high(size, a, b);
    *first = pick(8, low, high, segments, 0);
    *second = pick(8, low, high, segments, 4);
}

VEC_INLINE void vint_deinterleave(int64_t size, vint a, vint b, vint *even, vint *odd)
{
    static const uint16_t by_2[] = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                                    32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
    static const uint32_t by_4[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    static const uint64_t by_8[] = {0, 2, 4, 6, 8, 10, 12, 14};
    if (size == 1) { /* bytes cannot cross segments without VBMI, so gather them in eights first */
        static const uint8_t by_1[] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
        vint evens_first = simde_mm512_broadcast_i32x4(simde_mm_loadu_si128((const void *)by_1));
        a = simde_mm512_shuffle_epi8(a, evens_first);
        b = simde_mm512_shuffle_epi8(b, evens_first);
        size = 8;
    }
    const void *every_other = size == 2 ? (const void *)by_2 : size == 4 ? (const void *)by_4 : by_8;
    *even = pick(size, a, b, every_other, 0);
    *odd = pick(size, a, b, every_other, 1);
}

/* The high half rounds up if the low half, with the high half's last bit to break ties, exceeds 0x8000. */
VEC_INLINE vint vf32_to_bf16(vf32 a, vf32 b)
{
    vint low, high, one = simde_mm512_set1_epi16(1);
    vint_deinterleave(2, vf32_bits(a), vf32_bits(b), &low, &high);
    vint rest = simde_mm512_or_si512(low, vint_and(high, one));
    return simde_mm512_mask_add_epi16(
        high, simde_mm512_cmpge_epu16_mask(rest, simde_mm512_set1_epi16(INT16_MIN + 1)), high, one);
}

#endif
