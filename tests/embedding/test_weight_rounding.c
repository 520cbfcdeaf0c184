/* Stochastic rounding of f16 and bf16 weights. Loops run over those two types. */
#include "batches.h"

enum { SIDE = 200, N = SIDE * SIDE };

static float exact[N];

static kern_optimizer stochastic(uint64_t seed, int64_t step)
{
    return (kern_optimizer){.size = sizeof(kern_optimizer), .step = step, .seed = seed};
}

/* Trains every row of a table, and returns its values. */
static const float *update_all(kern_context *ctx, kern_rows rows, float *gradient, kern_optimizer o)
{
    int64_t indices[SIDE];
    for (int i = 0; i < SIDE; i++)
        indices[i] = i;
    const kern_table table = {.size = sizeof table, .rows = rows};
    const kern_bags bags = bags_of(1, indices, SIDE, NULL, SIDE + 1);
    ASSERT_OK(kern_embedding_update(ctx, &table, 1, &bags,
                                    &(kern_rows){KERN_ROW_F32, gradient, SIDE, SIDE, 0}, &o, 1, NULL));
    return values_of(&table.rows);
}

static const float zeros[N];

/* Takes a table of zeros to `exact`. */
static const float *round_all(kern_context *ctx, kern_dtype type, kern_optimizer o)
{
    static float gradient[N];
    for (int i = 0; i < N; i++)
        gradient[i] = -exact[i];
    return update_all(ctx, table_of((kern_row_format)type, SIDE, SIDE, zeros), gradient, o);
}

static double value_of(kern_dtype type, int64_t bits)
{
    return ref_load(type, &(uint16_t){(uint16_t)bits}, 0);
}

/* The value that lies `part` of the way from one bit pattern to the next. */
static float between(kern_dtype type, int64_t bits, double part)
{
    return (float)(value_of(type, bits) + part * (value_of(type, bits + 1) - value_of(type, bits)));
}

static int64_t largest_bits(kern_dtype type) { return type == KERN_F16 ? 0x7bff : 0x7f7f; }

/* `count` of `n` must be within five standard deviations of `share`. */
static void assert_share(int64_t count, int64_t n, double share, const char *what)
{
    const double expected = (double)n * share;
    ck_assert_msg(fabs((double)count - expected) <= 5 * sqrt(expected * (1 - share)),
                  "%s: %" PRId64 " of %" PRId64 ", where %g were due", what, count, n, expected);
}

START_TEST(gives_a_neighbour_and_keeps_exact_values)
{
    const kern_dtype type = (kern_dtype)_i;
    const int64_t reachable =
        type == KERN_F16 ? largest_bits(type) : 0x7a00; /* a larger gradient is refused */
    static int64_t bits[N];
    for (int i = 0; i < N; i++) {
        const double parts[] = {0, 0x1p-13, 1 - 0x1p-13, random_real(0, 1)};
        bits[i] = i % reachable + 0x8000 * random_in(0, 1);
        exact[i] = between(type, bits[i], RANDOM_OF(parts));
    }
    const float *rounded = round_all(NULL, type, stochastic(1, 1));
    for (int i = 0; i < N; i++) {
        const double inner = value_of(type, bits[i]), outer = value_of(type, bits[i] + 1);
        if (rounded[i] != inner && (rounded[i] != outer || exact[i] == inner))
            ck_abort_msg("%a became %a", exact[i], rounded[i]);
    }
}
END_TEST

START_TEST(keeps_what_is_not_finite)
{
    const kern_dtype type = (kern_dtype)_i;
    const uint16_t all_ones = UINT16_MAX; /* a NaN that would wrap around if much were added */
    const float values[] = {NAN, INFINITY, -INFINITY, (float)value_of(type, largest_bits(type))};
    static float gradient[N];
    for (int i = 0; i < N; i++)
        exact[i] = values[i % COUNT(values)];
    const kern_rows rows = table_of((kern_row_format)type, SIDE, SIDE, exact);
    for (int row = 0; row < SIDE; row++)
        memcpy(row_of(&rows, row), &all_ones, sizeof all_ones);
    assert_same_array(KERN_F32, update_all(NULL, rows, gradient, stochastic(1, 1)), exact, N, "weights");
}
END_TEST

START_TEST(is_unbiased)
{
    const kern_dtype type = (kern_dtype)_i;
    /* Zero, subnormals of both types, the last before a normal or a power of two, and negative values. */
    static const int64_t bits[] = {0, 5, 0x7f, 0x3ff, 0x3c00, 0x3fff, 0x8000, 0x8123, 0xc321};
    static const double parts[] = {1.0 / 256, 0.3, 0.5, 255.0 / 256};
    for (int trial = 0; trial < COUNT(parts); trial++) {
        for (int i = 0; i < N; i++)
            exact[i] = between(type, bits[i % COUNT(bits)], parts[trial]);
        const float *rounded = round_all(NULL, type, stochastic(0, 1 + trial));
        for (int kind = 0; kind < COUNT(bits); kind++) {
            int64_t outward = 0;
            for (int i = kind; i < N; i += COUNT(bits))
                outward += fabsf(rounded[i]) > fabsf(exact[i]);
            assert_share(outward, N / COUNT(bits), parts[trial], "rounded away from zero");
        }
    }
}
END_TEST

static void fill_with_ties(kern_dtype type)
{
    for (int i = 0; i < N; i++)
        exact[i] = between(type, 0x3c00, 0.5);
}

static void assert_independent(const float *a, const float *b, int shift, const char *what)
{
    int64_t same = 0;
    for (int i = 0; i + shift < N; i++)
        same += a[i + shift] == b[i];
    assert_share(same, N - shift, 0.5, what);
}

START_TEST(each_seed_step_row_and_column_draws_anew)
{
    const kern_dtype type = (kern_dtype)_i;
    fill_with_ties(type);
    const float *first = round_all(NULL, type, stochastic(1, 2));
    for (int shift = 1; shift <= 128; shift *= 2) {
        assert_independent(first, first, shift, "columns");
        assert_independent(first, first, shift * SIDE, "rows");
    }
    const kern_optimizer others[] = {stochastic(2, 2), stochastic(1, 3), stochastic(2, 1),
                                     stochastic(1 + (UINT64_C(1) << 32), 2),
                                     stochastic(1, 2 + (INT64_C(1) << 32))};
    for (int i = 0; i < COUNT(others); i++) {
        const float *other = round_all(NULL, type, others[i]);
        assert_independent(first, other, 0, "seeds and steps");
        assert_independent(first, other, 1, "the same, a column apart");
        assert_independent(first, other, SIDE, "the same, a row apart");
    }
}
END_TEST

START_TEST(the_tables_of_a_call_draw_apart)
{
    const kern_dtype type = (kern_dtype)_i;
    static float gradient[2 * N];
    int64_t indices[2 * SIDE];
    for (int i = 0; i < 2 * N; i++) {
        gradient[i] = -between(type, 0x3c00, 0.5);
        indices[i / SIDE] = i / SIDE % SIDE;
    }
    kern_table tables[2];
    for (int t = 0; t < 2; t++)
        tables[t] =
            (kern_table){.size = sizeof *tables, .rows = table_of((kern_row_format)type, SIDE, SIDE, zeros)};
    const kern_bags bags = bags_of(2, indices, 2 * SIDE, NULL, 2 * SIDE + 1);
    const kern_optimizer o = stochastic(1, 1);
    ASSERT_OK(kern_embedding_update(NULL, tables, 2, &bags,
                                    &(kern_rows){KERN_ROW_F32, gradient, SIDE, 2 * SIDE, 0}, &o, 1, NULL));
    for (int shift = 0; shift <= SIDE; shift += SIDE)
        assert_independent(values_of(&tables[0].rows), values_of(&tables[1].rows), shift, "tables");
}
END_TEST

/* The tables' weights differ in the sign alone, or in any other single bit. */
START_TEST(other_tables_with_the_same_seed_and_step_draw_apart)
{
    const kern_dtype type = (kern_dtype)_i;
    fill_with_ties(type);
    const float *first = round_all(NULL, type, stochastic(0, 1)), tie = exact[0];
    for (int bit = 0; bit < 16; bit++) {
        const int64_t bits = 0x3c00 ^ 1 << bit;
        if (bits > largest_bits(type) - 0x500 && bits < 0x8000)
            continue;
        for (int i = 0; i < N; i++)
            exact[i] = between(type, bits, 0.5);
        const float *other = round_all(NULL, type, stochastic(0, 1));
        int64_t same = 0;
        for (int i = 0; i < N; i++)
            same += (first[i] > tie) == (fabsf(other[i]) > fabsf(exact[i]));
        assert_share(same, N, 0.5, "rounded the same way");
    }
}
END_TEST

/* Each update is under half a step of either type. A context that is new at each call must do as well. */
START_TEST(small_updates_add_up_with_no_optimizer_and_no_step)
{
    enum { DIM = 1000, UPDATES = 300 };
    const kern_dtype type = (kern_dtype)_i;
    const double rate = type == KERN_BF16 ? 0.001 : 0.0002;
    for (int i = 0; i < DIM; i++)
        exact[i] = 1;
    const kern_rows gradient = {KERN_ROW_F32, exact, 1, DIM, 0};
    const kern_bags bags = bags_of(1, I64S(0), I64S(0, 1));
    const kern_cpu_options one_thread = {.size = sizeof one_thread, .threads = 1};
    for (int way = 0; way < 3; way++) {
        const kern_table table = {.size = sizeof table,
                                  .rows = table_of((kern_row_format)type, 1, DIM, exact)};
        for (int call = 0; call < UPDATES; call++) {
            kern_context *ctx = NULL;
            if (way == 1)
                ASSERT_OK(kern_cpu_context_create(&one_thread, &ctx));
            ASSERT_OK(way == 2 ? kern_dense_update(ctx, &table, &gradient, NULL, rate)
                               : kern_embedding_update(ctx, &table, 1, &bags, &gradient, NULL, rate, NULL));
            kern_context_destroy(ctx);
        }
        const float *trained = values_of(&table.rows);
        double mean = 0;
        for (int i = 0; i < DIM; i++)
            mean += trained[i] / DIM;
        ck_assert_double_eq_tol(mean, 1 - UPDATES * rate, 5 * rate);
    }
}
END_TEST

/* One row of a smaller and narrower table, which shares its call and is reached by a remapping. */
START_TEST(nothing_else_changes_the_draw)
{
    enum { ROW = 7, DIM = 77 };
    const kern_dtype type = (kern_dtype)_i;
    const kern_optimizer o = stochastic(5, 9);
    fill_with_ties(type);
    const float *whole = round_all(use_context_kind(ON_KERN_POOL), type, o);

    const kern_table tables[] = {{.size = sizeof *tables,
                                  .rows = table_of((kern_row_format)type, ROW + 1, DIM, zeros),
                                  .remap = (int32_t[]){ROW},
                                  .remap_count = 1,
                                  .remap_type = KERN_I32},
                                 counting_table(KERN_ROW_F32)};
    kern_bags bags = bags_of(2, I64S(0, 2), I64S(0, 1, 2));
    bags.sample_weights = (float[]){-1, -1};
    ASSERT_OK(kern_embedding_update(NULL, tables, 2, &bags, &(kern_rows){KERN_ROW_F32, exact, 1, 4 + DIM, 0},
                                    &o, 1, NULL));
    assert_same_array(KERN_F32, values_of(&tables[0].rows) + ROW * DIM, whole + ROW * SIDE, DIM, "row");
}
END_TEST

SUITE(weight_rounding, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, gives_a_neighbour_and_keeps_exact_values, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, keeps_what_is_not_finite, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, is_unbiased, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, each_seed_step_row_and_column_draws_anew, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, the_tables_of_a_call_draw_apart, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, other_tables_with_the_same_seed_and_step_draw_apart, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, small_updates_add_up_with_no_optimizer_and_no_step, KERN_F16, KERN_BF16 + 1);
    tcase_add_loop_test(tests, nothing_else_changes_the_draw, KERN_F16, KERN_BF16 + 1);
}
