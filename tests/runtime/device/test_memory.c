/* Allocating and copying. */
#include "tests/support/device/device.h"

START_TEST(copies_in_every_direction)
{
    char text[] = "hello", back[sizeof text] = "", again[sizeof text] = "";
    void *first = text, *second = NULL;
    ASSERT_OK(kern_alloc(device, 0, &first));
    ck_assert_ptr_null(first);
    ASSERT_OK(kern_alloc(device, sizeof text, &first));
    ASSERT_OK(kern_alloc_table(device, sizeof text, &second));
    ck_assert((uintptr_t)first % 64 == 0 && (uintptr_t)second % 64 == 0);

    ASSERT_OK(kern_copy(device, text, first, sizeof text));
    memset(text, 0, sizeof text);
    ASSERT_OK(kern_copy(device, first, second, sizeof text));
    ASSERT_OK(kern_copy(device, second, back, sizeof text));
    ASSERT_OK(kern_copy(device, back, again, sizeof text));
    ASSERT_OK(kern_copy(device, NULL, NULL, 0));
    ASSERT_OK(kern_synchronize(device));
    ck_assert_str_eq(again, "hello");
    kern_free(device, first);
    kern_free(device, second);
    kern_free(device, NULL);
}
END_TEST

START_TEST(the_host_and_the_device_share_host_memory)
{
    void *memory = &memory;
    ASSERT_OK(kern_alloc_host(device, 0, &memory));
    ck_assert_ptr_null(memory);
    const float values[] = {3, -1, 7, 0, 0}, expected[] = {3, -1, 7, -1, 7};
    ASSERT_OK(kern_alloc_host(device, sizeof values, &memory));
    ck_assert((uintptr_t)memory % 64 == 0);
    float *x = memcpy(memory, values, sizeof values);
    ASSERT_OK(kern_min_max(device, KERN_F32, x, 3, x + 3, x + 4));
    ASSERT_OK(kern_synchronize(device));
    assert_same_array(KERN_F32, x, expected, COUNT(expected), "host memory");
    kern_free(device, memory);
}
END_TEST

START_TEST(refuses_bad_arguments_at_once)
{
    void *memory = NULL;
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc(device, -1, &memory), "bytes must be");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc_host(device, -1, &memory), "bytes must be");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc_host(device, 1, NULL), "memory must not be NULL");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_convert(device, KERN_F32, NULL, KERN_F16, NULL, 1),
                 "must not be NULL");
    if (device_number == CPU)
        ASSERT_FAILS(KERN_UNSUPPORTED, kern_context_set_stream(device, NULL), "stream");
    else
        ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_alloc(device, INT64_C(1) << 50, &memory), "alloc");
    check_min_max(KERN_F32, (shape){1, 1, 100});
}
END_TEST

SUITE(memory, RUN_ONCE)
{
    tcase_add_test(tests, copies_in_every_direction);
    tcase_add_test(tests, the_host_and_the_device_share_host_memory);
    tcase_add_test(tests, refuses_bad_arguments_at_once);
}
