/* What the CPU has: instruction sets as bits, and the facts that kernels are tuned by. */
#ifndef KERNI_CPU_FEATURES_H
#define KERNI_CPU_FEATURES_H

#include <stdatomic.h>

#include "runtime/base.h"

/* A set of the bits below. After detection it holds the tier in use and the extensions of that tier alone. */
typedef int kerni_features;

enum {
    /* The tiers. */
    KERNI_SCALAR = 1 << 0, /* always set, so that a detected set is never 0 */
    KERNI_NEON = 1 << 1,
    KERNI_AVX2 = 1 << 2,   /* with FMA, F16C and BMI2 */
    KERNI_AVX512 = 1 << 3, /* F, BW, DQ and VL; KERNI_AVX2 is set too */

    /* Their extensions. */
    KERNI_NEON_DOTPROD = 1 << 4,
    KERNI_NEON_I8MM = 1 << 5,
    KERNI_NEON_BF16 = 1 << 6,
    KERNI_AVX2_VNNI = 1 << 7, /* AVX-VNNI */
    KERNI_AVX512_VNNI = 1 << 8,
    KERNI_AVX512_BF16 = 1 << 9,

    KERNI_ARM_FEATURES = KERNI_NEON | KERNI_NEON_DOTPROD | KERNI_NEON_I8MM | KERNI_NEON_BF16,
    KERNI_X86_FEATURES = KERNI_AVX2 | KERNI_AVX2_VNNI | KERNI_AVX512 | KERNI_AVX512_VNNI | KERNI_AVX512_BF16,

    /* What "-nodot" in KERN_ISA rules out. */
    KERNI_DOT_PRODUCTS = KERNI_NEON_DOTPROD | KERNI_NEON_I8MM | KERNI_AVX2_VNNI | KERNI_AVX512_VNNI
};

/* The features that this build can have kernels for. The tests' emulated build has every tier. */
#if defined(KERNI_EMULATED)
enum { KERNI_BUILT_FEATURES = KERNI_SCALAR | KERNI_ARM_FEATURES | KERNI_X86_FEATURES };
#elif defined(__x86_64__)
enum { KERNI_BUILT_FEATURES = KERNI_SCALAR | KERNI_X86_FEATURES };
#elif defined(__aarch64__)
enum { KERNI_BUILT_FEATURES = KERNI_SCALAR | KERNI_ARM_FEATURES };
#else
enum { KERNI_BUILT_FEATURES = KERNI_SCALAR };
#endif

/* Zero until the first call that needs them. Threads that race to detect them all store the same values. */
#pragma GCC visibility push(hidden) /* so that reading one takes no detour through the table of addresses */
extern atomic_int kerni_detected_features;
extern atomic_int kerni_detected_cache_bytes;
extern atomic_bool kerni_detected_intel;
extern atomic_bool kerni_detected_zen4;
#pragma GCC visibility pop

/* Asks the CPU, applies the cap in KERN_ISA, stores the variables above, and returns the features. */
kerni_features kerni_detect_cpu(void);

/* The features, or 0 if no call has detected them yet. */
static inline kerni_features kerni_known_features(void)
{
    return atomic_load_explicit(&kerni_detected_features, memory_order_acquire);
}

static inline kerni_features kerni_cpu_features(void)
{
    const kerni_features known = kerni_known_features();
    return __builtin_expect(known != 0, 1) ? known : kerni_detect_cpu();
}

/* For tests: pretends that the CPU lacks `features`, until kerni_detect_cpu(). Mask a tier's extensions along
 * with the tier. */
static inline void kerni_mask_features(kerni_features features)
{
    atomic_store(&kerni_detected_features, (kerni_cpu_features() & ~features) | KERNI_SCALAR);
}

/* Whether a call that moves `bytes` would evict its own output, which had then better bypass the cache. */
static inline bool kerni_exceeds_cache(int64_t bytes)
{
    (void)kerni_cpu_features();
    return bytes > atomic_load_explicit(&kerni_detected_cache_bytes, memory_order_relaxed);
}

/* For tuning only. Intel's cores gain up to threefold from prefetching their output and from reading several
 * streams, where AMD's lose up to a fifth. Only kernels may ask: choosing one has detected the CPU. */
static inline bool kerni_on_intel(void)
{
    return atomic_load_explicit(&kerni_detected_intel, memory_order_relaxed);
}

/* For tuning only, and only once the CPU has been detected. A Zen 4 reads memory fastest as one plain run.
 * Prefetching that run, or reading several, takes up to twice as long. */
static inline bool kerni_on_zen4(void)
{
    return atomic_load_explicit(&kerni_detected_zen4, memory_order_relaxed);
}

#endif
