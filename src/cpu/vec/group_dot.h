/* Exact sums of products of unsigned weights and signed activations, for tiers that lack dot-product
 * instructions. Activations lie in [-127, 127].
 *
 * vint_weigh() sums, in each lane, the products of its four bytes of `weights` and of `activations`.
 * vint_add_weighed() adds those to `sums`. The weights are signed if VEC_WEIGHTS_SIGNED.
 *
 * If VEC_SUMS_ARE_NARROW, the weights must be below 16, and a lane is two sums of i16. Those cannot overflow
 * in eight steps, since 8 * 2 * 15 * 127 < 2^15. vint_widen_sums() then gives their total, times `factor`. */
#ifndef KERNI_CPU_VEC_GROUP_DOT_H
#define KERNI_CPU_VEC_GROUP_DOT_H

#include "cpu/vec/dot.h"

#if defined(KERNI_TIER_avx512)

#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>

enum { VEC_SUMS_ARE_NARROW = true, VEC_WEIGHTS_SIGNED = false };

VEC_INLINE vint vint_weigh(vint weights, vint activations)
{
    return simde_mm512_maddubs_epi16(weights, activations);
}

VEC_INLINE vint vint_add_weighed(vint sums, vint weights, vint activations)
{
    const vint products = vint_weigh(weights, activations);
#ifdef SIMDE_X86_AVX512F_NATIVE
    __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(products)); /* or compilers reorder the sums, and spill */
    return sums;
#else
    return simde_mm512_add_epi16(sums, products);
#endif
}

VEC_INLINE vint vint_widen_sums(vint sums, int32_t factor)
{
    return simde_mm512_madd_epi16(sums, vint_splat(factor * 0x10001));
}

#elif defined(KERNI_TIER_avx2)

enum { VEC_SUMS_ARE_NARROW = true, VEC_WEIGHTS_SIGNED = false };

VEC_INLINE vint vint_weigh(vint weights, vint activations)
{
    return simde_mm256_maddubs_epi16(weights, activations);
}

VEC_INLINE vint vint_add_weighed(vint sums, vint weights, vint activations)
{
#ifdef SIMDE_X86_AVX2_NATIVE
    vint products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(weights), "x"(activations));
    return sums;
#else
    return simde_mm256_add_epi16(sums, vint_weigh(weights, activations));
#endif
}

VEC_INLINE vint vint_widen_sums(vint sums, int32_t factor)
{
    return simde_mm256_madd_epi16(sums, vint_splat(factor * 0x10001));
}

#else

enum { VEC_SUMS_ARE_NARROW = false, VEC_WEIGHTS_SIGNED = true };

VEC_INLINE vint vint_add_weighed(vint sums, vint weights, vint activations)
{
#ifdef KERNI_TIER_neon
    const simde_int8x16_t w = AS(s8, weights), a = AS(s8, activations);
    const simde_int16x8_t low = simde_vmull_s8(simde_vget_low_s8(w), simde_vget_low_s8(a)),
                          high = simde_vmull_s8(simde_vget_high_s8(w), simde_vget_high_s8(a));
    return simde_vpadalq_s16(sums, simde_vpaddq_s16(low, high));
#else
    UNROLL
    for (int shift = 0; shift < 32; shift += 8)
        sums += (vint)((int8_t)(weights >> shift) * (int8_t)(activations >> shift));
    return sums;
#endif
}

VEC_INLINE vint vint_weigh(vint weights, vint activations)
{
    return vint_add_weighed(vint_splat(0), weights, activations);
}

VEC_INLINE vint vint_widen_sums(vint sums, int32_t factor) { return vint_mul(sums, vint_splat(factor)); }

#endif
#endif
