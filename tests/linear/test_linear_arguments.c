/* Packed linear layers: bad arguments, memory, and cases that need one tier only. */
#include <stdio.h>

#include "cpu/tier.h"
#include "tests/support/overlaps.h"

#define BAD(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)
#define PACK_OPTIONS(...) (&(kern_weights_options){.size = sizeof(kern_weights_options), __VA_ARGS__})
#define OPTIONS(...) (&(kern_linear_options){.size = sizeof(kern_linear_options), __VA_ARGS__})
#define CODES(...) OPTIONS(.dst_qparams = &(kern_qparams){__VA_ARGS__})

static const float zeros[8];

START_TEST(packing_refuses_bad_arguments)
{
    kern_weights *w = NULL;
    BAD(kern_weights_pack(NULL, KERN_I32, zeros, 2, 2, 0, NULL, &w), "type must be");
    BAD(kern_weights_pack(NULL, KERN_I8, NULL, 2, 2, 0, NULL, &w), "src must not be NULL");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, NULL, NULL), "weights must not be NULL");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 0, 2, 0, NULL, &w), "positive");
    BAD(kern_weights_pack(NULL, KERN_F32, zeros, INT64_MAX, 2, 0, NULL, &w), "2^56");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 3, 2, NULL, &w), "stride must be");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.layout = 2), &w), "layout");
    BAD(kern_weights_pack(NULL, KERN_F32, zeros, 2, 2, 0, PACK_OPTIONS(.packed_type = KERN_I8), &w),
        "packed_type");
    BAD(kern_weights_pack(NULL, KERN_F32, zeros, 2, 2, 0, PACK_OPTIONS(.scaling.scale = 2), &w),
        "has no codes");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.scaling.scale = -1), &w),
        "options->scaling.scale");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.scaling.zero_point = 128), &w),
        "zero_point");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0,
                                   PACK_OPTIONS(.scaling.scales = (float[]){1, NAN}), &w),
                 "scales[1]");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_weights_pack(NULL, KERN_F32, (float[]){65519, -65520}, 2, 1, 0,
                                   PACK_OPTIONS(.packed_type = KERN_F16), &w),
                 "output 1 and input 0");
    ck_assert_ptr_null(w);
    kern_weights_destroy(NULL, NULL);
}
END_TEST

START_TEST(applying_refuses_bad_arguments)
{
    kern_weights *codes, *unscaled, *floats;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.scaling.scale = 1), &codes));
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, NULL, &unscaled));
    ASSERT_OK(kern_weights_pack(NULL, KERN_F16, zeros, 2, 2, 0, NULL, &floats));
    float *dst = GUARDED(float, 4);
#define APPLY(w, src_type, dst_type, options)                                                                \
    kern_linear(NULL, w, 2, src_type, zeros, 0, dst_type, dst, 0, options)
    BAD(APPLY(NULL, KERN_U8, KERN_F32, NULL), "weights");
    BAD(APPLY(floats, KERN_U8, KERN_F32, NULL), "src_type");
    BAD(APPLY(codes, KERN_F16, KERN_F32, NULL), "src_type");
    BAD(APPLY(codes, KERN_F32, KERN_I32, NULL), "dst_type");
    BAD(APPLY(codes, KERN_U8, KERN_I32, OPTIONS(.bias = zeros)), "options->bias");
    BAD(APPLY(codes, KERN_F32, KERN_F32, OPTIONS(.integer_bias = (int32_t[2]){0})), "integer_bias");
    BAD(APPLY(codes, KERN_F32, KERN_F32, OPTIONS(.src_scaling.zero_point = 3)), "options->src_scaling.");
    BAD(APPLY(codes, KERN_U8, KERN_I32, OPTIONS(.src_scaling.zero_point = -1)),
        "options->src_scaling.zero_point");
    BAD(APPLY(codes, KERN_U8, KERN_F32, NULL), "options->src_scaling.scale");
    BAD(APPLY(unscaled, KERN_F32, KERN_F32, NULL), "no scale");
    BAD(APPLY(floats, KERN_F32, KERN_U8, NULL), "options->dst_qparams must not be NULL");
    BAD(APPLY(floats, KERN_F32, KERN_F32, CODES(.scale = 2)), "options->dst_qparams must be NULL");
    BAD(APPLY(floats, KERN_F32, KERN_U8, CODES(.scale = 0)), "options->dst_qparams->scale");
    BAD(APPLY(floats, KERN_F32, KERN_I8, CODES(.scale = 1, .zero_point = 128)),
        "options->dst_qparams->zero_point");
    BAD(APPLY(floats, KERN_F32, KERN_I8, CODES(.scale = 1, .qmax = 255)), "qmax");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 APPLY(floats, KERN_F32, KERN_U8, CODES(.scale = 1, .rounding = KERN_FMA_THEN_ROUND)),
                 "rounding");
    BAD(APPLY(codes, KERN_U8, KERN_U8, OPTIONS(.activation = 5)), "activation is unknown: 5");
    BAD(APPLY(codes, KERN_U8, KERN_I32, OPTIONS(.activation = KERN_ACTIVATION_GELU)), "none or ReLU");
    BAD(APPLY(codes, KERN_F32, KERN_F32, OPTIONS(.bias = dst + 3)), "dst overlaps options->bias");
    ASSERT_FAILS(KERN_UNSUPPORTED, APPLY(codes, KERN_U8, KERN_U8, OPTIONS(.reserved = 1)), "reserved");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 APPLY(codes, KERN_I8, KERN_I32, OPTIONS(.src_scaling.zero_points = (int32_t[]){0, 128})),
                 "zero_points[1]");
    BAD(kern_linear(NULL, codes, -1, KERN_U8, zeros, 0, KERN_I32, dst, 0, NULL), "rows");
    BAD(kern_linear(NULL, codes, 2, KERN_U8, zeros, 1, KERN_I32, dst, 0, NULL), "src_stride");
    BAD(kern_linear(NULL, codes, 2, KERN_U8, zeros, 0, KERN_I32, dst, INT64_C(1) << 56, NULL), "too large");
    BAD(kern_linear(NULL, codes, 2, KERN_U8, NULL, 0, KERN_I32, dst, 0, NULL), "src must not be NULL");
    BAD(kern_linear(NULL, codes, 2, KERN_U8, dst, 0, KERN_I32, dst, 0, NULL), "dst overlaps src");
    ASSERT_OK(kern_linear(NULL, codes, 0, KERN_U8, NULL, 0, KERN_I32, NULL, 0, NULL));
    ck_assert(is_untouched(dst, 16));
    kern_weights_destroy(NULL, codes);
    kern_weights_destroy(NULL, unscaled);
    kern_weights_destroy(NULL, floats);
}
END_TEST

START_TEST(weights_describe_themselves)
{
    kern_weights *w;
    kern_weights_info info = {.size = sizeof info};
    ASSERT_OK(kern_weights_pack(NULL, KERN_F32, zeros, 2, 3, 0, PACK_OPTIONS(.packed_type = KERN_BF16), &w));
    ASSERT_OK(kern_weights_describe(w, &info));
    ck_assert(info.outputs == 2 && info.inputs == 3 && info.packed_type == KERN_BF16 && info.bytes >= 12);
    BAD(kern_weights_describe(w, NULL), "info");
    BAD(kern_weights_describe(NULL, &info), "weights");
    kern_weights_destroy(NULL, w);
}
END_TEST

START_TEST(scratch_may_fail_and_is_kept)
{
    enum { ROWS = 100, N = 301 }; /* rows of an odd length are never read in place */
    allocation_counts counts = {0};
    const kern_cpu_options options = counting_options(&counts);
    kern_context *ctx;
    kern_weights *w;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    void *src = guarded(N * N), *dst = guarded(4 * ROWS * N);
    counts.fail_at = counts.calls + 1;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_weights_pack(ctx, KERN_I8, src, N, N, 0, NULL, &w), "allocate");
    ASSERT_OK(kern_weights_pack(ctx, KERN_I8, src, N, N, 0, NULL, &w));
    counts.fail_at = counts.calls + 1;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_linear(ctx, w, ROWS, KERN_U8, src, 0, KERN_I32, dst, 0, NULL),
                 "allocate");
    ck_assert(is_untouched(dst, 4 * ROWS * N));
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(kern_linear(ctx, w, ROWS, KERN_U8, src, 0, KERN_I32, dst, 0, NULL));
        ck_assert_int_eq(counts.calls, counts.fail_at + 1);
    }
    kern_weights_destroy(ctx, w);
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
}
END_TEST

/* So many inputs make blocks of 48 rows. A last block of one row must not take more strips at once than
 * there is room to widen, and the scalar tier has the most strips. */
START_TEST(a_last_block_may_be_one_row)
{
    enum { ROWS = 8 * 48 + 1, OUTPUTS = 8, INPUTS = 11000 };
    setenv("KERN_ISA", "scalar", 1);
    kerni_detect_cpu();
    float *x = sparse_zeros(4 * ROWS * INPUTS), *y = GUARDED(float, ROWS *OUTPUTS);
    x[OUTPUTS * INPUTS - 1] = x[ROWS * INPUTS - 1] = 3;
    kern_weights *w;
    ASSERT_OK(
        kern_weights_pack(NULL, KERN_F32, x, OUTPUTS, INPUTS, 0, PACK_OPTIONS(.packed_type = KERN_BF16), &w));
    ASSERT_OK(kern_linear(NULL, w, ROWS, KERN_F32, x, 0, KERN_F32, y, 0, NULL));
    ck_assert_float_eq(y[ROWS * OUTPUTS - 1], 9);
    kern_weights_destroy(NULL, w);
}
END_TEST

/* Each row has a weight that just fits and one that is not finite, which the message must pass over. The
 * search for the weight ends at the last one, so the weight to name is not last. */
START_TEST(names_the_first_weight_that_overflows)
{
    static const struct {
        kern_dtype type;
        float least_overflowing;
    } limits[] = {{KERN_F16, 65520}, {KERN_BF16, 0x1.ffp127F}};
    const float limit = limits[_i].least_overflowing, fits = nextafterf(limit, 0);
    float src[2][4] = {{INFINITY, fits, NAN, 0}, {-fits, -INFINITY, -limit, 0}};
    const kern_weights_options *options = PACK_OPTIONS(.packed_type = limits[_i].type);
    kern_weights *w = NULL;
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_weights_pack(NULL, KERN_F32, src, 2, 4, 0, options, &w),
                 "output 1 and input 2");
    src[1][2] = -fits;
    ASSERT_OK(kern_weights_pack(NULL, KERN_F32, src, 2, 4, 0, options, &w));
    kern_weights_destroy(NULL, w);
}
END_TEST

START_TEST(names_a_bad_scale_or_zero_point_of_any_output)
{
    float scales[] = {1, 1, 1};
    int32_t zero_points[] = {0, 0, 0};
    scales[_i] = 0;
    zero_points[_i] = 128;
    char position[16];
    snprintf(position, sizeof position, "[%d] must be", _i);
    kern_weights *w = NULL;
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_weights_pack(NULL, KERN_I8, zeros, 3, 2, 0, PACK_OPTIONS(.scaling.scales = scales), &w),
                 position);
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_weights_pack(NULL, KERN_I8, zeros, 3, 2, 0,
                                   PACK_OPTIONS(.scaling.zero_points = zero_points), &w),
                 position);
}
END_TEST

/* ---- Overlaps of one byte ---- */

enum { SRC_ROWS = 5, LAYER_OUTPUTS = 3, LAYER_INPUTS = 2, STRIDE = 4 };
enum { AT_SRC, AT_DST, AT_BIAS, AT_INTEGER_BIAS, AT_SCALES, AT_ZERO_POINTS };

static kern_status apply_with_all_options(void *const *at)
{
    kern_weights *w;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, zeros, LAYER_OUTPUTS, LAYER_INPUTS, 0,
                                PACK_OPTIONS(.scaling.scale = 1), &w));
    const kern_linear_options options = {
        .size = sizeof options,
        .bias = at[AT_BIAS],
        .integer_bias = at[AT_INTEGER_BIAS],
        .src_scaling = {.scales = at[AT_SCALES], .zero_points = at[AT_ZERO_POINTS]}};
    const kern_status status =
        kern_linear(NULL, w, SRC_ROWS, KERN_U8, at[AT_SRC], STRIDE, KERN_F32, at[AT_DST], STRIDE, &options);
    kern_weights_destroy(NULL, w);
    return status;
}

START_TEST(one_shared_byte_is_an_overlap)
{
    const array_argument arrays[] = {
        [AT_SRC] = {.name = "src", .bytes = (SRC_ROWS - 1) * STRIDE + LAYER_INPUTS},
        [AT_DST] = {.name = "dst", .bytes = 4 * ((SRC_ROWS - 1) * STRIDE + LAYER_OUTPUTS), .is_output = true},
        [AT_BIAS] = {.name = "options->bias", .bytes = 4 * LAYER_OUTPUTS},
        [AT_INTEGER_BIAS] = {.name = "options->integer_bias", .bytes = 4 * LAYER_OUTPUTS},
        [AT_SCALES] = {.name = "src_scaling.scales",
                       .bytes = 4 * SRC_ROWS,
                       .contents = (float[]){1, 1, 1, 1, 1}},
        [AT_ZERO_POINTS] = {.name = "src_scaling.zero_points", .bytes = 4 * SRC_ROWS},
    };
    check_overlaps(apply_with_all_options, arrays, COUNT(arrays));
}
END_TEST

SUITE(linear_arguments, RUN_ONCE)
{
    tcase_add_test(tests, packing_refuses_bad_arguments);
    tcase_add_test(tests, applying_refuses_bad_arguments);
    tcase_add_test(tests, weights_describe_themselves);
    tcase_add_test(tests, scratch_may_fail_and_is_kept);
    tcase_add_test(tests, a_last_block_may_be_one_row);
    tcase_add_loop_test(tests, names_the_first_weight_that_overflows, 0, 2);
    tcase_add_loop_test(tests, names_a_bad_scale_or_zero_point_of_any_output, 0, 3);
    tcase_add_test(tests, one_shared_byte_is_an_overlap);
}
