/* Packing, unpacking and moving rows of every format, and refusing rows that a format cannot hold. */
#include <stdio.h>

#include "tests/support/random_cases.h"

enum { FORMATS = KERN_ROW_TBE_FP8, MAX_DIM = 5000 };

static const kern_row_format plain[] = {KERN_ROW_F32, KERN_ROW_F16, KERN_ROW_BF16};

static const kern_row_format affine[] = {KERN_ROW_Q8,     KERN_ROW_Q4,     KERN_ROW_Q2,    KERN_ROW_TBE_Q8,
                                         KERN_ROW_TBE_Q4, KERN_ROW_TBE_Q2, KERN_ROW_Q8_F16};

static void check_table(kern_rows src, kern_row_format to, int context_kinds)
{
    const kern_row_format from = src.format;
    const int64_t count = src.count, dim = src.dim;
    const unsigned char *expected = expected_rows(&src, to);
    const int64_t bytes = ref_row_bytes(to, dim);
    ck_assert_int_eq(kern_row_bytes(to, dim), bytes);
    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        const kern_rows dst = new_table(to, count, dim);
        ASSERT_OK(kern_rows_convert(use_context_kind(context_kind), &src, &dst, NULL));
        for (int64_t r = 0; r < count; r++) {
            const unsigned char *row = row_of(&dst, r);
            bool gap_is_kept = r + 1 == count || is_untouched(row + bytes, row_of(&dst, r + 1) - row - bytes);
            if (memcmp(row, expected + r * bytes, (size_t)bytes) != 0 || !gap_is_kept)
                ck_abort_msg("format %d to %d, context kind %d: row %" PRId64 " of %" PRId64 " x %" PRId64
                             " is wrong%s",
                             from, to, context_kind, r, count, dim, gap_is_kept ? "" : " after its end");
        }
    }
    release_guarded();
}

static void check_conversion(kern_row_format from, kern_row_format to, int64_t count, int64_t dim,
                             int context_kinds)
{
    check_table(random_table(from, count, dim), to, context_kinds);
}

static void check_small_tables(kern_row_format from, kern_row_format to)
{
    for (int64_t dim = 1; dim <= 136; dim++)
        check_conversion(from, to, dim % 8 ? random_in(0, 9) : random_in(10, 140), dim, 2);
    check_conversion(from, to, 5, random_in(1000, MAX_DIM), 2);
}

START_TEST(packs_as_the_reference) { check_small_tables(plain[_i % 3], (kern_row_format)(1 + _i / 3)); }
END_TEST

START_TEST(unpacks_as_the_reference)
{
    check_small_tables((kern_row_format)(KERN_ROW_Q8 + _i / 3), plain[_i % 3]);
}
END_TEST

START_TEST(moves_between_layouts)
{
    kern_row_format from = (kern_row_format)(KERN_ROW_Q8 + _i);
    check_small_tables(from, from);
    if (from <= KERN_ROW_TBE_Q2)
        check_small_tables(from, (kern_row_format)(from + (from < KERN_ROW_TBE_Q8 ? 3 : -3)));
    if (from == KERN_ROW_Q8 || from == KERN_ROW_TBE_Q8) {
        check_small_tables(from, KERN_ROW_Q8_F16);
        check_small_tables(KERN_ROW_Q8_F16, from);
    }
}
END_TEST

START_TEST(works_on_threads)
{
    static const int64_t dims[] = {3, 32, 100, 384, 2500};
    kern_row_format packed = (kern_row_format)(KERN_ROW_Q8 + _i);
    int64_t dim = dims[_i % COUNT(dims)];
    check_conversion(KERN_ROW_F32, packed, 150000 / dim, dim, CONTEXT_KINDS);
    check_conversion(packed, KERN_ROW_F32, 150000 / dim, dim, CONTEXT_KINDS);
}
END_TEST

/* Rows of f32 that hold both signs, as trained weights do. Long runs of such rows have a loop of their own.
 */
static kern_rows table_of_both_signs(int64_t count, int64_t dim)
{
    const kern_rows table = uniform_table(KERN_ROW_F32, count, dim);
    for (int64_t r = 0; r < count; r++) {
        const int64_t col = random_in(0, dim - 1);
        ref_store(KERN_F32, row_of(&table, r), col, random_real(1, 9));
        ref_store(KERN_F32, row_of(&table, r), (col + random_in(1, dim - 1)) % dim, random_real(-9, -1));
    }
    return table;
}

/* Some tables also get a few rows of any kind, which may have one sign. */
START_TEST(packs_long_runs_of_rows_with_both_signs)
{
    for (int64_t dim = 2; dim < 1500; dim += dim < 70 ? 1 : dim < 200 ? 6 : 4 * random_in(1, 90)) {
        const kern_rows src = table_of_both_signs(random_in(0, 40) + (dim < 200 ? 120 : 30), dim);
        for (int64_t left = random_in(-3, 6); left > 0; left--) {
            float x[1500];
            random_row(x, dim);
            memcpy(row_of(&src, random_in(0, src.count - 1)), x, (size_t)(4 * dim));
        }
        make_read_only(src.data);
        check_table(src, affine[_i], 1);
    }
}
END_TEST

START_TEST(finds_a_bad_value_in_any_row_of_a_long_run)
{
    enum { COUNT_OF_ROWS = 139, DIM = 32 };
    const float odd[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (int64_t bad = 0; bad < COUNT_OF_ROWS; bad++) {
        const kern_rows src = table_of_both_signs(COUNT_OF_ROWS, DIM),
                        dst = new_table(affine[_i], COUNT_OF_ROWS, DIM);
        ref_store(KERN_F32, row_of(&src, bad), random_in(0, DIM - 1), RANDOM_OF(odd));
        char name[32];
        snprintf(name, sizeof name, "row %" PRId64 " of src", bad);
        ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_rows_convert(NULL, &src, &dst, NULL), name);
        release_guarded();
    }
}
END_TEST

/* A quick test of each header passes only those that are far from overflow, and leaves the rest to an exact
 * one. */
START_TEST(unpacks_rows_that_nearly_overflow)
{
    enum { COUNT_OF_ROWS = 9, DIM = 48 };
    const kern_row_format from = affine[_i / 3], to = plain[_i % 3];
    const float most = from == KERN_ROW_Q8 && to != KERN_ROW_F16 ? 3e38F : 60000;
    for (int trial = 0; trial < 20; trial++) {
        float x[COUNT_OF_ROWS * DIM];
        const int64_t large_row = random_in(0, COUNT_OF_ROWS - 1);
        for (int i = 0; i < COUNT(x); i++)
            x[i] = (float)(random_real(0, trial % 2 ? 1 : -1) * (i / DIM == large_row ? most : 1));
        check_table(table_of(from, COUNT_OF_ROWS, DIM, x), to, 1);
    }
}
END_TEST

static kern_status convert_one(kern_row_format from, const void *src, kern_row_format to, void *dst,
                               int64_t dim)
{
    return kern_rows_convert(NULL, &(kern_rows){from, (void *)src, 1, dim, 0},
                             &(kern_rows){to, dst, 1, dim, 0}, NULL);
}

/* The first three are PyTorch's bytes. Stored tables depend on all of them. */
START_TEST(keeps_the_published_bytes)
{
    static const struct {
        kern_row_format format;
        int64_t dim;
        const char *bytes;
    } cases[] = {
        {KERN_ROW_Q8, 4, "\x00\x55\xaa\xff\xc1\xc0\x40\x3c\0\0\0\0"},
        {KERN_ROW_Q4, 4, "\x50\xfa\x66\x32\0\0"},
        {KERN_ROW_Q2, 4, "\xe4\x00\x3c\0\0"},
        {KERN_ROW_Q4, 3, "\x80\x0f\x44\x30\0\0"},
        {KERN_ROW_TBE_Q8, 4, "\x06\x22\0\0\x00\x55\xaa\xff"},
        {KERN_ROW_TBE_Q4, 4, "\x66\x32\0\0\x50\xfa"},
        {KERN_ROW_TBE_Q2, 4, "\x00\x3c\0\0\xe4"},
        {KERN_ROW_HFP8_E4M3, 4, "\x00\x6a\x72\x77\x00\x00\xa0\x3e\0\0\0\0"},
        {KERN_ROW_HFP8_E5M2, 3, "\x00\x77\x7b\x00\x00\x00\xe0\x3e\0\0\0\0"},
        {KERN_ROW_Q8_F16, 4, "\x00\x55\xaa\xff\x06\x22\0\0"},
        {KERN_ROW_TBE_FP8, 4, "\x00\x38\x40\x44"},
    };
    const float x[] = {0, 1, 2, 3};
    for (int i = 0; i < COUNT(cases); i++) {
        unsigned char row[12];
        float back[4];
        ASSERT_OK(convert_one(KERN_ROW_F32, x, cases[i].format, row, cases[i].dim));
        assert_same_array(KERN_U8, row, cases[i].bytes, kern_row_bytes(cases[i].format, cases[i].dim), "row");
        ASSERT_OK(convert_one(cases[i].format, cases[i].bytes, KERN_ROW_F32, back, cases[i].dim));
        for (int64_t col = 0; col < cases[i].dim; col++)
            ck_assert_float_eq_tol(back[col], x[col], 0.07F);
    }
}
END_TEST

START_TEST(reads_every_fp8_code)
{
    const kern_row_format formats[] = {KERN_ROW_HFP8_E4M3, KERN_ROW_HFP8_E5M2, KERN_ROW_TBE_FP8},
                          format = formats[_i];
    struct {
        unsigned char codes[256];
        float divisor, zero;
    } row = {.divisor = 3};
    float actual[256], expected[256];
    for (int i = 0; i < 256; i++)
        row.codes[i] = (unsigned char)i;
    ref_unpack_row(format, row.codes, 256, expected);
    ASSERT_OK(convert_one(format, &row, KERN_ROW_F32, actual, 256));
    assert_same_array(KERN_F32, actual, expected, 256, "values");
}
END_TEST

START_TEST(plain_rows_keep_infinities_and_nans)
{
    const float x[] = {INFINITY, NAN, -INFINITY, 65519, __builtin_nansf("1"), __builtin_nanf("0x3fffff")};
    uint16_t halves[COUNT(x)], expected[COUNT(x)];
    kern_row_format to = plain[1 + _i];
    ref_pack_row(to, x, COUNT(x), (unsigned char *)expected);
    ASSERT_OK(convert_one(KERN_ROW_F32, x, to, halves, COUNT(x)));
    assert_same_array((kern_dtype)to, halves, expected, COUNT(x), "values");
}
END_TEST

/* Hides the row twice among zeros, and expects the first to be named. */
static void assert_row_refused(kern_row_format from, const void *row, kern_row_format to, int64_t dim,
                               const char *words)
{
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++) {
        const int64_t count = context_kind < ON_KERN_POOL ? random_in(1, 200) : 200000 / dim,
                      bad = random_in(0, count - 1);
        const kern_rows src = new_table(from, count, dim), dst = new_table(to, count, dim);
        static const float zeros[MAX_DIM];
        static unsigned char blank[4 * MAX_DIM];
        ref_pack_row(from, zeros, dim, blank);
        for (int64_t r = 0; r < count; r++)
            memcpy(row_of(&src, r), r == bad || r == bad + 70 ? row : blank,
                   (size_t)ref_row_bytes(from, dim));
        char name[32];
        snprintf(name, sizeof name, "row %" PRId64 " of src", bad);
        ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_rows_convert(use_context_kind(context_kind), &src, &dst, NULL),
                     name);
        ck_assert_msg(strstr(kern_last_error(), words), "'%s' lacks '%s'", kern_last_error(), words);
        release_guarded();
    }
}

START_TEST(refuses_to_pack_what_is_not_finite)
{
    kern_row_format to = (kern_row_format)(KERN_ROW_Q8 + _i);
    const float odd[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (int i = 0; i < COUNT(odd); i++) {
        const int64_t dim = random_in(20, 150), col = random_in(0, dim - 1);
        const kern_row_format from = plain[(i + _i) % 3];
        float x[150], row[150];
        random_row(x, dim);
        x[col] = odd[i];
        ref_pack_row(from, x, dim, (unsigned char *)row);
        char words[32];
        snprintf(words, sizeof words, "in column %" PRId64 ",", col);
        assert_row_refused(from, row, to, dim, words);
    }
}
END_TEST

START_TEST(refuses_what_overflows)
{
    const char *header = "overflows the scale or bias";
    assert_row_refused(KERN_ROW_F32, (float[]){-1e5F, 0, 1, 4}, KERN_ROW_Q4, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){0, 1, 2, 2e6F}, KERN_ROW_Q4, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){0, 1, 2, 2e5F}, KERN_ROW_TBE_Q2, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){-3e38F, 0, 1, 3e38F}, KERN_ROW_Q8, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){-1e5F, 0, 1, 4}, KERN_ROW_TBE_Q8, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){0, 0, INFINITY, 0, -65520}, KERN_ROW_F16, 5, "overflows f16");
    assert_row_refused(KERN_ROW_F32, (float[]){0, 0, 0, 3.4e38F}, KERN_ROW_BF16, 4, "overflows bf16");
    assert_row_refused(KERN_ROW_F32, (float[]){0, 1, 2, 2e7F}, KERN_ROW_Q8_F16, 4, header);
    assert_row_refused(KERN_ROW_F32, (float[]){0, -248, 0}, KERN_ROW_TBE_FP8, 3, "overflows tbe_fp8");

    unsigned char row[16];
    ASSERT_OK(convert_one(KERN_ROW_F32, (float[]){-247.99998F}, KERN_ROW_TBE_FP8, row, 1));
    ck_assert_int_eq(row[0], 0xf7);
    const float wide[] = {0, 1, 2, 9e5F};
    ASSERT_OK(convert_one(KERN_ROW_F32, wide, KERN_ROW_Q4, row, 4)); /* its scale still fits */
    assert_row_refused(KERN_ROW_Q4, row, KERN_ROW_F16, 4, "no finite form in f16");
    ASSERT_OK(convert_one(KERN_ROW_F32, wide, KERN_ROW_HFP8_E4M3, row, 4));
    assert_row_refused(KERN_ROW_HFP8_E4M3, row, KERN_ROW_F16, 4, "no finite form in f16");
    ASSERT_OK(convert_one(KERN_ROW_F32, (float[]){-1e5F, 0, 1, 4}, KERN_ROW_Q8, row, 4));
    assert_row_refused(KERN_ROW_Q8, row, KERN_ROW_TBE_Q8, 4, "bias -100000");
}
END_TEST

/* Rows of whole vectors, whose headers first get the quick test. Neither number overflows alone in the last.
 */
START_TEST(refuses_whole_vectors_that_overflow)
{
    enum { DIM = 16 };
    const float headers[][2] = {{257, 0}, {-257, 0}, {0, 65520},  {0, -65520},
                                {NAN, 0}, {0, NAN},  {129, 32767}};
    for (int i = 0; i < COUNT(headers); i++) {
        float row[DIM / 4 + 2] = {[DIM / 4] = headers[i][0], headers[i][1]};
        assert_row_refused(KERN_ROW_Q8, row, KERN_ROW_F16, DIM, "scale");
        row[DIM / 4] *= 0x1.01p112F;
        row[DIM / 4 + 1] *= 0x1.01p112F;
        assert_row_refused(KERN_ROW_Q8, row, KERN_ROW_F32, DIM, "scale");
        assert_row_refused(KERN_ROW_Q8, row, KERN_ROW_BF16, DIM, "scale");
        uint16_t halves[2 + DIM / 2] = {0};
        ref_store(KERN_F16, halves, 0, headers[i][0]);
        ref_store(KERN_F16, halves, 1, headers[i][1]);
        assert_row_refused(KERN_ROW_TBE_Q8, halves, KERN_ROW_F16, DIM, "scale");
        if (!isfinite(ref_load(KERN_F16, halves, 0) + ref_load(KERN_F16, halves, 1)))
            assert_row_refused(KERN_ROW_TBE_Q8, halves, KERN_ROW_F32, DIM, "scale");
    }
}
END_TEST

START_TEST(refuses_damaged_headers)
{
    assert_row_refused(KERN_ROW_Q4, "\x50\xfa\x00\x7c\0\0", KERN_ROW_F32, 4, "scale inf");
    assert_row_refused(KERN_ROW_TBE_Q2, "\x00\x3c\x00\x7e\xe4", KERN_ROW_BF16, 4, "bias nan");
    assert_row_refused(KERN_ROW_TBE_Q2, "\x00\x3c\x00\x7e\xe4", KERN_ROW_Q2, 4, "bias nan");
    assert_row_refused(KERN_ROW_Q8, (float[]){0, 3e38F, 0}, KERN_ROW_F32, 4, "scale 3e+38");
    assert_row_refused(KERN_ROW_HFP8_E5M2, (float[]){0, 0, 0}, KERN_ROW_F32, 4, "divisor 0");
    assert_row_refused(KERN_ROW_HFP8_E4M3, (float[]){0, -1, 0}, KERN_ROW_F16, 4, "divisor -1");
    assert_row_refused(KERN_ROW_HFP8_E4M3, (float[]){0, INFINITY, 0}, KERN_ROW_F32, 4, "divisor inf");
}
END_TEST

START_TEST(refuses_bad_arguments)
{
    static float in[16], out[16];
    const kern_rows src = {KERN_ROW_F32, in, 2, 4, 0}, dst = {KERN_ROW_Q4, out, 2, 4, 0};
    const kern_rows_options search = {.size = sizeof search, .range = KERN_RANGE_LEAST_SQUARES};
    const struct {
        kern_rows src, dst;
        const kern_rows_options *options;
        const char *words;
    } cases[] = {
        {{0, in, 2, 4, 0}, dst, NULL, "src->format"},
        {src, {FORMATS + 1, out, 2, 4, 0}, NULL, "dst->format"},
        {{KERN_ROW_F32, NULL, 2, 4, 0}, dst, NULL, "src->data"},
        {{KERN_ROW_F32, in, -1, 4, 0}, dst, NULL, "src->count"},
        {{KERN_ROW_F32, in, 2, 0, 0}, dst, NULL, "src->dim"},
        {{KERN_ROW_F32, in, 2, INT64_MAX, 0}, dst, NULL, "src->dim"},
        {src, {KERN_ROW_Q4, out, 2, 4, 5}, NULL, "dst->stride_bytes"},
        {src, {KERN_ROW_Q4, out, 2, 4, -6}, NULL, "dst->stride_bytes"},
        {{KERN_ROW_F32, in, INT64_MAX / 8, 4, 0}, dst, NULL, "src->count is too large"},
        {src, {KERN_ROW_Q4, out, 2, 3, 0}, NULL, "dst must be 2 x 4, not 2 x 3"},
        {{KERN_ROW_F32, out + 2, 2, 4, 0}, dst, NULL, "dst overlaps src"},
        {src, dst, &(kern_rows_options){0}, "options->size"},
        {src, dst, &(kern_rows_options){sizeof search, .range = 2}, "options->range is unknown"},
    };
    memset(out, UNTOUCHED, sizeof out);
    for (int i = 0; i < COUNT(cases); i++)
        ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                     kern_rows_convert(NULL, &cases[i].src, &cases[i].dst, cases[i].options), cases[i].words);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_rows_convert(NULL, NULL, &dst, NULL), "src must not be NULL");
    ASSERT_FAILS(KERN_UNSUPPORTED, convert_one(KERN_ROW_Q8, in, KERN_ROW_Q4, out, 4), "round twice");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_rows_convert(NULL, &src, &(kern_rows){KERN_ROW_Q8, out, 2, 4, 0}, &search),
                 "options->range is for");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_rows_convert(NULL, &(kern_rows){KERN_ROW_TBE_Q4, in, 2, 4, 0}, &dst, &search),
                 "options->range is for");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_rows_convert(NULL, &src, &dst, &(kern_rows_options){sizeof search, .reserved = 1}),
                 "options->reserved");
    ck_assert(is_untouched(out, sizeof out));
    ck_assert(kern_row_bytes(0, 4) == -1 && kern_row_bytes(KERN_ROW_Q8, 0) == -1 &&
              kern_row_bytes(KERN_ROW_F32, INT64_MAX) == -1);
}
END_TEST

SUITE(rows, RUN_ON_EACH_TIER)
{
    const int packed = FORMATS - COUNT(plain);
    tcase_add_loop_test(tests, packs_as_the_reference, 0, 3 * FORMATS);
    tcase_add_loop_test(tests, unpacks_as_the_reference, 0, 3 * packed);
    tcase_add_loop_test(tests, moves_between_layouts, 0, packed);
    tcase_add_loop_test(tests, works_on_threads, 0, packed);
    tcase_add_loop_test(tests, packs_long_runs_of_rows_with_both_signs, 0, COUNT(affine));
    tcase_add_loop_test(tests, finds_a_bad_value_in_any_row_of_a_long_run, 0, COUNT(affine));
    tcase_add_loop_test(tests, unpacks_rows_that_nearly_overflow, 0, 3 * COUNT(affine));
    tcase_add_test(tests, keeps_the_published_bytes);
    tcase_add_loop_test(tests, reads_every_fp8_code, 0, 3);
    tcase_add_loop_test(tests, plain_rows_keep_infinities_and_nans, 0, 2);
    tcase_add_loop_test(tests, refuses_to_pack_what_is_not_finite, 0, packed);
    tcase_add_test(tests, refuses_what_overflows);
    tcase_add_test(tests, refuses_whole_vectors_that_overflow);
    tcase_add_test(tests, refuses_damaged_headers);
    tcase_add_test(tests, refuses_bad_arguments);
}
