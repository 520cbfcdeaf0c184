/* Examples and faults of the selections and the index operators. test_sparse.c has their random calls. */
#include "calls.h"

#define MATRIX(rows, ...)                                                                                    \
    ((kern_rows){KERN_ROW_F32, F32(__VA_ARGS__), rows, COUNT(F32(__VA_ARGS__)) / (rows), 0})

START_TEST(computes_the_index_examples)
{
    EXAMPLE("inverting", INVERT, KERN_I32, .n = 4, .permutation = I32(2, 0, 3, 1), .out = I32(1, 3, 0, 2));
    EXAMPLE("places", RANGES, .jagged = JAGGED(1, KERN_BOUNDS_STARTS, I64(1, 3, 3), I64(0, 0, 1, 0, 1, 2)));
    EXAMPLE("ranges", RANGES, .jagged = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(2, 0, 3), I32(7, 8, -1, 0, 1)),
            .n = 2, .firsts = I32(-1, 7), .picks = I32(1, 1, 0));
    EXAMPLE("summing", SUM,
            .jagged = JAGGED(1, KERN_BOUNDS_OFFSETS, I32(0, 2, 2, 5), I64(1, 2, 3, 4, -5, 99)),
            .out = I64(3, 0, 2));
}
END_TEST

START_TEST(selects_the_examples)
{
    int32_t lengths[] = {1, 2, 2, 0}, indices[] = {1, 1, 0};
    EXAMPLE("segments", SELECT, .src = JAGGED(2, KERN_BOUNDS_LENGTHS, lengths, F32(1, 2, 3, 4, 5)),
            .permutation_type = KERN_I32, .permutation = indices,
            .dst = JAGGED(2, KERN_BOUNDS_LENGTHS, I32(2, 2, 1, 0, 0, 2), F32(2, 3, 2, 3, 1, 4, 5)));
    EXAMPLE("their gradient", SELECT_BACKWARD,
            .jagged = JAGGED(2, KERN_BOUNDS_LENGTHS, lengths, F32(5, 4, 6, 6, 7)),
            .permutation_type = KERN_I32, .permutation = indices, .n = 3,
            .gradient = F32(1, 2, 3, 4, 5, 6, 7), .dense_count = 7);
    EXAMPLE("rows", ROWS_SELECT, .permutation_type = KERN_I32, .src_count = 1,
            .selections = {{MATRIX(2, 1, 2, 3, 4), indices, MATRIX(3, 3, 4, 3, 4, 1, 2)}});
    EXAMPLE("their gradient", ROWS_SELECT_BACKWARD, .permutation_type = KERN_I32, .src_count = 1,
            .selections = {{MATRIX(3, 5, 6, 4, 6, 0, 0), indices, MATRIX(3, 1, 2, 3, 4, 5, 6)}});
}
END_TEST

START_TEST(regroups_the_example)
{
    kern_column_move moves[] = {{.src = 1, .dst = 0, .width = 1},
                                {.src = 0, .dst = 0, .src_column = 1, .dst_column = 1, .width = 2},
                                {.src = 0, .dst = 1, .src_column = 1, .width = 2}};
    EXAMPLE("regrouping", REGROUP, .srcs_rows = {MATRIX(1, 1, 2, 3), MATRIX(1, 4)}, .src_count = 2,
            .moves = moves, .blocks = 3, .dsts_rows = {MATRIX(1, 4, 2, 3), MATRIX(1, 2, 3)}, .dst_count = 2);
    for (kern_column_move *m = moves; m < moves + COUNT(moves); m++)
        *m = (kern_column_move){m->dst, m->src, m->dst_column, m->src_column, m->width};
    EXAMPLE("its gradient", REGROUP, .srcs_rows = {MATRIX(1, 1, 2, 3), MATRIX(1, 10, 20)}, .src_count = 2,
            .moves = moves, .blocks = 3, .dsts_rows = {MATRIX(1, 0, 12, 23), MATRIX(1, 1)}, .dst_count = 2);
}
END_TEST

/* The selections fill all the columns of one matrix, or all but its last. */
START_TEST(selects_rows_side_by_side)
{
    enum { TABLES = 3, ROWS = 40, SELECTED = 300 };
    const int64_t dims[TABLES] = {5, 32, 17}, width = 54 + _i;
    const kern_rows all = {KERN_ROW_F16, guarded(2 * SELECTED * width), SELECTED, width, 0};
    char *const all_on_device = ON_DEVICE(device, OUTPUT, KERN_U8, all.data, 2 * SELECTED * width);
    kern_selection placed[TABLES];
    for (int64_t k = 0, column = 0; k < TABLES; column += dims[k++]) {
        int64_t *indices = GUARDED(int64_t, SELECTED);
        for (int64_t i = 0; i < SELECTED; i++)
            indices[i] = random_in(0, ROWS - 1);
        const kern_selection s = {
            uniform_table(KERN_ROW_F16, ROWS, dims[k]),
            indices,
            {KERN_ROW_F16, (char *)all.data + 2 * column, SELECTED, dims[k], 2 * width}};
        ref_rows_select(&s, KERN_I64);
        placed[k] = s;
        placed[k].table = ROWS_ON_DEVICE(device, INPUT, s.table);
        placed[k].indices = ON_DEVICE(device, INPUT, KERN_I64, indices, SELECTED);
        placed[k].selected.data = all_on_device + 2 * column;
    }
    ASSERT_OK(kern_rows_select(device, placed, TABLES, KERN_I64));
    check_device_copies("rows side by side");
    placed[2].selected.data = all_on_device + 2 * (dims[0] + dims[1] - 1);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_rows_select(device, placed, TABLES, KERN_I64), "overlaps");
}
END_TEST

static const sparse_operator choosers[] = {SELECT, SELECT_BACKWARD, RANGES,
                                           INVERT, ROWS_SELECT,     ROWS_SELECT_BACKWARD};

START_TEST(names_the_first_bad_index)
{
    static const int64_t bad[] = {-1, 300, INT32_MIN, INT32_MAX};
    const sparse_operator op = choosers[_i];
    const bool has_rows = op == ROWS_SELECT || op == ROWS_SELECT_BACKWARD;
    for (int i = 0; i < COUNT(bad); i++) {
        const sparse_plan plan = {has_rows ? 3 : 1, 300, 3, 1, .variant = i, .plain = true};
        const sparse_call c = random_call(op, plan);
        const kern_dtype type = op == RANGES ? c.jagged.type : op == INVERT ? c.type : c.permutation_type;
        void *indices = has_rows ? (void *)c.selections[1].indices : op == RANGES ? c.picks : c.permutation;
        const int64_t position = i == 0 ? 0 : random_in(1, 290);
        ref_store_integer(type, indices, position, bad[i]);
        ref_store_integer(type, indices, position + 5, -2);
        const char *name = has_rows       ? "selections[1].indices"
                           : op == RANGES ? "picks"
                           : op == INVERT ? "permutation"
                                          : "indices";
        check_fault(&c, "%s[%" PRId64 "] is %" PRId64 ", outside [0, 300)", name, position, bad[i]);
        release_device_copies();
    }
    check_random_call(op, small_sparse_plan(0)); /* the context has recovered */
}
END_TEST

START_TEST(names_the_first_repeat_of_a_permutation)
{
    check_fault(&(sparse_call){INVERT, KERN_I64, .n = 6, .permutation = I64(4, 1, 0, 1, 4, 9),
                               .out = new_array(KERN_I64, 6)},
                "permutation[3] is 1 again");
}
END_TEST

START_TEST(names_the_first_segment_that_overflows)
{
    int32_t lengths[] = {2, 2, 2};
    check_fault(&(sparse_call){SUM, .out = new_array(KERN_I32, 3),
                               .jagged = JAGGED(1, KERN_BOUNDS_LENGTHS, lengths,
                                                I32(INT32_MAX, 0, INT32_MIN, -1, INT32_MAX, 1))},
                "segment 1 does not fit");
    check_fault(&(sparse_call){RANGES, .n = 3, .firsts = I32(INT32_MAX - 1, INT32_MAX, INT32_MAX),
                               .jagged = JAGGED(1, KERN_BOUNDS_LENGTHS, lengths, I32(0, 0, 0, 0, 0, 0))},
                "segment 1 does not fit");
}
END_TEST

START_TEST(says_how_long_the_gradient_must_be)
{
    sparse_call c = random_call(SELECT_BACKWARD, (sparse_plan){2, 9, 3, 2, .plain = true});
    c.dense_count--;
    check_fault(&c, "but %" PRId64 " values are selected", c.dense_count + 1);
}
END_TEST

SUITE(selections, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, computes_the_index_examples);
    tcase_add_test(tests, selects_the_examples);
    tcase_add_test(tests, regroups_the_example);
    tcase_add_loop_test(tests, selects_rows_side_by_side, 0, 2);
    tcase_add_loop_test(tests, names_the_first_bad_index, 0, COUNT(choosers));
    tcase_add_test(tests, names_the_first_repeat_of_a_permutation);
    tcase_add_test(tests, names_the_first_segment_that_overflows);
    tcase_add_test(tests, says_how_long_the_gradient_must_be);
}
