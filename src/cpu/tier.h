/* How a driver chooses a kernel.
 *
 * A `*_kernel.c` file is compiled once for each SIMD tier, and KERNI_BEST() picks among the results. A kernel
 * that gains from an extension needs no tier of its own. Its file defines one more function, in the build for
 * the extension's tier, and its driver overrides the choice:
 *
 *     KERNI_OVERRIDE(KERNI_NEON_I8MM, kerni_multiply_i8mm, KERNI_BEST(multiply)) */
#ifndef KERNI_CPU_TIER_H
#define KERNI_CPU_TIER_H

#include "cpu/features.h"

#define KERNI_DECLARE_TIERS(type, name)                                                                      \
    type kerni_##name##_scalar, kerni_##name##_neon, kerni_##name##_avx2, kerni_##name##_avx512

/* `kernel` if the CPU has `feature`. For a feature of another architecture the condition is a constant, so
 * `kernel` need only be declared. */
#define KERNI_OVERRIDE(feature, kernel, otherwise)                                                           \
    ((KERNI_BUILT_FEATURES & (feature)) && (kerni_cpu_features() & (feature)) ? (kernel) : (otherwise))

/* The best of the kernels that KERNI_DECLARE_TIERS() declared. */
#define KERNI_BEST(name)                                                                                     \
    KERNI_OVERRIDE(KERNI_AVX512, kerni_##name##_avx512,                                                      \
                   KERNI_OVERRIDE(KERNI_AVX2, kerni_##name##_avx2,                                           \
                                  KERNI_OVERRIDE(KERNI_NEON, kerni_##name##_neon, kerni_##name##_scalar)))

/* KERNI_BEST() for a path for short calls, which cannot afford to call the detection. The result is NULL
 * until another path has detected the CPU, and on the scalar tier, which therefore need not define the
 * kernel. */
#define KERNI_BEST_SIMD_IF_KNOWN(name)                                                                       \
    (KERNI_IS_KNOWN(KERNI_AVX512) ? kerni_##name##_avx512                                                    \
     : KERNI_IS_KNOWN(KERNI_AVX2) ? kerni_##name##_avx2                                                      \
     : KERNI_IS_KNOWN(KERNI_NEON) ? kerni_##name##_neon                                                      \
                                  : NULL)

#define KERNI_IS_KNOWN(feature) ((KERNI_BUILT_FEATURES & (feature)) && (kerni_known_features() & (feature)))

/* For a kernel that 8-bit dot products override. Its file names the override by VEC_DOT_KERNEL(), which
 * vec/dot.h defines. */
#define KERNI_DECLARE_WITH_DOT(type, name)                                                                   \
    KERNI_DECLARE_TIERS(type, name), kerni_##name##_vnni, kerni_##name##_avx_vnni, kerni_##name##_dotprod

#define KERNI_BEST_WITH_DOT(name)                                                                            \
    KERNI_OVERRIDE(                                                                                          \
        KERNI_AVX512_VNNI, kerni_##name##_vnni,                                                              \
        KERNI_OVERRIDE(KERNI_AVX2_VNNI, kerni_##name##_avx_vnni,                                             \
                       KERNI_OVERRIDE(KERNI_NEON_DOTPROD, kerni_##name##_dotprod, KERNI_BEST(name))))

#endif
