/* The paths that only some calls take must do what the general paths do. */
#include <stdio.h>

#include "batches.h"

/* ---- Short lookups ---- */

enum { ROWS = 9, DIM = 20, BAGS = 4, INDICES = 10, MEMORY_WORDS = 1024 };

/* A call on one table. All its arrays lie in `memory`, so that a changed pointer or length may overlap. */
typedef struct short_call {
    kern_table table;
    kern_bags bags;
    kern_rows out;
} short_call;

enum { TABLE_AT = 100, INDICES_AT = 400, OFFSETS_AT = 500, OUT_AT = 600 };

static short_call good_call(int32_t *memory)
{
    static const int32_t offsets[BAGS + 1] = {0, 3, 3, 4, INDICES};
    memset(memory, 0, MEMORY_WORDS * sizeof *memory);
    for (int i = 0; i < ROWS * DIM; i++)
        memcpy(memory + TABLE_AT + i, &(float){(float)i}, sizeof(float));
    for (int i = 0; i < INDICES; i++)
        memory[INDICES_AT + i] = i * 4 % ROWS;
    memcpy(memory + OFFSETS_AT, offsets, sizeof offsets);
    return (short_call){
        .table = {.size = sizeof(kern_table),
                  .rows = {.format = KERN_ROW_F32, .data = memory + TABLE_AT, .count = ROWS, .dim = DIM}},
        .bags = {.size = sizeof(kern_bags),
                 .batch = BAGS,
                 .indices = memory + INDICES_AT,
                 .index_count = INDICES,
                 .offsets = memory + OFFSETS_AT,
                 .index_type = KERN_I32},
        .out = {.format = KERN_ROW_F32, .data = memory + OUT_AT, .count = BAGS, .dim = DIM}};
}

/* A change that may leave the call good. `draw` is any number. */
static void change(short_call *c, int32_t *memory, int which, int draw)
{
    const int near = draw % 5 - 2;
    switch (which) {
    case 0: c->table.rows.format = (kern_row_format)(draw % (FORMATS + 2)); break;
    case 1: c->table.rows.count = draw % 2 ? ROWS + near : near; break;
    case 2: c->table.rows.count = INT64_MAX; break;
    case 3: c->table.rows.dim = c->out.dim = draw % 2 ? DIM + near : near; break;
    case 4: c->table.rows.stride_bytes = 4 * (DIM + near); break;
    case 5: c->table.rows.data = NULL; break;
    case 6: c->table.reserved = 1; break;
    case 7: c->table.remap_count = -1; break;
    case 8: c->bags.batch = c->out.count = draw % (BAGS + 3) - 1; break;
    case 9: c->bags.index_count = draw % 2 ? INDICES + near : near; break;
    case 10: c->bags.indices = NULL; break;
    case 11: c->bags.offsets = NULL; break;
    case 12: c->bags.index_type = (kern_dtype)(draw % (KERN_I64 + 2)); break;
    case 13: c->bags.offset_type = (kern_dtype)(draw % (KERN_I64 + 2)); break;
    case 14: c->bags.pooling = (kern_pooling)(draw % 4); break;
    case 15: c->bags.coverage = (kern_coverage)(draw % 3); break;
    case 16: c->bags.bad_indices = (kern_bad_indices)(draw % 3); break;
    case 17: c->bags.ticket = 1; break;
    case 18: c->bags.reserved = 1; break;
    case 19: c->out.format = (kern_row_format)(draw % 5); break;
    case 20: c->out.count += near; break;
    case 21: c->out.dim += near; break;
    case 22: c->out.stride_bytes = 4 * (DIM + near); break;
    case 23: c->out.data = NULL; break;
    case 24:
        c->out.data = memory + (int[]){TABLE_AT, INDICES_AT, OFFSETS_AT}[draw % 3] - BAGS * DIM + near;
        break;
    case 25:
        c->out.data = memory +
                      (int[]){TABLE_AT + ROWS * DIM, INDICES_AT + INDICES, OFFSETS_AT + BAGS + 1}[draw % 3] +
                      near;
        break;
    case 26: memory[INDICES_AT + draw % INDICES] = draw % 7 < 3 ? ROWS + near : near; break;
    default: memory[OFFSETS_AT + draw % (BAGS + 1)] = draw % 13 - 1;
    }
}
enum { CHANGES = 28 };

/* Naming the feature's table takes a call off the short path, and changes nothing else. */
START_TEST(a_short_lookup_makes_every_check)
{
    int32_t *memory[] = {GUARDED(int32_t, MEMORY_WORDS), GUARDED(int32_t, MEMORY_WORDS)};
    int passed = 0, refused = 0;
    for (int round = 0; round < 8000; round++) {
        const int changes[] = {round % CHANGES, (int)random_in(0, CHANGES - 1)},
                  draws[] = {(int)random_in(0, 9999), (int)random_in(0, 9999)};
        kern_status status[2];
        char message[2][300];
        for (int is_planned = 0; is_planned < 2; is_planned++) {
            short_call c = good_call(memory[is_planned]);
            for (int i = 0; i <= round / CHANGES % 2; i++)
                change(&c, memory[is_planned], changes[i], draws[i]);
            c.bags.feature_tables = is_planned ? (const int32_t[]){0} : NULL;
            status[is_planned] = kern_embedding_forward(NULL, &c.table, 1, &c.bags, &c.out);
            snprintf(message[is_planned], sizeof *message, "%s", status[is_planned] ? kern_last_error() : "");
        }
        ck_assert_msg(status[0] == status[1] && strcmp(message[0], message[1]) == 0,
                      "round %d: '%s', not '%s'", round, message[0], message[1]);
        assert_same_array(KERN_I32, memory[0], memory[1], MEMORY_WORDS, "memory");
        *(status[0] == KERN_OK ? &passed : &refused) += 1;
    }
    ck_assert(passed > 500 && refused > 500);
}
END_TEST

/* ---- The direct loops, for lookups without weights or a remapping ---- */

static void check_lookups(kern_context *ctx, const ref_batch *b, kern_row_format out_format)
{
    const kern_rows expected = table_of(out_format, b->out_count, b->out_dim, expected_sums(b));
    const kern_rows out = new_table(out_format, b->out_count, b->out_dim);
    ASSERT_OK(kern_embedding_forward(ctx, b->tables, b->table_count, &b->bags, &out));
    assert_same_rows(&out, &expected, "out");
}

static ref_batch direct_batch(batch_plan plan, kern_dtype index_type)
{
    plan.plain = true;
    ref_batch b = random_batch(plan);
    while (b.bags.index_type != index_type)
        draw_bags(&b, plan);
    b.bags.sample_weights = NULL;
    ref_resolve(&b);
    return b;
}

/* The bags outnumber the lookups by which a loop prefetches. */
START_TEST(every_direct_loop_has_the_right_sums)
{
    for (int64_t dim = 8; dim <= 272; dim += dim < 144 ? 4 : 16) {
        for (int round = 0; round < 4; round++) {
            const batch_plan plan = {.tables = 1,
                                     .rows = 4,
                                     .dim = dim,
                                     .batch = 19,
                                     .shortest = round / 2,
                                     .longest = round / 2 ? 1 : 3,
                                     .format = (kern_row_format)_i};
            const ref_batch b = direct_batch(plan, round % 2 ? KERN_I32 : KERN_I64);
            check_lookups(NULL, &b, random_in(0, 2) ? KERN_ROW_F32 : KERN_ROW_F16);
        }
        release_guarded();
    }
}
END_TEST

/* These contexts take every table for cold. The plans have more rows than lookups or fewer, and features of
 * one window or of many. */
START_TEST(cold_rows_are_prefetched_within_the_indices)
{
    static const batch_plan plans[] = {
        {.tables = 3, .rows = 4000, .dim = 20, .batch = 260, .longest = 8},
        {.tables = 2, .rows = 4000, .dim = 68, .batch = 260, .longest = 10},
        {.tables = 2, .rows = 4000, .dim = 16, .batch = 1100, .shortest = 1, .longest = 1},
        {.tables = 1, .rows = 8000, .dim = 16, .batch = 2, .shortest = 1100, .longest = 1300},
        {.tables = 2, .features = 30, .rows = 200, .dim = 16, .batch = 40, .longest = 6}};
    for (int i = 0; i < COUNT(plans); i++) {
        batch_plan plan = plans[i];
        plan.format = (kern_row_format)_i;
        const ref_batch b = direct_batch(plan, (i + _i) % 2 ? KERN_I32 : KERN_I64);
        check_lookups(use_context_kind(ON_CALLER_STREAMING), &b, KERN_ROW_F32);
        check_lookups(use_context_kind(ON_HOST_POOL_STREAMING), &b, random_float_format());
        release_guarded();
    }
}
END_TEST

/* One bag takes the lookup of its neighbour, which leaves as many lookups as bags. Naming the feature's table
 * takes a call off the short path. */
START_TEST(an_empty_bag_is_not_taken_for_a_bag_of_one)
{
    for (int64_t batch = 2; batch <= 40; batch += batch < 18 ? 5 : 11) {
        for (int64_t moved = 1; moved < batch; moved++) {
            const batch_plan plan = {.tables = 1,
                                     .rows = 40,
                                     .dim = 16,
                                     .batch = batch,
                                     .shortest = 1,
                                     .longest = 1,
                                     .format = KERN_ROW_F32};
            ref_batch b = direct_batch(plan, _i % 2 ? KERN_I32 : KERN_I64);
            int32_t *narrow = GUARDED(int32_t, batch + 1);
            int64_t *wide = GUARDED(int64_t, batch + 1);
            for (int32_t bag = 0; bag <= batch; bag++)
                wide[bag] = narrow[bag] = bag + (bag != moved ? 0 : moved % 2 ? 1 : -1);
            b.bags.offset_type = b.bags.index_type;
            b.bags.offsets = _i % 2 ? (void *)narrow : wide;
            b.bags.feature_tables = _i / 2 ? (const int32_t[]){0} : NULL;
            ref_resolve(&b);
            check_lookups(NULL, &b, KERN_ROW_F32);
            release_guarded();
        }
    }
}
END_TEST

/* Each element is -0. A longer bag beside it, or a weight, takes a bag of one to another loop. */
START_TEST(a_bag_of_one_keeps_its_sign_of_zero_in_any_batch)
{
    enum { COLUMNS = 32, MOST_BAGS = 20 };
    struct {
        uint8_t codes[COLUMNS];
        float scale, bias;
    } row = {.scale = -1, .bias = -0.F};
    const kern_table table = {.size = sizeof table,
                              .rows = {.format = KERN_ROW_Q8, .data = &row, .count = 1, .dim = COLUMNS}};
    int32_t indices[MOST_BAGS + 1] = {0}, offsets[MOST_BAGS + 1];
    float ones[MOST_BAGS + 1], sums[3][MOST_BAGS * COLUMNS];
    for (int32_t i = 0; i <= MOST_BAGS; i++) {
        offsets[i] = i;
        ones[i] = 1;
    }
    for (int way = 0; way < 3; way++) {
        offsets[MOST_BAGS] = MOST_BAGS + (way > 0);
        const kern_bags bags = {.size = sizeof bags,
                                .batch = MOST_BAGS,
                                .indices = indices,
                                .index_count = offsets[MOST_BAGS],
                                .offsets = offsets,
                                .sample_weights = way == 2 ? ones : NULL,
                                .index_type = KERN_I32};
        const kern_rows out = {.format = KERN_ROW_F32, .data = sums[way], .count = MOST_BAGS, .dim = COLUMNS};
        ASSERT_OK(kern_embedding_forward(NULL, &table, 1, &bags, &out));
        assert_same_array(KERN_I32, sums[way], sums[0], COLUMNS, "the first bag");
    }
}
END_TEST

/* ---- Outputs that bypass the cache, which takes rows of whole lines ---- */

START_TEST(a_large_output_is_streamed)
{
    for (int64_t dim = 16; dim <= 400; dim += 16) {
        const ref_batch b = random_batch((batch_plan){.tables = 2,
                                                      .rows = 50,
                                                      .dim = dim,
                                                      .batch = 40,
                                                      .shortest = dim % 32 / 16,
                                                      .longest = dim % 32 ? 1 : 9,
                                                      .format = (kern_row_format)_i});
        const kern_rows out = {.format = KERN_ROW_F32,
                               .data = guarded_aligned(4 * b.out_count * b.out_dim, 64),
                               .count = b.out_count,
                               .dim = b.out_dim};
        kern_context *ctx = use_context_kind(dim % 48 ? ON_CALLER_STREAMING : ON_HOST_POOL_STREAMING);
        ASSERT_OK(kern_embedding_forward(ctx, b.tables, b.table_count, &b.bags, &out));
        assert_same_array(KERN_F32, out.data, expected_sums(&b), b.out_count * b.out_dim, "out");
        release_guarded();
    }
}
END_TEST

/* ---- The fused update ---- */

/* Sample weights of 1 take an update off the fused kernel, and change no bit. */
static void check_fused_update(ref_batch fused, kern_optimizer_kind kind)
{
    ref_batch general = copy_tables(&fused, kind);
    float *ones = GUARDED(float, fused.bags.index_count);
    for (int64_t i = 0; i < fused.bags.index_count; i++)
        ones[i] = 1;
    fused.bags.sample_weights = NULL;
    general.bags.sample_weights = ones;
    const kern_rows gradient = random_gradient(&fused);
    kern_optimizer optimizer = {.size = sizeof optimizer, .kind = kind};
    set_decay(&optimizer, (int)random_in(0, DECAYS - 1), 0.1);
    for (const ref_batch *b = &fused; b; b = b == &fused ? &general : NULL)
        ASSERT_OK(kern_embedding_update(use_context_kind((int)random_in(0, CONTEXT_KINDS - 1)), b->tables,
                                        b->table_count, &b->bags, &gradient, &optimizer, 0.1, NULL));
    assert_same_tables(&fused, &general, kind);
    release_guarded();
}

/* The hot row's run is long. */
START_TEST(the_fused_update_has_the_general_bits)
{
    const kern_optimizer_kind kind = _i ? KERN_OPTIMIZER_ROWWISE_ADAGRAD : KERN_OPTIMIZER_SGD;
    for (int64_t dim = 16; dim <= 272; dim += 16) {
        ref_batch fused = random_batch((batch_plan){.tables = 2,
                                                    .rows = dim % 32 ? 4 : 400,
                                                    .dim = dim,
                                                    .batch = dim <= 64 ? 600 : 30,
                                                    .longest = 12,
                                                    .format = KERN_ROW_F32,
                                                    .pooling = random_pooling(),
                                                    .kind = kind,
                                                    .hot = dim % 48 == 0,
                                                    .trainable = true});
        check_fused_update(fused, kind);
    }
}
END_TEST

/* Sorted, the lookups are some short runs, then a run that is just long or just short, and then some more. */
START_TEST(the_fused_update_finds_a_long_run_anywhere)
{
    static const int64_t starts[] = {0, 1, 255, 256, 257, 1535, 1536, 2047, 2048};
    for (int i = 0; i < 3 * COUNT(starts); i++) {
        const int64_t start = starts[i / 3], length = 512 + i % 3, count = start + length + i % 2 * 300;
        const batch_plan plan = {.tables = 1,
                                 .rows = 80,
                                 .dim = 16,
                                 .batch = count,
                                 .shortest = 1,
                                 .longest = 1,
                                 .format = KERN_ROW_F32,
                                 .kind = KERN_OPTIMIZER_ROWWISE_ADAGRAD,
                                 .trainable = true};
        ref_batch b = direct_batch(plan, KERN_I64);
        int64_t *indices = GUARDED(int64_t, b.bags.index_count);
        for (int64_t at = 0; at < b.bags.index_count; at++)
            indices[at] = at < start ? at % 20 : at < start + length ? 20 : 21 + at % 10;
        b.bags.indices = indices;
        check_fused_update(b, plan.kind);
    }
}
END_TEST

SUITE(embedding_fast_paths, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, a_short_lookup_makes_every_check);
    tcase_add_loop_test(tests, every_direct_loop_has_the_right_sums, KERN_ROW_F32, KERN_ROW_TBE_Q4 + 1);
    tcase_add_loop_test(tests, cold_rows_are_prefetched_within_the_indices, 1, FORMATS + 1);
    tcase_add_loop_test(tests, an_empty_bag_is_not_taken_for_a_bag_of_one, 0, 4);
    tcase_add_test(tests, a_bag_of_one_keeps_its_sign_of_zero_in_any_batch);
    tcase_add_loop_test(tests, a_large_output_is_streamed, 1, FORMATS + 1);
    tcase_add_loop_test(tests, the_fused_update_has_the_general_bits, 0, 2);
    tcase_add_test(tests, the_fused_update_finds_a_long_run_anywhere);
}
