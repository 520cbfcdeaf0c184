/* What only the emulator can count or bring about. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_EMULATOR
#include "tests/embedding/device/cache_rig.h"
#include "tests/gpu_emulator/control.h"

/* Calls of every family. Only the first use of an array makes its device copy. */
static void make_calls(const training_step *step, const kern_row_gradients *room, kern_observer *observer)
{
    enum { ROWS = 8, DIM = 32, N = ROWS * DIM };
    static float values[N], transposed[N], min[ROWS], max[ROWS], scales[ROWS];
    static int32_t zero_points[ROWS];
    static uint8_t codes[N];
    float *x = TYPED_ON_DEVICE(device, INPUT, values, N), *y = TYPED_ON_DEVICE(device, OUTPUT, transposed, N);
    float *s = TYPED_ON_DEVICE(device, OUTPUT, scales, ROWS);
    int32_t *z = TYPED_ON_DEVICE(device, OUTPUT, zero_points, ROWS);
    void *q = ON_DEVICE(device, OUTPUT, KERN_U8, codes, N);
    ASSERT_OK(kern_min_max_channels(device, KERN_F32, x, 1, ROWS, DIM,
                                    TYPED_ON_DEVICE(device, OUTPUT, min, ROWS),
                                    TYPED_ON_DEVICE(device, OUTPUT, max, ROWS)));
    ASSERT_OK(kern_quantize_dynamic_channels(device, KERN_F32, x, KERN_U8, q, 1, ROWS, DIM, NULL, s, z));
    ASSERT_OK(kern_dequantize_channels(device, KERN_U8, q, KERN_F32, y, 1, ROWS, DIM,
                                       &(kern_channel_qparams){.scales = s, .zero_points = z}));
    ASSERT_OK(kern_transpose(device, sizeof *x, ROWS, DIM, x, 0, y, 0));
    ASSERT_OK(kern_rows_convert(device, &(kern_rows){KERN_ROW_F32, x, ROWS, DIM, 0},
                                &(kern_rows){KERN_ROW_Q4, q, ROWS, DIM, 0}, NULL));
    ASSERT_OK(kern_observe(device, observer, KERN_F32, x, N));
    ASSERT_OK(backward(device, &step->batch, step->gradient, room, NULL));
    take_step(device, step);
}

START_TEST(a_steady_loop_neither_allocates_nor_waits)
{
    const training_step step = random_training_step();
    const kern_row_gradients room = room_for_gradients(&step.batch, step.batch.tables->rows.count);
    const kern_observer_options options = {.size = sizeof options, .kind = KERN_OBSERVER_HISTOGRAM};
    kern_observer *observer = NULL;
    ASSERT_OK(kern_observer_create(device, &options, &observer));
    make_calls(&step, &room, observer);

    const emulator_counts before = emulator_get_counts();
    make_calls(&step, &room, observer);
    const emulator_counts after = emulator_get_counts();
    ck_assert_int_eq(after.allocations, before.allocations);
    ck_assert_int_eq(after.synchronizations, before.synchronizations);
    ck_assert_int_gt(after.launches, before.launches);
    ASSERT_OK(kern_synchronize(device));
    kern_observer_destroy(device, observer);
}
END_TEST

static int64_t stream_operations(void)
{
    const emulator_counts counts = emulator_get_counts();
    return counts.launches + counts.copies_and_fills;
}

/* Its rows take 20 bits, and its lookups are too many for the sort of one launch. */
static ref_batch batch_of_many_tables(void)
{
    return random_batch((batch_plan){.tables = 40,
                                     .rows = 20000,
                                     .format = KERN_ROW_F32,
                                     .dim = 4,
                                     .batch = 128,
                                     .shortest = 1,
                                     .longest = 1,
                                     .plain = true,
                                     .trainable = true});
}

/* The first step also sends the descriptions of the tables. */
START_TEST(a_repeated_step_takes_few_stream_operations)
{
    align_device_copies(16);
    const ref_batch b = batch_of_many_tables();
    const kern_rows out = new_table(KERN_ROW_F32, b.out_count, b.out_dim), gradient = random_gradient(&b);
    const kern_optimizer sgd = {.size = sizeof sgd};
    for (int step = 0; step < 2; step++) {
        const int64_t at_start = stream_operations();
        ASSERT_OK(forward(device, &b, out));
        const int64_t after_forward = stream_operations();
        ASSERT_OK(update(device, &b, gradient, &sgd, NULL));
        if (step == 1) {
            ck_assert_int_eq(after_forward - at_start, 2);
            ck_assert_int_eq(stream_operations() - after_forward, 11); /* 6 of them sort 20 bits */
        }
    }
    ASSERT_OK(kern_synchronize(device));
}
END_TEST

START_TEST(a_cached_step_takes_few_stream_operations)
{
    const ref_batch tables = batch_of_many_tables();
    place_tables(&tables, NULL, 16, (kern_optimizer){.size = sizeof(kern_optimizer)});
    create_cache(with_sets(256, KERN_CACHE_LRU));
    for (int step = 0; step < 2; step++) {
        const int64_t at_start = stream_operations();
        const ref_batch held = prefetch(rig.trainer, &rig.uncached);
        train(&held);
        release(rig.trainer, &held);
        if (step == 1)
            ck_assert_int_eq(stream_operations() - at_start, 27);
        check_outputs();
    }
    check_flush(rig.trainer);
    close_rig();
}
END_TEST

/* Fails each allocation of `call` in turn, until it has no more. */
#define FAIL_EACH_ALLOCATION(call, untouched)                                                                \
    for (int64_t nth = 1;; nth++) {                                                                          \
        emulator_fail_allocation(nth);                                                                       \
        const kern_status status = (call);                                                                   \
        emulator_fail_allocation(0);                                                                         \
        if (status == KERN_OK && nth > 1)                                                                    \
            break;                                                                                           \
        ck_assert_int_eq(status, KERN_OUT_OF_MEMORY);                                                        \
        ck_assert(untouched);                                                                                \
    }

START_TEST(each_allocation_may_fail)
{
    close_device();
    FAIL_EACH_ALLOCATION(create_gpu_context(device_number, NULL, &device), !device);
    kern_observer *observer = NULL;
    FAIL_EACH_ALLOCATION(kern_observer_create(device, NULL, &observer), !observer);
    kern_observer_destroy(device, observer);

    const training_step step = random_training_step();
    const ref_batch *b = &step.batch;
    take_step(device, &step);
    take_step(NULL, &step);
    ASSERT_OK(kern_synchronize(device));

    /* Another context has no scratch memory yet, and can use the same device copies. */
    kern_context *fresh = NULL;
    ASSERT_OK(create_gpu_context(device_number, NULL, &fresh));
    FAIL_EACH_ALLOCATION(update(fresh, b, step.gradient, &step.optimizer, step.weight_gradient),
                         kern_synchronize(fresh) == KERN_OK);
    ASSERT_OK(update(NULL, b, step.gradient, &step.optimizer, step.weight_gradient));
    ASSERT_OK(kern_synchronize(fresh));
    kern_context_destroy(fresh);
    check_device_copies("the one update that did not fail");
}
END_TEST

START_TEST(says_what_is_missing)
{
    close_device();
    emulator_set_devices(-1);
    /* HIP does not tell a missing driver from a missing card. */
    ASSERT_FAILS(KERN_UNSUPPORTED, create_gpu_context(0, NULL, &device),
                 KERNI_GPU_IS_HIP ? "no device" : "driver");
    emulator_set_devices(0);
    ASSERT_FAILS(KERN_UNSUPPORTED, create_gpu_context(0, NULL, &device), "no device");
    ck_assert_ptr_null(device);
    emulator_set_devices(2);
}
END_TEST

SUITE(emulator, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_test(tests, a_steady_loop_neither_allocates_nor_waits);
    tcase_add_test(tests, a_repeated_step_takes_few_stream_operations);
    tcase_add_test(tests, a_cached_step_takes_few_stream_operations);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_test(tests, says_what_is_missing);
}
#endif
