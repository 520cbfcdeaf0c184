/* Lengths and strides past 32 bits, in little real memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/reference/conv.h"
#include "tests/support/support.h"

enum { BLOCK_ELEMENTS = 1 << 21 };

/* An array of zeros that is one block over and over, apart from its last block, which has its own pages. */
static void *repeated(int64_t n, int64_t size)
{
    int64_t block = BLOCK_ELEMENTS * size, blocks = (n + BLOCK_ELEMENTS - 1) / BLOCK_ELEMENTS;
    char *memory = sparse_zeros(blocks * block);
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
    /* Turn 0 runs on one thread, since threads would cut the array into shares that fit 32 bits. */
    const int64_t n = _i == 0 ? INT64_C(5117410688) : (INT64_C(1) << 31) + 128;
    kern_context *ctx = use_context_kind(_i == 0 ? ON_CALLER : ON_KERN_POOL);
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
    char *src = sparse_zeros(SIDE * stride), *dst = sparse_zeros(SIDE * stride);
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
    ASSERT_OK(kern_observe(use_context_kind(ON_KERN_POOL), observer, KERN_BF16, x, n));
    assert_seen(observer, n, 0);
    const saved_observer saved = save_observer(observer);
    ck_assert(saved_bin(saved, 0) == (double)(n - 1) && saved_bin(saved, 2047) == 1);
}
END_TEST

START_TEST(converts_rows_at_strides_past_32_bits)
{
    enum { ROWS = 20, DIM = 70 };
    const int64_t stride = (INT64_C(1) << 28) + 3;
    char *memory = sparse_zeros(2 * ROWS * stride);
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

START_TEST(looks_up_and_trains_the_last_row_of_a_table_over_4_gib)
{
    enum { DIM = 8, ROWS = 1 << 29 }; /* 16 GiB */
    float(*weights)[DIM] = sparse_zeros(ROWS * (int64_t)sizeof *weights), out[DIM];
    float(*variance)[DIM] = sparse_zeros(ROWS * (int64_t)sizeof *variance);
    const float before[DIM] = {1, 2, 3, 4, 5, 6, 7, 8}, after[DIM] = {0, 1, 2, 3, 4, 5, 6, 7},
                zeros[DIM] = {0};
    const int32_t last = ROWS - 1;
    memcpy(weights[last], before, sizeof before);
    const kern_table table = {.size = sizeof table,
                              .rows = {KERN_ROW_F32, weights, ROWS, DIM, 0},
                              .variance = variance[0],
                              .variance_count = (int64_t)ROWS * DIM};
    ASSERT_OK(kern_embedding_bag(NULL, &table.rows, KERN_POOL_SUM, KERN_I32, &last, 1, NULL, 1, out));
    assert_same_array(KERN_F32, out, before, DIM, "lookup");

    const kern_bags bags = {
        .size = sizeof bags, .batch = 1, .indices = &last, .index_count = 1, .index_type = KERN_I32};
    const kern_optimizer adagrad = {.size = sizeof adagrad, .kind = KERN_OPTIMIZER_ADAGRAD};
    const kern_rows gradient = {KERN_ROW_F32, (float[DIM]){2, 2, 2, 2, 2, 2, 2, 2}, 1, DIM, 0};
    ASSERT_OK(kern_embedding_update(NULL, &table, 1, &bags, &gradient, &adagrad, 1, NULL));
    assert_same_array(KERN_F32, weights[last], after, DIM, "weights");
    ck_assert(variance[last][DIM - 1] == 4);
    for (int32_t wrapped = last / 2; wrapped > 0; wrapped /= 2) { /* where a narrow product would land */
        assert_same_array(KERN_F32, weights[wrapped], zeros, DIM, "other weights");
        assert_same_array(KERN_F32, variance[wrapped], zeros, DIM, "other state");
    }
}
END_TEST

START_TEST(tells_apart_rows_that_differ_only_past_32_bits)
{
    const int64_t far = (INT64_C(1) << 32) + 5, indices[] = {far, 5, far};
    uint16_t *weights = sparse_zeros(2 * (far + 1));
    const kern_table table = {.size = sizeof table, .rows = {KERN_ROW_F16, weights, far + 1, 1, 0}};
    const kern_bags bags = {
        .size = sizeof bags, .batch = 3, .indices = indices, .index_count = 3, .index_type = KERN_I64};
    float values[] = {1, 2, 4};
    const kern_rows rows = {KERN_ROW_F32, values, 3, 1, 0};
    ASSERT_OK(kern_embedding_update(NULL, &table, 1, &bags, &rows, NULL, 1, NULL));
    ASSERT_OK(kern_embedding_forward(NULL, &table, 1, &bags, &rows));
    assert_same_array(KERN_F32, values, (float[]){-5, -2, -5}, 3, "lookup");
    ck_assert(ref_load(KERN_F16, weights, far) == -5);
}
END_TEST

/* Enough lookups to fill vectors, in which the index, the stride or only their product passes 32 bits. */
START_TEST(looks_up_many_rows_past_32_bits)
{
    enum { LOOKUPS = 19 };
    const int64_t shapes[][2] = {
        {(INT64_C(1) << 32) + 9, 2}, {3, (INT64_C(1) << 32) + 2}, {UINT32_MAX, 2}, {3, UINT32_MAX - 1}};
    const int64_t count = shapes[_i][0], stride = shapes[_i][1];
    const kern_rows rows = {KERN_ROW_F16, sparse_zeros(count * stride), count, 1, stride};
    const uint16_t one_two_three[] = {0x3c00, 0x4000, 0x4200};
    int64_t indices[LOOKUPS];
    float out[LOOKUPS], expected[LOOKUPS];
    for (int i = 0; i < LOOKUPS; i++) {
        indices[i] = count - 1 - i % 3;
        expected[i] = (float)(1 + i % 3);
        memcpy(row_of(&rows, indices[i]), &one_two_three[i % 3], 2);
    }
    ASSERT_OK(kern_embedding_bag(NULL, &rows, KERN_POOL_SUM, KERN_I64, indices, LOOKUPS, NULL, LOOKUPS, out));
    assert_same_array(KERN_F32, out, expected, LOOKUPS, "lookups");
}
END_TEST

/* The last pixel of the image, of the residual and of the result each lie past 2^32 bytes. Turn 0 is a
 * general convolution, 1 a depthwise one, 2 a transposed one, 3 max pooling and 4 average pooling. */
START_TEST(convolves_and_pools_at_strides_past_32_bits)
{
    enum { CHANNELS = 4, TAPS = 4, PIXELS = 9 };
    const int64_t stride = (INT64_C(1) << 29) + 3, groups = _i == 1 ? CHANNELS : 1;
    const kern_windows_mode mode = _i == 2 ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE;
    const kern_axis axis = {
        .length = 3, .taps = 2, .padding_after = 1}; /* which gives 3 outputs in both modes */
    const kern_windows windows = {.size = sizeof windows,
                                  .samples = 1,
                                  .channels = CHANNELS,
                                  .axis_count = 2,
                                  .mode = mode,
                                  .axes = {axis, axis}};
    uint8_t *src = sparse_zeros(PIXELS * stride), *dst = sparse_zeros(PIXELS * stride),
            expected[PIXELS][CHANNELS];
    int8_t codes[CHANNELS * TAPS * CHANNELS];
    for (int i = 0; i < PIXELS * CHANNELS; i++)
        src[i / CHANNELS * stride + i % CHANNELS] = (uint8_t)random_in(0, 40);
    for (int i = 0; i < COUNT(codes); i++)
        codes[i] = (int8_t)random_in(0, 9);

    const kern_qparams unit = {.scale = 1};
    if (_i < 3) {
        const int64_t inputs = TAPS * CHANNELS / groups;
        const ref_layer l = {KERN_I8, codes,  CHANNELS,
                             inputs,  inputs, {.size = sizeof l.options, .scaling.scale = 0.1F}};
        const kern_conv_options o = {.size = sizeof o,
                                     .groups = groups,
                                     .src_qparams = &unit,
                                     .dst_qparams = &unit,
                                     .residual_type = KERN_U8,
                                     .residual = src,
                                     .residual_stride = stride,
                                     .residual_qparams = &unit};
        kern_weights *w = NULL;
        ASSERT_OK(kern_weights_pack(NULL, l.type, codes, l.outputs, inputs, 0, &l.options, &w));
        ASSERT_OK(kern_conv(NULL, w, &windows, KERN_U8, src, stride, KERN_U8, dst, stride, &o));
        kern_weights_destroy(NULL, w);
        ref_conv(&l, &windows, KERN_U8, src, stride, KERN_U8, expected, CHANNELS, &o);
    } else if (_i == 3) {
        ASSERT_OK(kern_max_pool(NULL, &windows, KERN_U8, src, stride, dst, stride));
        ref_max_pool(&windows, KERN_U8, src, stride, expected, CHANNELS);
    } else {
        const kern_average_pool_options o = {.size = sizeof o, .src_qparams = &unit, .dst_qparams = &unit};
        ASSERT_OK(kern_average_pool(NULL, &windows, KERN_U8, src, stride, KERN_U8, dst, stride, &o));
        ref_average_pool(&windows, KERN_U8, src, stride, KERN_U8, expected, CHANNELS, &o);
    }
    for (int p = 0; p < PIXELS; p++)
        assert_same_array(KERN_U8, dst + p * stride, expected[p], CHANNELS, "a pixel");
}
END_TEST

SUITE(huge, RUN_IF_NATIVE)
{
    tcase_add_loop_test(tests, min_max_and_quantize_reach_the_last_element, 0, 2);
    tcase_add_test(tests, transposes_at_strides_past_32_bits);
    tcase_add_test(tests, converts_rows_at_strides_past_32_bits);
    tcase_add_test(tests, looks_up_and_trains_the_last_row_of_a_table_over_4_gib);
    tcase_add_test(tests, tells_apart_rows_that_differ_only_past_32_bits);
    tcase_add_loop_test(tests, looks_up_many_rows_past_32_bits, 0, 4);
    tcase_add_loop_test(tests, convolves_and_pools_at_strides_past_32_bits, 0, 5);
}

/* Totals are kept outside the kernels, so the best tier stands for all. */
SUITE(huge_totals, RUN_ONCE) { tcase_add_test(tests, a_histogram_counts_past_32_bits); }
