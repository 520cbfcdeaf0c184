/* Quantizing and dequantizing with parameters for each block along an axis. */
#include "tests/support/device/device.h"

typedef struct blocks_case {
    kern_dtype type, code_type;
    shape s; /* its `channels` is the length of the axis */
    int64_t block_size, scale_count;
    void *x, *codes, *values;
    kern_channel_qparams params;
} blocks_case;

static blocks_case random_case(shape s, int64_t block_size)
{
    const int64_t n = elements_of(s), blocks = (s.channels + block_size - 1) / block_size;
    blocks_case c = {.type = RANDOM_OF(float_types),
                     .s = s,
                     .block_size = block_size,
                     .scale_count = s.outer * blocks * s.inner};
    c.code_type = RANDOM_OF(code_types);
    kern_qparams p = ref_spell_out(c.code_type, random_qparams(c.code_type));
    if (n == 0) /* empty zero points are NULL, which means 0 */
        p.qmin = p.qmax = 0;
    float *scales = GUARDED(float, c.scale_count);
    int32_t *zero_points = GUARDED(int32_t, c.scale_count);
    for (int64_t i = 0; i < c.scale_count; i++) {
        scales[i] = (float)random_real(0.01, 3);
        zero_points[i] = (int32_t)random_in(p.qmin, p.qmax);
    }
    c.params = (kern_channel_qparams){scales, zero_points, p.qmin, p.qmax, p.rounding};
    c.x = guarded(n * ref_size(c.type));
    c.codes = guarded(n * ref_size(c.code_type));
    c.values = guarded(n * ref_size(c.type));
    for (int64_t i = 0; i < n; i++) {
        const int64_t at =
            (i / s.inner / s.channels * blocks + channel_of(s, i) / block_size) * s.inner + i % s.inner;
        p.scale = scales[at];
        p.zero_point = zero_points[at];
        ref_store(c.type, c.x, i, random_value_for(&p));
        const double code = ref_saturate(ref_unsaturated_code((float)ref_load(c.type, c.x, i), &p), &p);
        ref_store(c.code_type, c.codes, i, code);
        ref_store(c.type, c.values, i, ref_dequantize(code, &p));
    }
    return c;
}

static kern_status map(kern_context *ctx, const blocks_case *c, bool quantizes)
{
    const int64_t n = elements_of(c->s);
    kern_channel_qparams params = c->params;
    params.scales = TYPED_ON_DEVICE(ctx, INPUT, params.scales, c->scale_count);
    params.zero_points = TYPED_ON_DEVICE(ctx, INPUT, params.zero_points, c->scale_count);
    if (quantizes)
        return kern_quantize_blocks(ctx, c->type, ON_DEVICE(ctx, INPUT, c->type, c->x, n), c->code_type,
                                    ON_DEVICE(ctx, OUTPUT, c->code_type, c->codes, n), c->s.outer,
                                    c->s.channels, c->s.inner, c->block_size, &params);
    return kern_dequantize_blocks(ctx, c->code_type, ON_DEVICE(ctx, INPUT, c->code_type, c->codes, n),
                                  c->type, ON_DEVICE(ctx, OUTPUT, c->type, c->values, n), c->s.outer,
                                  c->s.channels, c->s.inner, c->block_size, &params);
}

START_TEST(maps_whole_and_short_blocks_along_any_axis)
{
    static const shape shapes[] = {{3, 64, 1},  {2, 70, 1}, {2, 5, 1}, {1, 64, 7},
                                   {2, 37, 70}, {2, 0, 3},  {0, 9, 3}};
    const blocks_case c = random_case(shapes[_i], 32);
    for (int quantizes = 1; quantizes >= 0; quantizes--) {
        ASSERT_OK(map(device, &c, quantizes));
        check_device_copies(SHAPE_FORMAT, SHAPE_FIELDS(c.s));
    }
}
END_TEST

START_TEST(names_a_bad_scale_by_its_place_in_the_whole_array)
{
    const blocks_case c = random_case((shape){2, 3, 4}, 2);
    ((float *)c.params.scales)[13] = 0;
    ASSERT_SAME_FAULT(map, &c, _i);
    ck_assert_ptr_nonnull(strstr(kern_last_error(), "scales[13]"));
}
END_TEST

START_TEST(refuses_bad_arguments)
{
    float x[8] = {0}, scales[4] = {1, 1, 1, 1};
    uint8_t codes[8];
    const kern_channel_qparams p = {.scales = scales};
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_quantize_blocks(NULL, KERN_F32, x, KERN_U8, codes, 1, 8, 1, 0, &p), "block_size");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_quantize_blocks(NULL, KERN_F32, x, KERN_U8, codes, 1, -8, 1, 2, &p), "length");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_quantize_blocks(NULL, KERN_F32, x, KERN_U8, codes, 1, 8, 1, 2, NULL), "params");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_quantize_blocks(NULL, KERN_F32, x, KERN_U8, scales + 2, 1, 8, 1, 2, &p),
                 "dst overlaps");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_dequantize_blocks(NULL, KERN_F32, x, KERN_F32, codes, 1, 2, 1, 2, &p), "src_type");
}
END_TEST

SUITE(blocks, RUN_ONCE)
{
    tcase_add_loop_test(tests, maps_whole_and_short_blocks_along_any_axis, 0, 7);
    tcase_add_loop_test(tests, names_a_bad_scale_by_its_place_in_the_whole_array, 0, 2);
    tcase_add_test(tests, refuses_bad_arguments);
}
