/* The dense layers give the bits of a NULL context, which tests/layers/test_layers.c checks. */
#include "tests/layers/inputs.h"
#include "tests/support/device/device.h"

#define BOTH_WAYS(call, ...)                                                                                 \
    do {                                                                                                     \
        ASSERT_OK(call(device, __VA_ARGS__));                                                                \
        ASSERT_OK(call(NULL, __VA_ARGS__));                                                                  \
    } while (0)

static kern_status activate(kern_context *ctx, kern_rows x, const float *bias, kern_activation activation,
                            kern_rows gradient, float *bias_gradient)
{
    x = ROWS_ON_DEVICE(ctx, INPUT, x);
    gradient = ROWS_ON_DEVICE(ctx, INPUT, gradient);
    ASSERT_OK(kern_activate(ctx, &x, TYPED_ON_DEVICE(ctx, INPUT, bias, x.dim), activation));
    if (activation > KERN_ACTIVATION_RELU)
        return KERN_OK;
    return kern_activate_backward(ctx, &x, activation, &gradient,
                                  TYPED_ON_DEVICE(ctx, OUTPUT, bias_gradient, x.dim));
}

static void check_activation(int64_t count, int64_t dim, kern_activation activation, bool has_bias)
{
    const kern_rows x = random_matrix(count, dim, true), gradient = random_matrix(count, dim, count < 40);
    const float *bias = has_bias ? random_vector(dim, true) : NULL;
    float *bias_gradient = has_bias && activation <= KERN_ACTIVATION_RELU ? GUARDED(float, dim) : NULL;
    BOTH_WAYS(activate, x, bias, activation, gradient, bias_gradient);
    check_device_copies("activation %d of %" PRId64 " x %" PRId64, activation, count, dim);
    release_device_copies();
}

START_TEST(activates_and_passes_gradients_back)
{
    static const int64_t shapes[][2] = {{0, 5}, {1, 1}, {3, 64}, {32, 7}, {70, 13}};
    for (int round = 0; round < 4 * COUNT(shapes); round++)
        check_activation(shapes[round / 4][0], shapes[round / 4][1], (kern_activation)(round % 2), round & 2);
    for (kern_activation a = KERN_ACTIVATION_GELU; a <= KERN_ACTIVATION_SILU; a++) {
        check_activation(30, 67, a, false);
        check_activation(3, 64, a, true);
    }
    check_activation(3300, 5, KERN_ACTIVATION_RELU, false); /* the emulator's grids wrap around */
}
END_TEST

static kern_status interact(kern_context *ctx, kern_rows src, int64_t features, kern_pair_order order,
                            kern_rows dst, kern_rows dst_gradient, kern_rows src_gradient)
{
    src = ROWS_ON_DEVICE(ctx, INPUT, src);
    dst = ROWS_ON_DEVICE(ctx, OUTPUT, dst);
    dst_gradient = ROWS_ON_DEVICE(ctx, INPUT, dst_gradient);
    src_gradient = ROWS_ON_DEVICE(ctx, OUTPUT, src_gradient);
    ASSERT_OK(kern_interact_ordered(ctx, &src, features, order, &dst));
    return kern_interact_ordered_backward(ctx, &src, features, order, &dst_gradient, &src_gradient);
}

START_TEST(interacts_in_both_directions)
{
    static const int64_t shapes[][3] = {{0, 3, 4},   {2, 1, 5},   {26, 4, 3},
                                        {2, 27, 64}, {2, 34, 33}, {1, 2, 260}};
    for (int round = 0; round < 2 * EFFORT * COUNT(shapes); round++) {
        const kern_pair_order order = round / COUNT(shapes) % 2 ? KERN_PAIRS_UPPER : KERN_PAIRS_LOWER;
        const int64_t *s = shapes[round % COUNT(shapes)], count = s[0], features = s[1], in = features * s[2],
                      out = ref_interaction_dim(features, s[2]);
        const kern_rows src = random_matrix(count, in, in < 20),
                        dst_gradient = random_matrix(count, out, in < 20),
                        dst = new_table(KERN_ROW_F32, count, out),
                        src_gradient = new_table(KERN_ROW_F32, count, in);
        BOTH_WAYS(interact, src, features, order, dst, dst_gradient, src_gradient);
        check_device_copies("%" PRId64 " samples of %" PRId64 " features of %" PRId64, count, features, s[2]);
        release_device_copies();
    }
}
END_TEST

static kern_status score(kern_context *ctx, const float *logits, const float *labels, int64_t n, float *loss,
                         float *gradient, float *probabilities)
{
    return kern_logistic_loss(
        ctx, TYPED_ON_DEVICE(ctx, INPUT, logits, n), TYPED_ON_DEVICE(ctx, INPUT, labels, n), n,
        TYPED_ON_DEVICE(ctx, OUTPUT, loss, 1), TYPED_ON_DEVICE(ctx, OUTPUT, gradient, n),
        TYPED_ON_DEVICE(ctx, OUTPUT, probabilities, n));
}

START_TEST(scores_logits)
{
    static const int64_t lengths[] = {0, 1, 256, 300, 6500};
    for (int i = 0; i < COUNT(lengths); i++) {
        const int64_t n = lengths[i];
        const float *logits = n == 256 ? random_vector(n, true) : random_logits(n),
                    *labels = random_labels(n);
        float loss, *gradient = GUARDED(float, n), *probabilities = GUARDED(float, n);
        BOTH_WAYS(score, logits, labels, n, &loss, gradient, NULL);
        BOTH_WAYS(score, logits, NULL, n, NULL, NULL, probabilities);
        check_device_copies("%" PRId64 " logits", n);
        release_device_copies();
    }
}
END_TEST

static kern_status update_all(kern_context *ctx, const kern_table *table, kern_rows gradient,
                              const kern_optimizer *o)
{
    kern_table weights = *table;
    weights.rows = ROWS_ON_DEVICE(ctx, INPUT, table->rows);
    weights.momentum = TYPED_ON_DEVICE(ctx, INPUT, table->momentum, table->momentum_count);
    weights.variance = TYPED_ON_DEVICE(ctx, INPUT, table->variance, table->variance_count);
    gradient = ROWS_ON_DEVICE(ctx, INPUT, gradient);
    return kern_dense_update(ctx, &weights, &gradient, o, 0.1);
}

static void check_update(kern_optimizer optimizer, kern_row_format format, int64_t count, int64_t dim)
{
    kern_table table = {.size = sizeof table, .rows = uniform_table(format, count, dim)};
    add_state(&table, optimizer.kind);
    const kern_rows gradient = random_matrix(count, dim, false);
    BOTH_WAYS(update_all, &table, gradient, &optimizer);
    check_device_copies("optimizer %d on %" PRId64 " x %" PRId64 " of format %d", optimizer.kind, count, dim,
                        format);
    release_device_copies();
}

START_TEST(updates_every_row)
{
    for (kern_optimizer_kind kind = KERN_OPTIMIZER_SGD; kind <= KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB; kind++) {
        align_device_copies(16);
        check_update(random_optimizer(kind), KERN_ROW_F32, 9, 260);
        align_device_copies(ANY_ALIGNMENT);
        check_update(random_optimizer(kind), random_float_format(), 35, 13);
    }
    check_update(random_optimizer(KERN_OPTIMIZER_SGD), KERN_ROW_F32, 0, 1);
    check_update(random_optimizer(KERN_OPTIMIZER_SGD), KERN_ROW_BF16, 6200, 1);
}
END_TEST

START_TEST(reports_the_first_bad_label)
{
    enum { N = 600 };
    const float *logits = random_logits(N), bad[] = {-0.5F, 1.0000001F, NAN};
    float *labels = random_labels(N), loss;
    labels[270] = bad[_i];
    labels[599] = 7;
    const kern_table table = {.size = sizeof table, .rows = uniform_table(KERN_ROW_F32, 2, 3)};
    const kern_rows gradient = random_matrix(2, 3, false);
    const kern_optimizer sgd = {.size = sizeof sgd};
    ASSERT_SAME_FAULT(score, logits, labels, N, &loss, NULL, NULL);
    BOTH_WAYS(update_all, &table, gradient, &sgd);
    check_device_copies("the update after the report");
}
END_TEST

START_TEST(a_bad_gradient_updates_no_row)
{
    static const int64_t shapes[][2] = {{1, 1}, {9, 260}, {35, 13}, {700, 256}};
    const int64_t count = shapes[_i][0], dim = shapes[_i][1];
    const float bad[] = {NAN, INFINITY, -INFINITY, 3e38F};
    for (int round = 0; round < COUNT(bad); round++) {
        align_device_copies(round % 2 ? 16 : ANY_ALIGNMENT);
        kern_optimizer o = random_optimizer((kern_optimizer_kind)random_in(0, OPTIMIZERS - 1));
        o.max_gradient = isfinite(bad[round]) ? 0 : o.max_gradient;
        kern_table table = {.size = sizeof table, .rows = uniform_table(random_float_format(), count, dim)};
        add_state(&table, o.kind);
        const kern_rows gradient = random_matrix(count, dim, false), good = random_matrix(count, dim, false);
        const int64_t row = random_in(0, count - 1), column = random_in(0, dim - 1);
        ref_store(KERN_F32, row_of(&gradient, count - 1), dim - 1, bad[round]);
        ref_store(KERN_F32, row_of(&gradient, row), column, bad[round]);
        ASSERT_SAME_FAULT(update_all, &table, gradient, &o);
        assert_message_starts("gradient[%" PRId64 ", %" PRId64 "] ", row, column);
        BOTH_WAYS(update_all, &table, good, &o);
        check_device_copies("the update after the report");
        release_device_copies();
    }
}
END_TEST

START_TEST(packed_weights_are_for_the_cpu_alone)
{
    const float x = 3;
    float y = 0;
    kern_weights *packed = NULL, *on_device = NULL;
    ASSERT_OK(kern_weights_pack(NULL, KERN_F32, &x, 1, 1, 0, NULL, &packed));
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_weights_pack(device, KERN_F32, &x, 1, 1, 0, NULL, &on_device), "CPU");
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_linear(device, packed, 1, KERN_F32, &x, 0, KERN_F32, &y, 0, NULL),
                 "CPU");
    ck_assert_ptr_null(on_device);
    ck_assert_float_eq(y, 0);
    kern_weights_destroy(NULL, packed);
}
END_TEST

START_TEST(convolutions_and_pooling_are_for_the_cpu_alone)
{
    const kern_windows windows = {.size = sizeof windows,
                                  .samples = 1,
                                  .channels = 1,
                                  .axis_count = 1,
                                  .axes = {{.length = 1, .taps = 1}}};
    const kern_qparams unit = {.scale = 1};
    const kern_conv_options convolving = {.size = sizeof convolving, .src_qparams = &unit};
    const kern_average_pool_options averaging = {.size = sizeof averaging, .src_qparams = &unit};
    const int8_t x = 3;
    int32_t y = 0;
    kern_weights *packed = NULL;
    ASSERT_OK(kern_weights_pack(NULL, KERN_I8, &x, 1, 1, 0, NULL, &packed));
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_conv(device, packed, &windows, KERN_I8, &x, 0, KERN_I32, &y, 0, &convolving), "CPU");
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_max_pool(device, &windows, KERN_I8, &x, 0, &y, 0), "CPU");
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_average_pool(device, &windows, KERN_I8, &x, 0, KERN_F32, &y, 0, &averaging), "CPU");
    ck_assert_int_eq(y, 0);
    kern_weights_destroy(NULL, packed);
}
END_TEST

SUITE(layers, RUN_ONCE)
{
    if (device_number != CPU) {
        tcase_add_test(tests, packed_weights_are_for_the_cpu_alone);
        tcase_add_test(tests, convolutions_and_pooling_are_for_the_cpu_alone);
    }
    tcase_add_test(tests, activates_and_passes_gradients_back);
    tcase_add_test(tests, interacts_in_both_directions);
    tcase_add_test(tests, scores_logits);
    tcase_add_test(tests, updates_every_row);
    tcase_add_loop_test(tests, a_bad_gradient_updates_no_row, 0, 4);
    tcase_add_loop_test(tests, reports_the_first_bad_label, 0, 3);
}
