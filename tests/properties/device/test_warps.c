/* Shapes whose work ends just before, at or after the edge of a warp, for warps of 32 and of 64 lanes. A
 * kernel that takes a warp for 32 lanes loses the work of the upper half in these. */
#include "tests/sparse/device/calls.h"

/* A thread takes 64 bytes of a channel, so the teams have 16 to 256 lanes. */
START_TEST(min_max_merges_teams_of_every_size)
{
    for (int64_t lanes = 16; lanes <= 256; lanes *= 2) {
        check_min_max(KERN_F32, (shape){1, 9, 16 * lanes});
        check_min_max(KERN_F16, (shape){1, 9, 32 * (lanes - 1)});
    }
}
END_TEST

/* Half of the lookups name one row, so lanes in both halves of a warp have the same digit to sort. */
START_TEST(the_backward_sorts_lookups_that_end_near_a_warps_edge)
{
    static const int64_t counts[] = {31, 33, 63, 64, 65, 97, 127, 129, 513, 577};
    for (int i = 0; i < COUNT(counts); i++)
        check_backward((batch_plan){.tables = 1,
                                    .rows = 700,
                                    .dim = 4,
                                    .batch = counts[i],
                                    .shortest = 1,
                                    .longest = 1,
                                    .hot = true,
                                    .plain = true});
}
END_TEST

/* A warp of 64 lanes updates eight rows at once. Here they come from different tables, so the widest is often
 * in the upper half, and the last warp has 1 to 8 of them. */
START_TEST(one_warp_updates_rows_of_different_widths)
{
    align_device_copies(_i ? 16 : ANY_ALIGNMENT);
    for (int64_t tables = 5; tables <= 12; tables++)
        check_training((batch_plan){.tables = tables,
                                    .rows = 2,
                                    .format = KERN_ROW_F32,
                                    .batch = 1,
                                    .shortest = 1,
                                    .longest = 1,
                                    .plain = true},
                       random_optimizer(KERN_OPTIMIZER_ROWWISE_ADAGRAD), 1);
}
END_TEST

/* A warp of 64 lanes copies a span of 8 KiB. Segments of up to 24 KiB hold whole spans, and end in any lane.
 */
START_TEST(jagged_copies_fill_and_break_whole_spans)
{
    for (int64_t alignment = 4; alignment <= 16; alignment *= 2) {
        align_device_copies(alignment);
        check_random_call(
            PERMUTE, (sparse_plan){
                         .features = 8, .batch = 1, .longest = 3000, .dim = 2, .variant = _i, .plain = true});
        release_device_copies();
    }
}
END_TEST

SUITE(warps, RUN_ONCE)
{
    tcase_add_test(tests, min_max_merges_teams_of_every_size);
    tcase_add_test(tests, the_backward_sorts_lookups_that_end_near_a_warps_edge);
    tcase_add_loop_test(tests, one_warp_updates_rows_of_different_widths, 0, 2);
    tcase_add_loop_test(tests, jagged_copies_fill_and_break_whole_spans, 0, 2);
}
