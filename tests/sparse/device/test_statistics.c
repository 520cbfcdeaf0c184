/* AUC and Zipf's law, against their meaning. */
#include "calls.h"
#include "tests/reference/statistics.h"

/* ---- AUC ---- */

/* The device must give the CPU's bits, and those must be near the definition. */
static void check_auc(const sparse_call *c)
{
    check_against_reference(c, "AUC");
    ref_sample *samples = GUARDED(ref_sample, c->n);
    for (int64_t t = 0; t < c->tasks; t++) {
        for (int64_t i = 0; i < c->n; i++)
            samples[i] =
                ref_sample_at(c->type, c->predictions, c->label_type, c->labels, c->weights, t * c->n + i);
        if (c->n <= 1000)
            ck_assert_double_eq_tol(c->auc[t], ref_auc_by_pairs(samples, c->n), 1e-13);
        ck_assert_double_eq_tol(c->auc[t], ref_auc_by_sorting(samples, c->n), 1e-12);
    }
}

static sparse_call one_task(float *predictions, float *labels, float *weights, int64_t n)
{
    return (sparse_call){AUC,
                         KERN_F32,
                         .label_type = KERN_F32,
                         .tasks = 1,
                         .n = n,
                         .predictions = predictions,
                         .labels = labels,
                         .weights = weights,
                         .auc = GUARDED(double, 1)};
}

static void assert_auc(double expected, float *predictions, float *labels, float *weights, int64_t n)
{
    const sparse_call c = one_task(predictions, labels, weights, n);
    *c.auc = expected;
    check_call(&c, "an AUC that is exact");
    release_device_copies();
}

START_TEST(auc_of_examples)
{
    assert_auc(0.75, F32(4, 3, 2, 1), F32(1, 0, 1, 0), NULL, 4);
    assert_auc(1, F32(-1, -2), F32(1, 0), NULL, 2);
    assert_auc(0, F32(-1, 0x1p-149F), F32(1, 0), NULL, 2);
    assert_auc(0.25, F32(3, 2, 1), F32(1, 0, 1), F32(1, 8, 3), 3);
    assert_auc(0.75, F32(2, 1), F32(0.75F, 0.25F), NULL, 2);
    assert_auc(0.875, F32(INFINITY, 3e38F, 3e38F, -INFINITY), F32(1, 1, 0, 0), NULL, 4);
}
END_TEST

START_TEST(a_tie_counts_as_half_in_any_order)
{
    static const float ties[][2] = {
        {1, 1}, {0, -0.0F}, {-0.0F, 0}, {INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
    for (int i = 0; i < 2 * COUNT(ties); i++)
        assert_auc(0.5, F32(ties[i / 2][0], ties[i / 2][1]), i % 2 ? F32(1, 0) : F32(0, 1), NULL, 2);
}
END_TEST

START_TEST(auc_without_both_kinds_is_half)
{
    assert_auc(0.5, NULL, NULL, NULL, 0);
    assert_auc(0.5, F32(1), F32(1), NULL, 1);
    assert_auc(0.5, F32(1, 2, 3), F32(1, 1, 1), NULL, 3);
    assert_auc(0.5, F32(1, 2, 3), F32(0, -0.0F, 0), NULL, 3);
    assert_auc(0.5, F32(1, 2, 3), F32(0, 1, 1), F32(0, 1, 1), 3);
    assert_auc(0.5, F32(1, 2), F32(0, 1), F32(0, -0.0F), 2);
    EXAMPLE("no task", AUC, KERN_F32, .label_type = KERN_U8, .n = 5);
}
END_TEST

START_TEST(auc_sums_what_f32_cannot)
{
    const float huge = 0x1p127F, tiny = 0x1p-149F;
    assert_auc(0.75, F32(4, 3, 2, 1), F32(1, 0, 1, 0), F32(huge, huge, huge, huge), 4);
    assert_auc(0.75, F32(4, 3, 2, 1), F32(1, 0, 1, 0), F32(tiny, tiny, tiny, tiny), 4);

    /* After either end's weight, f32 would drop every other. */
    enum { N = 900 };
    const sparse_call c = one_task(GUARDED(float, N), GUARDED(float, N), GUARDED(float, N), N);
    for (int i = 0; i < N; i++) {
        ref_store(KERN_F32, c.predictions, i, i);
        ref_store(KERN_F32, c.labels, i, i % 3 == 1 || i >= N - 2 ? i % 2 == 0 : i == 1);
        c.weights[i] = i < 2 || i >= N - 2 ? 0x1p25F : 1;
    }
    check_auc(&c);
}
END_TEST

START_TEST(auc_of_random_tasks)
{
    for (int variant = 0; variant < 21; variant++) {
        const sparse_call c =
            random_call(AUC, (sparse_plan){random_in(1, 3), random_in(1, 300), 1, .variant = variant});
        check_auc(&c);
        release_device_copies();
    }
}
END_TEST

static const int64_t samples_and_runs[][2] = {{256, 1},   {257, 257},   {1000, 300},   {5000, 5000},
                                              {66000, 1}, {66000, 700}, {66000, 65900}};

/* Runs of one prediction, which reach across the pieces that sums are cut into. */
START_TEST(auc_of_many_samples)
{
    const int64_t n = samples_and_runs[_i][0], run = samples_and_runs[_i][1];
    const sparse_call c = random_call(AUC, (sparse_plan){n > 5000 ? 1 : 2, n, 1, .plain = true});
    for (int64_t i = 0; run > 1 && i < c.tasks * n; i++) {
        const int64_t rank = i * 7919 % n / run;
        ref_store(c.type, c.predictions, i, (double)rank - 2);
    }
    check_auc(&c);
}
END_TEST

START_TEST(auc_names_the_first_bad_sample)
{
    enum { N = 300, PREDICTION = 0, LABEL, WEIGHT };
    static const char *const names[] = {"predictions", "labels", "weights"};
    static const struct {
        int array;
        kern_dtype type;
        double value;
    } cases[] = {{PREDICTION, KERN_F32, NAN},    {PREDICTION, KERN_F16, -NAN}, {PREDICTION, KERN_BF16, NAN},
                 {LABEL, KERN_F32, 1 + 0x1p-23}, {LABEL, KERN_F32, -0x1p-149}, {LABEL, KERN_F16, NAN},
                 {LABEL, KERN_BF16, INFINITY},   {LABEL, KERN_I8, -1},         {LABEL, KERN_U8, 2},
                 {LABEL, KERN_I32, 256},         {LABEL, KERN_I64, 0x1p32},    {WEIGHT, KERN_F32, -0x1p-149},
                 {WEIGHT, KERN_F32, INFINITY},   {WEIGHT, KERN_F32, NAN}};
    for (int i = 0; i < COUNT(cases); i++) {
        const kern_dtype type = cases[i].type;
        const sparse_call c =
            random_call(AUC, (sparse_plan){3, N, 1, .variant = (int)(type - KERN_F32), .plain = true});
        void *array = cases[i].array == PREDICTION ? c.predictions
                      : cases[i].array == LABEL    ? c.labels
                                                   : c.weights;
        const int64_t position = i == 0 ? 0 : i == 1 ? 3 * N - 1 : random_in(0, 2 * N);
        for (int64_t bad = position; bad < 3 * N; bad += 130)
            ref_store_number(type, array, bad, cases[i].value);
        check_fault(&c, "task %" PRId64 ": %s[%" PRId64 "]", position / N, names[cases[i].array],
                    position % N);
        release_device_copies();
    }
}
END_TEST

/* ---- Zipf ---- */

static const double exponents[] = {1.0001, 1.05, 1.15, 2, 100};

static sparse_call zipf_call(double exponent, int64_t n, uint64_t seed, int64_t first)
{
    return (sparse_call){ZIPF,
                         KERN_I64,
                         .n = n,
                         .exponent = exponent,
                         .draws = GUARDED(int64_t, n),
                         .options = {.size = sizeof(kern_zipf_options), .seed = seed, .first = first}};
}

/* Draws on the device, which must give the CPU's numbers. */
static int64_t *draw(double exponent, int64_t n, uint64_t seed, int64_t first)
{
    const sparse_call c = zipf_call(exponent, n, seed, first);
    check_against_reference(&c, "Zipf");
    return c.draws;
}

static void assert_frequency(int64_t count, int64_t n, double chance, int64_t least)
{
    const double mean = (double)n * chance;
    ck_assert_msg(fabs((double)count - mean) <=
                      4.5 * sqrt(mean * fabs(1 - chance)) + (mean < 1e-3 ? 1e-3 : 1),
                  "%" PRId64 " draws from %" PRId64 " on, where %.1f were expected", count, least, mean);
}

/* It counts each k below 8, and from there on each octave. */
START_TEST(zipf_has_the_frequencies_of_its_law)
{
    enum { N = EMULATED ? 10000 : 100000, SINGLES = 8 };
    const int64_t *k = draw(exponents[_i], N, 7, 0), end = (INT64_C(1) << 52) + 1;
    int64_t counted = 0;
    for (int64_t least = 1, next; least < end; least = next) {
        next = least < SINGLES ? least + 1 : 4 * least < end ? 2 * least : end;
        int64_t count = 0;
        for (int64_t i = 0; i < N; i++)
            count += k[i] >= least && k[i] < next;
        assert_frequency(count, N, ref_zipf_chance(exponents[_i], least, next), least);
        counted += count;
    }
    ck_assert_int_eq(counted, N);
}
END_TEST

/* Otherwise the tail, taken modulo a table's rows, would leave some of them out. */
START_TEST(zipf_spreads_its_tail_over_the_rows)
{
    enum { N = 10000, ROWS = 16 };
    const int64_t *k = draw(1.0001, N, 1, 0);
    int64_t counts[ROWS] = {0}, tail = 0;
    for (int64_t i = 0; i < N; i++) {
        const bool in_tail = k[i] >= 1 << 12;
        counts[k[i] % ROWS] += in_tail;
        tail += in_tail;
    }
    for (int row = 0; row < ROWS; row++)
        assert_frequency(counts[row], tail, 1.0 / ROWS, row);
}
END_TEST

START_TEST(zipf_continues_its_sequence)
{
    enum { N = 100 };
    static const int64_t firsts[] = {0, (INT64_C(1) << 32) - N / 2, INT64_C(1) << 50};
    for (int i = 0; i < COUNT(firsts); i++) {
        const int64_t *whole = draw(1.05, N, 3, firsts[i]);
        for (int64_t skipped = 1; skipped < N; skipped += 31)
            ck_assert_mem_eq(draw(1.05, N - skipped, 3, firsts[i] + skipped), whole + skipped,
                             8 * (N - skipped));
    }
}
END_TEST

/* At this exponent about 1 pair of independent draws in 800 is equal. */
START_TEST(zipf_sequences_are_unrelated)
{
    enum { N = 200 };
    const int64_t *const sequences[] = {
        draw(1.0001, N + 1, 0, 0), draw(1.0001, N + 1, 1, 0), draw(1.0001, N + 1, UINT64_C(1) << 32, 0),
        draw(1.0001, N + 1, UINT64_C(1) << 63, 0), draw(1.0001, N + 1, 0, INT64_C(1) << 32)};
    for (int pair = 0; pair < COUNT(sequences) * COUNT(sequences); pair++) {
        const int64_t *a = sequences[pair / COUNT(sequences)], *b = sequences[pair % COUNT(sequences)];
        int equal = 0;
        for (int i = 0; i < N; i++)
            equal += (a != b && a[i] == b[i]) + (a[i] == b[i + 1]);
        ck_assert_int_lt(equal, 8);
    }
}
END_TEST

START_TEST(zipf_wraps_around_a_table)
{
    enum { N = 300 };
    static const int64_t rows[] = {
        1, 10, 1000003, INT64_C(1) << 31, (INT64_C(1) << 40) + 1, INT64_C(1) << 53};
    const int64_t *k = draw(1.0001, N, 5, 0);
    for (int i = 0; i < 2 * COUNT(rows); i++) {
        sparse_call c = zipf_call(1.0001, N, 5, 0);
        c.options.rows = rows[i / 2];
        c.type = i % 2 && c.options.rows <= INT64_C(1) << 31 ? KERN_I32 : KERN_I64;
        for (int64_t at = 0; at < N; at++)
            ref_store_integer(c.type, c.draws, at, (k[at] - 1) % c.options.rows);
        check_call(&c, "indices");
    }
}
END_TEST

/* Callers keep seeds, so these must stay the same in every release, and on every tier. */
START_TEST(zipf_keeps_its_sequence)
{
    enum { N = 4000 };
    static const uint64_t checksums[COUNT(exponents)] = {
        0xf77f626ab0f0aad1, 0xad8fbd035f2f251c, 0x8df82faec6d45fc7, 0x26294745acfa68c7, 0xad393dac71283a00};
    const int64_t defaults[] = {1201, 3, 1, 5, 941988, 4, 12, 7902};
    ASSERT_OK(kern_zipf(device, 1.15, KERN_I64, TYPED_ON_DEVICE(device, OUTPUT, defaults, COUNT(defaults)),
                        COUNT(defaults), NULL));
    check_device_copies("the first draws of seed 0");
    for (int e = 0; e < COUNT(exponents); e++) {
        const int64_t *k = draw(exponents[e], N, UINT64_C(0xfedcba9876543210), 0);
        uint64_t checksum = 0;
        for (int64_t i = 0; i < N; i++)
            checksum = 31 * checksum + (uint64_t)k[i];
        ck_assert_uint_eq(checksum, checksums[e]);
    }
}
END_TEST

SUITE(statistics, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, auc_of_examples);
    tcase_add_test(tests, a_tie_counts_as_half_in_any_order);
    tcase_add_test(tests, auc_without_both_kinds_is_half);
    tcase_add_test(tests, auc_sums_what_f32_cannot);
    tcase_add_test(tests, auc_of_random_tasks);
    tcase_add_loop_test(tests, auc_of_many_samples, 0, COUNT(samples_and_runs));
    tcase_add_test(tests, auc_names_the_first_bad_sample);
    tcase_add_loop_test(tests, zipf_has_the_frequencies_of_its_law, 0, COUNT(exponents));
    tcase_add_test(tests, zipf_spreads_its_tail_over_the_rows);
    tcase_add_test(tests, zipf_continues_its_sequence);
    tcase_add_test(tests, zipf_sequences_are_unrelated);
    tcase_add_test(tests, zipf_wraps_around_a_table);
    tcase_add_test(tests, zipf_keeps_its_sequence);
}
