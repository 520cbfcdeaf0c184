/* Converting among f32, f16 and bf16. */
#include "cpu/features.h"
#include "tests/support/float_mode.h"
#include "tests/support/support.h"

static void check_conversion(kern_dtype src_type, const void *src, kern_dtype dst_type, int64_t n,
                             int context_kinds)
{
    void *expected = guarded(n * ref_size(dst_type));
    for (int64_t i = 0; i < n; i++)
        ref_store(dst_type, expected, i, ref_load(src_type, src, i));
    make_read_only(src);
    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        void *actual = guarded(n * ref_size(dst_type));
        ASSERT_OK(kern_convert(use_context_kind(context_kind), src_type, src, dst_type, actual, n));
        assert_same_array(dst_type, actual, expected, n, "convert");
    }
    release_guarded();
}

START_TEST(converts_every_16_bit_value)
{
    uint16_t *all = guarded_aligned(2 << 16, 2);
    for (int i = 0; i < 1 << 16; i++)
        all[i] = (uint16_t)i;
    check_conversion(float_types[1 + _i / 3], all, float_types[_i % 3], 1 << 16, 2);
}
END_TEST

/* Every high half, with low halves at and beside each place where f16 or bf16 can tie. That includes NaNs
 * whose payload would round to infinity or carry into the sign. */
START_TEST(rounds_f32_at_every_tie)
{
    static const uint16_t lows[] = {0,      1,      0xfff,  0x1000, 0x1001, 0x2000, 0x3000, 0x4000,
                                    0x6000, 0x7fff, 0x8000, 0x8001, 0xc000, 0xefff, 0xf000, 0xffff};
    const int64_t n = (int64_t)COUNT(lows) << 16;
    uint32_t *bits = guarded_aligned(4 * n, 4);
    for (int64_t i = 0; i < n; i++)
        bits[i] = (uint32_t)(i / COUNT(lows)) << 16 | lows[i % COUNT(lows)];
    check_conversion(KERN_F32, bits, float_types[1 + _i], n, CONTEXT_KINDS);
}
END_TEST

START_TEST(converts_any_length)
{
    kern_dtype src_type = float_types[_i / 3];
    for (int trial = 0; trial < 290; trial++) {
        int64_t n = trial < 280 ? trial : random_in(1000, 30000), bytes = n * ref_size(src_type);
        unsigned char *src = guarded(bytes);
        for (int64_t i = 0; i < bytes; i++)
            src[i] = (unsigned char)random_bits();
        check_conversion(src_type, src, float_types[_i % 3], n, 2);
    }
}
END_TEST

/* The CPU's own conversion to bf16 flushes subnormals, and a shortcut without it mistakes NaNs. The second
 * run pretends that the CPU lacks that conversion, and the third flushes the inputs of float instructions. */
START_TEST(narrows_one_unusual_value_among_ordinary_ones)
{
    enum { N = 600 };
    const uint32_t unusual[] = {0x00008001, 0x807fffff, 0x00018000, 0x7f800001, 0x7fffffff, 0xffffffff};
    float *x = GUARDED(float, N);
    uint16_t *halves = GUARDED(uint16_t, N), expected[N];
    for (int64_t i = 0; i < N; i++) {
        x[i] = (float)(i % 5 ? random_real(-9, 9) : (double)random_in(-511, 511)); /* many of these tie */
        ref_store(KERN_BF16, expected, i, x[i]);
    }
    kerni_mask_features(_i == 1 ? KERNI_AVX512_BF16 : 0);
    for (int64_t i = 0; i < N; i++) {
        const float ordinary = x[i];
        memcpy(&x[i], &unusual[random_in(0, COUNT(unusual) - 1)], sizeof *x);
        ref_store(KERN_BF16, expected, i, x[i]);
        set_mode(_i == 2 ? USUAL | FLUSH_INPUTS : USUAL);
        const kern_status status = kern_convert(NULL, KERN_F32, x, KERN_BF16, halves, N);
        set_mode(USUAL);
        ASSERT_OK(status);
        assert_same_array(KERN_BF16, halves, expected, N, "convert");
        x[i] = ordinary;
        ref_store(KERN_BF16, expected, i, ordinary);
    }
    kerni_detect_cpu();
}
END_TEST

START_TEST(gives_the_known_bits)
{
    const float x[] = {1, 0x1.01p0F, 0x1.03p0F, 65519, 65520, 0x1p-25F, 0x1.8p-24F, -0x1p-133F};
    const uint16_t f16[] = {0x3c00, 0x3c04, 0x3c0c, 0x7bff, 0x7c00, 0, 2, 0x8000};
    const uint16_t bf16[] = {0x3f80, 0x3f80, 0x3f82, 0x4780, 0x4780, 0x3300, 0x33c0, 0x8001};
    uint16_t bits[COUNT(x)];
    ASSERT_OK(kern_convert(NULL, KERN_F32, x, KERN_F16, bits, COUNT(x)));
    ck_assert_mem_eq(bits, f16, sizeof bits);
    ASSERT_OK(kern_convert(NULL, KERN_F32, x, KERN_BF16, bits, COUNT(x)));
    ck_assert_mem_eq(bits, bf16, sizeof bits);
}
END_TEST

SUITE(convert, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, converts_every_16_bit_value, 0, 6);
    tcase_add_loop_test(tests, rounds_f32_at_every_tie, 0, 2);
    tcase_add_loop_test(tests, converts_any_length, 0, 9);
    tcase_add_loop_test(tests, narrows_one_unusual_value_among_ordinary_ones, 0, 3);
    tcase_add_test(tests, gives_the_known_bits);
}
