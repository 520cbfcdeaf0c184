/* FP8, HFP8 and scaled halves, and MX4. Each case runs on guarded host memory, and then on the device. */
#include "tests/reference/small_floats.h"
#include "tests/support/device/device.h"
#include "tests/support/overlaps.h"

static const kern_dtype small_types[] = {KERN_F8_E4M3FN, KERN_F8_E5M2, KERN_U8, KERN_F16, KERN_BF16};

/* The type in which the support code should handle an array. */
static kern_dtype stored(kern_dtype type) { return type >= KERN_F8_E4M3FN ? KERN_U8 : type; }

static void *new_array(kern_dtype type, int64_t n) { return guarded(n * ref_size(stored(type))); }

static void *random_bytes(int64_t n)
{
    unsigned char *bytes = guarded(n);
    for (int64_t i = 0; i < n; i++)
        bytes[i] = (unsigned char)random_bits();
    return bytes;
}

/* ---- A scale for a tensor or a channel ---- */

typedef struct map_case {
    bool quantizes;
    kern_dtype src_type, dst_type;
    const void *src;
    shape s;
    kern_float_qparams params;
} map_case;

static kern_status map(kern_context *ctx, bool on_copies, const map_case *c, void *dst)
{
    kern_context *owner = on_copies ? ctx : NULL;
    const int64_t n = elements_of(c->s);
    const void *src = ON_DEVICE(owner, INPUT, stored(c->src_type), c->src, n);
    dst = ON_DEVICE(owner, OUTPUT, stored(c->dst_type), dst, n);
    kern_float_qparams params = c->params;
    params.size = sizeof params;
    params.scales = TYPED_ON_DEVICE(owner, INPUT, params.scales, c->s.channels);
    return (c->quantizes ? kern_float_quantize : kern_float_dequantize)(
        ctx, c->src_type, src, c->dst_type, dst, c->s.outer, c->s.channels, c->s.inner, &params);
}

static void *expected_of(const map_case *c)
{
    void *expected = new_array(c->dst_type, elements_of(c->s));
    const kern_float_qparams *p = &c->params;
    const bool divides = c->quantizes == (p->use == KERN_SCALE_DIVIDES);
    for (int64_t i = 0; i < elements_of(c->s); i++) {
        const float scale = p->scales ? p->scales[channel_of(c->s, i)] : p->scale;
        const float x = c->quantizes ? (float)ref_load(c->src_type, c->src, i)
                                     : ref_load_small_float(c->src_type, p, c->src, i);
        if (c->quantizes)
            ref_store_small_float(c->dst_type, p, expected, i, divides ? x / scale : x * scale);
        else
            ref_store(c->dst_type, expected, i, divides ? x / scale : x * scale);
    }
    return expected;
}

static void check_map(const map_case *c, int context_kinds)
{
    const int64_t n = elements_of(c->s);
    make_read_only(c->src);
    void *expected = expected_of(c);
    for (int kind = 0; kind < context_kinds; kind++) {
        void *actual = new_array(c->dst_type, n);
        ASSERT_OK(map(use_context_kind(kind), false, c, actual));
        assert_same_array(stored(c->dst_type), actual, expected, n, c->quantizes ? "codes" : "values");
    }
    ASSERT_OK(map(device, true, c, expected));
    check_device_copies("type %d to %d, " SHAPE_FORMAT, c->src_type, c->dst_type, SHAPE_FIELDS(c->s));
    release_device_copies();
}

/* Every value of 16 bits. As f32 they get the least and the largest low half too, and so lie on both sides
 * of every tie and every limit of the 8-bit types. The emulator takes those whose mantissa ends in 00. */
static const void *every_value(kern_dtype type, int64_t *n)
{
    static const uint32_t low_halves[] = {0, 1, 0xffff};
    const int step = EMULATED ? 4 : 1, each = type == KERN_F32 ? COUNT(low_halves) : 1;
    *n = INT64_C(65536) / step * each;
    char *x = new_array(type, *n);
    for (int64_t i = 0; i < *n; i++) {
        const uint32_t high = (uint32_t)(i / each * step),
                       bits = type == KERN_F32 ? high << 16 | low_halves[i % each] : high;
        memcpy(x + i * ref_size(type), &bits, (size_t)ref_size(type));
    }
    return x;
}

static const struct {
    kern_dtype type;
    kern_float_qparams params;
} formats[] = {
    {KERN_F8_E4M3FN, {.scale = 1}},
    {KERN_F8_E4M3FN, {.scale = 1, .overflow = KERN_OVERFLOW_SHOWS, .ties = KERN_TIES_AWAY}},
    {KERN_F8_E5M2, {.scale = 1}},
    {KERN_F8_E5M2, {.scale = 1, .overflow = KERN_OVERFLOW_SHOWS}},
    {KERN_U8, {.scale = 1, .exponent_bits = 4, .exponent_bias = 15, .largest = 0.9375F}},
    {KERN_U8, {.scale = 1, .exponent_bits = 5, .exponent_bias = 31}},
};

START_TEST(quantizes_every_value)
{
    map_case c = {.quantizes = true,
                  .src_type = KERN_F32,
                  .dst_type = formats[_i].type,
                  .s = {1, 1, 0},
                  .params = formats[_i].params};
    c.src = every_value(c.src_type, &c.s.inner);
    check_map(&c, 1);
}
END_TEST

START_TEST(dequantizes_every_code)
{
    for (int t = 0; t < COUNT(float_types); t++) {
        unsigned char *codes = guarded(256);
        for (int i = 0; i < 256; i++)
            codes[i] = (unsigned char)i;
        check_map(&(map_case){.src_type = formats[_i].type,
                              .dst_type = float_types[t],
                              .src = codes,
                              .s = {1, 1, 256},
                              .params = formats[_i].params},
                  1);
    }
}
END_TEST

static void check_convert(kern_dtype from, const void *src, kern_dtype to, int64_t n)
{
    const kern_float_qparams p = {.overflow =
                                      to == KERN_F8_E4M3FN ? KERN_OVERFLOW_SATURATES : KERN_OVERFLOW_SHOWS};
    void *expected = new_array(to, n);
    for (int64_t i = 0; i < n; i++) {
        const float x =
            stored(from) == from ? (float)ref_load(from, src, i) : ref_load_small_float(from, &p, src, i);
        if (stored(to) == to)
            ref_store(to, expected, i, x);
        else
            ref_store_small_float(to, &p, expected, i, x);
    }
    ASSERT_OK(kern_convert(device, from, ON_DEVICE(device, INPUT, stored(from), src, n), to,
                           ON_DEVICE(device, OUTPUT, stored(to), expected, n), n));
    check_device_copies("type %d to %d", from, to);
    release_device_copies();
}

START_TEST(converts_every_value)
{
    const kern_dtype fp8 = small_types[_i],
                     others[] = {KERN_F32, KERN_F16, KERN_BF16, KERN_F8_E4M3FN, KERN_F8_E5M2};
    for (kern_dtype half = KERN_F16; half <= KERN_BF16; half++) {
        int64_t n;
        const void *x = every_value(half, &n);
        check_convert(half, x, fp8, n);
    }
    for (int t = 0; t < COUNT(others); t++) {
        unsigned char codes[256];
        for (int i = 0; i < COUNT(codes); i++)
            codes[i] = (unsigned char)i;
        check_convert(fp8, codes, others[t], COUNT(codes));
    }
    check_convert(KERN_F32, (float[]){-1e6F, INFINITY, NAN, 61440, 0.3F}, fp8, 5);
}
END_TEST

static float any_value(void)
{
    static const float odd[] = {NAN, -NAN, INFINITY, -INFINITY, 3.4e38F, -0.F, 1e-40F};
    if (random_in(0, 200) == 0)
        return RANDOM_OF(odd);
    const double mantissa = random_in(0, 1) ? (double)random_in(-512, 512) / 256 : random_real(-2, 2);
    return (float)ldexp(mantissa, (int)random_in(-18, 17));
}

static float any_scale(void)
{
    return (float)(random_in(0, 1) ? ldexp(1, (int)random_in(-3, 3)) : random_real(0.01, 9));
}

static void check_random_map(bool quantizes, kern_dtype type, kern_dtype code_type, shape s,
                             int context_kinds)
{
    kern_float_qparams p = {.use = (kern_scale_use)random_in(0, 1)};
    p.ties = (kern_ties)random_in(0, code_type == KERN_F16 ? KERN_TIES_TO_EVEN : KERN_TIES_AWAY);
    if (code_type == KERN_U8) {
        p.exponent_bits = (int32_t)random_in(1, 6);
        p.exponent_bias = (int32_t)random_in(0, random_in(0, 3) ? 1 << p.exponent_bits >> 1 : 63);
    } else if (random_in(0, 1)) {
        p.overflow = KERN_OVERFLOW_SHOWS;
    } else if (random_in(0, 1)) {
        p.largest = (float)random_real(1, 448);
    }
    float *scales = GUARDED(float, s.channels);
    for (int64_t i = 0; i < s.channels; i++)
        scales[i] = any_scale();
    p.scales = s.channels > 0 && random_in(0, 3) ? scales : NULL;
    p.scale = p.scales ? 0 : any_scale();
    const int64_t n = elements_of(s);
    void *src = quantizes ? new_array(type, n) : random_bytes(n * ref_code_size(code_type));
    for (int64_t i = 0; quantizes && i < n; i++)
        ref_store(type, src, i, any_value());
    check_map(&(map_case){.quantizes = quantizes,
                          .src_type = quantizes ? type : code_type,
                          .dst_type = quantizes ? code_type : type,
                          .src = src,
                          .s = s,
                          .params = p},
              context_kinds);
}

START_TEST(takes_any_shape_and_options)
{
    for (int round = 0; round < 6 * EFFORT; round++)
        check_random_map(round % 2, float_types[round % 3], small_types[_i], random_shape(), 2);
}
END_TEST

START_TEST(takes_large_tensors)
{
    for (int i = 0; i < WRAPPING_SHAPES; i += EMULATED ? 3 : 1)
        check_random_map(i % 2, KERN_F32, small_types[i / 2 % 2], wrapping_shapes[i],
                         EMULATED ? 0 : CONTEXT_KINDS);
}
END_TEST

static kern_status map_on_copies(kern_context *ctx, const map_case *c, void *dst)
{
    return map(ctx, true, c, dst);
}

START_TEST(names_a_bad_scale)
{
    const map_case c = {.quantizes = _i,
                        .src_type = KERN_F16,
                        .dst_type = KERN_BF16,
                        .src = random_bytes(12),
                        .s = {1, 3, 2},
                        .params.scales = (float[]){1, 0, NAN}};
    ASSERT_SAME_FAULT(map_on_copies, &c, guarded(12));
    ck_assert_ptr_nonnull(strstr(kern_last_error(), "scales[1]"));
}
END_TEST

/* ---- MX4 ---- */

static void check_mx4_values(const unsigned char *bytes, kern_dtype type, int64_t rows, int64_t cols,
                             const kern_mx4_options *o, int context_kinds)
{
    const int64_t n = rows * cols;
    void *expected = new_array(type, n);
    ref_mx4_dequantize(bytes, type, expected, rows, cols, o);
    for (int kind = 0; kind < context_kinds; kind++) {
        void *actual = guarded_aligned(n * ref_size(type), random_in(0, 1) ? 1 : 64);
        ASSERT_OK(kern_mx4_dequantize(use_context_kind(kind), bytes, type, actual, rows, cols, o));
        assert_same_array(type, actual, expected, n, "values");
    }
    ASSERT_OK(kern_mx4_dequantize(
        device, ON_DEVICE(device, INPUT, KERN_U8, bytes, rows * ref_mx4_row_bytes(cols, o->group_size)), type,
        ON_DEVICE(device, OUTPUT, type, expected, n), rows, cols, o));
    check_device_copies("%" PRId64 " x %" PRId64 " in groups of %" PRId64, rows, cols, o->group_size);
}

static void check_mx4(kern_dtype type, const void *x, int64_t rows, int64_t cols, kern_mx4_options o,
                      int context_kinds)
{
    o.size = sizeof o;
    const int64_t bytes = rows * ref_mx4_row_bytes(cols, o.group_size);
    ck_assert_int_eq(rows * kern_mx4_row_bytes(cols, o.group_size), bytes);
    make_read_only(x);
    unsigned char *expected = guarded(bytes);
    ref_mx4_quantize(type, x, expected, rows, cols, &o);
    for (int kind = 0; kind < context_kinds; kind++) {
        void *actual = guarded(bytes);
        ASSERT_OK(kern_mx4_quantize(use_context_kind(kind), type, x, actual, rows, cols, &o));
        assert_same_array(KERN_U8, actual, expected, bytes, "bytes");
    }
    ASSERT_OK(kern_mx4_quantize(device, type, ON_DEVICE(device, INPUT, type, x, rows * cols),
                                ON_DEVICE(device, OUTPUT, KERN_U8, expected, bytes), rows, cols, &o));
    check_device_copies("%" PRId64 " x %" PRId64 " in groups of %" PRId64, rows, cols, o.group_size);
    check_mx4_values(expected, type, rows, cols, &o, context_kinds);
    release_device_copies();
}

static void check_random_mx4(kern_dtype type, int64_t rows, int64_t cols, int64_t group_size,
                             int context_kinds)
{
    void *x = new_array(type, rows * cols);
    int exponent = 0;
    for (int64_t i = 0; i < rows * cols; i++) {
        if (random_in(0, 2 * group_size) == 0)
            exponent = (int)(random_in(0, 3) ? random_in(-9, 9) : random_in(-150, 124));
        const double mantissa = random_in(0, 1) ? (double)random_in(-32, 32) / 4 : random_real(-8, 8);
        ref_store(type, x, i,
                  random_in(0, 20 * group_size) ? ldexp(mantissa, exponent)
                  : random_in(0, 9)             ? any_value()
                                                : NAN);
    }
    kern_mx4_options o = {.group_size = group_size, .scale = (kern_mx4_scale)random_in(0, KERN_MX4_CEIL)};
    o.ties = (kern_ties)random_in(0, KERN_TIES_AWAY);
    check_mx4(type, x, rows, cols, o, context_kinds);
}

START_TEST(mx4_takes_any_group_size)
{
    static const int64_t sizes[] = {2, 4, 6, 8, 16, 18, 32, 50, 64, 128, 510, 1024};
    for (int round = 0; round < 2 * COUNT(sizes); round++) {
        const int64_t size = sizes[round / 2], groups = random_in(1, size > 64 ? 3 : EMULATED ? 9 : 70);
        check_random_mx4(float_types[_i], random_in(1, 3), groups * size - round % 2 * random_in(1, size - 1),
                         size, 2);
    }
    check_random_mx4(float_types[_i], 0, 5, 32, 1);
    check_random_mx4(float_types[_i], 5, 0, 32, 1);
}
END_TEST

START_TEST(mx4_takes_large_matrices)
{
    check_random_mx4(KERN_F32, EMULATED ? 150 : 700, 224 + _i, 32, EMULATED ? 0 : CONTEXT_KINDS);
}
END_TEST

/* Each value is the largest of a group. The last two stand on both sides of the square root of 2. */
START_TEST(mx4_rounds_every_scale)
{
    static const float mantissas[] = {0x1.fffffep-1F, 1, 0x1.000002p0F, 1.75F, 0x1.c00002p0F, 0x1.6a09e6p0F,
                                      0x1.6a09e8p0F};
    enum { LEAST = -130, EXPONENTS = 128 - LEAST, GROUPS = EXPONENTS * COUNT(mantissas) };
    float *x = GUARDED(float, INT64_C(2) * GROUPS);
    for (int64_t i = 0; i < GROUPS; i++) {
        x[2 * i] = ldexpf(mantissas[i % COUNT(mantissas)], LEAST + (int)i / COUNT(mantissas));
        x[2 * i + 1] = -0.3F * x[2 * i];
    }
    check_mx4(KERN_F32, x, GROUPS, 2, (kern_mx4_options){.group_size = 2, .scale = (kern_mx4_scale)_i}, 1);
}
END_TEST

START_TEST(mx4_reads_every_code_with_every_scale)
{
    unsigned char *bytes = guarded(INT64_C(256) * 9);
    for (int i = 0; i < 256 * 9; i++)
        bytes[i] = (unsigned char)(i % 9 == 8 ? i / 9 : 0x10 + 0x22 * (i % 9));
    check_mx4_values(bytes, float_types[_i], 256, 16,
                     &(kern_mx4_options){sizeof(kern_mx4_options), .group_size = 16}, 1);
}
END_TEST

/* These are FBGEMM's bytes. */
START_TEST(mx4_keeps_the_published_bytes)
{
    const float x[] = {0.25F, -1, 2.5F, 6.9F, 0};
    unsigned char bytes[17];
    ASSERT_OK(kern_mx4_quantize(NULL, KERN_F32, x, bytes, 1, COUNT(x), NULL));
    assert_same_array(KERN_U8, bytes, "\xa1\x75\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x7f", 17, "bytes");
}
END_TEST

/* ---- Arguments ---- */

START_TEST(refuses_bad_arguments)
{
    static float in[8], out[8];
    const struct {
        kern_dtype type;
        kern_float_qparams params;
        const char *words;
    } cases[] = {
        {KERN_F32, {.scale = 1}, "must be f8_e4m3fn, f8_e5m2, f16, bf16 or u8, not f32"},
        {KERN_F8_E5M2, {.scale = 0}, "params->scale must be positive"},
        {KERN_F8_E5M2, {.scale = 1, .scales = in}, "params->scale must be 0"},
        {KERN_F8_E5M2, {.scale = 1, .use = 2}, "params->use"},
        {KERN_F8_E5M2, {.scale = 1, .overflow = 2}, "params->overflow"},
        {KERN_F8_E5M2, {.scale = 1, .ties = 3}, "params->ties"},
        {KERN_F16, {.scale = 1, .ties = KERN_TIES_AWAY}, "params->ties"},
        {KERN_F8_E4M3FN, {.scale = 1, .largest = 449}, "params->largest must be in [0, 448]"},
        {KERN_F8_E4M3FN, {.scale = 1, .largest = NAN}, "params->largest"},
        {KERN_F8_E4M3FN, {.scale = 1, .largest = 1, .overflow = KERN_OVERFLOW_SHOWS}, "params->largest"},
        {KERN_F8_E4M3FN, {.scale = 1, .exponent_bias = 7}, "are for u8 codes"},
        {KERN_U8, {.scale = 1}, "params->exponent_bits"},
        {KERN_U8, {.scale = 1, .exponent_bits = 7}, "params->exponent_bits"},
        {KERN_U8, {.scale = 1, .exponent_bits = 4, .exponent_bias = 64}, "params->exponent_bias"},
        {KERN_U8, {.scale = 1, .exponent_bits = 4, .overflow = KERN_OVERFLOW_SHOWS}, "must saturate"},
    };
    memset(out, UNTOUCHED, sizeof out);
    for (int i = 0; i < COUNT(cases); i++) {
        kern_float_qparams p = cases[i].params;
        p.size = sizeof p;
        ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                     kern_float_quantize(NULL, KERN_F32, in, cases[i].type, out, 1, 1, 8, &p),
                     cases[i].words);
        ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                     kern_float_dequantize(NULL, cases[i].type, in, KERN_F32, out, 1, 1, 8, &p),
                     cases[i].words);
    }
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_float_quantize(NULL, KERN_F32, in, KERN_F16, out, 1, 1, 8, NULL),
                 "params must not be NULL");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_quantize(NULL, KERN_F32, in, KERN_F8_E5M2, out, 8, NULL),
                 "kern_float_quantize");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_convert(NULL, KERN_F8_E5M2, in, KERN_U8, out, 8), "dst_type");

    const kern_mx4_options options[] = {
        {sizeof *options, .group_size = 3},  {sizeof *options, .group_size = 1026},
        {sizeof *options, .group_size = -2}, {sizeof *options, .scale = 4},
        {sizeof *options, .ties = 3},        {0}};
    for (int i = 0; i < COUNT(options); i++) {
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_quantize(NULL, KERN_F32, in, out, 1, 8, &options[i]),
                     "options->");
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_dequantize(NULL, in, KERN_F32, out, 1, 8, &options[i]),
                     "options->");
    }
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_quantize(NULL, KERN_U8, in, out, 1, 8, NULL), "src_type");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_dequantize(NULL, in, KERN_U8, out, 1, 8, NULL), "dst_type");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_quantize(NULL, KERN_F32, in, out, -1, 8, NULL), "rows");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_mx4_quantize(NULL, KERN_F32, in, out, INT64_C(1) << 55, 1, NULL),
                 "2^56");
    ck_assert(is_untouched(out, sizeof out));
    ck_assert(kern_mx4_row_bytes(33, 0) == 34 && kern_mx4_row_bytes(-1, 32) == -1 &&
              kern_mx4_row_bytes(4, 5) == -1);
}
END_TEST

static kern_status quantize_channels(void *const *at)
{
    return kern_float_quantize(NULL, KERN_F32, at[1], KERN_F8_E4M3FN, at[0], 1, 4, 2,
                               &(kern_float_qparams){.size = sizeof(kern_float_qparams), .scales = at[2]});
}

static kern_status quantize_mx4(void *const *at)
{
    return kern_mx4_quantize(NULL, KERN_F16, at[1], at[0], 2, 5, NULL);
}
static kern_status dequantize_mx4(void *const *at)
{
    return kern_mx4_dequantize(NULL, at[1], KERN_F16, at[0], 2, 5, NULL);
}

START_TEST(refuses_overlaps)
{
    check_overlaps(quantize_channels,
                   (array_argument[]){{"dst", 8, .is_output = true},
                                      {.name = "src", .bytes = 32},
                                      {"scales", 16, .contents = (float[]){1, 1, 1, 1}}},
                   3);
    check_overlaps(quantize_mx4,
                   (array_argument[]){{"dst", 34, .is_output = true}, {.name = "src", .bytes = 20}}, 2);
    check_overlaps(dequantize_mx4,
                   (array_argument[]){{"dst", 20, .is_output = true}, {.name = "src", .bytes = 34}}, 2);
}
END_TEST

SUITE(small_floats, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, quantizes_every_value, 0, COUNT(formats));
    tcase_add_loop_test(tests, dequantizes_every_code, 0, COUNT(formats));
    tcase_add_loop_test(tests, converts_every_value, 0, 2);
    tcase_add_loop_test(tests, takes_any_shape_and_options, 0, COUNT(small_types));
    tcase_add_test(tests, takes_large_tensors);
    tcase_add_loop_test(tests, names_a_bad_scale, 0, 2);
    tcase_add_loop_test(tests, mx4_takes_any_group_size, 0, COUNT(float_types));
    tcase_add_loop_test(tests, mx4_takes_large_matrices, 0, 2);
    tcase_add_loop_test(tests, mx4_rounds_every_scale, 0, KERN_MX4_CEIL + 1);
    tcase_add_loop_test(tests, mx4_reads_every_code_with_every_scale, 0, COUNT(float_types));
    tcase_add_test(tests, mx4_keeps_the_published_bytes);
    tcase_add_test(tests, refuses_bad_arguments);
    tcase_add_test(tests, refuses_overlaps);
}
