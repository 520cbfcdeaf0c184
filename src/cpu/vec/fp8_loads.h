/* Loading FP8 through the CPU's conversion from f16. */
#ifndef KERNI_CPU_VEC_FP8_LOADS_H
#define KERNI_CPU_VEC_FP8_LOADS_H

#include "cpu/vec/formulas.h"

/* An E5M2 code is the upper half of an f16. A code with 3 mantissa bits is an f16 that also lacks the top bit
 * of its exponent. So it is widened with its sign, shifted into place, and rid of the sign's second copy. Its
 * value is then that of fp8_decode(), which is E4M3FN's over 256.
 *
 * E4M3FN's NaN is the only code that carries into that top bit when 1 is added to it. Setting the bit makes
 * it a NaN of f16. */
enum { E4M3_SHIFT = 7, E4M3_ONE_ULP = 1 << E4M3_SHIFT, TOP_OF_F16_EXPONENT = 0x4000 };

/* `type` is KERN_F8_E5M2, KERN_F8_E4M3FN, or 0 for 3 mantissa bits and no NaN. */
#if defined(KERNI_TIER_avx512) && defined(SIMDE_X86_AVX512F_NATIVE)

VEC_INLINE vf32 vf32_load_fp8_as_f16(kern_dtype type, const void *p)
{
    const __m256i codes = _mm256_cvtepi8_epi16(_mm_loadu_si128(p)),
                  top = _mm256_set1_epi16(TOP_OF_F16_EXPONENT);
    if (type == KERN_F8_E5M2)
        return _mm512_cvtph_ps(_mm256_slli_epi16(codes, 8));
    const __m256i halves = _mm256_andnot_si256(top, _mm256_slli_epi16(codes, E4M3_SHIFT));
    const __m256i nan = _mm256_and_si256(top, _mm256_add_epi16(halves, _mm256_set1_epi16(E4M3_ONE_ULP)));
    return _mm512_cvtph_ps(type == KERN_F8_E4M3FN ? _mm256_or_si256(halves, nan) : halves);
}

#elif defined(KERNI_TIER_avx2) && defined(SIMDE_X86_AVX2_NATIVE)

VEC_INLINE vf32 vf32_load_fp8_as_f16(kern_dtype type, const void *p)
{
    const __m128i codes = _mm_cvtepi8_epi16(_mm_loadu_si64(p)), top = _mm_set1_epi16(TOP_OF_F16_EXPONENT);
    if (type == KERN_F8_E5M2)
        return _mm256_cvtph_ps(_mm_slli_epi16(codes, 8));
    const __m128i halves = _mm_andnot_si128(top, _mm_slli_epi16(codes, E4M3_SHIFT));
    const __m128i nan = _mm_and_si128(top, _mm_add_epi16(halves, _mm_set1_epi16(E4M3_ONE_ULP)));
    return _mm256_cvtph_ps(type == KERN_F8_E4M3FN ? _mm_or_si128(halves, nan) : halves);
}

#elif defined(KERNI_TIER_neon) && defined(SIMDE_ARM_NEON_A64V8_NATIVE)

VEC_INLINE vf32 vf32_load_fp8_as_f16(kern_dtype type, const void *p)
{
    uint32_t bytes;
    memcpy(&bytes, p, sizeof bytes);
    const int16x4_t codes = vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(bytes)))),
                    top = vdup_n_s16(TOP_OF_F16_EXPONENT);
    if (type == KERN_F8_E5M2)
        return vcvt_f32_f16(vreinterpret_f16_s16(vshl_n_s16(codes, 8)));
    const int16x4_t halves = vbic_s16(vshl_n_s16(codes, E4M3_SHIFT), top);
    const int16x4_t nan = vand_s16(top, vadd_s16(halves, vdup_n_s16(E4M3_ONE_ULP)));
    return vcvt_f32_f16(vreinterpret_f16_s16(type == KERN_F8_E4M3FN ? vorr_s16(halves, nan) : halves));
}

#else

VEC_OUTLINE vf32 vf32_load_fp8_as_f16(kern_dtype type, const void *p)
{
    uint16_t halves[VEC_LANES];
    for (int i = 0; i < VEC_LANES; i++) {
        const int code = ((const uint8_t *)p)[i], half = (code + (code & 0x80)) << E4M3_SHIFT;
        const int nan = type == KERN_F8_E4M3FN ? (half + E4M3_ONE_ULP) & TOP_OF_F16_EXPONENT : 0;
        halves[i] = (uint16_t)(type == KERN_F8_E5M2 ? code << 8 : half | nan);
    }
    return vf32_load_widened(KERN_F16, halves);
}

#endif

/* fp8_decode() of VEC_LANES codes that have 3 mantissa bits. */
VEC_INLINE vf32 vf32_load_hfp8_e4m3(const void *p) { return vf32_load_fp8_as_f16(0, p); }

#endif
