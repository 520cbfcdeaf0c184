/* Joining and permuting the columns of pooled outputs. */
#include "calls.h"

#define ROW(...) ((kern_rows){KERN_ROW_F32, F32(__VA_ARGS__), 1, COUNT(F32(__VA_ARGS__)), 0})

START_TEST(moves_the_examples)
{
    EXAMPLE("joining", COLUMNS_CONCAT, .srcs_rows = {ROW(1, 2), ROW(3)}, .src_count = 2,
            .dst_rows = ROW(1, 2, 3));
    const kern_rows original = ROW(1, 2, 3, 4, 5, 6), permuted = ROW(4, 5, 6, 1, 2, 3);
    int64_t widths[] = {1, 2, 3}, order[] = {2, 0, 1};
    EXAMPLE("permuting", COLUMNS_PERMUTE, .src_rows = original, .widths = widths, .block_order = order,
            .blocks = 3, .dst_rows = permuted);
    EXAMPLE("unpermuting", COLUMNS_PERMUTE, .src_rows = permuted, .widths = widths, .block_order = order,
            .blocks = 3, .direction = KERN_PERMUTE_INVERSE, .dst_rows = original);
}
END_TEST

START_TEST(each_direction_undoes_the_other)
{
    for (int variant = 0; variant < 6; variant++) {
        const sparse_call there =
            check_random_call(COLUMNS_PERMUTE, (sparse_plan){9, 5, 6, 3, .variant = variant, .plain = true});
        EXAMPLE("the way back", COLUMNS_PERMUTE, .src_rows = there.dst_rows, .widths = there.widths,
                .block_order = there.block_order, .blocks = there.blocks, .dst_rows = there.src_rows,
                .direction =
                    there.direction == KERN_PERMUTE_FORWARD ? KERN_PERMUTE_INVERSE : KERN_PERMUTE_FORWARD);
    }
}
END_TEST

START_TEST(moves_wide_blocks)
{
    for (int variant = 0; variant < 12; variant++) {
        align_device_copies(variant / 6 ? ANY_ALIGNMENT : 16);
        check_random_call(_i ? COLUMNS_CONCAT : COLUMNS_PERMUTE,
                          (sparse_plan){4, 7, 300, 300, .variant = variant});
        release_device_copies();
    }
}
END_TEST

/* The next GPU, or the host if there is none. */
static kern_context *open_neighbour(void)
{
    kern_context *neighbour = NULL;
    if (device_number != CPU && create_gpu_context(device_number + 1, NULL, &neighbour) != KERN_OK)
        ck_assert_msg(!EMULATED, "%s", kern_last_error());
    return neighbour;
}

START_TEST(joins_sources_from_anywhere)
{
    enum { PAGEABLE, ON_DEVICE, PINNED, ON_NEIGHBOUR, PLACES, SOURCES = 2 * PLACES };
    kern_context *neighbour = open_neighbour(), *const owners[PLACES] = {NULL, device, device, neighbour};
    sparse_call c =
        random_call(COLUMNS_CONCAT, (sparse_plan){SOURCES, _i == 0 ? 1 : 11, 8, 3, .variant = _i});
    expect_outputs(&c);
    sparse_call placed = call_on_device(device, &c);
    call_array arrays[MOST_ARRAYS];
    list_arrays(&c, arrays);
    for (int i = 0; i < SOURCES; i++) {
        kern_context *owner = owners[i % PLACES];
        ASSERT_OK((i % PLACES == PINNED ? kern_alloc_host : kern_alloc)(owner, arrays[i].count,
                                                                        &placed.srcs_rows[i].data));
        ASSERT_OK(kern_copy(owner, arrays[i].data, placed.srcs_rows[i].data, arrays[i].count));
        ASSERT_OK(kern_synchronize(owner));
    }
    ASSERT_OK(run_call(device, &placed));
    for (int i = PAGEABLE; i < SOURCES; i += PLACES) /* it may be reused at once */
        memset(placed.srcs_rows[i].data, 0, (size_t)arrays[i].count);
    check_device_copies("sources from anywhere");
    for (int i = 0; i < SOURCES; i++)
        kern_free(owners[i % PLACES], placed.srcs_rows[i].data);
    kern_context_destroy(neighbour);
}
END_TEST

SUITE(columns, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, moves_the_examples);
    tcase_add_test(tests, each_direction_undoes_the_other);
    tcase_add_loop_test(tests, moves_wide_blocks, 0, 2);
    tcase_add_loop_test(tests, joins_sources_from_anywhere, 0, COUNT(float_types));
}
