/* Random calls of every sparse operator against the references. Loops run over the operators. */
#include "calls.h"

START_TEST(takes_every_form_and_type)
{
    const bool has_two_layouts = _i == CONCAT || _i == PERMUTE || _i == SELECT || _i == BUCKETIZE;
    for (int variant = 0; variant < LAYOUTS * (has_two_layouts ? LAYOUTS : 3) * EFFORT; variant++) {
        align_device_copies(random_in(0, 2) ? ANY_ALIGNMENT : 16);
        check_random_call(_i, small_sparse_plan(variant));
        release_device_copies();
    }
}
END_TEST

START_TEST(takes_every_shape)
{
    static const int64_t shapes[][4] = {
        {3, 1100, 2, 1}, /* more segments than the emulator's grid has threads */
        {2, 2, 4000, 1}, {2, 3, 4, 300}, {300, 1, 4, 2}, {3, 40, 12, 16}, {2, 0, 5, 3}, {2, 5, 0, 3}};
    for (int i = 0; i < COUNT(shapes) * (EMULATED ? 1 : 2); i++) {
        const int64_t *s = shapes[i % COUNT(shapes)];
        align_device_copies(i % 2 ? ANY_ALIGNMENT : 16);
        check_random_call(_i, (sparse_plan){s[0], s[1], s[2], s[3], .variant = (int)random_in(0, 1000)});
        release_device_copies();
    }
}
END_TEST

SUITE(sparse, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, takes_every_form_and_type, 0, OPERATORS);
    tcase_add_loop_test(tests, takes_every_shape, 0, OPERATORS);
}
