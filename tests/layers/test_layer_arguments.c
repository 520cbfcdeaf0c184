/* Bad arguments to the dense layers and to kern_gemm(): each is refused by name, and no output is touched. */
#include <stdio.h>

#include "inputs.h"
#include "tests/support/overlaps.h"

static float in[64], out[64];

#define F32(data, count, dim) (&(kern_rows){KERN_ROW_F32, data, count, dim, 0})
#define F16(data, count, dim) (&(kern_rows){KERN_ROW_F16, data, count, dim, 0})

#define REFUSED_AS(status, call, words)                                                                      \
    do {                                                                                                     \
        memset(out, UNTOUCHED, sizeof out);                                                                  \
        ASSERT_FAILS(status, call, words);                                                                   \
        ck_assert(is_untouched(out, sizeof out));                                                            \
    } while (0)

#define REFUSED(call, words) REFUSED_AS(KERN_INVALID_ARGUMENT, call, words)
#define UNSUPPORTED(call, words) REFUSED_AS(KERN_UNSUPPORTED, call, words)

START_TEST(refuses_bad_activations)
{
    const kern_activation relu = KERN_ACTIVATION_RELU, unknown = (kern_activation)5;
    REFUSED(kern_activate(NULL, NULL, in, relu), "x must not be NULL");
    REFUSED(kern_activate(NULL, F32(NULL, 2, 3), in, relu), "x->data");
    REFUSED(kern_activate(NULL, F32(out, -1, 3), in, relu), "x->count");
    REFUSED(kern_activate(NULL, F32(out, 2, 3), in, unknown), "activation is unknown: 5");
    REFUSED(kern_activate(NULL, F32(out, 2, 3), out + 5, relu), "x overlaps bias");
    UNSUPPORTED(kern_activate(NULL, F16(out, 2, 3), in, relu), "x->format must be f32, not f16");

    REFUSED(kern_activate_backward(NULL, NULL, relu, F32(out, 2, 3), NULL), "output must not be NULL");
    REFUSED(kern_activate_backward(NULL, F32(in, 2, 3), unknown, F32(out, 2, 3), NULL), "activation");
    for (kern_activation a = KERN_ACTIVATION_GELU; a <= KERN_ACTIVATION_SILU; a++)
        UNSUPPORTED(kern_activate_backward(NULL, F32(in, 2, 3), a, F32(out, 2, 3), NULL), "only the output");
    REFUSED(kern_activate_backward(NULL, F32(in, 2, 3), relu, F32(out, 3, 2), NULL),
            "gradient must be 2 x 3, not 3 x 2");
    REFUSED(kern_activate_backward(NULL, F32(out, 2, 3), relu, F32(out, 2, 3), NULL),
            "gradient overlaps output");
    REFUSED(kern_activate_backward(NULL, F32(in, 2, 3), relu, F32(out, 2, 3), out + 5),
            "overlaps bias_gradient");
    REFUSED(kern_activate_backward(NULL, F32(in, 2, 3), relu, F32(out, 2, 3), in + 5),
            "bias_gradient overlaps output");
}
END_TEST

START_TEST(refuses_bad_interactions)
{
    const kern_rows *src = F32(in, 2, 6), *upstream = F32(in + 20, 2, 5);
    const int64_t features[] = {0, -3, 4, 12, INT64_MAX};
    for (int i = 0; i < COUNT(features); i++)
        REFUSED(kern_interact(NULL, src, features[i], F32(out, 2, 5)), "features must");
    REFUSED(kern_interact(NULL, F32(in, 0, INT64_C(1) << 40), INT64_C(1) << 40, F32(out, 0, 1)),
            "features must");
    REFUSED(kern_interact(NULL, src, 3, F32(out, 2, 6)), "dst must be 2 x 5, not 2 x 6");
    REFUSED(kern_interact(NULL, src, 3, NULL), "dst must not be NULL");
    REFUSED(kern_interact(NULL, F32(out + 9, 2, 6), 3, F32(out, 2, 5)), "dst overlaps src");
    const kern_pair_order unknown = (kern_pair_order)2;
    REFUSED(kern_interact_ordered(NULL, src, 3, unknown, F32(out, 2, 5)), "order is unknown: 2");
    REFUSED(kern_interact_ordered_backward(NULL, src, 3, unknown, F32(in, 2, 5), F32(out, 2, 6)),
            "order is unknown: 2");
    UNSUPPORTED(kern_interact(NULL, F16(in, 2, 6), 3, F32(out, 2, 5)), "src->format");

    REFUSED(kern_interact_backward(NULL, src, 3, F32(in, 1, 5), F32(out, 2, 6)),
            "dst_gradient must be 2 x 5");
    REFUSED(kern_interact_backward(NULL, src, 3, upstream, F32(out, 2, 5)), "src_gradient must be 2 x 6");
    REFUSED(kern_interact_backward(NULL, src, 3, upstream, src), "src_gradient overlaps src");
    REFUSED(kern_interact_backward(NULL, src, 3, F32(out, 2, 5), F32(out, 2, 6)), "overlaps dst_gradient");
}
END_TEST

START_TEST(refuses_bad_losses)
{
    REFUSED(kern_logistic_loss(NULL, in, in, -1, out, NULL, NULL), "n must");
    REFUSED(kern_logistic_loss(NULL, NULL, in, 4, out, NULL, NULL), "logits must not be NULL");
    REFUSED(kern_logistic_loss(NULL, in, NULL, 4, out, NULL, NULL), "labels must not be NULL");
    REFUSED(kern_logistic_loss(NULL, in, NULL, 4, NULL, out, NULL), "labels must not be NULL");
    REFUSED(kern_logistic_loss(NULL, in, in, 4, out + 3, out, NULL), "loss overlaps gradient");
    REFUSED(kern_logistic_loss(NULL, out, NULL, 4, NULL, NULL, out), "probabilities overlaps logits");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_logistic_loss(NULL, in, (const float[]){1, 0, -1, 2}, 4, out, NULL, NULL),
                 "labels[2] must be in [0, 1], not -1");
}
END_TEST

#define WEIGHTS_WITH(...) (&(kern_table){.size = sizeof(kern_table), .rows = *F32(out, 2, 3), __VA_ARGS__})

START_TEST(refuses_bad_updates)
{
    const kern_optimizer adam = {.size = sizeof adam, .kind = KERN_OPTIMIZER_ADAM, .step = 1};
    const kern_rows *gradient = F32(in, 2, 3);
    const kern_table *weights = WEIGHTS_WITH(.remap_count = 0);
    REFUSED(kern_dense_update(NULL, NULL, gradient, NULL, 1), "weights must not be NULL");
    REFUSED(kern_dense_update(NULL, &(kern_table){0}, gradient, NULL, 1), "weights->size");
    REFUSED(kern_dense_update(NULL, weights, gradient, NULL, -1), "learning_rate");
    REFUSED(kern_dense_update(NULL, weights, F32(in, 1, 6), NULL, 1), "gradient must be 2 x 3");
    REFUSED(kern_dense_update(NULL, weights, &weights->rows, NULL, 1), "weights->rows overlaps gradient");
    REFUSED(kern_dense_update(NULL, WEIGHTS_WITH(.remap_count = 1), gradient, NULL, 1), "no remapping");
    REFUSED(kern_dense_update(NULL, WEIGHTS_WITH(.variance = out + 20), gradient, &adam, 1),
            "momentum must not be NULL");
    REFUSED(kern_dense_update(NULL, WEIGHTS_WITH(.momentum = out + 20, NULL, 6), gradient, &adam, 1),
            "variance must not be NULL");
    REFUSED(kern_dense_update(NULL, WEIGHTS_WITH(.momentum = out + 20, out + 26, 6, 2), gradient, &adam, 1),
            "weights->variance_count is 2, but this optimizer keeps 6");
    REFUSED(kern_dense_update(NULL, WEIGHTS_WITH(.momentum = out + 20, out + 25, 6, 6), gradient, &adam, 1),
            "momentum overlaps variance");
    UNSUPPORTED(kern_dense_update(NULL, weights, F16(in, 2, 3), NULL, 1), "gradient->format");
    const kern_table packed = {.size = sizeof packed, .rows = {KERN_ROW_Q8, out, 2, 3, 0}};
    UNSUPPORTED(kern_dense_update(NULL, &packed, gradient, NULL, 1),
                "format must be f32, f16 or bf16, not q8");
}
END_TEST

START_TEST(refuses_bad_products)
{
    const kern_rows *a = F32(in, 2, 3), *b = F32(in, 3, 4), *c = F32(out, 2, 4);
    const kern_transposed none = KERN_TRANSPOSED_NONE;
    const int64_t limit = INT64_C(1) << 31;
    REFUSED(kern_gemm(NULL, (kern_transposed)4, 1, a, b, 0, c), "transposed is unknown: 4");
    REFUSED(kern_gemm(NULL, none, 1, a, NULL, 0, c), "b must not be NULL");
    REFUSED(kern_gemm(NULL, none, 1, a, b, 0, F32(out, 4, 2)), "c must be 2 x 4, not 4 x 2");
    REFUSED(kern_gemm(NULL, KERN_TRANSPOSED_A, 1, a, b, 0, c), "b must be 2 x 4, not 3 x 4");
    REFUSED(kern_gemm(NULL, KERN_TRANSPOSED_B, 1, a, b, 0, c), "b must be 3 x 3, not 3 x 4");
    REFUSED(kern_gemm(NULL, none, 1, F32(out + 7, 2, 3), b, 0, c), "c overlaps a");
    UNSUPPORTED(kern_gemm(NULL, none, 1, F16(in, 2, 3), F16(in, 3, 4), 0, c),
                "a->format must be f32, not f16");
    UNSUPPORTED(kern_gemm(NULL, none, 1, F32((char *)in + 2, 2, 3), b, 0, c), "a->data and a->stride_bytes");
    UNSUPPORTED(kern_gemm(NULL, none, 1, a, b, 0, &(kern_rows){KERN_ROW_F32, out, 2, 4, 18}),
                "multiples of 4");
    UNSUPPORTED(kern_gemm(NULL, none, 1, F32(in, limit + 2, 3), b, 0, c), "under 2^31");
    UNSUPPORTED(kern_gemm(NULL, none, 1, F32(in, 1, limit), b, 0, c), "under 2^31");
    UNSUPPORTED(kern_gemm(NULL, none, 1, a, &(kern_rows){KERN_ROW_F32, in, 3, 4, 4 * limit}, 0, c),
                "under 2^31");
}
END_TEST

/* Makes one of the calls that need scratch memory. */
static kern_status call_layer(kern_context *ctx, int call)
{
    switch (call) {
    case 0: return kern_activate_backward(ctx, F32(in, 2, 3), KERN_ACTIVATION_RELU, F32(out, 2, 3), out + 6);
    case 1: return kern_interact(ctx, F32(in, 2, 6), 3, F32(out, 2, 5));
    case 2: return kern_interact_backward(ctx, F32(in, 2, 6), 3, F32(in, 2, 5), F32(out, 2, 6));
    case 3: return kern_logistic_loss(ctx, in, in, 4, out, out + 1, NULL);
    default: return kern_dense_update(ctx, WEIGHTS_WITH(.remap_count = 0), F32(in, 2, 3), NULL, 1);
    }
}

START_TEST(scratch_may_fail_and_is_then_reused)
{
    allocation_counts counts = {0};
    const kern_cpu_options options = counting_options(&counts);
    kern_context *ctx = NULL;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    counts.fail_at = counts.calls + 1;
    REFUSED_AS(KERN_OUT_OF_MEMORY, call_layer(ctx, _i), "allocate");
    ASSERT_OK(call_layer(ctx, _i));
    ASSERT_OK(call_layer(ctx, _i));
    ck_assert_int_eq(counts.calls, counts.fail_at + 1);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(names_a_bad_label_in_any_place)
{
    float labels[] = {0, 1, 0.5F};
    labels[_i] = nextafterf(1, 2);
    char position[32];
    snprintf(position, sizeof position, "labels[%d]", _i);
    REFUSED_AS(KERN_OUT_OF_RANGE, kern_logistic_loss(NULL, in, labels, 3, out, NULL, NULL), position);
}
END_TEST

START_TEST(names_a_bad_gradient_in_any_place)
{
    float gradient[2 * 3] = {0};
    gradient[_i] = INFINITY;
    char position[64];
    snprintf(position, sizeof position, "gradient[%d, %d] must be finite", _i / 3, _i % 3);
    REFUSED_AS(KERN_OUT_OF_RANGE,
               kern_dense_update(NULL, WEIGHTS_WITH(.remap_count = 0), F32(gradient, 2, 3), NULL, 1),
               position);
}
END_TEST

/* ---- Overlaps of one byte ---- */

enum { ROWS = 2, COLS = 5 };
enum { AT_OUTPUT, AT_GRADIENT, AT_BIAS_GRADIENT };

static kern_status pass_back_through_relu(void *const *at)
{
    return kern_activate_backward(NULL, F32(at[AT_OUTPUT], ROWS, COLS), KERN_ACTIVATION_RELU,
                                  F32(at[AT_GRADIENT], ROWS, COLS), at[AT_BIAS_GRADIENT]);
}

START_TEST(one_shared_byte_is_an_overlap_in_an_activation)
{
    const array_argument arrays[] = {
        [AT_OUTPUT] = {.name = "output", .bytes = 4 * ROWS * COLS},
        [AT_GRADIENT] = {.name = "gradient", .bytes = 4 * ROWS * COLS, .is_output = true},
        [AT_BIAS_GRADIENT] = {.name = "bias_gradient", .bytes = 4 * COLS, .is_output = true},
    };
    check_overlaps(pass_back_through_relu, arrays, COUNT(arrays));
}
END_TEST

enum { LOGITS = 3 };
enum { AT_LOGITS, AT_LABELS, AT_LOSS, AT_SLOPES, AT_PROBABILITIES };

static kern_status score_logits(void *const *at)
{
    return kern_logistic_loss(NULL, at[AT_LOGITS], at[AT_LABELS], LOGITS, at[AT_LOSS], at[AT_SLOPES],
                              at[AT_PROBABILITIES]);
}

START_TEST(one_shared_byte_is_an_overlap_in_the_loss)
{
    const array_argument arrays[] = {
        [AT_LOGITS] = {.name = "logits", .bytes = 4 * LOGITS},
        [AT_LABELS] = {.name = "labels", .bytes = 4 * LOGITS},
        [AT_LOSS] = {.name = "loss", .bytes = 4, .is_output = true},
        [AT_SLOPES] = {.name = "gradient", .bytes = 4 * LOGITS, .is_output = true},
        [AT_PROBABILITIES] = {.name = "probabilities", .bytes = 4 * LOGITS, .is_output = true},
    };
    check_overlaps(score_logits, arrays, COUNT(arrays));
}
END_TEST

SUITE(layer_arguments, RUN_ONCE)
{
    tcase_add_test(tests, refuses_bad_activations);
    tcase_add_test(tests, refuses_bad_interactions);
    tcase_add_test(tests, refuses_bad_losses);
    tcase_add_test(tests, refuses_bad_updates);
    tcase_add_test(tests, refuses_bad_products);
    tcase_add_loop_test(tests, scratch_may_fail_and_is_then_reused, 0, 5);
    tcase_add_loop_test(tests, names_a_bad_label_in_any_place, 0, 3);
    tcase_add_loop_test(tests, names_a_bad_gradient_in_any_place, 0, 2 * 3);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_an_activation);
    tcase_add_test(tests, one_shared_byte_is_an_overlap_in_the_loss);
}
