/* kern_transpose() on any device. */
#include "tests/support/device/device.h"

static void check_strided(int64_t size, int64_t rows, int64_t cols, int64_t src_stride, int64_t dst_stride)
{
    const transpose_case p = random_transpose_case(size, rows, cols, src_stride, dst_stride);
    const void *src = ON_DEVICE(device, INPUT, KERN_U8, p.src, p.src_bytes);
    void *dst = ON_DEVICE(device, OUTPUT, KERN_U8, p.dst, p.dst_bytes);
    ASSERT_OK(kern_transpose(device, (size_t)size, rows, cols, src, src_stride, dst, dst_stride));
    check_device_copies("%" PRId64 " x %" PRId64 " of size %" PRId64 ", at strides %" PRId64 " and %" PRId64,
                        rows, cols, size, src_stride, dst_stride);
    release_device_copies();
}

void check_transpose(int64_t size, int64_t rows, int64_t cols)
{
    const int64_t src_stride = random_stride(cols), dst_stride = random_stride(rows);
    check_strided(size, rows, cols, src_stride, dst_stride);
}

START_TEST(transposes_any_matrix)
{
    static const int64_t sides[][2] = {{0, 5},   {5, 0},   {1, 1},    {1, 70},   {70, 1},
                                       {32, 32}, {33, 31}, {64, 128}, {3, 1100}, {1100, 2}};
    const int64_t size = INT64_C(1) << _i;
    for (int round = 0; round < 2 * EFFORT * COUNT(sides); round++) {
        align_device_copies(round % 2 ? ANY_ALIGNMENT : 16);
        check_transpose(size, sides[round / 2 % COUNT(sides)][0], sides[round / 2 % COUNT(sides)][1]);
    }
    align_device_copies(1);
    check_transpose(size, 45, 70);
    align_device_copies(size);
    check_transpose(size, 131, 165);
}
END_TEST

/* Whole and partial tiles, edges narrower than a vector, a last band that is short, and more tiles than the
 * emulator's grid has blocks. */
START_TEST(transposes_aligned_rows)
{
    static const int64_t sides[][2] = {{16, 16}, {128, 256}, {144, 80}, {131, 165},
                                       {48, 35}, {656, 144}, {16, 8400}};
    align_device_copies(16);
    for (int i = 0; i < COUNT(sides); i++) {
        const int64_t rows = sides[i][0], cols = sides[i][1];
        check_strided(INT64_C(1) << _i, rows, cols, (cols + 15) / 16 * 16,
                      (rows + 15) / 16 * 16 + i % 2 * 16);
    }
}
END_TEST

START_TEST(transposes_at_odd_strides)
{
    static const int64_t sides[][2] = {{64, 128}, {65, 63}, {333, 70}, {32, 2200}};
    align_device_copies(16);
    for (int i = 0; i < COUNT(sides); i++)
        check_strided(INT64_C(1) << _i, sides[i][0], sides[i][1], sides[i][1] | 1, sides[i][0] | 1);
}
END_TEST

SUITE(transpose, RUN_ONCE)
{
    tcase_add_loop_test(tests, transposes_any_matrix, 0, 4);
    tcase_add_loop_test(tests, transposes_aligned_rows, 0, 4);
    tcase_add_loop_test(tests, transposes_at_odd_strides, 0, 4);
}
