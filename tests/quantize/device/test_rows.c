/* Packing, unpacking and moving rows. */
#include "tests/support/device/device.h"

static kern_status convert(kern_context *ctx, kern_rows src, kern_rows dst, kern_row_range range)
{
    const kern_rows_options options = {.size = sizeof options, .range = range};
    src = ROWS_ON_DEVICE(ctx, INPUT, src);
    dst = ROWS_ON_DEVICE(ctx, OUTPUT, dst);
    return kern_rows_convert(ctx, &src, &dst, &options);
}

static void check_conversion(kern_rows src, kern_rows expected, kern_row_range range)
{
    ASSERT_OK(convert(device, src, expected, range));
    check_device_copies("format %d to %d, range %d, %" PRId64 " x %" PRId64, src.format, expected.format,
                        range, src.count, src.dim);
    release_device_copies();
}

static void check_table(kern_rows src, kern_row_format to)
{
    check_conversion(src, (kern_rows){to, expected_rows(&src, to), src.count, src.dim, 0},
                     KERN_RANGE_MIN_MAX);
}

void check_rows(kern_row_format from, kern_row_format to, int64_t count, int64_t dim)
{
    check_table(random_table(from, count, dim), to);
}

static void check_widths(kern_row_format from, kern_row_format to)
{
    static const int64_t widths[][2] = {{1, 7}, {32, 32}, {33, 127}, {128, 128}, {257, 1100}};
    for (int round = 0; round < EFFORT * COUNT(widths); round++) {
        const int64_t *width = widths[round % COUNT(widths)], dim = random_in(width[0], width[1]);
        align_device_copies(width[0] == width[1] && round < COUNT(widths) ? 16 : ANY_ALIGNMENT);
        check_rows(from, to, random_in(1, dim > 200 ? 3 : 12), dim);
    }
}

START_TEST(packs_and_unpacks_every_format)
{
    const kern_row_format plain = (kern_row_format)_i;
    for (kern_row_format other = KERN_ROW_F32; other <= KERN_ROW_TBE_FP8; other++) {
        check_widths(plain, other);
        if (other > KERN_ROW_BF16)
            check_widths(other, plain);
    }
}
END_TEST

/* Groups of each size, full or not, and rows too long for any. */
START_TEST(packs_and_unpacks_aligned_rows)
{
    static const int64_t dims[] = {4, 8, 16, 48, 80, 256, 272, 512, 1024, 1040};
    const kern_row_format plain = (kern_row_format)_i;
    align_device_copies(16);
    for (kern_row_format coded = KERN_ROW_Q8; coded <= KERN_ROW_Q8_F16; coded++) {
        if (coded == KERN_ROW_HFP8_E4M3 || coded == KERN_ROW_HFP8_E5M2)
            continue;
        for (int i = 0; i < COUNT(dims); i++) {
            check_rows(plain, coded, dims[i] > 100 ? 5 : 21, dims[i]);
            check_rows(coded, plain, dims[i] > 100 ? 5 : 21, dims[i]);
        }
    }
    if (plain == KERN_ROW_F32) { /* more than the emulator's grid takes at once */
        check_rows(plain, KERN_ROW_Q8, 530, 512);
        check_rows(KERN_ROW_Q4, plain, 530, 512);
    }
}
END_TEST

START_TEST(moves_between_layouts)
{
    for (kern_row_format from = KERN_ROW_Q8; from <= KERN_ROW_TBE_FP8; from++) {
        check_widths(from, from);
        if (from <= KERN_ROW_TBE_Q2)
            check_widths(from, (kern_row_format)(from + (from < KERN_ROW_TBE_Q8 ? 3 : -3)));
    }
    check_widths(KERN_ROW_Q8_F16, KERN_ROW_TBE_Q8);
    check_widths(KERN_ROW_Q8, KERN_ROW_Q8_F16);
}
END_TEST

START_TEST(takes_no_rows_and_many)
{
    static const kern_row_format pairs[][2] = {
        {KERN_ROW_F32, KERN_ROW_Q4},    {KERN_ROW_F16, KERN_ROW_HFP8_E4M3}, {KERN_ROW_TBE_Q8, KERN_ROW_F32},
        {KERN_ROW_Q2, KERN_ROW_TBE_Q2}, {KERN_ROW_F32, KERN_ROW_BF16},      {KERN_ROW_Q8, KERN_ROW_Q8}};
    for (int i = 0; i < COUNT(pairs); i++) {
        check_rows(pairs[i][0], pairs[i][1], 0, 11);
        check_rows(pairs[i][0], pairs[i][1], 600, 11);
    }
}
END_TEST

START_TEST(keeps_every_value_that_needs_no_range)
{
    check_table(table_of(KERN_ROW_F32, 1, 4, (float[]){INFINITY, NAN, -INFINITY, 65519}), KERN_ROW_F16);
    static const kern_row_format formats[] = {KERN_ROW_HFP8_E4M3, KERN_ROW_HFP8_E5M2, KERN_ROW_TBE_FP8};
    for (int f = 0; f < COUNT(formats); f++) {
        struct {
            unsigned char codes[256];
            float divisor, zero;
        } row = {.divisor = 3};
        for (int i = 0; i < COUNT(row.codes); i++)
            row.codes[i] = (unsigned char)i;
        check_table((kern_rows){formats[f], &row, 1, COUNT(row.codes), 0}, KERN_ROW_F32);
    }
}
END_TEST

static void check_search(kern_row_format from, kern_row_format to, int64_t count, int64_t dim)
{
    const kern_rows src = random_table(from, count, dim), expected = new_table(to, count, dim);
    ASSERT_OK(convert(NULL, src, expected, KERN_RANGE_LEAST_SQUARES));
    check_conversion(src, expected, KERN_RANGE_LEAST_SQUARES);
}

START_TEST(finds_the_least_squares_range)
{
    static const kern_row_format searched[] = {KERN_ROW_Q4, KERN_ROW_Q2, KERN_ROW_TBE_Q4, KERN_ROW_TBE_Q2};
    static const int64_t dims[] = {3, 16, 37, 64, 150};
    for (int round = 0; round < 12 * EFFORT; round++)
        check_search((kern_row_format)(1 + round % FLOAT_FORMATS), searched[round % COUNT(searched)],
                     EMULATED ? 3 : 200, dims[round % COUNT(dims)]);
}
END_TEST

/* Hides the row several times among good ones. */
static void assert_row_refused(kern_row_format from, const void *row, int64_t dim, kern_row_format to,
                               kern_row_range range)
{
    const int64_t count = random_in(1, range == KERN_RANGE_MIN_MAX ? 70 : 4);
    const kern_rows src = table_of(
        from, count, dim, memset(GUARDED(float, count *dim), 0, (size_t)(count * dim) * sizeof(float)));
    for (int64_t r = random_in(0, count - 1); r < count; r += random_in(1, 20))
        memcpy(row_of(&src, r), row, (size_t)ref_row_bytes(from, dim));
    ASSERT_SAME_FAULT(convert, src, new_table(to, count, dim), range);
    release_device_copies();
}

START_TEST(names_the_first_value_that_cannot_be_packed)
{
    static const float bad[] = {NAN, INFINITY, -INFINITY};
    for (int round = 0; round < 48; round++) {
        const kern_row_format from = random_float_format(), to = (kern_row_format)(KERN_ROW_Q8 + round % 10);
        const int64_t dim = round < 24 ? random_in(1, 150) : 16 * random_in(1, 9);
        align_device_copies(round < 24 ? ANY_ALIGNMENT : 16);
        float x[150], row[150];
        random_row(x, dim);
        for (int64_t col = random_in(0, dim - 1); col < dim; col += random_in(1, 50))
            x[col] = bad[round % COUNT(bad)];
        ref_pack_row(from, x, dim, (unsigned char *)row);
        assert_row_refused(from, row, dim, to, round == 1 ? KERN_RANGE_LEAST_SQUARES : KERN_RANGE_MIN_MAX);
    }
    check_rows(KERN_ROW_F32, KERN_ROW_Q8, 5, 20);
}
END_TEST

START_TEST(names_the_first_row_that_overflows_or_is_damaged)
{
    const struct {
        kern_row_format from, to;
        const void *row; /* of 4 values */
    } cases[] = {
        {KERN_ROW_F32, KERN_ROW_Q4, (float[]){-1e5F, 0, 1, 4}},
        {KERN_ROW_F32, KERN_ROW_TBE_Q2, (float[]){0, 1, 2, 2e5F}},
        {KERN_ROW_F32, KERN_ROW_Q8, (float[]){-3e38F, 0, 1, 3e38F}},
        {KERN_ROW_F32, KERN_ROW_TBE_Q8, (float[]){-1e5F, 0, 1, 4}},
        {KERN_ROW_F32, KERN_ROW_Q8_F16, (float[]){0, 1, 2, 2e7F}},
        {KERN_ROW_F32, KERN_ROW_TBE_FP8, (float[]){0, 1, -248, 4}},
        {KERN_ROW_F32, KERN_ROW_F16, (float[]){0, INFINITY, 0, -65520}},
        {KERN_ROW_F32, KERN_ROW_BF16, (float[]){0, 0, 0, 3.4e38F}},
        {KERN_ROW_Q4, KERN_ROW_F32, "\x50\xfa\x00\x7c\0\0"},      /* an infinite scale */
        {KERN_ROW_Q4, KERN_ROW_F16, "\x50\xfa\x00\x7b\0\0"},      /* a large one */
        {KERN_ROW_TBE_Q2, KERN_ROW_BF16, "\x00\x3c\x00\x7e\xe4"}, /* a NaN for a bias */
        {KERN_ROW_TBE_Q2, KERN_ROW_Q2, "\x00\x3c\x00\x7e\xe4"},
        {KERN_ROW_Q8, KERN_ROW_F32, (float[]){0, 3e38F, 0}},
        {KERN_ROW_Q8, KERN_ROW_TBE_Q8, (float[]){0, 1, -1e5F}},
        {KERN_ROW_HFP8_E5M2, KERN_ROW_F32, (float[]){0, 0, 0}},
        {KERN_ROW_HFP8_E4M3, KERN_ROW_F16, (float[]){1, 1e-7F, 0}}, /* with the bytes of 1 as its codes */
        {KERN_ROW_HFP8_E4M3, KERN_ROW_BF16, (float[]){0, -1, 0}},
        {KERN_ROW_HFP8_E4M3, KERN_ROW_F32, (float[]){0, INFINITY, 0}},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        for (int64_t alignment = 1; alignment <= 16; alignment *= 16) {
            align_device_copies(alignment);
            assert_row_refused(cases[i].from, cases[i].row, 4, cases[i].to, KERN_RANGE_MIN_MAX);
        }
    }
}
END_TEST

SUITE(rows, RUN_ONCE)
{
    tcase_add_loop_test(tests, packs_and_unpacks_every_format, 1, FLOAT_FORMATS + 1);
    tcase_add_loop_test(tests, packs_and_unpacks_aligned_rows, 1, FLOAT_FORMATS + 1);
    tcase_add_test(tests, moves_between_layouts);
    tcase_add_test(tests, takes_no_rows_and_many);
    tcase_add_test(tests, keeps_every_value_that_needs_no_range);
    tcase_add_test(tests, finds_the_least_squares_range);
    tcase_add_test(tests, names_the_first_value_that_cannot_be_packed);
    tcase_add_test(tests, names_the_first_row_that_overflows_or_is_damaged);
}
