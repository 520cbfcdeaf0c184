/* The dense layers on one tier, against references. */
#include <float.h>

#include "inputs.h"

/* Sizes on both sides of each tier's vectors and tiles. */
static const int64_t sizes[] = {1, 2, 3, 4, 7, 8, 9, 11, 15, 16, 17, 21, 27, 31, 32, 33, 47, 64, 70};

static void assert_sum(float actual, ref_sum expected, const char *what, int64_t row, int64_t col)
{
    if (!same_value(actual, expected.ordered) ||
        (isfinite(actual) && !(fabs(actual - expected.exact) <= expected.error)))
        ck_abort_msg("%s[%" PRId64 "][%" PRId64 "] is %.9g, not %.9g, or %.17g in double", what, row, col,
                     actual, expected.ordered, expected.exact);
}

static void assert_values(const kern_rows *actual, const float *expected, const char *what)
{
    const kern_rows rows = {KERN_ROW_F32, (void *)expected, actual->count, actual->dim, 0};
    assert_same_rows(actual, &rows, what);
}

static void check_activation(kern_context *ctx, int64_t count, int64_t dim, kern_activation activation,
                             bool has_bias)
{
    const bool is_odd = count < 40; /* longer sums would all be NaN */
    const kern_rows x = random_matrix(count, dim, true), gradient = random_matrix(count, dim, is_odd);
    const float *bias = has_bias ? random_vector(dim, is_odd) : NULL;
    float *outputs = values_of(&x), *slopes = values_of(&gradient),
          *sums = has_bias ? GUARDED(float, dim) : NULL;
    for (int64_t i = 0; i < count * dim; i++) {
        outputs[i] = ref_activate(outputs[i], bias ? bias + i % dim : NULL, activation);
        slopes[i] = ref_activate_backward(outputs[i], activation, slopes[i]);
    }
    ASSERT_OK(kern_activate(ctx, &x, bias, activation));
    assert_values(&x, outputs, "x");
    make_read_only(x.data);
    ASSERT_OK(kern_activate_backward(ctx, &x, activation, &gradient, sums));
    assert_values(&gradient, slopes, "gradient");
    for (int64_t col = 0; sums && col < dim; col++)
        assert_sum(sums[col], ref_column_sum(slopes + col, count, dim), "bias_gradient", 0, col);
    release_guarded();
}

START_TEST(activates_and_passes_gradients_back)
{
    static const int64_t counts[] = {0, 1, 5, 32, 33, 100};
    for (int round = 0; round < 4 * COUNT(sizes); round++)
        check_activation(use_context_kind(ON_CALLER), RANDOM_OF(counts), sizes[round / 4],
                         (kern_activation)(round % 2), round & 2);
    for (int context_kind = 2; context_kind < CONTEXT_KINDS; context_kind++)
        check_activation(use_context_kind(context_kind), 1000, 101, KERN_ACTIVATION_RELU, true);
}
END_TEST

/* `_i` is the activation. The bounds are those of layers.h. */
START_TEST(smooth_activations_are_within_their_bounds)
{
    enum { N = 6001 };
    static const float edges[] = {0, INFINITY, NAN, FLT_MAX, 1e20F, 100, 88, 80, 13, FLT_MIN, FLT_TRUE_MIN};
    float *x = GUARDED(float, N), *y = GUARDED(float, N);
    for (int i = 0; i < N; i++) {
        const double size = i / 2 < COUNT(edges) ? edges[i / 2]
                            : i % 3              ? random_real(0, 13)
                                                 : exp(random_real(-20, 5));
        x[i] = y[i] = (float)(i % 2 ? -size : size);
    }
    ASSERT_OK(kern_activate(NULL, &(kern_rows){KERN_ROW_F32, y, 1, N, 0}, NULL, (kern_activation)_i));
    for (int i = 0; i < N; i++) {
        const double exact = ref_smooth_activation(x[i], (kern_activation)_i),
                     bound = _i == KERN_ACTIVATION_GELU_TANH && x[i] < -1 ? 2e-5 : 6e-7;
        const bool is_right = !isfinite(exact) ? same_value(y[i], exact)
                              : y[i] == 0      ? fabs(exact) < 2e-33
                                               : fabs(y[i] - exact) <= bound * fabs(exact) + FLT_TRUE_MIN;
        if (!is_right)
            ck_abort_msg("activation %d of %.9g is %.9g, not %.9g", _i, x[i], y[i], exact);
    }
}
END_TEST

static void assert_sums(const kern_rows *actual, int64_t row, const ref_sum *expected, const char *what)
{
    for (int64_t col = 0; col < actual->dim; col++)
        assert_sum((float)ref_load(KERN_F32, row_of(actual, row), col), expected[col], what, row, col);
}

static void check_order(kern_context *ctx, kern_pair_order order, int64_t count, int64_t features,
                        int64_t dim, bool is_odd)
{
    const int64_t in = features * dim, out = ref_interaction_dim(features, dim);
    const kern_rows src = random_matrix(count, in, is_odd), dst_gradient = random_matrix(count, out, is_odd),
                    dst = new_table(KERN_ROW_F32, count, out),
                    src_gradient = new_table(KERN_ROW_F32, count, in);
    make_read_only(src.data);
    make_read_only(dst_gradient.data);
    ASSERT_OK(kern_interact_ordered(ctx, &src, features, order, &dst));
    ASSERT_OK(kern_interact_ordered_backward(ctx, &src, features, order, &dst_gradient, &src_gradient));
    const float *x = values_of(&src), *upstream = values_of(&dst_gradient);
    ref_sum *expected = GUARDED(ref_sum, in + out);
    for (int64_t r = 0; r < count; r++) {
        ref_interact(x + r * in, features, dim, order, expected);
        assert_sums(&dst, r, expected, "dst");
        ref_interact_backward(x + r * in, features, dim, order, upstream + r * out, expected);
        assert_sums(&src_gradient, r, expected, "src_gradient");
    }
    assert_gaps_untouched(&dst);
    assert_gaps_untouched(&src_gradient);
    release_guarded();
}

static void check_interaction(kern_context *ctx, int64_t count, int64_t features, int64_t dim, bool is_odd)
{
    check_order(ctx, KERN_PAIRS_LOWER, count, features, dim, is_odd);
    check_order(ctx, KERN_PAIRS_UPPER, count, features, dim, is_odd);
}

START_TEST(interacts_in_both_directions)
{
    for (int i = 0; i < COUNT(sizes); i++) {
        check_interaction(use_context_kind(i % CONTEXT_KINDS), 2, sizes[i], RANDOM_OF(sizes), false);
        check_interaction(use_context_kind(i % CONTEXT_KINDS), 2, RANDOM_OF(sizes), sizes[i], false);
        check_interaction(use_context_kind(i % CONTEXT_KINDS), 3, sizes[i], random_in(1, 5), true);
    }
    check_interaction(NULL, 0, 3, 4, false);
    check_interaction(use_context_kind(ON_KERN_POOL), 43, 27, 64, false);
    check_interaction(use_context_kind(ON_HOST_POOL_STREAMING), 101, 3, 300, false);
}
END_TEST

START_TEST(pairs_come_in_the_order_of_dlrm)
{
    float x[] = {1, 2, 3, 4, 5, 6, 7, 8}, out[8];
    ASSERT_OK(kern_interact(NULL, &(kern_rows){KERN_ROW_F32, x, 1, 8, 0}, 4,
                            &(kern_rows){KERN_ROW_F32, out, 1, 8, 0}));
    assert_same_array(KERN_F32, out, (const float[]){1, 2, 11, 17, 39, 23, 53, 83}, 8, "dst");
    ASSERT_OK(kern_interact_ordered(NULL, &(kern_rows){KERN_ROW_F32, x, 1, 8, 0}, 4, KERN_PAIRS_UPPER,
                                    &(kern_rows){KERN_ROW_F32, out, 1, 8, 0}));
    assert_same_array(KERN_F32, out, (const float[]){1, 2, 11, 17, 23, 39, 53, 83}, 8,
                      "dst in TorchRec's order");
}
END_TEST

static void check_loss(kern_context *ctx, int64_t n)
{
    const float *logits = random_logits(n), *labels = random_labels(n);
    make_read_only(logits);
    make_read_only(labels);
    float *gradient = GUARDED(float, n), *probabilities = GUARDED(float, n), *alone = GUARDED(float, n),
          losses[2];
    ASSERT_OK(kern_logistic_loss(ctx, logits, labels, n, &losses[0], gradient, probabilities));
    double total = 0;
    for (int64_t i = 0; i < n; i++) {
        const ref_score score = ref_score_logit(logits[i], labels[i]);
        const double slope = score.slope / (double)n;
        total += score.loss;
        if (!(fabs(probabilities[i] - score.probability) <= 0x1.1p-24 * score.probability + 0x1p-149 &&
              fabs(gradient[i] - slope) <= 0x1.1p-24 * fabs(slope) + 0x1p-149))
            ck_abort_msg("logit %.9g with label %.9g gives %.9g and %.9g, not %.9g and %.9g", logits[i],
                         labels[i], probabilities[i], gradient[i], score.probability, slope);
    }
    ck_assert_double_le(fabs(losses[0] * (double)n - total), 0x1.1p-24 * total + 0x1p-149);

    ASSERT_OK(kern_logistic_loss(NULL, logits, labels, n, &losses[1], NULL, NULL));
    assert_same_array(KERN_F32, &losses[1], &losses[0], 1, "loss");
    ASSERT_OK(kern_logistic_loss(ctx, logits, labels, n, NULL, alone, NULL));
    assert_same_array(KERN_F32, alone, gradient, n, "gradient");
    ASSERT_OK(kern_logistic_loss(ctx, logits, NULL, n, NULL, NULL, alone));
    assert_same_array(KERN_F32, alone, probabilities, n, "probabilities");
    release_guarded();
}

START_TEST(the_loss_and_its_gradient_are_rounded_once)
{
    static const int64_t lengths[] = {1, 1, 1, 2, 129, 255, 256, 257, 4000};
    for (int i = 0; i < 2 * COUNT(lengths); i++)
        check_loss(use_context_kind(i % CONTEXT_KINDS), lengths[i / 2]);
}
END_TEST

START_TEST(scores_logits_at_the_extremes)
{
    static const float cases[][5] = {/* logit, label; loss, gradient, probability */
                                     {0, 1, 0.693147181F, -0.5F, 0.5F}, {INFINITY, 1, 0, 0, 1},
                                     {-INFINITY, 0, 0, 0, 0},           {INFINITY, 0, INFINITY, 1, 1},
                                     {-3e38F, 1, 3e38F, -1, 0},         {NAN, 1, NAN, NAN, NAN}};
    for (int i = 0; i < COUNT(cases); i++) {
        float found[3];
        ASSERT_OK(kern_logistic_loss(NULL, &cases[i][0], &cases[i][1], 1, found, found + 1, found + 2));
        for (int k = 0; k < 3; k++)
            ck_assert_msg(found[k] == cases[i][2 + k] || same_value(found[k], cases[i][2 + k]),
                          "case %d gives %g", i, found[k]);
    }
    float loss = 1;
    ASSERT_OK(kern_logistic_loss(NULL, NULL, NULL, 0, &loss, NULL, NULL));
    ck_assert(loss == 0);
}
END_TEST

/* A bias, ReLU and the interaction, each of whose outputs is a logit. */
enum { SAMPLES = 2, FEATURES = 3, DIM = 2, IN = FEATURES * DIM, OUT = DIM + 3 };

static float loss_of(const float *x, const float *bias, const float *labels, float *x_gradient,
                     float *bias_gradient)
{
    float hidden[SAMPLES * IN], logits[SAMPLES * OUT], slopes[SAMPLES * OUT], loss;
    const kern_rows h = {KERN_ROW_F32, memcpy(hidden, x, sizeof hidden), SAMPLES, IN, 0},
                    back = {KERN_ROW_F32, x_gradient, SAMPLES, IN, 0};
    ASSERT_OK(kern_activate(NULL, &h, bias, KERN_ACTIVATION_RELU));
    ASSERT_OK(kern_interact(NULL, &h, FEATURES, &(kern_rows){KERN_ROW_F32, logits, SAMPLES, OUT, 0}));
    ASSERT_OK(kern_logistic_loss(NULL, logits, labels, SAMPLES * OUT, &loss, slopes, NULL));
    if (x_gradient) {
        ASSERT_OK(kern_interact_backward(NULL, &h, FEATURES,
                                         &(kern_rows){KERN_ROW_F32, slopes, SAMPLES, OUT, 0}, &back));
        ASSERT_OK(kern_activate_backward(NULL, &h, KERN_ACTIVATION_RELU, &back, bias_gradient));
    }
    return loss;
}

START_TEST(gradients_match_finite_differences)
{
    enum { INPUTS = (SAMPLES + 1) * IN };
    /* Two samples and the bias. No sum is near ReLU's corner. */
    float inputs[INPUTS] = {0.5F, 1,    -1,   0.7F, 1.2F, 0.4F,  0.9F,  -0.8F, 0.6F,
                            1.1F, 0.3F, 0.8F, 0.1F, 0.2F, -0.1F, -0.2F, 0.3F,  0};
    float slopes[INPUTS], *bias = inputs + SAMPLES * IN;
    const float *labels = random_labels(SAMPLES * OUT), step = 0.01F;
    loss_of(inputs, bias, labels, slopes, slopes + SAMPLES * IN);
    for (int i = 0; i < INPUTS; i++) {
        const float middle = inputs[i];
        inputs[i] = middle + step;
        const float above = loss_of(inputs, bias, labels, NULL, NULL);
        inputs[i] = middle - step;
        ck_assert_float_eq_tol((above - loss_of(inputs, bias, labels, NULL, NULL)) / (2 * step), slopes[i],
                               5e-5F);
        inputs[i] = middle;
    }
}
END_TEST

static void check_update(kern_context *ctx, kern_optimizer optimizer, kern_row_format format, int64_t count,
                         int64_t dim)
{
    kern_table table = {.size = sizeof table, .rows = uniform_table(format, count, dim)};
    add_state(&table, optimizer.kind);
    int64_t *indices = GUARDED(int64_t, count);
    for (int64_t r = 0; r < count; r++)
        indices[r] = r;
    const kern_bags bags = {.size = sizeof bags,
                            .batch = count,
                            .index_count = count,
                            .index_type = KERN_I64,
                            .indices = indices};
    const ref_batch dense = {.tables = &table, .table_count = 1},
                    sparse = copy_tables(&dense, optimizer.kind);
    for (optimizer.step = 1; optimizer.step <= 2; optimizer.step++) {
        const kern_rows gradient = random_matrix(count, dim, false);
        make_read_only(gradient.data);
        ASSERT_OK(kern_dense_update(ctx, &table, &gradient, &optimizer, 0.1));
        ASSERT_OK(kern_embedding_update(NULL, sparse.tables, 1, &bags, &gradient, &optimizer, 0.1, NULL));
        assert_same_tables(&dense, &sparse, optimizer.kind);
    }
    release_guarded();
}

START_TEST(updates_with_the_bits_of_an_embedding)
{
    static const int64_t counts[] = {0, 1, 3, 16, 17, 40};
    for (int round = 0; round < 6 * OPTIMIZERS; round++)
        check_update(NULL, random_optimizer((kern_optimizer_kind)(round / 6)),
                     (kern_row_format)(1 + round % FLOAT_FORMATS), RANDOM_OF(counts), RANDOM_OF(sizes));
    const kern_optimizer clamping = {
        .size = sizeof clamping, .kind = KERN_OPTIMIZER_ROWWISE_ADAGRAD, .max_gradient = 0.5};
    check_update(use_context_kind(ON_KERN_POOL), clamping, KERN_ROW_F32, 110, 300);
    check_update(use_context_kind(ON_HOST_POOL_STREAMING), clamping, KERN_ROW_BF16, 11, 4500);
}
END_TEST

SUITE(layers, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, activates_and_passes_gradients_back);
    tcase_add_loop_test(tests, smooth_activations_are_within_their_bounds, KERN_ACTIVATION_GELU,
                        KERN_ACTIVATION_SILU + 1);
    tcase_add_test(tests, interacts_in_both_directions);
    tcase_add_test(tests, pairs_come_in_the_order_of_dlrm);
    tcase_add_test(tests, the_loss_and_its_gradient_are_rounded_once);
    tcase_add_test(tests, scores_logits_at_the_extremes);
    tcase_add_test(tests, gradients_match_finite_differences);
    tcase_add_test(tests, updates_with_the_bits_of_an_embedding);
}
