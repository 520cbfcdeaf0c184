/* Sizes that fill a real GPU, and addresses past 32 bits. They need 7 GB of its memory. */
#include "tests/support/device/device.h"

static const shape shapes[] = {{1, 1, 6000011}, {1, 3000, 1024}, {2000, 1001, 1}, {9, 70, 3001}};

START_TEST(finds_ranges_and_quantizes)
{
    for (int i = 0; i < COUNT(shapes); i++) {
        const kern_dtype type = float_types[i % 3], code_type = code_types[i % 3];
        align_device_copies(i < 3 ? 16 : 1);
        check_min_max(type, shapes[i]);
        check_dynamic(type, code_type, shapes[i]);
        check_quantize(random_quantize_case(type, code_type, shapes[i], random_qparams(code_type)));
    }
}
END_TEST

START_TEST(observes)
{
    check_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM}, KERN_F32, shapes[0]);
    check_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM, .bins = 65536}, KERN_BF16,
                   (shape){1, 1, 1000003});
    check_observer((kern_observer_options){.kind = KERN_OBSERVER_MOVING_AVERAGE}, KERN_F16, shapes[2]);
}
END_TEST

START_TEST(transposes_and_converts_rows)
{
    align_device_copies(16);
    check_transpose(4, 2001, 3000);
    check_transpose(1, 2200001, 3); /* more tiles than a grid's second dimension can count */
    check_transpose(2, 2, 2200001);
    check_rows(KERN_ROW_F32, KERN_ROW_Q8, 50000, 64);
    check_rows(KERN_ROW_TBE_Q4, KERN_ROW_F16, 50000, 64);
}
END_TEST

static const batch_plan plans[] = {
    {.tables = 8,
     .rows = 10000,
     .format = KERN_ROW_F32,
     .dim = 128,
     .batch = 512,
     .longest = 40,
     .hot = true},
    {.tables = 3, .features = 5, .rows = 50000, .batch = 30000, .longest = 6, .pooling = KERN_POOL_MEAN},
    {.tables = 2, .rows = 300, .dim = 24, .batch = 20000, .longest = 10, .pooling = KERN_POOL_NONE},
};

START_TEST(looks_up_and_trains)
{
    align_device_copies(_i == 1 ? ANY_ALIGNMENT : 16);
    check_forward(plans[_i]);
    check_backward(plans[_i]);
    check_training(plans[_i], random_optimizer((kern_optimizer_kind)(KERN_OPTIMIZER_ROWWISE_ADAGRAD + _i)),
                   3);
}
END_TEST

static void *device_zeros(int64_t bytes)
{
    static const char zeros[4096];
    void *memory = NULL;
    ASSERT_OK(kern_alloc_table(device, bytes, &memory));
    ASSERT_OK(kern_copy(device, zeros, memory, sizeof zeros));
    for (int64_t done = sizeof zeros; done < bytes; done *= 2)
        ASSERT_OK(
            kern_copy(device, memory, (char *)memory + done, done < bytes - done ? done : bytes - done));
    return memory;
}

static void assert_holds(kern_dtype type, const void *on_device, double expected)
{
    int32_t element = 0;
    ASSERT_OK(kern_copy(device, on_device, &element, ref_size(type)));
    ASSERT_OK(kern_synchronize(device));
    ck_assert_double_eq(ref_load(type, &element, 0), expected);
}

START_TEST(reaches_elements_past_31_bits)
{
    const int64_t n = (INT64_C(1) << 31) + 128;
    const uint16_t bf16_one = 0x3f80;
    const float min = 0, max = 1;
    uint16_t *x = device_zeros(2 * n);
    uint8_t *codes = device_zeros(n);
    ASSERT_OK(kern_copy(device, &bf16_one, x + n - 1, sizeof bf16_one));
    ASSERT_OK(kern_min_max(device, KERN_BF16, x, n, TYPED_ON_DEVICE(device, OUTPUT, &min, 1),
                           TYPED_ON_DEVICE(device, OUTPUT, &max, 1)));
    check_device_copies("min/max");
    ASSERT_OK(kern_quantize(device, KERN_BF16, x, KERN_U8, codes, n,
                            &(kern_qparams){.scale = 0.01F, .zero_point = 3}));
    assert_holds(KERN_U8, codes + n - 2, 3);
    assert_holds(KERN_U8, codes + n - 1, 103);
    kern_free(device, x);
    kern_free(device, codes);
}
END_TEST

START_TEST(trains_and_looks_up_the_last_row_of_a_table_over_4_gib)
{
    enum { DIM = 32, ROWS_IN_4_GIB = 1 << 26, ROWS = ROWS_IN_4_GIB + 1000 };
    uint16_t(*weights)[DIM] = device_zeros(ROWS * (int64_t)sizeof *weights);
    const kern_table table = {.size = sizeof table, .rows = {KERN_ROW_F16, weights, ROWS, DIM, 0}};
    const int32_t last = ROWS - 1;
    float gradient[DIM], trained[DIM];
    for (int i = 0; i < DIM; i++) {
        trained[i] = (float)(i + 1);
        gradient[i] = -trained[i];
    }
    const kern_bags bags = {.size = sizeof bags,
                            .batch = 1,
                            .indices = TYPED_ON_DEVICE(device, INPUT, &last, 1),
                            .index_count = 1,
                            .index_type = KERN_I32};
    const kern_rows in = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, gradient, DIM), 1, DIM, 0};
    const kern_rows out = {KERN_ROW_F32, TYPED_ON_DEVICE(device, OUTPUT, trained, DIM), 1, DIM, 0};
    ASSERT_OK(kern_embedding_update(device, &table, 1, &bags, &in, NULL, 1, NULL));
    ASSERT_OK(kern_embedding_forward(device, &table, 1, &bags, &out));
    check_device_copies("the last row");
    assert_holds(KERN_F16, weights[last], 1);
    assert_holds(KERN_F16, weights[last - ROWS_IN_4_GIB], 0);
    kern_free(device, weights);
}
END_TEST

SUITE(large, RUN_IF_NATIVE)
{
    tcase_add_test(tests, finds_ranges_and_quantizes);
    tcase_add_test(tests, observes);
    tcase_add_test(tests, transposes_and_converts_rows);
    tcase_add_loop_test(tests, looks_up_and_trains, 0, COUNT(plans));
    tcase_add_test(tests, reaches_elements_past_31_bits);
    tcase_add_test(tests, trains_and_looks_up_the_last_row_of_a_table_over_4_gib);
}
