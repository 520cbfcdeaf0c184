/* The one place that asks the CPU what it has. */
#include "cpu/features.h"

#include <stdlib.h>

#include "kern/context.h"
#include "runtime/os.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

atomic_int kerni_detected_features;
atomic_int kerni_detected_cache_bytes;
atomic_bool kerni_detected_intel;
atomic_bool kerni_detected_zen4;

/* From the lowest to the best. The extensions of a lower tier are of no use, since its vectors are
 * narrower. */
static const struct tier {
    char name[8];
    kerni_features needs, extensions;
} tiers[] = {
    {.name = "scalar", .needs = KERNI_SCALAR},
    {.name = "neon",
     .needs = KERNI_NEON,
     .extensions = KERNI_NEON_DOTPROD | KERNI_NEON_I8MM | KERNI_NEON_BF16},
    {.name = "avx2", .needs = KERNI_AVX2, .extensions = KERNI_AVX2_VNNI},
    {.name = "avx512",
     .needs = KERNI_AVX2 | KERNI_AVX512,
     .extensions = KERNI_AVX512_VNNI | KERNI_AVX512_BF16},
};

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

#if defined(KERNI_EMULATED)

static kerni_features ask_cpu(void) { return KERNI_BUILT_FEATURES; }

#elif defined(__x86_64__)

typedef struct cpuid_result {
    unsigned eax, ebx, ecx, edx;
} cpuid_result;

/* Gives zeros for a leaf that the CPU lacks. */
static cpuid_result cpuid(unsigned leaf, unsigned subleaf)
{
    cpuid_result r = {0};
    (void)__get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
}

static kerni_features ask_cpu(void)
{
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 }; /* bits of XCR0: the registers that the system saves */
    enum { HAS_AVX_VNNI = 1 << 4, HAS_AVX512_BF16 = 1 << 5 }; /* of leaf 7.1, which older cpuid.h lack */
    if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return 0;
    unsigned saved, saved_high;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
    const cpuid_result leaf_7 = cpuid(7, 0);
    const unsigned leaf_7_1 = leaf_7.eax >= 1 ? cpuid(7, 1).eax : 0;
    const bool has_avx2 = has_all(leaf_7.ebx, bit_AVX2 | bit_BMI2) && has_all(saved, SAVES_YMM);
    const bool has_avx512 = has_all(leaf_7.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                            kerni_os_allows_avx512(has_all(saved, SAVES_ZMM));
#ifdef KERNI_EVEX_TWIN /* see vint_dot_quads() */
    const bool has_avx_vnni = has_avx512 && leaf_7.ecx & bit_AVX512VNNI;
#else
    const bool has_avx_vnni = leaf_7_1 & HAS_AVX_VNNI;
#endif
    return (has_avx2 ? KERNI_AVX2 : 0) | (has_avx_vnni ? KERNI_AVX2_VNNI : 0) |
           (has_avx512 ? KERNI_AVX512 : 0) | (leaf_7.ecx & bit_AVX512VNNI ? KERNI_AVX512_VNNI : 0) |
           (leaf_7_1 & HAS_AVX512_BF16 ? KERNI_AVX512_BF16 : 0);
}

#elif defined(__aarch64__)

static kerni_features ask_cpu(void)
{
    const kerni_arm_features has = kerni_os_arm_features();
    return (has.neon ? KERNI_NEON : 0) | (has.dotprod ? KERNI_NEON_DOTPROD : 0) |
           (has.i8mm ? KERNI_NEON_I8MM : 0) | (has.bf16 ? KERNI_NEON_BF16 : 0);
}

#else

static kerni_features ask_cpu(void) { return 0; }

#endif

/* How much a call can count on keeping in the last level of cache. A cache above MOST is shared among many
 * cores, or is the sum over chiplets that one core cannot use. */
static int usable_cache_bytes(void)
{
    enum { MOST = 32 << 20 };
    const int64_t reported = kerni_os_l3_cache_bytes();
    return (reported > 0 && reported < MOST ? (int)reported : MOST) / 4 * 3;
}

static bool is_intel(void)
{
    unsigned vendor = 0;
#ifdef __x86_64__
    __get_cpuid_max(0, &vendor);
#endif
    return memcmp(&vendor, "Genu", sizeof vendor) == 0;
}

/* AMD's family 0x19 is Zen 3 and Zen 4, and only Zen 4 has AVX-512. */
static bool is_zen4(kerni_features features)
{
    unsigned signature = 0;
#ifdef __x86_64__
    unsigned unused;
    (void)__get_cpuid(1, &signature, &unused, &unused, &unused);
#endif
    const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    return family == 0x19 && (features & KERNI_AVX512) && !is_intel();
}

/* The best tier, up to `highest`, whose needs are among `features`. */
static const struct tier *best_tier(kerni_features features, const struct tier *highest)
{
    while (highest > tiers && !has_all(features, highest->needs))
        highest--;
    return highest;
}

/* The tier whose name is the first `length` characters of `name`, or else the best of all. */
static const struct tier *tier_named(const char *name, size_t length)
{
    const struct tier *tier = tiers, *last = &tiers[KERNI_COUNT(tiers) - 1];
    while (tier < last && (strlen(tier->name) != length || strncmp(name, tier->name, length) != 0))
        tier++;
    return tier;
}

kerni_features kerni_detect_cpu(void)
{
    const char *cap = getenv("KERN_ISA");
    cap = cap ? cap : "";
    const size_t name_length = strcspn(cap, "-");
    kerni_features features = KERNI_SCALAR | ask_cpu();
    atomic_store(&kerni_detected_zen4, is_zen4(features));
    const struct tier *tier = best_tier(features, tier_named(cap, name_length));
    features &= KERNI_SCALAR | tier->needs | tier->extensions;
    if (strcmp(cap + name_length, "-nodot") == 0)
        features &= ~KERNI_DOT_PRODUCTS;
    if (strcmp(cap + name_length, "-noi8mm") == 0)
        features &= ~KERNI_NEON_I8MM;

    atomic_store(&kerni_detected_cache_bytes, usable_cache_bytes());
    atomic_store(&kerni_detected_intel, is_intel());
    atomic_store(&kerni_detected_features, features); /* last, since it tells that the rest is known */
    return features;
}

const char *kern_cpu_isa(void)
{
    return best_tier(kerni_cpu_features(), &tiers[KERNI_COUNT(tiers) - 1])->name;
}
