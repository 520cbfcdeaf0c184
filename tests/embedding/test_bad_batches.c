/* Bad indices and offsets: every call names the first, on any threads, and changes no table. */
#include <stdio.h>

#include "batches.h"

static void assert_refused(int call, const ref_batch *b, const char *words)
{
    const ref_batch before = copy_tables(b, ANY_CALL_KIND);
    char first[300];
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++) {
        ASSERT_FAILS(KERN_OUT_OF_RANGE, any_call(use_context_kind(context_kind), call, b), words);
        if (context_kind == ON_CALLER)
            snprintf(first, sizeof first, "%s", kern_last_error());
        ck_assert_str_eq(kern_last_error(), first);
        assert_same_tables(b, &before, ANY_CALL_KIND);
    }
}

/* Two tables of 3 rows, the second right after the first. */
static ref_batch on_adjacent_tables(kern_bags bags)
{
    float *weights = GUARDED(float, 24);
    kern_table *tables = GUARDED(kern_table, 2);
    for (int i = 0; i < 24; i++)
        weights[i] = (float)i;
    for (int t = 0; t < 2; t++) {
        tables[t] = (kern_table){.size = sizeof *tables, .rows = {KERN_ROW_F32, weights + 12 * t, 3, 4, 0}};
        add_state(&tables[t], ANY_CALL_KIND);
    }
    const bool pooled = bags.pooling != KERN_POOL_NONE;
    return (ref_batch){.tables = tables,
                       .table_count = bags.features,
                       .bags = bags,
                       .out_count = pooled ? bags.batch : bags.index_count,
                       .out_dim = pooled ? 4 * bags.features : 4,
                       .widest = 4};
}

static void assert_bags_refused(int call, kern_bags bags, const char *words)
{
    for (bags.pooling = 0; bags.pooling <= KERN_POOL_NONE; bags.pooling++) {
        const ref_batch b = on_adjacent_tables(bags);
        assert_refused(call, &b, words);
    }
    release_guarded();
}

START_TEST(names_a_bad_offset)
{
    assert_bags_refused(_i, bags_of(1, I64S(0, 0, 1, 2, 0), I64S(0, 3, 2, 5)),
                        "feature 0, bag 1: offsets[2] is 2, outside [3, 5]");
    assert_bags_refused(_i, bags_of(1, NULL, 0, I64S(0, 2, 0)),
                        "feature 0, bag 0: offsets[1] is 2, outside [0, 0]");
    assert_bags_refused(_i, bags_of(1, I64S(0, 1), I64S(-1, 2)), "offsets[0] is -1");
    assert_bags_refused(_i, bags_of(1, I64S(0, 1), I64S(3, 3)), "offsets[0] is 3");
    assert_bags_refused(_i, bags_of(2, I64S(0, 1), I64S(0, 1, 3)), "offsets[2] is 3, outside [1, 2]");
}
END_TEST

START_TEST(names_a_bad_index)
{
    assert_bags_refused(_i, bags_of(2, I64S(0, 3, 1), I64S(0, 2, 3)),
                        "feature 0, position 1: index 3 is outside table 0, which has 3 rows");
    assert_bags_refused(_i, bags_of(2, I64S(0, -2, 1), I64S(0, 2, 3)), "feature 0, position 1: index -2 ");
    assert_bags_refused(_i, bags_of(2, I64S(0, INT64_C(1) << 32, 1), I64S(0, 2, 3)),
                        "feature 0, position 1: index 4294967296 ");
    assert_bags_refused(_i, bags_of(2, I64S(1, 1, 99), I64S(0, 1, 3)),
                        "feature 1, position 2: index 99 is outside table 1, which has 3 rows");

    ref_batch b = on_adjacent_tables(bags_of(1, I64S(-1, 0), I64S(0, 2)));
    b.tables->rows.count = 0;
    assert_refused(_i, &b, "feature 0, position 1: index 0 is outside table 0, which has 0 rows");
}
END_TEST

START_TEST(names_a_bad_remapping)
{
    int64_t indices[] = {0, 2, 1};
    const ref_batch b = on_adjacent_tables(bags_of(1, indices, 3, I64S(0, 3)));
    b.tables->remap = (int32_t[]){2, 7, -1};
    b.tables->remap_count = 3;
    b.tables->remap_type = KERN_I32;
    assert_refused(_i, &b,
                   "feature 0, position 2: index 1 is remapped to 7, outside table 0, which has 3 rows");
    indices[2] = 9;
    assert_refused(_i, &b,
                   "feature 0, position 2: index 9 is outside the remapping of table 0, which has 3 entries");
}
END_TEST

/* Odd rounds are large enough for threads. */
static ref_batch plain_batch(int round)
{
    return random_batch((batch_plan){.tables = 2,
                                     .features = 3,
                                     .rows = 20,
                                     .format = KERN_ROW_F32,
                                     .dim = 24,
                                     .batch = round % 2 ? 600 : 6,
                                     .shortest = 1,
                                     .longest = 12,
                                     .pooling = (kern_pooling)(round % POOLINGS),
                                     .plain = true,
                                     .trainable = true,
                                     .kind = ANY_CALL_KIND});
}

START_TEST(names_the_first_of_several_bad_indices)
{
    for (int round = 0; round < 12; round++) {
        ref_batch b = plain_batch(round);
        const kern_dtype type = b.bags.index_type;
        const int64_t last = b.bags.index_count - 1, first = round < 2 ? last : random_in(0, last);
        void *indices = writable_copy(type, b.bags.indices, last + 1);
        for (int64_t p = first; p <= last; p += random_in(1, last / 4))
            ref_store_integer(type, indices, p,
                              random_bad_index(type, b.tables[b.lookups[p].table].rows.count));
        make_read_only(indices);
        b.bags.indices = indices;

        char words[100];
        snprintf(words, sizeof words, "feature %" PRId64 ", position %" PRId64 ": index %" PRId64 " ",
                 b.lookups[first].feature, first, ref_load_integer(type, indices, first));
        assert_refused(_i, &b, words);
        release_guarded();
    }
}
END_TEST

START_TEST(names_the_first_of_several_bad_offsets_even_when_skipping)
{
    for (int round = 0; round < 12; round++) {
        ref_batch b = plain_batch(round);
        const kern_dtype type = b.bags.offset_type ? b.bags.offset_type : b.bags.index_type;
        const int64_t last = ref_bag_count(&b), first = round < 2 ? last : random_in(1, last);
        void *offsets = writable_copy(type, b.bags.offsets, last + 1);
        for (int64_t n = first; n <= last; n += random_in(1, last / 4)) {
            const int64_t too_low = ref_load_integer(type, b.bags.offsets, n - 1) - 1;
            ref_store_integer(type, offsets, n,
                              random_in(0, 1) ? too_low : random_bad_index(type, b.bags.index_count + 1));
        }
        make_read_only(offsets);
        b.bags.offsets = offsets;
        b.bags.bad_indices = (kern_bad_indices)random_in(0, 1);

        char words[100];
        snprintf(words, sizeof words, "offsets[%" PRId64 "] is %" PRId64 ",", first,
                 ref_load_integer(type, offsets, first));
        assert_refused(_i, &b, words);
        release_guarded();
    }
}
END_TEST

SUITE(bad_batches, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, names_a_bad_offset, 0, CALLS);
    tcase_add_loop_test(tests, names_a_bad_index, 0, CALLS);
    tcase_add_loop_test(tests, names_a_bad_remapping, 0, CALLS);
    tcase_add_loop_test(tests, names_the_first_of_several_bad_indices, 0, CALLS);
    tcase_add_loop_test(tests, names_the_first_of_several_bad_offsets_even_when_skipping, 0, CALLS);
}
