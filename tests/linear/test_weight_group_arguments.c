/* Weights in groups: bad arguments, damaged forms, and sizes. */
#include "tests/reference/stored_weights.h"
#include "tests/support/overlaps.h"

#define BAD(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)
#define OPTIONS(...) (&(kern_weights_options){.size = sizeof(kern_weights_options), __VA_ARGS__})

enum { OUTPUTS = 3, INPUTS = 70, GROUPS = 3 };

static const float zeros[OUTPUTS * INPUTS];

static kern_grouped_codes codes_of(kern_codes_format format)
{
    return (kern_grouped_codes){.size = sizeof(kern_grouped_codes),
                                .format = format,
                                .bits = 4,
                                .outputs = OUTPUTS,
                                .inputs = INPUTS,
                                .group_size = 32,
                                .scale_type = format == KERN_CODES_GGUF ? KERN_F16 : KERN_F32,
                                .codes = zeros,
                                .scales = format == KERN_CODES_GGUF ? NULL : zeros};
}

static kern_status pack(kern_dtype type, const void *src, const kern_weights_options *options)
{
    kern_weights *w = NULL;
    const kern_status status = kern_weights_pack(NULL, type, src, OUTPUTS, INPUTS, 0, options, &w);
    ck_assert((status == KERN_OK) == (w != NULL));
    kern_weights_destroy(NULL, w);
    return status;
}

static kern_status import(const kern_grouped_codes *src, const kern_weights_options *options)
{
    kern_weights *w = NULL;
    const kern_status status = kern_weights_import(NULL, src, options, &w);
    ck_assert((status == KERN_OK) == (w != NULL));
    kern_weights_destroy(NULL, w);
    return status;
}

START_TEST(quantizing_refuses_bad_arguments)
{
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 2)), "bits must be 4 or 8, not 2");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .group_size = 48)), "multiple of 32 from 32 to 256, not 48");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .group_size = 288)), "not 288");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .group_size = -32)), "not -32");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .is_symmetric = 2)), "is_symmetric");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .packed_type = KERN_F16)), "no packed_type");
    BAD(pack(KERN_F32, zeros, OPTIONS(.bits = 4, .scaling.scale = 1)), "options->scaling.scale");
    BAD(pack(KERN_I8, zeros, OPTIONS(.bits = 8)), "kern_weights_import() takes codes");
    BAD(pack(KERN_F32, zeros, OPTIONS(.group_size = 32)), "unless options->bits");
    ASSERT_FAILS(KERN_UNSUPPORTED, pack(KERN_F32, zeros, OPTIONS(.reserved = 1)), "reserved");
    const float bad[] = {NAN, -INFINITY, 0x1p100F};
    for (int i = 0; i < COUNT(bad); i++) {
        float x[OUTPUTS * INPUTS] = {[2 * INPUTS + 69] = bad[i]};
        ASSERT_FAILS(KERN_OUT_OF_RANGE, pack(KERN_F32, x, OPTIONS(.bits = 4)), "output 2 and input 69");
    }
}
END_TEST

/* Imports codes of `format` with one field changed. */
#define REFUSES(status, format, field, value, words)                                                         \
    do {                                                                                                     \
        kern_grouped_codes src = codes_of(format);                                                           \
        src.field = (value);                                                                                 \
        ASSERT_FAILS(status, import(&src, NULL), words);                                                     \
    } while (0)

START_TEST(importing_refuses_bad_arguments)
{
    const kern_status bad = KERN_INVALID_ARGUMENT;
    const kern_grouped_codes good = codes_of(KERN_CODES_ONNX);
    char small[64];
    BAD(import(NULL, NULL), "src must not be NULL");
    BAD(kern_weights_import(NULL, &good, NULL, NULL), "weights must not be NULL");
    BAD(kern_weights_import_size(&good, NULL), "bytes must not be NULL");
    BAD(import(&good, OPTIONS(.bits = 4)), "only memory");
    BAD(import(&good, OPTIONS(.memory = small, .memory_bytes = sizeof small)),
        "memory_bytes must be at least");
    REFUSES(bad, KERN_CODES_ONNX, format, 0, "src->format is unknown: 0");
    REFUSES(bad, KERN_CODES_ONNX, format, 5, "src->format is unknown: 5");
    REFUSES(bad, KERN_CODES_ONNX, bits, 3, "src->bits must be 4 or 8");
    REFUSES(bad, KERN_CODES_ONNX, group_size, 16, "src->group_size must be");
    REFUSES(bad, KERN_CODES_ONNX, outputs, 0, "must be positive");
    REFUSES(bad, KERN_CODES_ONNX, inputs, INT64_C(1) << 31, "below 2^31");
    REFUSES(bad, KERN_CODES_ONNX, scale_type, KERN_U8, "src->scale_type must be f32, f16 or bf16, not u8");
    REFUSES(bad, KERN_CODES_ONNX, zero_point_type, KERN_F32, "src->zero_point_type");
    REFUSES(bad, KERN_CODES_ONNX, codes, NULL, "src->codes must not be NULL");
    REFUSES(bad, KERN_CODES_GPTQ, scales, NULL, "src->scales must not be NULL");
    REFUSES(bad, KERN_CODES_ONNX, input_groups, (const int32_t *)zeros, "unless the format is GPTQ's");
    REFUSES(bad, KERN_CODES_GGUF, group_size, 64, "32 and f16 for GGUF");
    REFUSES(bad, KERN_CODES_GGUF, scales, zeros, "NULL for GGUF");
    REFUSES(KERN_UNSUPPORTED, KERN_CODES_ONNX, reserved, 1, "reserved");
}
END_TEST

START_TEST(importing_refuses_bad_values)
{
    const kern_status bad = KERN_OUT_OF_RANGE;
    const float has_nan[OUTPUTS * GROUPS] = {[5] = NAN}, too_large[OUTPUTS * GROUPS] = {-0x1p104F};
    const uint16_t infinite_block[OUTPUTS * GROUPS * 9] = {[9] = 0xfc00};
    const int32_t all_first[INPUTS] = {0}, beyond[INPUTS] = {[4] = GROUPS}, negative[INPUTS] = {-1};
    REFUSES(bad, KERN_CODES_ONNX, scales, has_nan,
            "src->scales must be finite and below 2^104, but output 1 has nan for group 2");
    REFUSES(bad, KERN_CODES_GPTQ, scales, has_nan, "output 2 has nan for group 1");
    REFUSES(bad, KERN_CODES_ONNX, scales, too_large, "below 2^104");
    REFUSES(bad, KERN_CODES_GGUF, codes, infinite_block, "output 0 has -inf for group 1");
    REFUSES(bad, KERN_CODES_GPTQ, input_groups, all_first, "input_groups[32] gives group 0 more than its 32");
    REFUSES(bad, KERN_CODES_GPTQ, input_groups, beyond, "input_groups[4] must be in [0, 3), not 3");
    REFUSES(bad, KERN_CODES_GPTQ, input_groups, negative, "not -1");
    const uint32_t wrapped[OUTPUTS * GROUPS] = {0x7777777f};
    REFUSES(bad, KERN_CODES_GPTQ, zero_points, wrapped, "all ones for output 0 and group 0");
    kern_grouped_codes floats = codes_of(KERN_CODES_ONNX);
    floats.zero_point_type = KERN_F32;
    floats.zero_points = has_nan;
    ASSERT_FAILS(bad, import(&floats, NULL), "src->zero_points must be finite");
}
END_TEST

START_TEST(groups_take_only_rows_of_floats)
{
    const kern_grouped_codes src = codes_of(KERN_CODES_GGUF);
    kern_weights *w;
    float dst[OUTPUTS];
    ASSERT_OK(kern_weights_import(NULL, &src, NULL, &w));
    BAD(kern_linear(NULL, w, 1, KERN_U8, zeros, 0, KERN_F32, dst, 0, NULL), "f32 for weights in groups");
    BAD(kern_linear(NULL, w, 1, KERN_F32, zeros, 0, KERN_I32, dst, 0, NULL), "dst_type");
    kern_weights_destroy(NULL, w);
}
END_TEST

static kern_grouped_codes permuted_codes(void)
{
    static int32_t groups[INPUTS];
    for (int k = 0; k < INPUTS; k++)
        groups[k] = (INPUTS - 1 - k) / 32;
    kern_grouped_codes src = codes_of(KERN_CODES_GPTQ);
    src.scale_type = KERN_F16;
    src.zero_points = zeros;
    src.input_groups = groups;
    return src;
}

/* Each case has a right checksum, so only the checks of the fields can refuse it. */
START_TEST(opening_refuses_damaged_forms)
{
    enum {
        AT_ZERO_POINT_BITS = 56,
        AT_PLACES = 64,
        AT_FACTORS = AT_PLACES + 320,
        AT_SCALES = AT_FACTORS + 64
    };
    static const struct {
        int at, bytes;
        uint64_t number;
        const char *words;
    } cases[] = {{REF_AT_BITS, 1, 5, "bits must be 4 or 8"},
                 {REF_AT_BITS, 1, 8, "zero_point_bits cannot be 4"},
                 {REF_AT_GROUP_SIZE, 4, 33, "group_size must be"},
                 {REF_AT_GROUP_SIZE, 4, 128, "but the header says"},
                 {REF_AT_SCALE_TYPE, 1, 200, "scale_type must be"},
                 {REF_AT_TYPE, 1, KERN_I8, "type and flags"},
                 {REF_AT_FLAGS, 1, 1, "type and flags"},
                 {REF_AT_FORM, 4, 4, "but the header says"},
                 {AT_ZERO_POINT_BITS, 4, 16, "zero_point_bits cannot be 16"},
                 {AT_PLACES + 4, 4, INPUTS, "places[1] must be below the 70 inputs"},
                 {AT_FACTORS, 4, 0x7f800000, "scales must be finite"},
                 {AT_SCALES + 4, 2, 0x7e00, "output 2 has nan for group 0"}};
    const kern_grouped_codes src = permuted_codes();
    for (int i = 0; i < COUNT(cases); i++) {
        int64_t bytes;
        ASSERT_OK(kern_weights_import_size(&src, &bytes));
        unsigned char *form = guarded(bytes);
        ASSERT_OK(import(&src, OPTIONS(.memory = form, .memory_bytes = bytes)));
        ref_put_number(form + cases[i].at, cases[i].bytes, cases[i].number);
        ref_sign_weights(form, bytes);
        kern_weights *w;
        BAD(kern_weights_open(NULL, form, bytes, NULL, &w), cases[i].words);
    }
}
END_TEST

enum { FEW_INPUTS = 9, SMALL_FORM_BYTES = 512 };

static kern_status import_arrays(void *const *at)
{
    kern_grouped_codes src = codes_of(KERN_CODES_GPTQ);
    src.inputs = FEW_INPUTS;
    src.codes = at[1];
    src.scales = at[2];
    src.zero_points = at[3];
    src.input_groups = at[4];
    return import(&src, OPTIONS(.memory = at[0], .memory_bytes = SMALL_FORM_BYTES));
}

START_TEST(one_shared_byte_is_an_overlap)
{
    const array_argument arrays[] = {
        {.name = "options->memory", .bytes = SMALL_FORM_BYTES, .is_output = true},
        {.name = "src->codes", .bytes = 4 * 2 * OUTPUTS},
        {.name = "src->scales", .bytes = 4 * OUTPUTS},
        {.name = "src->zero_points", .bytes = 4},
        {.name = "src->input_groups", .bytes = 4 * FEW_INPUTS}};
    check_overlaps(import_arrays, arrays, COUNT(arrays));
}
END_TEST

START_TEST(a_weight_of_4_bits_takes_under_0_65_bytes)
{
    enum { SIDE = 576 };
    int64_t bytes;
    ASSERT_OK(kern_weights_size(KERN_F32, SIDE, SIDE, OPTIONS(.bits = 4), &bytes));
    ck_assert_double_lt((double)bytes, 0.61 * SIDE * SIDE);
    kern_grouped_codes src = codes_of(KERN_CODES_ONNX); /* with scales of f32 */
    src.outputs = src.inputs = SIDE;
    src.zero_points = zeros;
    ASSERT_OK(kern_weights_import_size(&src, &bytes));
    ck_assert_double_lt((double)bytes, 0.65 * SIDE * SIDE);
}
END_TEST

SUITE(weight_group_arguments, RUN_ONCE)
{
    tcase_add_test(tests, quantizing_refuses_bad_arguments);
    tcase_add_test(tests, importing_refuses_bad_arguments);
    tcase_add_test(tests, importing_refuses_bad_values);
    tcase_add_test(tests, groups_take_only_rows_of_floats);
    tcase_add_test(tests, opening_refuses_damaged_forms);
    tcase_add_test(tests, one_shared_byte_is_an_overlap);
    tcase_add_test(tests, a_weight_of_4_bits_takes_under_0_65_bytes);
}
