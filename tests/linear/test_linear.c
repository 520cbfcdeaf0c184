/* Packed linear layers. A test's `_i` says whether the tier may use its dot-product instructions. */
#include <sys/mman.h>
#include <unistd.h>

#include "awkward_rows.h"
#include "random_layers.h"
#include "tests/reference/linear.h"

/* Rows for I8 weights. Awkward ones are sometimes rare, so that tiles with and without extras alternate. */
static void *random_dynamic_rows(int64_t rows, int64_t cols, int64_t stride)
{
    char *x = guarded(extent_of(KERN_F32, rows, cols, stride));
    const int rarity = one_in(2) ? 1 : 8;
    for (int64_t r = 0; r < rows; r++)
        fill_row(one_in(rarity) ? (row_kind)random_in(0, ROW_KINDS - 1) : BELL,
                 one_in(4 * rarity) ? RANDOM_OF(row_magnitudes) : 0.3, x + 4 * r * stride, cols);
    make_read_only(x);
    return x;
}

static ref_layer random_layer(kern_dtype type, int64_t outputs, int64_t inputs)
{
    ref_layer l = {type,   NULL, outputs,
                   inputs, 0,    {.size = sizeof l.options, .layout = (kern_weights_layout)one_in(2)}};
    const int64_t cols = l.options.layout == KERN_LAYOUT_ROW_PER_OUTPUT ? inputs : outputs;
    l.stride = cols + (one_in(2) ? 0 : random_in(1, 9));
    l.weights = random_elements(type, outputs * inputs / cols, cols, l.stride);
    if (type == KERN_I8)
        l.options.scaling = random_scaling(type, outputs);
    else if (one_in(2))
        l.options.packed_type = RANDOM_OF(float_types);
    return l;
}

static kern_linear_options random_options(const ref_layer *l, int64_t rows, kern_dtype src_type,
                                          kern_dtype dst_type)
{
    kern_linear_options o = {.size = sizeof o, .activation = (kern_activation)one_in(2)};
    if (dst_type != KERN_I32 && one_in(4))
        o.activation = (kern_activation)random_in(KERN_ACTIVATION_GELU, KERN_ACTIVATION_SILU);
    if (dst_type != KERN_I32 && !one_in(3))
        o.bias = random_floats(l->outputs, -2, 2);
    if (src_type != KERN_F32)
        o.src_scaling = random_scaling(src_type, rows);
    if (src_type != KERN_F32 && one_in(3))
        o.integer_bias = random_integer_bias(l->outputs);
    if (ref_size(dst_type) == 1) {
        static kern_qparams codes;
        codes = random_qparams(dst_type);
        codes.scale = one_in(9) ? 1e-9F : (float)(random_real(0.005, 0.05) * sqrt((double)l->inputs));
        codes.rounding = KERN_ROUND_THEN_ADD;
        o.dst_qparams = &codes;
    }
    return o;
}

static kern_weights *pack(kern_context *ctx, const ref_layer *l)
{
    kern_weights *w = NULL;
    ASSERT_OK(kern_weights_pack(ctx, l->type, l->weights, l->outputs, l->inputs, l->stride, &l->options, &w));
    return w;
}

static const kern_dtype row_types[] = {KERN_F32, KERN_U8, KERN_I8, KERN_I32};

/* Of a tall product, only some rows are compared. */
static void check_product_of(kern_context *ctx, kern_dtype type, kern_dtype src_type, int64_t rows,
                             int64_t outputs, int64_t inputs)
{
    const ref_layer l = random_layer(type, outputs, inputs);
    const kern_dtype dst_type = row_types[random_in(0, src_type == KERN_F32 ? 2 : 3)];
    const int64_t src_stride = inputs + (one_in(2) ? 0 : random_in(1, 9)),
                  dst_stride = outputs + (one_in(2) ? 0 : random_in(1, 9));
    const kern_linear_options o = random_options(&l, rows, src_type, dst_type);
    const char *src = type == KERN_I8 && src_type == KERN_F32
                          ? random_dynamic_rows(rows, inputs, src_stride)
                          : random_elements(src_type, rows, inputs, src_stride);
    char *dst = guarded(extent_of(dst_type, rows, outputs, dst_stride)),
         *expected = guarded(outputs * ref_size(dst_type));
    kern_weights *w = pack(ctx, &l);
    ASSERT_OK(kern_linear(ctx, w, rows, src_type, src, src_stride, dst_type, dst, dst_stride, &o));
    kern_weights_destroy(ctx, w);
    for (int64_t r = 0; r < rows; r += r < rows - 20 && rows > 100 ? random_in(1, 13) : 1) {
        const char *found = dst + r * dst_stride * ref_size(dst_type);
        ref_linear_row(&l, r, src_type, src + r * src_stride * ref_size(src_type), dst_type, expected, &o);
        assert_same_array(dst_type, found, expected, outputs, "a row of the product");
        if (r + 1 < rows &&
            !is_untouched(found + outputs * ref_size(dst_type), (dst_stride - outputs) * ref_size(dst_type)))
            ck_abort_msg("the gap after row %" PRId64 " was written", r);
    }
    release_guarded();
}

static void check_product(kern_context *ctx, kern_dtype type, int64_t rows, int64_t outputs, int64_t inputs)
{
    check_product_of(ctx, type, row_types[random_in(0, type == KERN_I8 ? 2 : 0)], rows, outputs, inputs);
}

static const kern_dtype weight_types[] = {KERN_I8, KERN_I8, KERN_I8, KERN_F32, KERN_F16, KERN_BF16};

START_TEST(every_tile_matches_the_reference)
{
    static const int64_t outputs[] = {1, 3, 16, 17, 33, 64, 65, 130, 530},
                         inputs[] = {1, 2, 3, 4, 13, 31, 64, 67, 130};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 36 * 4; round++)
        check_product(ctx, weight_types[round % 6], round < 72 ? 1 + round / 6 % 6 : random_in(1, 50),
                      outputs[random_in(0, round < 72 ? 8 : 6)], RANDOM_OF(inputs));
}
END_TEST

START_TEST(blocks_and_threads_match_the_reference)
{
    static const int64_t shapes[][3] = {{1, 1100, 520},  {13, 330, 700}, {1600, 9, 40},
                                        {150, 17, 4200}, {310, 70, 100}, {700, 2, 1500}};
    kern_context *ctx = use_variant(_i);
    for (int i = 0; i < COUNT(shapes); i++)
        check_product(ctx, (i + _i / 2) % 2 ? KERN_I8 : float_types[(i + _i) % 3], shapes[i][0], shapes[i][1],
                      shapes[i][2]);
}
END_TEST

/* Codes with a few outputs and many inputs have microkernels of their own. */
START_TEST(narrow_layers_match_the_reference)
{
    static const int64_t inputs[] = {48, 64, 100, 255, 256, 257, 704, 1027};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 9 * 12; round++)
        check_product(ctx, KERN_I8, round % 3 ? random_in(1, 9) : random_in(16, 100), 1 + round / 12,
                      RANDOM_OF(inputs));
}
END_TEST

/* The taller products have so many outliers that their blocks end early. */
START_TEST(dynamic_rows_match_the_reference)
{
    static const int64_t outputs[] = {2, 8, 17, 64, 83}, inputs[] = {2, 8, 9, 13, 64, 129, 300};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < COUNT(outputs) * COUNT(inputs); round++)
        check_product_of(ctx, KERN_I8, KERN_F32, random_in(1, round % 4 ? 14 : 70),
                         outputs[round % COUNT(outputs)], inputs[round % COUNT(inputs)]);
}
END_TEST

/* With few inputs, or one row, a panel has as many outputs as the output stage has room for. */
START_TEST(wide_panels_match_the_reference)
{
    static const int64_t outputs[] = {511, 512, 513, 1024, 1100};
    kern_context *ctx = use_variant(_i);
    for (int round = 0; round < 6 * COUNT(outputs); round++)
        check_product(ctx, weight_types[round % 6], one_in(3) ? 1 : random_in(2, 14), outputs[round / 6],
                      random_in(1, 16));
}
END_TEST

/* Rows of codes are read in place unless they end within a step of the microkernel or crowd a set of the
 * cache. Each gap here is a page that cannot be read. */
START_TEST(only_the_rows_of_codes_are_read)
{
    static const int64_t shapes[][2] = {{20, 64}, {20, 63}, {1, 256}, {1, 252}};
    enum { ROWS = 3 };
    use_variant(_i);
    const int64_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * ROWS * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(pages, MAP_FAILED);
    for (int r = 0; r < ROWS; r++) {
        ck_assert_int_eq(mprotect(pages + 2 * r * page, page, PROT_READ | PROT_WRITE), 0);
        for (int64_t i = 0; i < page; i++)
            pages[2 * r * page + i] = (char)random_code(KERN_U8);
    }
    for (int i = 0; i < 4 * COUNT(shapes); i++) {
        const int64_t outputs = shapes[i / 4][0], inputs = shapes[i / 4][1], stride = 2 * page - i / 2 % 2;
        const kern_dtype type = i % 2 ? KERN_I8 : KERN_U8;
        const char *src = pages + page - inputs;
        const ref_layer l = random_layer(KERN_I8, outputs, inputs);
        const kern_linear_options o = random_options(&l, ROWS, type, KERN_I32);
        int32_t *dst = GUARDED(int32_t, ROWS * outputs), *expected = GUARDED(int32_t, ROWS * outputs);
        kern_weights *w = pack(NULL, &l);
        ASSERT_OK(kern_linear(NULL, w, ROWS, type, src, stride, KERN_I32, dst, 0, &o));
        kern_weights_destroy(NULL, w);
        for (int r = 0; r < ROWS; r++)
            ref_linear_row(&l, r, type, src + r * stride, KERN_I32, expected + r * outputs, &o);
        assert_same_array(KERN_I32, dst, expected, ROWS * outputs, "the sums");
    }
    munmap(pages, 2 * ROWS * page);
}
END_TEST

START_TEST(extreme_scales_keep_the_bias)
{
    static const struct {
        float src_scale, weight_scale, bias;
        int code;
    } cases[] = {
        {1e-20F, 1e-20F, 0, 10}, {1e-25F, 1e-25F, -0.5F, 5}, {0.02F, 1e-37F, 1, 20}, {1e20F, 1e20F, 0, 10}};
    for (int i = 0; i < 2 * COUNT(cases); i++) {
        const float *scale = &cases[i / 2].weight_scale, *bias = &cases[i / 2].bias;
        const ref_layer l = {
            KERN_I8,
            (int8_t[]){3, -3},
            1,
            2,
            0,
            {.size = sizeof l.options, .scaling = {.scale = *scale, .scales = i % 2 ? scale : NULL}}};
        kern_linear_options o = {.size = sizeof o, .bias = bias, .src_scaling.scale = cases[i / 2].src_scale};
        kern_weights *w = pack(NULL, &l);
        float value;
        uint8_t code;
        ASSERT_OK(kern_linear(NULL, w, 1, KERN_U8, (uint8_t[]){7, 7}, 0, KERN_F32, &value, 0, &o));
        ck_assert_float_eq(value, *bias);
        o.dst_qparams = &(kern_qparams){.scale = 0.1F, .zero_point = 10};
        ASSERT_OK(kern_linear(NULL, w, 1, KERN_U8, (uint8_t[]){7, 7}, 0, KERN_U8, &code, 0, &o));
        ck_assert_int_eq(code, cases[i / 2].code);
        kern_weights_destroy(NULL, w);
    }
}
END_TEST

static kern_weights *pack_codes(const int8_t *codes, int64_t outputs, int64_t inputs, int32_t zero_point)
{
    const ref_layer l = {KERN_I8,
                         codes,
                         outputs,
                         inputs,
                         0,
                         {.size = sizeof l.options,
                          .layout = KERN_LAYOUT_ROW_PER_INPUT,
                          .scaling = {.scale = 1, .zero_point = zero_point}}};
    return pack(NULL, &l);
}

START_TEST(integer_sums_are_exact)
{
    use_variant(_i);
    int32_t sums[4];
    kern_weights *w = pack_codes((int8_t[]){127, 71, 127, 107}, 2, 2, 0);
    ASSERT_OK(kern_linear(NULL, w, 2, KERN_U8, (uint8_t[]){255, 255, 211, 171}, 0, KERN_I32, sums, 0, NULL));
    ck_assert_int_eq(sums[0], 64770);
    ck_assert_int_eq(sums[3], 33278);
    const kern_linear_options by_row = {.size = sizeof by_row,
                                        .src_scaling.zero_points = (int32_t[]){10, 20}};
    ASSERT_OK(kern_linear(NULL, w, 2, KERN_U8, (uint8_t[]){10, 10, 20, 20}, 0, KERN_I32, sums, 0, &by_row));
    assert_same_array(KERN_I32, sums, (int32_t[4]){0}, 4, "the sums");
    kern_weights_destroy(NULL, w);

    enum { MOST = 32768 };
    const uint8_t *highest = memset(guarded(MOST), 255, MOST);
    const int8_t *lowest = memset(guarded(70000), -128, 70000);
    w = pack_codes(lowest, 1, MOST, 127);
    ASSERT_OK(kern_linear(NULL, w, 1, KERN_U8, highest, 0, KERN_I32, sums, 0, NULL));
    ck_assert_int_eq(sums[0], -255 * 255 * MOST);
    kern_weights_destroy(NULL, w);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_weights_pack(NULL, KERN_I8, lowest, 1, 70000, 0, NULL, &w),
                 "at most 32768");
}
END_TEST

/* The longer rows take a narrow microkernel. */
START_TEST(a_row_does_not_change_its_neighbours)
{
    enum { LONG = 256 };
    use_variant(_i % 2);
    kern_weights *w = pack_codes((int8_t[LONG]){1, 1}, 1, _i < 2 ? 2 : LONG, 0);
    const kern_linear_options relu = {.size = sizeof relu, .activation = KERN_ACTIVATION_RELU};
    const kern_linear_options to_codes = {.size = sizeof to_codes,
                                          .dst_qparams = &(kern_qparams){.scale = 1}};
    const float others[] = {1000, INFINITY, -INFINITY, NAN, -NAN};
    float alone, both[2];
    uint8_t codes[2];
    ASSERT_OK(kern_linear(NULL, w, 1, KERN_F32, (float[LONG]){0.3F, 0.4F}, 0, KERN_F32, &alone, 0, &relu));
    ck_assert_float_eq_tol(alone, 0.7F, 0.002F);
    for (int i = 0; i < COUNT(others); i++) {
        const float rows[2][LONG] = {{0.3F, 0.4F}, {others[i]}};
        ASSERT_OK(kern_linear(NULL, w, 2, KERN_F32, rows, LONG, KERN_F32, both, 0, &relu));
        ck_assert_float_eq(both[0], alone);
        ck_assert(i == 0 ? fabsf(both[1] - 1000) < 0.01F : isnan(both[1]));
        ASSERT_OK(kern_linear(NULL, w, 2, KERN_F32, rows, LONG, KERN_U8, codes, 0, &to_codes));
        ck_assert_int_eq(codes[0] * 1000 + codes[1], 1255);
    }
    kern_weights_destroy(NULL, w);
}
END_TEST

START_TEST(rows_may_be_far_apart)
{
    const int64_t stride = (INT64_C(1) << 32) + 5;
    uint8_t *src = sparse_zeros(stride + 2), *dst = sparse_zeros(stride + 1);
    src[0] = 1, src[stride] = 2, src[stride + 1] = 3;
    kern_weights *w = pack_codes((int8_t[]){5, 7}, 1, 2, 0);
    const kern_linear_options unscaled = {
        .size = sizeof unscaled, .src_scaling.scale = 1, .dst_qparams = &(kern_qparams){.scale = 1}};
    ASSERT_OK(kern_linear(NULL, w, 2, KERN_U8, src, stride, KERN_U8, dst, stride, &unscaled));
    ck_assert_int_eq(dst[0], 5);
    ck_assert_int_eq(dst[stride], 31);
    kern_weights_destroy(NULL, w);
}
END_TEST

SUITE(linear, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, every_tile_matches_the_reference, 0, 2);
    tcase_add_loop_test(tests, blocks_and_threads_match_the_reference, 4, 2 * CONTEXT_KINDS);
    tcase_add_loop_test(tests, narrow_layers_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, dynamic_rows_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, wide_panels_match_the_reference, 0, 2);
    tcase_add_loop_test(tests, only_the_rows_of_codes_are_read, 0, 2);
    tcase_add_test(tests, extreme_scales_keep_the_bias);
    tcase_add_loop_test(tests, integer_sums_are_exact, 0, 2);
    tcase_add_loop_test(tests, a_row_does_not_change_its_neighbours, 0, 4);
    tcase_add_test(tests, rows_may_be_far_apart);
}
