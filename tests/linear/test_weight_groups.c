/* Weights in groups: importing, quantizing and multiplying them. Where a test has an `_i`, it says whether
 * the tier may use its dot-product instructions. */
#include <float.h>
#include <stdio.h>

#include "cpu/tier.h"
#include "tests/reference/weight_groups.h"
#include "tests/support/support.h"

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

/* Rows of many magnitudes. Some have outliers, runs of zeros, or only their largest value. */
static float *random_rows(int64_t rows, int64_t inputs, int64_t stride)
{
    float *x = GUARDED(float, (rows - 1) * stride + inputs);
    for (int64_t r = 0; r < rows; r++) {
        const double most = one_in(4) ? pow(10, random_real(-30, 30)) : 1, least = one_in(9) ? most : -most;
        const int64_t zeros = one_in(6) ? 64 : 0;
        for (int64_t k = 0; k < inputs; k++)
            x[r * stride + k] = k < zeros ? 0 : (float)random_real(least, most);
        for (int64_t outliers = one_in(2) ? random_in(1, 40) : 0; outliers > 0; outliers -= 1 + outliers / 4)
            x[r * stride + random_in(0, inputs - 1)] *= 300;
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
                    : has_zero_points    ? (double)random_in(0, top)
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
    static const int64_t outputs[] = {1, 7, 16, 17, 32, 33, 50},
                         inputs[] = {1, 13, 32, 33, 96, 130, 256, 300};
    kern_context *ctx = use_variant(ON_CALLER, _i);
    for (int round = 0; round < 68; round++)
        check_import(ctx, round, 1 + round % 17, RANDOM_OF(outputs), RANDOM_OF(inputs));
    check_import(ctx, 0, 1, 275, 70); /* one row takes wide panels */
    check_import(ctx, 2, 3, 5, 1100); /* unpacking takes several runs */
}
END_TEST

START_TEST(blocks_and_threads_match_the_reference)
{
    check_import(use_context_kind(ON_KERN_POOL), 3, 7, 500, 700);            /* threads split the outputs */
    check_import(use_context_kind(ON_HOST_POOL_STREAMING), 0, 245, 40, 600); /* and the rows */
    check_import(use_context_kind(ON_CALLER), 1, 530, 3, 40);                /* two blocks */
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
        x[2][k] = -0x1p125F;
        x[3][k] = k % 9 == 0;                         /* zeros stay zeros */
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

SUITE(weight_groups, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, imported_weights_match_the_reference, 0, 2);
    tcase_add_test(tests, blocks_and_threads_match_the_reference);
    tcase_add_test(tests, the_search_beats_the_plain_range);
    tcase_add_test(tests, odd_groups_keep_their_values);
}
