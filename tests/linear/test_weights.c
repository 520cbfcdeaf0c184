/* The stored form of weights: its bytes, serving it from anywhere, reading it back, and refusing damage. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cpu/linear/cold_weights.h"
#include "cpu/tier.h"
#include "tests/reference/stored_weights.h"
#include "tests/support/overlaps.h"

#define BAD(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)
#define PACK_OPTIONS(...) (&(kern_weights_options){.size = sizeof(kern_weights_options), __VA_ARGS__})
#define OPEN_OPTIONS(...)                                                                                    \
    (&(kern_weights_open_options){.size = sizeof(kern_weights_open_options), __VA_ARGS__})

static bool has_codes(const ref_layer *l) { return ref_size(l->type) == 1; }

static int32_t random_code(kern_dtype type)
{
    return (int32_t)(random_in(0, 3) ? random_in(0, 255) : 255 * random_in(0, 1)) -
           (type == KERN_I8 ? 128 : 0);
}

static ref_layer random_layer(kern_dtype type, int64_t outputs, int64_t inputs)
{
    ref_layer l = {.type = type, .outputs = outputs, .inputs = inputs, .options.size = sizeof l.options};
    l.options.layout = (kern_weights_layout)random_in(0, 1);
    const int64_t cols = l.options.layout == KERN_LAYOUT_ROW_PER_OUTPUT ? inputs : outputs;
    l.stride = cols + 3 * random_in(0, 1);
    const int64_t extent = (outputs * inputs / cols - 1) * l.stride + cols;
    void *weights = guarded(extent * ref_size(type));
    for (int64_t i = 0; i < extent; i++)
        ref_store(type, weights, i, has_codes(&l) ? random_code(type) : random_real(-2, 2));
    make_read_only(weights);
    l.weights = weights;
    if (!has_codes(&l)) {
        l.options.packed_type = random_in(0, 1) ? RANDOM_OF(float_types) : 0;
        return l;
    }
    float *scales = GUARDED(float, outputs);
    int32_t *zero_points = GUARDED(int32_t, outputs);
    for (int64_t j = 0; j < outputs; j++) {
        scales[j] = (float)random_real(0.001, 0.02);
        zero_points[j] = random_code(type);
    }
    const int32_t common_zero_points[] = {0, type == KERN_U8 ? 128 : 0, zero_points[0]};
    l.options.scaling = (kern_scaling){.scale = scales[0], .zero_point = RANDOM_OF(common_zero_points)};
    l.options.scaling.scales = random_in(0, 1) ? scales : NULL;
    l.options.scaling.zero_points = random_in(0, 2) ? NULL : zero_points;
    return l;
}

static double given_weight(const ref_layer *l, int64_t output, int64_t input)
{
    const bool by_output = l->options.layout == KERN_LAYOUT_ROW_PER_OUTPUT;
    return ref_load(l->type, l->weights, by_output ? output * l->stride + input : input * l->stride + output);
}

static float scale_of(const ref_layer *l, int64_t output)
{
    return l->options.scaling.scales ? l->options.scaling.scales[output] : l->options.scaling.scale;
}

static int32_t zero_point_of(const ref_layer *l, int64_t output)
{
    const kern_scaling *s = &l->options.scaling;
    return s->zero_points ? s->zero_points[output] : s->zero_point;
}

static kern_weights_info info_of(const kern_weights *w)
{
    kern_weights_info info = {.size = sizeof info};
    ASSERT_OK(kern_weights_describe(w, &info));
    return info;
}

/* The layer of I8 whose weights have the same values as those of `l`. */
static ref_layer as_signed(const ref_layer *l)
{
    if (l->type != KERN_U8)
        return *l;
    int8_t *codes = guarded(l->outputs * l->inputs);
    int32_t *zero_points = GUARDED(int32_t, l->outputs);
    for (int64_t j = 0; j < l->outputs; j++) {
        zero_points[j] = zero_point_of(l, j) - 128;
        for (int64_t k = 0; k < l->inputs; k++)
            codes[j * l->inputs + k] = (int8_t)(given_weight(l, j, k) - 128);
    }
    ref_layer same = {KERN_I8, codes, l->outputs, l->inputs, l->inputs, l->options};
    same.options.layout = KERN_LAYOUT_ROW_PER_OUTPUT;
    same.options.scaling.zero_points = zero_points;
    return same;
}

/* One row has a value far above the rest, whose weights the kernels read in another way. */
static void check_product(kern_context *ctx, const ref_layer *given, const kern_weights *w, int64_t rows)
{
    const ref_layer l = as_signed(given);
    const kern_dtype type = has_codes(&l) && random_in(0, 1) ? KERN_U8 : KERN_F32;
    kern_linear_options options = {.size = sizeof options};
    if (type == KERN_U8)
        options.src_scaling = (kern_scaling){.scale = 0.1F, .zero_point = random_code(type)};
    char *src = guarded(rows * l.inputs * ref_size(type));
    for (int64_t i = 0; i < rows * l.inputs; i++)
        ref_store(type, src, i, type == KERN_U8 ? random_code(type) : i == 1 ? 900 : random_real(-1, 1));
    float *dst = GUARDED(float, rows *l.outputs), *expected = GUARDED(float, rows *l.outputs);
    ASSERT_OK(kern_linear(ctx, w, rows, type, src, 0, KERN_F32, dst, 0, &options));
    for (int64_t r = 0; r < rows; r++)
        ref_linear_row(&l, r, type, src + r * l.inputs * ref_size(type), KERN_F32, expected + r * l.outputs,
                       &options);
    assert_same_array(KERN_F32, dst, expected, rows * l.outputs, "the product");
}

static void check_unpacking(kern_context *ctx, const ref_layer *l, const kern_weights *w, kern_dtype type)
{
    const int64_t first = random_in(0, 1) * random_in(0, l->outputs - 1), count = l->outputs - first,
                  stride = l->inputs + random_in(0, 2), extent = (count - 1) * stride + l->inputs;
    void *dst = guarded(extent * ref_size(type)), *expected = guarded(extent * ref_size(type));
    float *scales = has_codes(l) ? GUARDED(float, count) : NULL;
    float *zero_points = has_codes(l) ? GUARDED(float, count) : NULL;
    ASSERT_OK(kern_weights_unpack(ctx, w, first, count, type, dst, stride, scales, zero_points));
    for (int64_t j = first; j < l->outputs; j++) {
        for (int64_t k = 0; k < l->inputs; k++) {
            double x = given_weight(l, j, k);
            if (l->options.packed_type)
                x = ref_round(l->options.packed_type, x);
            else if (has_codes(l) && type != l->type)
                x = (float)(x - zero_point_of(l, j)) * scale_of(l, j);
            ref_store(type, expected, (j - first) * stride + k, x);
        }
        if (scales && zero_points &&
            (scales[j - first] != scale_of(l, j) || zero_points[j - first] != (float)zero_point_of(l, j)))
            ck_abort_msg("output %" PRId64 " has other qparams", j);
    }
    assert_same_array(type, dst, expected, extent, "the unpacked weights");
}

/* Packs in both kinds of memory, and then serves a read-only copy of the bytes. */
static void check_layer(kern_context *ctx, kern_dtype type, int64_t outputs, int64_t inputs)
{
    const ref_layer l = random_layer(type, outputs, inputs);
    kern_weights_options options = l.options;
    ASSERT_OK(kern_weights_size(type, outputs, inputs, &options, &options.memory_bytes));
    const int64_t bytes = options.memory_bytes;
    ck_assert_int_eq(bytes, ref_store_weights(&l, NULL));
    unsigned char *expected = guarded(bytes);
    ref_store_weights(&l, expected);
    make_read_only(expected);
    options.memory = guarded(bytes);
    kern_weights *w;
    for (int borrows = 0; borrows < 2; borrows++) {
        ASSERT_OK(kern_weights_pack(ctx, type, l.weights, outputs, inputs, l.stride,
                                    borrows ? &options : &l.options, &w));
        const kern_weights_info info = info_of(w);
        ck_assert(info.bytes == bytes &&
                  (borrows ? info.data == options.memory : (uintptr_t)info.data % 64 == 0));
        assert_same_array(KERN_U8, info.data, expected, bytes, "the stored form");
        kern_weights_destroy(ctx, w);
    }
    ASSERT_OK(kern_weights_open(ctx, expected, bytes,
                                OPEN_OPTIONS(.check = random_in(0, 1) ? KERN_CHECK_HEADER : KERN_CHECK_ALL),
                                &w));
    ck_assert_ptr_eq(info_of(w).data, expected);
    check_product(ctx, &l, w, outputs * inputs < 5000 ? random_in(1, 8) : 2);
    check_unpacking(ctx, &l, w, has_codes(&l) && random_in(0, 1) ? type : RANDOM_OF(float_types));
    kern_weights_destroy(ctx, w);
    release_guarded();
}

static const kern_dtype weight_types[] = {KERN_I8, KERN_U8, KERN_F32, KERN_I8, KERN_U8, KERN_F16, KERN_BF16};

START_TEST(every_tier_writes_and_serves_the_documented_bytes)
{
    static const int64_t outputs[] = {1, 2, 8, 9, 16, 17, 50}, inputs[] = {1, 2, 7, 23, 24, 64, 130, 345};
    if (_i)
        kerni_mask_features(KERNI_DOT_PRODUCTS);
    for (int round = 0; round < COUNT(weight_types) * COUNT(outputs); round++)
        check_layer(NULL, weight_types[round % COUNT(weight_types)], outputs[round / COUNT(weight_types)],
                    RANDOM_OF(inputs));
}
END_TEST

/* The inputs fill more than a slice of the packer, and more than a run of the unpacker. */
START_TEST(threads_write_the_same_bytes)
{
    check_layer(use_context_kind(ON_KERN_POOL), KERN_U8, 150, 1101);
    check_layer(use_context_kind(ON_HOST_POOL_STREAMING), KERN_F32, 130, 1030);
    check_layer(NULL, KERN_U8, 3, 17001);
}
END_TEST

/* ---- The fixture: a form of each kind, one after another ---- */

enum { FIXTURE_LAYERS = 5 };

static ref_layer fixture_layer(int number)
{
    static const struct {
        kern_dtype type;
        int64_t outputs, inputs;
    } shapes[FIXTURE_LAYERS] = {
        {KERN_I8, 17, 6}, {KERN_U8, 2, 50}, {KERN_F32, 3, 2}, {KERN_F16, 2, 3}, {KERN_BF16, 17, 1}};
    static const float scales[] = {0.5F, 0.25F};
    static const int32_t zero_points[] = {128, 3};
    const kern_dtype type = shapes[number].type;
    const int64_t outputs = shapes[number].outputs, inputs = shapes[number].inputs;
    void *weights = guarded(outputs * inputs * ref_size(type));
    for (int64_t i = 0; i < outputs * inputs; i++)
        ref_store(type, weights, i, (double)(i * 37 % 256 - (type == KERN_U8 ? 0 : 128)));
    ref_layer l = {type, weights, outputs, inputs, inputs, {.size = sizeof l.options}};
    if (type == KERN_I8)
        l.options.scaling.scale = 0.125F;
    if (type == KERN_U8)
        l.options.scaling = (kern_scaling){.scales = scales, .zero_points = zero_points};
    return l;
}

START_TEST(a_mapped_file_of_version_1_is_served_as_it_is)
{
    const int file = open("tests/fixtures/weights-v1.bin", O_RDONLY);
    struct stat status;
    ck_assert(file >= 0 && fstat(file, &status) == 0);
    char *mapped = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
    ck_assert_ptr_ne(mapped, MAP_FAILED);
    close(file);
    int64_t at = 0;
    for (int number = 0; number < FIXTURE_LAYERS; number++) {
        const ref_layer l = fixture_layer(number);
        kern_weights *w;
        ASSERT_OK(kern_weights_open(NULL, mapped + at, status.st_size - at, NULL, &w));
        const kern_weights_info info = info_of(w);
        ck_assert(info.data == mapped + at && info.outputs == l.outputs && info.inputs == l.inputs);
        ck_assert(info.packed_type == l.type && info.bits == 8 * ref_size(l.type));
        ck_assert(info.group_size == 0 && info.scale_type == (has_codes(&l) ? KERN_F32 : 0));
        check_product(NULL, &l, w, 7);
        check_unpacking(NULL, &l, w, l.type);
        kern_weights_destroy(NULL, w);
        at += info.bytes;
    }
    ck_assert_int_eq(at, status.st_size);
    munmap(mapped, (size_t)status.st_size);
}
END_TEST

/* ---- Damage ---- */

/* Returns the end of a page that lies between two unmapped ones. */
static unsigned char *end_of_lone_page(void)
{
    const int64_t page = sysconf(_SC_PAGESIZE);
    unsigned char *pages = mmap(NULL, (size_t)(3 * page), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(pages != MAP_FAILED && mprotect(pages + page, (size_t)page, PROT_READ | PROT_WRITE) == 0);
    return pages + 2 * page;
}

/* Writes one of the fixture's forms so that it ends at an unmapped page. */
static unsigned char *form_at_edge(int number, int64_t *bytes)
{
    const ref_layer l = fixture_layer(number);
    *bytes = ref_store_weights(&l, NULL);
    unsigned char *form = end_of_lone_page() - *bytes;
    ref_store_weights(&l, form);
    return form;
}

START_TEST(every_truncation_is_refused)
{
    int64_t bytes;
    const unsigned char *form = form_at_edge(_i, &bytes);
    unsigned char *end = end_of_lone_page();
    kern_weights *w = NULL;
    for (int64_t i = 0; i < 2 * bytes; i++) {
        const int64_t kept = i / 2;
        memcpy(end - kept, form, (size_t)kept);
        if (kern_weights_open(NULL, end - kept, kept, OPEN_OPTIONS(.check = i % 2), &w) !=
                KERN_INVALID_ARGUMENT ||
            !strstr(kern_last_error(), "truncated") || w)
            ck_abort_msg("%" PRId64 " bytes gave '%s'", kept, kern_last_error());
    }
}
END_TEST

/* Runs every reader of the weights, whose results may be anything. */
static void use_damaged(const kern_weights *w)
{
    enum { ROWS = 7, MOST = 64 }; /* no damage that keeps a fixture's size gives it more outputs or inputs */
    static float src[ROWS * MOST] = {1, 900, -1}, dst[MOST * MOST];
    kern_weights_info info = {.size = sizeof info};
    kern_weights_describe(w, &info);
    if (info.outputs > MOST || info.inputs > MOST)
        ck_abort_msg("the shape became %" PRId64 " by %" PRId64, info.outputs, info.inputs);
    kern_linear(NULL, w, ROWS, KERN_F32, src, 0, KERN_F32, dst, 0, NULL);
    kern_weights_unpack(NULL, w, 0, info.outputs, KERN_F16, dst, 0, NULL, NULL);
}

/* Each bit of the header is flipped, and one of every other byte. */
START_TEST(any_flipped_bit_is_refused_or_harmless)
{
    int64_t bytes, harmless = 0;
    unsigned char *form = form_at_edge(_i, &bytes);
    for (int64_t bit = 0; bit < 8 * bytes; bit += bit < 8 * REF_HEADER_BYTES ? 1 : 7) {
        kern_weights *w = NULL;
        form[bit / 8] ^= (unsigned char)(1 << bit % 8);
        if (kern_weights_open(NULL, form, bytes, NULL, &w) == KERN_OK || w)
            ck_abort_msg("bit %" PRId64 " went unnoticed", bit);
        if (kern_weights_open(NULL, form, bytes, OPEN_OPTIONS(.check = KERN_CHECK_HEADER), &w) == KERN_OK) {
            use_damaged(w);
            harmless++;
        }
        kern_weights_destroy(NULL, w);
        form[bit / 8] ^= (unsigned char)(1 << bit % 8);
    }
    ck_assert_int_ge(harmless, bytes - REF_HEADER_BYTES);
}
END_TEST

/* Each form has a right checksum, as one from a faulty or a later writer would. */
START_TEST(names_what_is_wrong_with_a_form)
{
    enum { CODES, NARROW, FLOATS, BAD = KERN_INVALID_ARGUMENT, NEWER = KERN_UNSUPPORTED };
    enum { AT_SCALES = REF_HEADER_BYTES, AT_ZERO_POINTS_OF_CODES = 192, AT_ZERO_POINTS_OF_NARROW = 128 };
    static const struct {
        int layer, at, bytes, status;
        uint64_t value;
        const char *words;
    } cases[] = {
        {CODES, 0, 1, BAD, 'k', "holds no packed weights"},
        {CODES, REF_AT_VERSION, 4, NEWER, 2, "version 2, which kern"},
        {CODES, REF_AT_FORM, 4, NEWER, 99, "form 99, which kern"},
        {CODES, REF_AT_FLAGS, 1, NEWER, 128, "a flag"},
        {CODES, REF_AT_RESERVED, 8, NEWER, 1, "a reserved field"},
        {CODES, REF_AT_BYTES, 8, BAD, 64, "the header says 64"},
        {CODES, REF_AT_OUTPUTS, 8, BAD, 0, "must be positive"},
        {CODES, REF_AT_OUTPUTS, 8, BAD, UINT64_MAX, "must be positive"},
        {CODES, REF_AT_INPUTS, 8, BAD, 32769, "at most 32768"},
        {CODES, REF_AT_FORM, 4, BAD, 3, "at most 8 in the narrow form"},
        {CODES, REF_AT_BITS, 1, BAD, 4, "not i8 of 4"},
        {CODES, REF_AT_GROUP_SIZE, 4, BAD, 32, "groups of 32"},
        {CODES, AT_SCALES + 4 * 16, 4, BAD, 0x7fc00000, "damaged weights: scales[16] must be positive"},
        {CODES, AT_ZERO_POINTS_OF_CODES, 4, BAD, 1, "zero_points[0] must be 0"},
        {NARROW, AT_ZERO_POINTS_OF_NARROW + 4, 4, BAD, 128, "zero_points[1] must be a code"},
        {FLOATS, REF_AT_TYPE, 1, BAD, 200, "not an unknown type"},
        {FLOATS, REF_AT_FLAGS, 1, BAD, 1, "must be 0 for floats"},
        {FLOATS, REF_AT_INPUTS, 8, BAD, UINT64_C(1) << 54, "too many"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        int64_t bytes;
        unsigned char *form = form_at_edge(cases[i].layer, &bytes);
        kern_weights *w = NULL;
        ref_put_number(form + cases[i].at, cases[i].bytes, cases[i].value);
        ref_sign_weights(form, bytes);
        ASSERT_FAILS(cases[i].status, kern_weights_open(NULL, form, bytes, NULL, &w), cases[i].words);
        ck_assert_ptr_null(w);
    }
    BAD(kern_weights_open(NULL, "GGUF", 4, NULL, &(kern_weights *){0}), "holds no packed weights");
}
END_TEST

/* ---- Arguments and memory ---- */

static const float zeros[8];

START_TEST(refuses_bad_arguments)
{
    int64_t bytes;
    unsigned char *form = form_at_edge(0, &bytes);
    kern_weights *w = NULL, *floats, *unscaled;
    BAD(kern_weights_size(KERN_I32, 2, 2, NULL, &bytes), "type must be");
    BAD(kern_weights_size(KERN_U8, 2, 40000, NULL, &bytes), "at most 32768");
    BAD(kern_weights_size(KERN_U8, 2, 2, NULL, NULL), "bytes must not be NULL");
    BAD(kern_weights_pack(NULL, KERN_U8, zeros, 2, 2, 0, PACK_OPTIONS(.scaling.zero_point = -1), &w),
        "zero_point must be a code of u8");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.memory_bytes = 999), &w),
        "memory must not");
    BAD(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, PACK_OPTIONS(.memory = form, .memory_bytes = 319),
                          &w),
        "at least the 320");
    BAD(kern_weights_open(NULL, NULL, bytes, NULL, &w), "data must not be NULL");
    BAD(kern_weights_open(NULL, form, -1, NULL, &w), "bytes must be");
    BAD(kern_weights_open(NULL, form, bytes, NULL, NULL), "weights must not be NULL");
    BAD(kern_weights_open(NULL, form, bytes, OPEN_OPTIONS(.check = 2), &w), "options->check");
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_weights_open(NULL, form, bytes, OPEN_OPTIONS(.reserved = 1), &w),
                 "reserved");
    ck_assert_ptr_null(w);

    ASSERT_OK(kern_weights_open(NULL, form, bytes, NULL, &w));
    ASSERT_OK(kern_weights_pack(NULL, KERN_F32, (float[]){1, 7e4F, 1}, 3, 1, 0, NULL, &floats));
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, zeros, 2, 2, 0, NULL, &unscaled));
    float *dst = GUARDED(float, 6);
    BAD(kern_weights_unpack(NULL, NULL, 0, 1, KERN_F32, dst, 0, NULL, NULL), "weights must not be NULL");
    BAD(kern_weights_unpack(NULL, w, 17, 1, KERN_F32, dst, 0, NULL, NULL), "17 outputs");
    BAD(kern_weights_unpack(NULL, w, -1, 1, KERN_F32, dst, 0, NULL, NULL), "first and count");
    BAD(kern_weights_unpack(NULL, w, 1, INT64_MAX, KERN_F32, dst, 0, NULL, NULL), "first and count");
    BAD(kern_weights_unpack(NULL, w, 0, 1, KERN_U8, dst, 0, NULL, NULL), "or the weights' i8, not u8");
    BAD(kern_weights_unpack(NULL, w, 0, 1, KERN_I8, dst, 5, NULL, NULL), "stride");
    BAD(kern_weights_unpack(NULL, w, 0, 1, KERN_I8, NULL, 0, NULL, NULL), "all NULL");
    BAD(kern_weights_unpack(NULL, w, 0, 1, KERN_I8, form + bytes - 1, 0, NULL, NULL), "dst overlaps weights");
    BAD(kern_linear(NULL, w, 1, KERN_F32, zeros, 0, KERN_F32, form - 67, 0, NULL), "dst overlaps weights");
    BAD(kern_weights_unpack(NULL, floats, 0, 1, KERN_I8, dst, 0, NULL, NULL), "bf16, not i8");
    BAD(kern_weights_unpack(NULL, floats, 0, 1, KERN_F32, NULL, 0, dst, NULL), "NULL for float weights");
    BAD(kern_weights_unpack(NULL, unscaled, 0, 1, KERN_F32, dst, 0, NULL, NULL), "no scale");
    ASSERT_OK(kern_weights_unpack(NULL, w, 17, 0, KERN_I8, NULL, 0, NULL, NULL));
    ck_assert(is_untouched(dst, 6 * sizeof *dst));
    ASSERT_OK(kern_weights_unpack(NULL, w, 16, 1, KERN_I8, NULL, 0, dst, NULL));
    ck_assert_float_eq(dst[0], 0.125F);
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_weights_unpack(NULL, floats, 0, 3, KERN_F16, dst, 0, NULL, NULL),
                 "output 1 that f16 cannot hold");
    kern_weights_destroy(NULL, w);
    kern_weights_destroy(NULL, floats);
    kern_weights_destroy(NULL, unscaled);
}
END_TEST

START_TEST(a_failed_packing_leaves_no_form)
{
    int64_t bytes;
    unsigned char *form = form_at_edge(3, &bytes);
    kern_weights *w = NULL;
    ASSERT_FAILS(
        KERN_OUT_OF_RANGE,
        kern_weights_pack(NULL, KERN_F32, (float[6]){7e4F}, 2, 3, 0,
                          PACK_OPTIONS(.packed_type = KERN_F16, .memory = form, .memory_bytes = bytes), &w),
        "cannot hold");
    BAD(kern_weights_open(NULL, form, bytes, OPEN_OPTIONS(.check = KERN_CHECK_HEADER), &w),
        "no packed weights");
}
END_TEST

enum { SMALL_OUTPUTS = 3, SMALL_INPUTS = 5, SMALL_BYTES = 448 };

static kern_status pack_with_all_arrays(void *const *at)
{
    kern_weights *w = NULL;
    const kern_status status =
        kern_weights_pack(NULL, KERN_U8, at[1], SMALL_OUTPUTS, SMALL_INPUTS, 0,
                          PACK_OPTIONS(.memory = at[0], .memory_bytes = SMALL_BYTES,
                                       .scaling = {.scales = at[2], .zero_points = at[3]}),
                          &w);
    kern_weights_destroy(NULL, w);
    return status;
}

static kern_status unpack_to_all_arrays(void *const *at)
{
    kern_weights *w;
    ASSERT_OK(kern_weights_pack(NULL, KERN_U8, zeros, SMALL_OUTPUTS, SMALL_INPUTS, 0,
                                PACK_OPTIONS(.scaling.scale = 1), &w));
    const kern_status status = kern_weights_unpack(NULL, w, 1, 2, KERN_U8, at[0], 0, at[1], at[2]);
    kern_weights_destroy(NULL, w);
    return status;
}

START_TEST(one_shared_byte_is_an_overlap)
{
    const array_argument packing[] = {
        {.name = "options->memory", .bytes = SMALL_BYTES, .is_output = true},
        {.name = "src", .bytes = SMALL_OUTPUTS * SMALL_INPUTS},
        {.name = "scaling.scales", .bytes = 4 * SMALL_OUTPUTS, .contents = (float[]){1, 1, 1}},
        {.name = "scaling.zero_points", .bytes = 4 * SMALL_OUTPUTS}};
    const array_argument unpacking[] = {{.name = "dst", .bytes = 2 * SMALL_INPUTS, .is_output = true},
                                        {.name = "scales", .bytes = 8, .is_output = true},
                                        {.name = "zero_points", .bytes = 8, .is_output = true}};
    check_overlaps(pack_with_all_arrays, packing, COUNT(packing));
    check_overlaps(unpack_to_all_arrays, unpacking, COUNT(unpacking));
}
END_TEST

/* The second shape just overflows a huge page, and the third is rounded up to one by as much as any is. */
START_TEST(a_code_takes_little_more_than_a_byte)
{
    static const int64_t shapes[][2] = {{192, 192}, {3584, 576}, {14976, 256}};
    const int64_t outputs = shapes[_i][0], inputs = shapes[_i][1];
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    kern_weights *w, *opened;
    ASSERT_OK(kern_weights_pack(ctx, KERN_I8, sparse_zeros(outputs * inputs), outputs, inputs, 0, NULL, &w));
    ck_assert_int_le(counts.bytes, outputs * inputs * 11 / 10);
    counts.bytes = 0;
    ASSERT_OK(kern_weights_open(ctx, info_of(w).data, info_of(w).bytes, NULL, &opened));
    ck_assert_int_le(counts.bytes, 256);
    kern_weights_destroy(ctx, opened);
    kern_weights_destroy(ctx, w);
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
}
END_TEST

START_TEST(weights_turn_cold_when_others_fill_the_cache)
{
    enum { LAYERS = 5, BYTES = 1 << 20 };
    static const char addresses[LAYERS];
    kerni_detect_cpu();
    atomic_store(&kerni_detected_cache_bytes, 2 * (LAYERS - 1) * BYTES);
    const kern_weights first = {.data = (char *)addresses, .bytes = BYTES};
    ck_assert(kerni_weights_are_cold(&first));
    ck_assert(!kerni_weights_are_cold(&first));
    for (int i = 1; i < LAYERS; i++)
        ck_assert(kerni_weights_are_cold(&(kern_weights){.data = (char *)addresses + i, .bytes = BYTES}));
    ck_assert(kerni_weights_are_cold(&first));
}
END_TEST

SUITE(weights, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, every_tier_writes_and_serves_the_documented_bytes, 0, 2);
    tcase_add_test(tests, threads_write_the_same_bytes);
    tcase_add_test(tests, a_mapped_file_of_version_1_is_served_as_it_is);
    tcase_add_loop_test(tests, any_flipped_bit_is_refused_or_harmless, 0, FIXTURE_LAYERS);
}

SUITE(weights_arguments, RUN_ONCE)
{
    tcase_add_loop_test(tests, every_truncation_is_refused, 0, FIXTURE_LAYERS);
    tcase_add_test(tests, names_what_is_wrong_with_a_form);
    tcase_add_test(tests, refuses_bad_arguments);
    tcase_add_test(tests, weights_turn_cold_when_others_fill_the_cache);
    tcase_add_test(tests, a_failed_packing_leaves_no_form);
    tcase_add_test(tests, one_shared_byte_is_an_overlap);
    tcase_add_loop_test(tests, a_code_takes_little_more_than_a_byte, 0, 3);
}
