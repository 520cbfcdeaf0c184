/* Detecting the CPU's features, and choosing kernels by them. */
#include "cpu/tier.h"
#include "tests/support/support.h"

/* Stand-ins for the kernels of each tier and of three features. */
enum {
    kerni_probe_scalar = 1,
    kerni_probe_neon,
    kerni_probe_avx2,
    kerni_probe_avx512,
    kerni_probe_vnni,
    kerni_probe_avx_vnni,
    kerni_probe_dotprod
};

static kerni_features detect_with_cap(const char *cap)
{
    setenv("KERN_ISA", cap, 1);
    return kerni_detect_cpu();
}

START_TEST(a_cap_leaves_only_the_extensions_of_its_tier)
{
    const kerni_features all = detect_with_cap("no tier");
    ck_assert_int_eq(all & ~KERNI_BUILT_FEATURES, 0);
    ck_assert_int_eq(detect_with_cap("avx512"), all);
    ck_assert_int_eq(detect_with_cap("avx512-nodot"), all & ~KERNI_DOT_PRODUCTS);
    ck_assert_int_eq(detect_with_cap("avx512-noi8mm"), all & ~KERNI_NEON_I8MM);
    ck_assert_int_eq(detect_with_cap("avx2") & (KERNI_AVX512 | KERNI_AVX512_VNNI | KERNI_AVX512_BF16), 0);
    ck_assert_int_eq(detect_with_cap("scalar"), KERNI_SCALAR);
}
END_TEST

START_TEST(detection_agrees_with_the_compiler)
{
#ifdef __x86_64__
    const kerni_features found = detect_with_cap("avx512");
    if (found & KERNI_AVX512) {
        ck_assert_int_eq(!(found & KERNI_AVX512_VNNI), !__builtin_cpu_supports("avx512vnni"));
        ck_assert_int_eq(!(found & KERNI_AVX512_BF16), !__builtin_cpu_supports("avx512bf16"));
    }
#endif
}
END_TEST

START_TEST(a_feature_overrides_its_tier_until_it_is_masked)
{
    atomic_store(&kerni_detected_features, KERNI_BUILT_FEATURES); /* no real kernel runs here */
    const int of_tier = KERNI_BEST(probe);
    ck_assert_int_eq(KERNI_BEST_WITH_DOT(probe), KERNI_BUILT_FEATURES & KERNI_AVX512 ? kerni_probe_vnni
                                                 : KERNI_BUILT_FEATURES & KERNI_NEON ? kerni_probe_dotprod
                                                                                     : kerni_probe_scalar);
    kerni_mask_features(KERNI_AVX512_VNNI);
    ck_assert(!(KERNI_BUILT_FEATURES & KERNI_AVX2) || KERNI_BEST_WITH_DOT(probe) == kerni_probe_avx_vnni);
    kerni_mask_features(KERNI_DOT_PRODUCTS);
    ck_assert_int_eq(KERNI_BEST_WITH_DOT(probe), of_tier);
    kerni_mask_features(KERNI_BUILT_FEATURES);
    ck_assert_int_eq(KERNI_BEST_WITH_DOT(probe), kerni_probe_scalar);
    ck_assert_str_eq(kern_cpu_isa(), "scalar");
}
END_TEST

SUITE(features, RUN_ONCE)
{
    tcase_add_test(tests, a_cap_leaves_only_the_extensions_of_its_tier);
    tcase_add_test(tests, detection_agrees_with_the_compiler);
    tcase_add_test(tests, a_feature_overrides_its_tier_until_it_is_masked);
}
