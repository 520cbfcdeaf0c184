/* kern_transpose() on each tier, for every size of element, and its exact check of overlaps. */
#include "tests/support/random_cases.h"

static const int64_t sizes[] = {1, 2, 4, 8};

/* Comparing whole extents also shows that nothing between the rows was written. */
static void check_matrix(int64_t size, int64_t rows, int64_t cols, int64_t src_stride, int64_t dst_stride,
                         int context_kinds)
{
    const transpose_case p = random_transpose_case(size, rows, cols, src_stride, dst_stride);
    for (int context_kind = 0; context_kind < context_kinds; context_kind++) {
        void *dst = guarded(p.dst_bytes);
        if (kern_transpose(use_context_kind(context_kind), (size_t)size, rows, cols, p.src, src_stride, dst,
                           dst_stride) != KERN_OK ||
            memcmp(dst, p.dst, (size_t)p.dst_bytes) != 0)
            ck_abort_msg("%" PRId64 " x %" PRId64 " at strides %" PRId64 " and %" PRId64
                         " is wrong in context kind %d",
                         rows, cols, src_stride, dst_stride, context_kind);
    }
    release_guarded();
}

static void check_at_random_strides(int64_t size, int64_t rows, int64_t cols, int context_kinds)
{
    int64_t src_stride = random_stride(cols);
    check_matrix(size, rows, cols, src_stride, random_stride(rows), context_kinds);
}

START_TEST(transposes_small_matrices)
{
    const int64_t size = sizes[_i];
    for (int64_t rows = 0; rows <= 20; rows++)
        for (int64_t cols = 0; cols <= 20; cols++)
            check_at_random_strides(size, rows, cols, 1);
    for (int trial = 0; trial < 500; trial++) {
        int64_t rows = random_in(1, 290 / size);
        check_at_random_strides(size, rows, random_in(1, 290 / size), 1);
    }
    check_matrix(size, 300 / size, 300 / size, 4096, 1024, 1);
}
END_TEST

START_TEST(transposes_thin_matrices)
{
    const int64_t size = sizes[_i];
    for (int64_t thin = 1; thin <= 17; thin++) {
        for (int64_t length = 1; length <= 200 / size + 17; length += thin <= 4 || thin == 8 ? 1 : 7) {
            check_matrix(size, length, thin, 0, random_stride(length), 1);
            check_matrix(size, thin, length, random_stride(length), 0, 1);
        }
    }
}
END_TEST

START_TEST(transposes_large_matrices)
{
    const int64_t size = sizes[_i], elements = 420000 / size;
    const int64_t sides[] = {1,  2, 2, 2, 3, 4, 4, 4, 7, 8, 64 / size, 24, 100, 256 / size, 256 / size + 1,
                             512};
    for (int i = 0; i < COUNT(sides); i++) {
        int64_t side = sides[i], length = elements / side + random_in(0, 70);
        check_matrix(size, length, side, 0, random_stride(length), CONTEXT_KINDS);
        check_matrix(size, side, length, random_stride(length), 0, CONTEXT_KINDS);
        check_at_random_strides(size, i % 2 ? side : length, i % 2 ? length : side, CONTEXT_KINDS);
    }
    check_matrix(size, 1000, 500 / size, 0, 0, CONTEXT_KINDS);
    check_matrix(size, 2048 / size, 530, 0, 0, CONTEXT_KINDS);
    check_matrix(size, 400, 1024 / size, 0, 1024, CONTEXT_KINDS);
    check_matrix(size, 300, 700 / size, 8192 / size, 0, CONTEXT_KINDS);
}
END_TEST

/* Matrices that just outgrow L1, with every kind of edge, at strides that crowd a cache set and at others. */
START_TEST(transposes_in_bands)
{
    const int64_t size = sizes[_i], crowded = 2048 / size;
    for (int trial = 0; trial < 96; trial++) {
        const int64_t side = random_in(16, 300) / size, length = 17000 / size / side + random_in(1, 140);
        const int64_t rows = trial & 1 ? side : length, cols = trial & 1 ? length : side;
        const int64_t src_stride = trial & 2 ? (cols / crowded + 1) * crowded : random_stride(cols);
        const int64_t dst_stride = trial & 4 ? (rows / crowded + 1) * crowded : random_stride(rows);
        check_matrix(size, rows, cols, src_stride, dst_stride, ON_CALLER_STREAMING + 1);
    }
}
END_TEST

/* Two blocks of one matrix: refused exactly when they share an element. */
START_TEST(allows_blocks_that_interleave)
{
    enum { AREA = 400 };
    for (int trial = 0; trial < 3000; trial++) {
        int64_t rows = random_in(1, 5), cols = random_in(1, 5);
        int64_t src_stride = cols + random_in(0, 12), dst_stride = rows + random_in(0, 12);
        int64_t src_at = random_in(0, 60), dst_at = random_in(0, 60);
        uint16_t area[AREA], expected[AREA];
        bool read[AREA] = {false}, shared = false;
        for (int i = 0; i < AREA; i++)
            area[i] = expected[i] = (uint16_t)i;
        for (int64_t i = 0; i < rows * cols; i++)
            read[src_at + i / cols * src_stride + i % cols] = true;
        for (int64_t i = 0; i < rows * cols; i++)
            shared |= read[dst_at + i % cols * dst_stride + i / cols];
        for (int64_t i = 0; i < rows * cols && !shared; i++)
            expected[dst_at + i % cols * dst_stride + i / cols] =
                area[src_at + i / cols * src_stride + i % cols];
        ck_assert_int_eq(
            kern_transpose(NULL, 2, rows, cols, area + src_at, src_stride, area + dst_at, dst_stride),
            shared ? KERN_INVALID_ARGUMENT : KERN_OK);
        ck_assert(memcmp(area, expected, sizeof area) == 0);
    }
}
END_TEST

SUITE(transpose, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, transposes_small_matrices, 0, COUNT(sizes));
    tcase_add_loop_test(tests, transposes_thin_matrices, 0, COUNT(sizes));
    tcase_add_loop_test(tests, transposes_large_matrices, 0, COUNT(sizes));
    tcase_add_loop_test(tests, transposes_in_bands, 0, COUNT(sizes));
    tcase_add_test(tests, allows_blocks_that_interleave);
}
