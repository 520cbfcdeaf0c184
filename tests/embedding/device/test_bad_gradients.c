/* Gradients that are not finite, or so large that they could overflow: an update names the first that would
 * reach a row, and changes nothing. */
#include "tests/support/device/device.h"

static kern_rows writable_gradient(const ref_batch *b, kern_row_format format)
{
    return uniform_table(format, b->out_count, b->out_dim);
}

static void set_element(const kern_rows *gradient, int64_t element, float x)
{
    ref_store((kern_dtype)gradient->format, row_of(gradient, element / gradient->dim),
              element % gradient->dim, x);
}

static int64_t dim_at(const ref_batch *b, int64_t position)
{
    return b->tables[b->lookups[position].table].rows.dim;
}

/* The first position whose row gets this element of the gradient, or -1. */
static int64_t first_reader(const ref_batch *b, int64_t element)
{
    for (int64_t p = 0; p < b->bags.index_count; p++)
        if (b->lookups[p].row >= 0 && element >= b->lookups[p].out &&
            element < b->lookups[p].out + dim_at(b, p))
            return p;
    return -1;
}

static void assert_trains(const ref_batch *b, kern_rows gradient, const kern_optimizer *o)
{
    ASSERT_OK(update(device, b, gradient, o, NULL));
    ASSERT_OK(update(NULL, b, gradient, o, NULL));
    check_device_copies("a gradient that is good where it reaches a row, " BATCH_FORMAT, BATCH_FIELDS(b));
}

/* Round 0 is large enough for several threads, and for the emulator's grids to wrap around. */
static ref_batch batch_for(int round, kern_optimizer_kind kind)
{
    batch_plan plan = small_plan(true);
    if (round == 0)
        plan = (batch_plan){.tables = 2,
                            .rows = 50,
                            .dim = 128,
                            .batch = 700,
                            .shortest = 1,
                            .longest = 2,
                            .plain = true,
                            .trainable = true};
    plan.kind = kind;
    plan.has_feature_batches = round == 0 ? random_in(0, 1) : round % 3 == 0;
    use_new_sets(round % 4 == 1);
    align_device_copies(round % 2 ? ANY_ALIGNMENT : 16);
    return random_batch(plan);
}

static const float not_finite[] = {NAN, INFINITY, -INFINITY};

START_TEST(names_an_element_that_is_not_finite_if_it_reaches_a_row)
{
    int refused = 0, harmless = 0;
    for (int round = 0; round < 30 * EFFORT; round++) {
        const kern_optimizer o = random_optimizer((kern_optimizer_kind)(round % OPTIMIZERS));
        const ref_batch b = batch_for(round, o.kind);
        if (b.out_count > 0) {
            const kern_rows gradient = writable_gradient(&b, (kern_row_format)_i);
            const int64_t element = random_in(0, b.out_count * b.out_dim - 1),
                          position = first_reader(&b, element);
            set_element(&gradient, element, RANDOM_OF(not_finite));
            if (position < 0) {
                assert_trains(&b, gradient, &o);
            } else {
                ASSERT_SAME_FAULT(update, &b, gradient, &o, NULL);
                assert_message_starts("feature %" PRId64 ", position %" PRId64 ": gradient[%" PRId64
                                      ", %" PRId64 "] must be finite",
                                      b.lookups[position].feature, position, element / b.out_dim,
                                      element % b.out_dim);
                assert_trains(&b, random_gradient(&b), &o);
            }
            refused += position >= 0;
            harmless += position < 0;
        }
        release_device_copies();
    }
    ck_assert(refused > 0 && harmless > 0);
}
END_TEST

START_TEST(names_a_sample_weight_that_is_not_finite_if_it_has_a_row)
{
    int refused = 0, harmless = 0;
    for (int round = 0; round < 40 * EFFORT; round++) {
        const kern_optimizer o = random_optimizer((kern_optimizer_kind)(round % OPTIMIZERS));
        ref_batch b = batch_for(round, o.kind);
        if (b.bags.index_count > 0) {
            const int64_t position = random_in(0, b.bags.index_count - 1);
            float *weights = GUARDED(float, b.bags.index_count);
            for (int64_t p = 0; p < b.bags.index_count; p++)
                weights[p] = p == position ? RANDOM_OF(not_finite) : 0.5F;
            b.bags.sample_weights = weights;
            const kern_rows gradient = random_gradient(&b);
            if (b.lookups[position].row < 0) {
                assert_trains(&b, gradient, &o);
                harmless++;
            } else {
                ASSERT_SAME_FAULT(update, &b, gradient, &o, NULL);
                assert_message_starts("feature %" PRId64 ", position %" PRId64 ": sample_weights[%" PRId64
                                      "] must be",
                                      b.lookups[position].feature, position, position);
                refused++;
            }
        }
        release_device_copies();
    }
    ck_assert(refused > 0 && harmless > 0);
}
END_TEST

enum { USES = 63, DIM = 15 };

/* One row that takes a whole bag, which is the worst case for an overflow. */
static ref_batch one_hot_row(kern_table *table, kern_optimizer_kind kind)
{
    static const int64_t indices[USES], offsets[] = {0, USES};
    *table = (kern_table){.size = sizeof *table, .rows = uniform_table(KERN_ROW_F32, 1, DIM)};
    add_state(table, kind);
    return (ref_batch){table, 1, bags_of(1, indices, USES, offsets, 2), .out_count = 1, .out_dim = DIM};
}

static kern_rows row_of_all(float x)
{
    float values[DIM];
    for (int i = 0; i < DIM; i++)
        values[i] = x;
    return table_of(KERN_ROW_F32, 1, DIM, values);
}

/* The limits are those of docs/embedding.md, for 6 bits of lookups and 4 of columns. */
START_TEST(what_passes_stays_finite_and_more_is_refused)
{
    const kern_optimizer o = {.size = sizeof o, .kind = (kern_optimizer_kind)(_i / 2), .step = 1};
    const float limit = o.kind == KERN_OPTIMIZER_SGD ? 0x1p120F : 0x1p54F, weight = _i % 2 ? -0x1p40F : 1;
    kern_table table;
    ref_batch b = one_hot_row(&table, o.kind);
    float weights[USES];
    for (int p = 0; p < USES; p++)
        weights[p] = weight;
    b.bags.sample_weights = _i % 2 ? weights : NULL;
    const kern_rows too_large = row_of_all(nextafterf(limit, INFINITY) / weight);
    ASSERT_SAME_FAULT(update, &b, too_large, &o, NULL);
    ck_assert_ptr_nonnull(strstr(kern_last_error(), "could overflow"));

    assert_trains(&b, row_of_all(limit / weight), &o);
    for (int part = 0; part < PARTS; part++) {
        const kern_rows rows = part_of(&table, o.kind, part);
        for (int64_t i = 0; i < rows.count * rows.dim; i++)
            ck_assert(isfinite(values_of(&rows)[i]));
    }
    release_device_copies();
}
END_TEST

START_TEST(a_clamp_makes_a_large_gradient_good)
{
    const kern_optimizer o = {.size = sizeof o, .kind = KERN_OPTIMIZER_ADAGRAD, .max_gradient = 2};
    kern_table table;
    const ref_batch b = one_hot_row(&table, o.kind);
    assert_trains(&b, row_of_all(3e38F), &o);
    ck_assert_float_eq(table.variance[0], 2 * USES * 2 * USES);
}
END_TEST

START_TEST(a_bad_index_is_named_before_an_earlier_bad_gradient)
{
    kern_table table = counting_table(KERN_ROW_F32);
    const ref_batch b = {&table, 1, bags_of(1, I64S(0, 3), I64S(0, 2)), .out_count = 1, .out_dim = 4};
    const kern_rows gradient = table_of(KERN_ROW_F32, 1, 4, (float[]){NAN, 1, 1, 1});
    ASSERT_SAME_FAULT(update, &b, gradient, &(kern_optimizer){.size = sizeof(kern_optimizer)}, NULL);
    assert_message_starts("feature 0, position 1: index 3");
}
END_TEST

START_TEST(the_backward_passes_on_what_is_not_finite_even_if_it_clamps)
{
    kern_table table = counting_table(KERN_ROW_F32);
    const ref_batch b = {&table, 1, bags_of(1, I64S(1), I64S(0, 1)), .out_count = 1, .out_dim = 4};
    const kern_rows gradient = table_of(KERN_ROW_F32, 1, 4, (float[]){NAN, INFINITY, -INFINITY, 3e38F});
    const float passed[] = {NAN, INFINITY, -INFINITY, _i ? 2 : 3e38F};
    const kern_row_gradients expected = {sizeof expected, (int64_t[]){0, 1}, (int64_t[]){1},
                                         table_of(KERN_ROW_F32, 1, 4, passed), _i ? 2 : 0};
    ASSERT_OK(backward(device, &b, gradient, &expected, NULL));
    check_device_copies("a gradient that is not finite");
}
END_TEST

SUITE(bad_gradients, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, names_an_element_that_is_not_finite_if_it_reaches_a_row, KERN_ROW_F32,
                        KERN_ROW_BF16 + 1);
    tcase_add_test(tests, names_a_sample_weight_that_is_not_finite_if_it_has_a_row);
    tcase_add_loop_test(tests, what_passes_stays_finite_and_more_is_refused, 0, 2 * OPTIMIZERS);
    tcase_add_test(tests, a_clamp_makes_a_large_gradient_good);
    tcase_add_test(tests, a_bad_index_is_named_before_an_earlier_bad_gradient);
    tcase_add_loop_test(tests, the_backward_passes_on_what_is_not_finite_even_if_it_clamps, 0, 2);
}
