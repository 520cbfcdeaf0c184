/* Lengths and strides past 32 bits, in little real memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

enum { BLOCK_ELEMENTS = 1 << 21 };

static char *reserve(int64_t bytes, int protection)
{
    char *memory = mmap(NULL, (size_t)bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert_msg(memory != MAP_FAILED, "cannot reserve %" PRId64 " bytes of address space", bytes);
    return memory;
}

/* An array of zeros that is one block over and over, apart from its last block, which has its own pages. */
static void *repeated(int64_t n, int64_t size)
{
    int64_t block = BLOCK_ELEMENTS * size, blocks = (n + BLOCK_ELEMENTS - 1) / BLOCK_ELEMENTS;
    char *memory = reserve(blocks * block, PROT_NONE);
    int file = memfd_create("block", 0);
    ck_assert(file >= 0 && ftruncate(file, 2 * block) == 0);
    for (int64_t i = 0; i < blocks; i++)
        if (mmap(memory + i * block, (size_t)block, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, i + 1 < blocks ? 0 : block) == MAP_FAILED)
            ck_abort_msg("cannot map block %" PRId64, i);
    close(file);
    return memory;
}

START_TEST(min_max_and_quantize_reach_the_last_element)
{
    /* The first runs on one thread, since threads would cut it into shares that fit 32 bits. */
    const int64_t n = _i == 0 ? INT64_C(5117410688) : (INT64_C(1) << 31) + 128;
    kern_context *ctx = use_setup(_i == 0 ? 0 : 2);
    float *x = repeated(n, 4), min, max;
    uint8_t *codes = repeated(n, 1);
    int64_t last_block = (n - 1) / BLOCK_ELEMENTS * BLOCK_ELEMENTS;
    x[5] = 0.2F;
    x[n - 2] = -0.5F;
    x[n - 1] = 1;
    memset(codes, UNTOUCHED, BLOCK_ELEMENTS);
    memset(codes + last_block, UNTOUCHED, BLOCK_ELEMENTS);

    ASSERT_OK(kern_min_max(ctx, KERN_F32, x, n, &min, &max));
    ck_assert(min == -0.5F && max == 1);
    ASSERT_OK(kern_quantize(ctx, KERN_F32, x, KERN_U8, codes, n, &(kern_qparams){.scale = 1.0F / 255}));
    int64_t wrong = 0;
    for (int64_t i = 0; i < BLOCK_ELEMENTS; i++) {
        int64_t late = last_block + i;
        wrong += codes[i] != (i == 5 ? 51 : 0);
        wrong += codes[late] != (late >= n ? UNTOUCHED : late == n - 1 ? 255 : 0);
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(transposes_at_strides_past_32_bits)
{
    enum { SIDE = 200 };
    const int64_t stride = (INT64_C(1) << 25) + 3; /* 6 GB from the first row to the last */
    char *src = reserve(SIDE * stride, PROT_READ | PROT_WRITE),
         *dst = reserve(SIDE * stride, PROT_READ | PROT_WRITE);
    madvise(src, SIDE * (size_t)stride, MADV_NOHUGEPAGE);
    madvise(dst, SIDE * (size_t)stride, MADV_NOHUGEPAGE);
    for (int i = 0; i < SIDE * SIDE; i++)
        src[i / SIDE * stride + i % SIDE] = (char)random_bits();
    ASSERT_OK(kern_transpose(NULL, 1, SIDE, SIDE, src, stride, dst, stride));
    int wrong = 0;
    for (int i = 0; i < SIDE * SIDE; i++)
        wrong += dst[i % SIDE * stride + i / SIDE] != src[i / SIDE * stride + i % SIDE];
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(a_histogram_counts_past_32_bits)
{
    const int64_t n = (INT64_C(1) << 32) + 100;
    uint16_t *x = repeated(n, 2);
    ref_store(KERN_BF16, x, n - 1, 1);
    kern_observer *observer = new_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM});
    ASSERT_OK(kern_observe(use_setup(2), observer, KERN_BF16, x, n));
    assert_seen(observer, n, 0);
    const saved_observer saved = save_observer(observer);
    ck_assert(saved_bin(saved, 0) == (double)(n - 1) && saved_bin(saved, 2047) == 1);
}
END_TEST

START_TEST(converts_rows_at_strides_past_32_bits)
{
    enum { ROWS = 20, DIM = 70 };
    const int64_t stride = (INT64_C(1) << 28) + 3;
    char *memory = reserve(2 * ROWS * stride, PROT_READ | PROT_WRITE);
    const kern_rows floats = {KERN_ROW_F32, memory, ROWS, DIM, stride},
                    packed = {KERN_ROW_Q4, memory + ROWS * stride, ROWS, DIM, stride};
    float x[DIM], expected[ROWS][DIM];
    for (int r = 0; r < ROWS; r++) {
        unsigned char row[DIM];
        random_row(x, DIM);
        memcpy(row_of(&floats, r), x, sizeof x);
        ref_pack_row(KERN_ROW_Q4, x, DIM, row);
        ref_unpack_row(KERN_ROW_Q4, row, DIM, expected[r]);
    }
    ASSERT_OK(kern_rows_convert(NULL, &floats, &packed, NULL));
    ASSERT_OK(kern_rows_convert(NULL, &packed, &floats, NULL));
    for (int r = 0; r < ROWS; r++)
        assert_same_array(KERN_F32, row_of(&floats, r), expected[r], DIM, "row");
}
END_TEST

void add_huge_tests(TCase *tests)
{
    tcase_add_loop_test(tests, min_max_and_quantize_reach_the_last_element, 0, 2);
    tcase_add_test(tests, transposes_at_strides_past_32_bits);
    tcase_add_test(tests, converts_rows_at_strides_past_32_bits);
}

/* Totals are kept outside the kernels, so the best tier stands for all. */
void add_huge_total_tests(TCase *tests) { tcase_add_test(tests, a_histogram_counts_past_32_bits); }
