/* Packing rows into 4 or 2 bits with the range that has the least squared error. */
#include "tests/support/support.h"

enum { MAX_DIM = 200 };

static const kern_rows_options search = {.size = sizeof search, .range = KERN_RANGE_LEAST_SQUARES};
static const kern_row_format searched[] = {KERN_ROW_Q4, KERN_ROW_Q2, KERN_ROW_TBE_Q4, KERN_ROW_TBE_Q2};

static double squared_error(const kern_rows *src, const kern_rows *packed, int64_t row)
{
    float x[MAX_DIM], back[MAX_DIM];
    ref_unpack_row(src->format, row_of(src, row), src->dim, x);
    ref_unpack_row(packed->format, row_of(packed, row), src->dim, back);
    double error = 0;
    for (int64_t i = 0; i < src->dim; i++)
        error += ((double)back[i] - x[i]) * ((double)back[i] - x[i]);
    return error;
}

/* Packs both ways, and returns the search's error as a share of min/max's. */
static double share_of_error(kern_context *ctx, const kern_rows *src, const kern_rows *dst)
{
    const kern_rows plain = new_table(dst->format, src->count, src->dim);
    ASSERT_OK(kern_rows_convert(NULL, src, &plain, NULL));
    ASSERT_OK(kern_rows_convert(ctx, src, dst, &search));
    double before = 0, after = 0;
    for (int64_t r = 0; r < src->count; r++) {
        double worst = squared_error(src, &plain, r), error = squared_error(src, dst, r);
        if (!(error <= worst))
            ck_abort_msg("row %" PRId64 " of %" PRId64 " columns has an error of %g, up from %g", r, src->dim,
                         error, worst);
        before += worst;
        after += error;
    }
    return after / before;
}

START_TEST(is_never_worse_than_min_max)
{
    for (int trial = 0; trial < 40; trial++) {
        int64_t count = random_in(1, 20), dim = trial < 10 ? trial + 1 : random_in(1, 90);
        const kern_rows src = random_table((kern_row_format)(1 + trial % 3), count, dim),
                        dst = new_table(searched[_i], count, dim);
        share_of_error(use_context_kind(trial % CONTEXT_KINDS), &src, &dst);
        release_guarded();
    }
}
END_TEST

/* The inputs are whole numbers over a power of two, and so the same on any machine. The hash is of what the
 * scalar tier gives, and holds every other tier and context kind to it. */
START_TEST(cuts_the_error_alike_everywhere)
{
    enum { ROWS = 100, DIM = 50 };
    static float x[ROWS * DIM];
    static unsigned char packed[ROWS * DIM];
    for (int i = 0; i < ROWS * DIM; i++) {
        int64_t spread = random_in(1, 1000), side = random_in(-1000, 1000);
        x[i] = (float)(spread * side) * 0x1p-18F;
    }
    const bool four_bits = _i < CONTEXT_KINDS;
    const kern_rows src = {KERN_ROW_F32, x, ROWS, DIM, 0},
                    dst = {four_bits ? KERN_ROW_Q4 : KERN_ROW_Q2, packed, ROWS, DIM, 0};
    ck_assert_double_lt(share_of_error(use_context_kind(_i % CONTEXT_KINDS), &src, &dst),
                        four_bits ? 0.8 : 0.55);
    uint32_t hash = 0;
    for (size_t i = 0; i < sizeof packed; i++)
        hash = hash * 31 + packed[i];
    ck_assert_uint_eq(hash, four_bits ? 2770418275 : 4070371380);
}
END_TEST

START_TEST(keeps_rows_within_f16)
{
    enum { ROWS = 300, DIM = 5 };
    const kern_rows src = new_table(KERN_ROW_F16, ROWS, DIM), packed = new_table(KERN_ROW_Q4, ROWS, DIM);
    for (int i = 0; i < ROWS * DIM; i++)
        ref_store(KERN_F16, row_of(&src, i / DIM), i % DIM, random_real(0, 64000));
    ASSERT_OK(kern_rows_convert(NULL, &src, &packed, &search));
    ASSERT_OK(kern_rows_convert(NULL, &packed, &src, NULL));
}
END_TEST

START_TEST(refuses_what_min_max_refuses)
{
    float x[] = {0, 1, 2, 3, 1, NAN, 2, 3};
    unsigned char packed[12];
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_rows_convert(NULL, &(kern_rows){KERN_ROW_F32, x, 2, 4, 0},
                                   &(kern_rows){KERN_ROW_Q4, packed, 2, 4, 0}, &search),
                 "row 1 of src");
}
END_TEST

SUITE(row_search, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, is_never_worse_than_min_max, 0, COUNT(searched));
    tcase_add_loop_test(tests, cuts_the_error_alike_everywhere, 0, 2 * CONTEXT_KINDS);
    tcase_add_test(tests, keeps_rows_within_f16);
    tcase_add_test(tests, refuses_what_min_max_refuses);
}
