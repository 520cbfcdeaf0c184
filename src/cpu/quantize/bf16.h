/* Quicker ways from f32 in memory to bf16 than store_floats(), for the CPUs that have one.
 *
 * narrow_block_to_bf16() takes a whole block `x` and the address `src` that it was loaded from. It fills the
 * first two vectors of `narrowed` with the bits that store_floats() would store, or else returns false. */
#ifndef KERNI_CPU_QUANTIZE_BF16_H
#define KERNI_CPU_QUANTIZE_BF16_H

#include "cpu/features.h"
#include "cpu/vec/blocks.h"

#if defined(KERNI_TIER_avx512) && defined(SIMDE_X86_AVX512F_NATIVE)

/* The instruction is in assembly, since its compiler flag would let such instructions into other code. It is
 * volatile so that the compiler cannot run it ahead of the test for AVX512_BF16. */
VEC_INLINE vint convert_pair(vf32 a, vf32 b)
{
    vint halves;
    __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(a), "v"(b));
    return halves;
}

/* The instruction flushes subnormals to zero, and keeps more of a NaN's payload than store_floats() does. */
VEC_INLINE bool has_unusual_value(vf32 a, vf32 b)
{
    enum { UNUSUAL = 0x01 | 0x20 | 0x80 }; /* quiet NaNs, subnormals and signalling NaNs */
    return !_kortestz_mask16_u8(_mm512_fpclass_ps_mask(a, UNUSUAL), _mm512_fpclass_ps_mask(b, UNUSUAL));
}

VEC_INLINE bool narrow_block_to_bf16(const char *src, floats x, ints *narrowed)
{
    (void)src;
    if (!(kerni_known_features() & KERNI_AVX512_BF16) ||
        __builtin_expect(has_unusual_value(x.v[0], x.v[1]), 0) ||
        __builtin_expect(has_unusual_value(x.v[2], x.v[3]), 0))
        return false;
    *narrowed = (ints){{convert_pair(x.v[0], x.v[1]), convert_pair(x.v[2], x.v[3])}};
    return true;
}

#elif defined(KERNI_TIER_avx2) && defined(SIMDE_X86_AVX2_NATIVE)

/* Shuffles are what vf32_to_bf16() waits for. Loading `a` and `b` once more, two bytes off, lets blends part
 * their high halves from the low ones, and only the result is left to shuffle. */
VEC_INLINE vint convert_pair(const char *src, vf32 a, vf32 b)
{
    const vint high = _mm256_blend_epi16(vf32_bits(b), vint_load(src + 2), 0x55);
    const vint low = _mm256_blend_epi16(vf32_bits(a), vint_load(src + VEC_BYTES - 2), 0xaa);
    /* The high half rounds up if the low half is at least 0x8000, after an even high half has taken 1 off it.
     */
    const vint is_even = _mm256_andnot_si256(high, _mm256_set1_epi16(1));
    const vint carry = _mm256_srli_epi16(_mm256_subs_epu16(low, is_even), 15);
    return swap_middle_quarters(evens_first(2, _mm256_add_epi16(high, carry)));
}

VEC_INLINE bool narrow_block_to_bf16(const char *src, floats x, ints *narrowed)
{
    if (vf32_any_nan(x.v[0], x.v[1], x.v[2], x.v[3]))
        return false;
    *narrowed =
        (ints){{convert_pair(src, x.v[0], x.v[1]), convert_pair(src + 2 * VEC_BYTES, x.v[2], x.v[3])}};
    return true;
}

#else

VEC_INLINE bool narrow_block_to_bf16(const char *src, floats x, ints *narrowed)
{
    (void)src, (void)x, (void)narrowed;
    return false;
}

#endif

#endif
