/* Weights in groups: importing, quantizing and multiplying them. Where a test has an `_i`, it says whether
 * the tier may use its dot-product instructions. */
#include <stdio.h>

#include "awkward_rows.h"
#include "cpu/tier.h"
#include "tests/reference/weight_groups.h"

static kern_context *use_variant(int context_kind, bool lacks_dot_products)
{
    kern_context *ctx = use_context_kind(context_kind);
    if (lacks_dot_products)
        kerni_mask_features(KERNI_DOT_PRODUCTS);
    return ctx;
}

static bool one_in(int n) { return random_in(1, n) == 1; }

static ref_groups blank_groups(int64_t outputs, int64_t inputs, int32_t bits, int32_t group_size)
{
    ref_groups g = {.outputs = outputs, .inputs = inputs, .bits = bits, .group_size = group_size};
    g.codes = guarded(outputs * inputs);
    g.scales = GUARDED(float, outputs *ref_group_count(&g));
    g.zero_points = GUARDED(float, outputs *ref_group_count(&g));
    return g;
}

static kern_weights_info info_of(const kern_weights *w)
{
    kern_weights_info info = {.size = sizeof info};
    ASSERT_OK(kern_weights_describe(w, &info));
    return info;
}

static ref_groups unpacked(kern_context *ctx, const kern_weights *w)
{
    const kern_weights_info info = info_of(w);
    const ref_groups g = blank_groups(info.outputs, info.inputs, info.bits, (int32_t)info.group_size);
    ASSERT_OK(kern_weights_unpack(ctx, w, 0, g.outputs, KERN_U8, g.codes, 0, g.scales, g.zero_points));
    return g;
}

static float *unpacked_values(kern_context *ctx, const kern_weights *w)
{
    const kern_weights_info info = info_of(w);
    float *values = GUARDED(float, info.outputs *info.inputs);
    ASSERT_OK(kern_weights_unpack(ctx, w, 0, info.outputs, KERN_F32, values, 0, NULL, NULL));
    return values;
}

static float *random_rows(int64_t rows, int64_t inputs, int64_t stride)
{
    float *x = GUARDED(float, (rows - 1) * stride + inputs);
    for (int64_t r = 0; r < rows; r++) {
        fill_row((row_kind)random_in(0, ROW_KINDS - 1), one_in(2) ? 1 : RANDOM_OF(row_magnitudes),
                 x + r * stride, inputs);
        if (one_in(12))
            x[r * stride + random_in(0, inputs - 1)] = one_in(2) ? NAN : -INFINITY;
    }
    make_read_only(x);
    return x;
}

/* The output stage promises the bits of kern_activate() and kern_quantize(). Of a tall product, only some
 * rows are compared. */
static void check_product(kern_context *ctx, const ref_groups *g, const kern_weights *w, int64_t rows)
{
    const kern_dtype type = one_in(4) ? RANDOM_OF(((kern_dtype[]){KERN_U8, KERN_I8})) : KERN_F32;
    const int64_t size = ref_size(type), src_stride = g->inputs + random_in(0, 2),
                  dst_stride = g->outputs + random_in(0, 2);
    const kern_qparams codes = {.scale = 0.03F, .zero_point = 60};
    float *bias = one_in(2) ? GUARDED(float, g->outputs) : NULL, *sums = GUARDED(float, g->outputs);
    for (int64_t j = 0; bias && j < g->outputs; j++)
        bias[j] = (float)random_real(-2, 2);
    const kern_linear_options o = {.size = sizeof o,
                                   .bias = bias,
                                   .dst_qparams = type == KERN_F32 ? NULL : &codes,
                                   .activation =
                                       (kern_activation)(one_in(2) * random_in(0, KERN_ACTIVATION_SILU))};
    const float *src = random_rows(rows, g->inputs, src_stride);
    char *dst = guarded(((rows - 1) * dst_stride + g->outputs) * size);
    void *expected = type == KERN_F32 ? sums : guarded(g->outputs);
    ASSERT_OK(kern_linear(ctx, w, rows, KERN_F32, src, src_stride, type, dst, dst_stride, &o));
    for (int64_t r = 0; r < rows; r += r < rows - 17 ? random_in(1, 9) : 1) {
        const char *found = dst + r * dst_stride * size;
        ref_group_product(g, src + r * src_stride, sums);
        ASSERT_OK(
            kern_activate(NULL, &(kern_rows){KERN_ROW_F32, sums, 1, g->outputs, 0}, bias, o.activation));
        if (type != KERN_F32)
            ASSERT_OK(kern_quantize(NULL, KERN_F32, sums, type, expected, g->outputs, &codes));
        assert_same_array(type, found, expected, g->outputs, "a row of the product");
        if (r + 1 < rows && !is_untouched(found + g->outputs * size, (dst_stride - g->outputs) * size))
            ck_abort_msg("the gap after row %" PRId64 " was written", r);
    }
}

static void check_unpacking(kern_context *ctx, const ref_groups *g, const kern_weights *w)
{
    const ref_groups back = unpacked(ctx, w);
    const int64_t count = g->outputs * g->inputs, groups = g->outputs * ref_group_count(g);
    assert_same_array(KERN_U8, back.codes, g->codes, count, "the codes");
    assert_same_array(KERN_F32, back.scales, g->scales, groups, "the scales");
    assert_same_array(KERN_F32, back.zero_points, g->zero_points, groups, "the zero points");
    float *expected = GUARDED(float, count);
    for (int64_t i = 0; i < count; i++)
        expected[i] = ref_group_weight(g, i / g->inputs, i % g->inputs);
    assert_same_array(KERN_F32, unpacked_values(ctx, w), expected, count, "the values");
}

/* Options that pack into new memory of exactly so many bytes, at any address. */
static kern_weights_options into_memory(int64_t bytes)
{
    return (kern_weights_options){
        .size = sizeof(kern_weights_options), .memory = guarded(bytes), .memory_bytes = bytes};
}

/* Checks that weights in kern's memory and in the caller's have the same bytes, and destroys both. Returns a
 * handle on the caller's bytes, which are then read-only. */
static kern_weights *reopened(kern_context *ctx, kern_weights *owned, kern_weights *borrowed)
{
    const kern_weights_info ours = info_of(owned), theirs = info_of(borrowed);
    ck_assert(ours.bytes == theirs.bytes && memcmp(ours.data, theirs.data, (size_t)ours.bytes) == 0);
    kern_weights_destroy(ctx, owned);
    kern_weights_destroy(ctx, borrowed);
    make_read_only(theirs.data);
    kern_weights *w;
    ASSERT_OK(kern_weights_open(ctx, theirs.data, theirs.bytes, NULL, &w));
    return w;
}

/* ---- Importing ---- */

static int32_t *shuffled_groups(const ref_groups *g)
{
    int32_t *groups = GUARDED(int32_t, g->inputs);
    for (int64_t k = 0; k < g->inputs; k++) {
        const int64_t other = random_in(0, k);
        groups[k] = groups[other];
        groups[other] = (int32_t)(k / g->group_size);
    }
    return groups;
}

/* Makes weights that `format` can hold, and describes them in `src`. Scales have either sign, or are 0. Some
 * outputs have only the highest code, which brings the integer sums to their limits. */
static ref_groups random_groups(kern_codes_format format, int64_t outputs, int64_t inputs,
                                kern_grouped_codes *src)
{
    const bool is_gguf = format == KERN_CODES_GGUF, has_zero_points = !is_gguf && !one_in(3);
    const int32_t bits = one_in(2) ? 4 : 8, top = (1 << bits) - 1;
    ref_groups g =
        blank_groups(outputs, inputs, bits, is_gguf || one_in(3) ? 32 : 32 * (int32_t)random_in(2, 8));
    *src = (kern_grouped_codes){
        .size = sizeof *src, .format = format, .scale_type = is_gguf ? KERN_F16 : RANDOM_OF(float_types)};
    if (format == KERN_CODES_ONNX && has_zero_points && one_in(2))
        src->zero_point_type = RANDOM_OF(float_types);
    if (format >= KERN_CODES_GPTQ && one_in(2))
        g.input_groups = shuffled_groups(&g);
    for (int64_t i = 0; i < outputs * inputs; i++)
        g.codes[i] = (uint8_t)(i / inputs % 5 == 1 ? top : random_in(0, top));
    for (int64_t i = 0; i < outputs * ref_group_count(&g); i++) {
        g.scales[i] = one_in(20) ? 0 : (float)ref_round(src->scale_type, random_real(-1, 1) / top);
        g.zero_points[i] =
            (float)(src->zero_point_type ? ref_round(src->zero_point_type, random_real(-3, top + 3))
                    : has_zero_points    ? (double)random_in(format == KERN_CODES_GPTQ, top)
                                         : 1 << (bits - 1));
    }
    ref_export_groups(&g, has_zero_points, guarded, src);
    make_read_only(src->codes);
    return g;
}

static void check_import(kern_context *ctx, int round, int64_t rows, int64_t outputs, int64_t inputs)
{
    kern_grouped_codes src;
    const ref_groups g = random_groups((kern_codes_format)(1 + round % 4), outputs, inputs, &src);
    int64_t bytes;
    ASSERT_OK(kern_weights_import_size(&src, &bytes));
    const kern_weights_options options = into_memory(bytes);
    kern_weights *owned, *borrowed;
    ASSERT_OK(kern_weights_import(NULL, &src, NULL, &owned));
    ASSERT_OK(kern_weights_import(ctx, &src, &options, &borrowed));
    kern_weights *w = reopened(NULL, owned, borrowed);
    check_unpacking(ctx, &g, w);
    check_product(ctx, &g, w, rows);
    kern_weights_destroy(ctx, w);
    release_guarded();
}

START_TEST(imported_weights_match_the_reference)
{
    static const int64_t outputs[] = {1, 7, 16, 17, 32, 33, 50, 70},
                         inputs[] = {1, 13, 32, 33, 96, 130, 256, 300};
    kern_context *ctx = use_variant(ON_CALLER, _i);
    for (int round = 0; round < 68; round++)
        check_import(ctx, round, 1 + round % 17, RANDOM_OF(outputs), RANDOM_OF(inputs));
    check_import(ctx, 0, 1, 531, 70); /* one row takes wide panels */
    check_import(ctx, 2, 3, 5, 1100); /* unpacking takes several runs */
}
END_TEST

START_TEST(blocks_and_threads_match_the_reference)
{
    check_import(use_context_kind(ON_KERN_POOL), 3, 7, 500, 700);            /* threads split the outputs */
    check_import(use_context_kind(ON_HOST_POOL_STREAMING), 0, 245, 40, 600); /* and the rows */
    check_import(use_context_kind(ON_CALLER), 1, 530, 3, 40);                /* several blocks */
}
END_TEST

/* ---- Quantizing ---- */

/* The squared error of the codes that span each group's range and 0, or without zero points its largest
 * magnitude. */
static double plain_error(const double *x, int64_t inputs, const kern_weights_options *o)
{
    const int top = (1 << o->bits) - 1;
    double error = 0;
    for (int64_t first = 0; first < inputs; first += o->group_size) {
        const int64_t end = first + o->group_size < inputs ? first + o->group_size : inputs;
        double min = 0, max = 0;
        for (int64_t k = first; k < end; k++) {
            min = fmin(min, x[k]);
            max = fmax(max, x[k]);
        }
        const double step = o->is_symmetric ? fmax(-min, max) / (top >> 1) : (max - min) / top;
        for (int64_t k = first; k < end && step > 0; k++)
            error += pow(remainder(x[k], step), 2);
    }
    return error;
}

/* Each output has a magnitude of its own, within what `type` holds. */
static void check_quantizing(kern_context *ctx, kern_dtype type, kern_weights_options o, int64_t outputs,
                             int64_t inputs)
{
    const bool by_output = o.layout == KERN_LAYOUT_ROW_PER_OUTPUT;
    const int64_t stride = (by_output ? inputs : outputs) + random_in(0, 2),
                  output_step = by_output ? stride : 1, input_step = by_output ? 1 : stride;
    void *src = guarded(((outputs - 1) * output_step + (inputs - 1) * input_step + 1) * ref_size(type));
    double *x = GUARDED(double, outputs *inputs), *units = GUARDED(double, outputs);
    for (int64_t j = 0; j < outputs; j++) {
        units[j] = pow(10, random_real(-1, 1) * (type == KERN_F16 ? 4 : 30));
        for (int64_t k = 0; k < inputs; k++) {
            x[j * inputs + k] = ref_round(type, units[j] * (random_real(-1, 1) + random_real(-1, 1)));
            ref_store(type, src, j * output_step + k * input_step, x[j * inputs + k]);
        }
    }
    make_read_only(src);
    kern_weights *owned, *borrowed;
    ASSERT_OK(kern_weights_pack(NULL, type, src, outputs, inputs, stride, &o, &owned));
    ASSERT_OK(kern_weights_size(type, outputs, inputs, &o, &o.memory_bytes));
    o.memory = guarded(o.memory_bytes);
    ASSERT_OK(kern_weights_pack(ctx, type, src, outputs, inputs, stride, &o, &borrowed));
    kern_weights *w = reopened(NULL, owned, borrowed);

    const ref_groups g = unpacked(ctx, w);
    double error = 0, plain = 0;
    for (int64_t j = 0; j < outputs; j++) {
        plain += plain_error(x + j * inputs, inputs, &o) / pow(units[j], 2);
        for (int64_t k = 0; k < inputs; k++)
            error += pow((ref_group_weight(&g, j, k) - x[j * inputs + k]) / units[j], 2);
    }
    const double limit = o.group_size == 32 ? 0.85 : 1; /* a short group leaves the search more to gain */
    ck_assert_msg(error < limit * plain, "%d bits in groups of %d have %g times the plain error", o.bits,
                  o.group_size, error / plain);
    check_unpacking(ctx, &g, w);
    check_product(ctx, &g, w, 3);
    kern_weights_destroy(ctx, w);
    release_guarded();
}

START_TEST(the_search_beats_the_plain_range)
{
    for (int round = 0; round < 16; round++) {
        const kern_weights_options o = {.size = sizeof o,
                                        .bits = round & 1 ? 8 : 4,
                                        .is_symmetric = round >> 1 & 1,
                                        .layout = (kern_weights_layout)(round >> 2 & 1),
                                        .group_size = round & 8 ? 32 * (int32_t)random_in(2, 8) : 32};
        check_quantizing(use_context_kind(round == 0 ? ON_KERN_POOL : ON_CALLER), float_types[round % 3], o,
                         round == 0 ? 50 : random_in(15, 19), random_in(257, 300));
    }
}
END_TEST

START_TEST(odd_groups_keep_their_values)
{
    enum { OUTPUTS = 7, INPUTS = 65 };
    float x[OUTPUTS][INPUTS] = {{0}};
    for (int k = 0; k < INPUTS; k++) {
        x[1][k] = 5;
        x[2][k] = -0x1p99F;
        x[3][k] = k % 9 ? 0.0F : 1.0F;                /* zeros stay zeros */
        x[4][k] = k < 32 ? 1e-3F : k < 64 ? 1e3F : 0; /* a group is tiny beside its neighbour */
        x[5][k] = 1e-36F;
        x[6][k] = k % 2 ? 0 : -3;
    }
    for (int round = 0; round < 4; round++) {
        const kern_weights_options o = {
            .size = sizeof o, .bits = round & 1 ? 8 : 4, .is_symmetric = round / 2};
        kern_weights *w;
        ASSERT_OK(kern_weights_pack(NULL, KERN_F32, x, OUTPUTS, INPUTS, 0, &o, &w));
        const float *back = unpacked_values(NULL, w);
        for (int i = 0; i < OUTPUTS * INPUTS; i++) {
            const float given = x[i / INPUTS][i % INPUTS];
            if (fabsf(back[i] - given) > 2e-3F * fabsf(given))
                ck_abort_msg("in round %d, %g became %g", round, given, back[i]);
        }
        kern_weights_destroy(NULL, w);
    }
}
END_TEST

/* ---- Accuracy ---- */

/* Weights whose output j is input j, times `scale`. */
static kern_weights *identity(int64_t n, int32_t bits, int32_t group_size, float scale)
{
    const ref_groups g = blank_groups(n, n, bits, group_size);
    for (int64_t i = 0; i < n * n; i++)
        g.codes[i] = (uint8_t)((1 << (bits - 1)) + (i / n == i % n));
    for (int64_t i = 0; i < n * ref_group_count(&g); i++)
        g.scales[i] = scale;
    kern_grouped_codes src = {.size = sizeof src, .format = KERN_CODES_ONNX, .scale_type = KERN_F32};
    ref_export_groups(&g, false, guarded, &src);
    kern_weights *w;
    ASSERT_OK(kern_weights_import(NULL, &src, NULL, &w));
    return w;
}

/* Whether over half the row's values that are not 0 have at most this magnitude. */
static bool exceeds_typical(double magnitude, const float *row, int64_t n)
{
    int64_t balance = 0;
    for (int64_t i = 0; i < n; i++)
        balance += row[i] == 0 ? 0 : fabsf(row[i]) <= magnitude ? 1 : -1;
    return balance > 0;
}

START_TEST(every_value_is_kept_to_a_tenth_of_the_typical_one)
{
    enum { N = 150 };
    kern_weights *const weights[] = {identity(N, 4, 32, 0.5F), identity(N, 8, 256, 0.5F)};
    float row[N], back[N];
    for (int round = 0; round < ROW_KINDS * COUNT(row_magnitudes); round++) {
        fill_row((row_kind)(round % ROW_KINDS), row_magnitudes[round / ROW_KINDS], row, N);
        ASSERT_OK(kern_linear(NULL, weights[random_in(0, 1)], 1, KERN_F32, row, 0, KERN_F32, back, 0, NULL));
        for (int i = 0; i < N; i++) {
            const double error = fabs(2.0 * back[i] - row[i]) - FLT_TRUE_MIN;
            if (!isfinite(error) || (error > 0 && exceeds_typical(10 * error, row, N)))
                ck_abort_msg("in round %d, %.9g became %.9g", round, row[i], 2.0 * back[i]);
        }
    }
    kern_weights_destroy(NULL, weights[0]);
    kern_weights_destroy(NULL, weights[1]);
}
END_TEST

START_TEST(scales_and_rows_may_be_extreme_together)
{
    static const float cases[][4] = {/* the weights' scale, and a row */
                                     {1, 1000, 0.4F, 0.9F},       {1e-22F, 1e-20F, -2e-20F, 1e-20F},
                                     {1e-37F, 1e37F, -3e38F, 1},  {1e30F, 1e-40F, -2e-40F, 0},
                                     {1e30F, 1e-30F, -2e-30F, 0}, {1, 1e30F, 1e-8F, 1e-30F}};
    for (int c = 0; c < COUNT(cases); c++) {
        kern_weights *w = identity(3, 4, 32, cases[c][0]);
        float back[3];
        ASSERT_OK(kern_linear(NULL, w, 1, KERN_F32, cases[c] + 1, 0, KERN_F32, back, 0, NULL));
        kern_weights_destroy(NULL, w);
        for (int i = 0; i < 3; i++) {
            const double exact = (double)cases[c][0] * cases[c][1 + i];
            ck_assert_msg(fabs(back[i] - exact) <= 0.01 * fabs(exact), "case %d gives %g, not %g", c, back[i],
                          exact);
        }
    }
}
END_TEST

/* ---- The stored form ---- */

#define FIXTURE "tests/fixtures/weights-v1-groups.bin"

/* Between them, these have every kind of scale and of zero point, a short last group, and permuted inputs. */
static const kern_grouped_codes fixture_forms[] = {
    {.format = KERN_CODES_GGUF, .bits = 4, .group_size = 32, .scale_type = KERN_F16},
    {.format = KERN_CODES_ONNX, .bits = 4, .group_size = 64, .scale_type = KERN_F32},
    {.format = KERN_CODES_ONNX,
     .bits = 8,
     .group_size = 32,
     .scale_type = KERN_BF16,
     .zero_point_type = KERN_F32},
    {.format = KERN_CODES_GPTQ, .bits = 8, .group_size = 32, .scale_type = KERN_F16},
    {.bits = 4, .group_size = 32}}; /* which kern quantized, from values that it holds exactly */

static ref_groups fixture_groups(const kern_grouped_codes *form)
{
    enum { OUTPUTS = 17, INPUTS = 70 };
    ref_groups g = blank_groups(OUTPUTS, INPUTS, form->bits, form->group_size);
    const bool is_quantized = form->format == 0;
    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        g.codes[i] =
            (uint8_t)(is_quantized && i % INPUTS % 32 < 2 ? 15 * (i % 2) : (i * 37 + i / 11) % (1 << g.bits));
    for (int i = 0; i < OUTPUTS * ref_group_count(&g); i++) {
        g.scales[i] = (float)(is_quantized ? 1 + i : i - 20) / 64;
        g.zero_points[i] = form->format == KERN_CODES_GGUF         ? 8
                           : is_quantized || form->zero_point_type ? (float)(i * 5 % 240) / 16
                                                                   : (float)(i % 16);
    }
    if (form->format == KERN_CODES_GPTQ) {
        g.input_groups = GUARDED(int32_t, INPUTS);
        for (int k = 0; k < INPUTS; k++)
            g.input_groups[k] = k * 3 % INPUTS / g.group_size;
    }
    return g;
}

START_TEST(version_1_still_opens)
{
    static char stored[20000];
    FILE *file = fopen(FIXTURE, "rb");
    ck_assert_ptr_nonnull(file);
    const int64_t bytes = (int64_t)fread(stored, 1, sizeof stored, file);
    fclose(file);
    int64_t at = 0;
    for (int f = 0; f < COUNT(fixture_forms); f++) {
        const ref_groups g = fixture_groups(&fixture_forms[f]);
        kern_weights *w;
        ASSERT_OK(kern_weights_open(NULL, stored + at, bytes - at, NULL, &w));
        check_unpacking(NULL, &g, w);
        check_product(NULL, &g, w, 3);
        at += info_of(w).bytes;
        kern_weights_destroy(NULL, w);
    }
    ck_assert_int_eq(at, bytes);
}
END_TEST

/* The unmapped pages and the sanitizers judge this test. */
START_TEST(unchecked_damage_stays_within_the_form)
{
    kern_context *ctx = use_variant(ON_CALLER, _i);
    const kern_weights_open_options quick = {.size = sizeof quick, .check = KERN_CHECK_HEADER};
    for (int round = 0; round < 16; round++) {
        kern_grouped_codes src;
        const ref_groups g = random_groups(KERN_CODES_GPTQ, random_in(1, 40), random_in(1, 300), &src);
        kern_weights *w;
        ASSERT_OK(kern_weights_import(ctx, &src, NULL, &w));
        const kern_weights_info info = info_of(w);
        unsigned char *form = writable_copy(KERN_U8, info.data, info.bytes);
        kern_weights_destroy(ctx, w);
        for (int64_t i = 64; i < info.bytes; i++)
            form[i] = (unsigned char)random_bits();
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_weights_open(ctx, form, info.bytes, NULL, &w), "checksum");
        ASSERT_OK(kern_weights_open(ctx, form, info.bytes, &quick, &w));
        ASSERT_OK(kern_linear(ctx, w, 15, KERN_F32, random_rows(15, g.inputs, g.inputs), 0, KERN_F32,
                              GUARDED(float, 15 * g.outputs), 0, NULL));
        unpacked(ctx, w);
        unpacked_values(ctx, w);
        kern_weights_destroy(ctx, w);
        release_guarded();
    }
}
END_TEST

SUITE(weight_groups, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, imported_weights_match_the_reference, 0, 2);
    tcase_add_test(tests, blocks_and_threads_match_the_reference);
    tcase_add_test(tests, the_search_beats_the_plain_range);
    tcase_add_test(tests, odd_groups_keep_their_values);
    tcase_add_test(tests, every_value_is_kept_to_a_tenth_of_the_typical_one);
    tcase_add_test(tests, scales_and_rows_may_be_extreme_together);
    tcase_add_test(tests, version_1_still_opens);
    tcase_add_loop_test(tests, unchecked_damage_stays_within_the_form, 0, 2);
}
