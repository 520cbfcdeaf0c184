/* The SIMD tiers. A `*_kernel.c` file is compiled once for each, and a driver picks among the results. */
#ifndef KERNI_CPU_TIER_H
#define KERNI_CPU_TIER_H

#include <stdatomic.h>

#include "runtime/base.h"

typedef enum kerni_tier { KERNI_UNDETECTED, KERNI_SCALAR, KERNI_NEON, KERNI_AVX2, KERNI_AVX512 } kerni_tier;

/* Threads that race to detect these all store the same values. */
extern atomic_int kerni_detected_tier;
extern atomic_int kerni_detected_cache_bytes;
extern atomic_bool kerni_detected_intel, kerni_detected_dot_products;

kerni_tier kerni_detect_cpu(void);

static inline kerni_tier kerni_best_tier(void)
{
    kerni_tier tier = (kerni_tier)atomic_load_explicit(&kerni_detected_tier, memory_order_acquire);
    return tier != KERNI_UNDETECTED ? tier : kerni_detect_cpu();
}

/* Whether a call that moves `bytes` would evict its own output, which had then better bypass the cache. */
static inline bool kerni_exceeds_cache(int64_t bytes)
{
    (void)kerni_best_tier();
    return bytes > atomic_load_explicit(&kerni_detected_cache_bytes, memory_order_relaxed);
}

/* For tuning only. Intel's cores gain up to threefold from being told of stores early and from reading
 * several streams, where AMD's lose up to a fifth. Kernels may ask, since they run only once the CPU is
 * detected. */
static inline bool kerni_on_intel(void)
{
    return atomic_load_explicit(&kerni_detected_intel, memory_order_relaxed);
}

/* Whether the tier is the variant with VNNI, or with NEON's dot products. Only kernels may ask. */
static inline bool kerni_has_dot_products(void)
{
    return atomic_load_explicit(&kerni_detected_dot_products, memory_order_relaxed);
}

#define KERNI_DECLARE_TIERS(type, name)                                                                      \
    type kerni_##name##_scalar, kerni_##name##_neon, kerni_##name##_avx2, kerni_##name##_avx512

#define KERNI_IF_TIER(tier, kernel, otherwise) (kerni_best_tier() == (tier) ? (kernel) : (otherwise))
#define KERNI_ON_ARM(name, otherwise) KERNI_IF_TIER(KERNI_NEON, kerni_##name##_neon, otherwise)
#define KERNI_ON_X86(name, otherwise)                                                                        \
    KERNI_IF_TIER(KERNI_AVX512, kerni_##name##_avx512,                                                       \
                  KERNI_IF_TIER(KERNI_AVX2, kerni_##name##_avx2, otherwise))

/* The best of the kernels that KERNI_DECLARE_TIERS declared. The tests' emulated build has every tier. */
#if defined(KERNI_EMULATED)
#define KERNI_BEST(name) KERNI_ON_X86(name, KERNI_ON_ARM(name, kerni_##name##_scalar))
#elif defined(__x86_64__)
#define KERNI_BEST(name) KERNI_ON_X86(name, kerni_##name##_scalar)
#elif defined(__aarch64__)
#define KERNI_BEST(name) KERNI_ON_ARM(name, kerni_##name##_scalar)
#else
#define KERNI_BEST(name) kerni_##name##_scalar
#endif

#endif
