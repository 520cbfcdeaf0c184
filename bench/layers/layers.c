/* The family layers. A case has `channels` samples of `inner` values. */
#include <inttypes.h>

#include "bench/harness/harness.h"

static kern_rows matrix(const bench_args *a, const void *data, int64_t dim)
{
    return (kern_rows){KERN_ROW_F32, (void *)data, a->channels, dim, 0};
}

static const float *second_input(const bench_args *a)
{
    return (const float *)a->src + a->channels * a->inner;
}

/* ---- Element by element ---- */

static void activate(const bench_args *a)
{
    const kern_rows x = matrix(a, a->dst, a->inner);
    bench_check(kern_activate(a->ctx, &x, a->src, KERN_ACTIVATION_RELU));
}

static void activate_backward(const bench_args *a)
{
    const kern_rows output = matrix(a, a->src, a->inner), gradient = matrix(a, a->dst, a->inner);
    bench_check(kern_activate_backward(a->ctx, &output, KERN_ACTIVATION_RELU, &gradient, a->found_floats));
}

static void dense_update(const bench_args *a)
{
    const kern_rows gradient = matrix(a, a->src, a->inner);
    const kern_table weights = {.size = sizeof weights, .rows = matrix(a, a->dst, a->inner)};
    bench_check(kern_dense_update(a->ctx, &weights, &gradient, NULL, 0.01));
}

static void logistic_loss(const bench_args *a)
{
    bench_check(kern_logistic_loss(a->ctx, a->src, second_input(a), a->inner, a->found_floats, a->dst, NULL));
}

/* What is changed in place must start as ordinary floats. */
static void copy_to_output(const bench_args *a)
{
    bench_check(kern_copy(a->ctx, a->src, a->dst, 4 * a->channels * a->inner));
}

static void make_labels(const bench_args *a)
{
    bench_check(kern_logistic_loss(a->ctx, a->src, NULL, a->inner, NULL, NULL, (float *)second_input(a)));
}

static void in_place_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    bench_args in_place = *args;
    in_place.src = args->dst;
    bench_ceiling(c, &in_place, variant);
}

static void add_in_place(const char *group, const char *prefix, bench_fn *kern)
{
    bench_case c = bench_model("layers", group, prefix, KERN_F32, KERN_F32, kern);
    c.prepare = copy_to_output;
    c.second_input = kern != activate;
    c.ceiling = kern == activate ? in_place_ceiling : NULL;
    bench_add_shape(c, 1, 128, 512);
    bench_add_shape(c, 1, 16384, 512);
}

static void add_loss(int64_t samples)
{
    bench_case c = bench_model("layers", "logistic loss", "loss_", KERN_F32, KERN_F32, logistic_loss);
    c.second_input = true;
    c.prepare = make_labels;
    c.prepared_bytes = 8 * bench_cap(samples, 200);
    bench_add_shape(c, 1, 1, samples);
}

/* ---- The interaction, at the shape of Criteo's model ---- */

enum { FEATURES = 27 };

static int64_t interacted(const bench_args *a) { return a->inner / FEATURES + FEATURES * (FEATURES - 1) / 2; }

static void interact(const bench_args *a)
{
    const kern_rows src = matrix(a, a->src, a->inner), dst = matrix(a, a->dst, interacted(a));
    bench_check(kern_interact(a->ctx, &src, FEATURES, &dst));
}

static void interact_backward(const bench_args *a)
{
    const kern_rows src = matrix(a, a->src, a->inner), src_gradient = matrix(a, a->dst, a->inner),
                    dst_gradient = matrix(a, second_input(a), interacted(a));
    bench_check(kern_interact_backward(a->ctx, &src, FEATURES, &dst_gradient, &src_gradient));
}

static void interact_upper(const bench_args *a)
{
    const kern_rows src = matrix(a, a->src, a->inner), dst = matrix(a, a->dst, interacted(a));
    bench_check(kern_interact_ordered(a->ctx, &src, FEATURES, KERN_PAIRS_UPPER, &dst));
}

static void interact_upper_backward(const bench_args *a)
{
    const kern_rows src = matrix(a, a->src, a->inner), src_gradient = matrix(a, a->dst, a->inner),
                    dst_gradient = matrix(a, second_input(a), interacted(a));
    bench_check(kern_interact_ordered_backward(a->ctx, &src, FEATURES, KERN_PAIRS_UPPER, &dst_gradient,
                                               &src_gradient));
}

static void add_interaction(bool backward, bool is_upper, int64_t samples)
{
    const int64_t dim = bench_cap(64, 4);
    bench_case c = {.family = "layers",
                    .group = backward ? "interaction, backward" : "interaction",
                    .args = {.src_type = KERN_F32,
                             .dst_type = KERN_F32,
                             .channels = bench_cap(samples, 3),
                             .inner = FEATURES * dim},
                    .kern = backward ? interact_backward : interact};
    if (is_upper)
        c.kern = backward ? interact_upper_backward : interact_upper;
    const int64_t vectors = 4 * c.args.channels * c.args.inner,
                  products = 4 * c.args.channels * interacted(&c.args);
    c.read_bytes = backward ? vectors + products : vectors;
    c.written_bytes = backward ? vectors : products;
    snprintf(c.name, sizeof c.name, "interact_%s%sf32/%" PRId64 "x%dx%" PRId64, is_upper ? "upper_" : "",
             backward ? "backward_" : "", c.args.channels, FEATURES, dim);
    bench_add(&c);
}

BENCH_CASES(add_layers_cases)
{
    add_in_place("bias and ReLU", "activate_", activate);
    add_in_place("bias and ReLU, backward", "activate_backward_", activate_backward);
    add_in_place("dense SGD", "update_", dense_update);
    add_loss(256);
    add_loss(65536);
    for (int backward = 0; backward < 2; backward++) {
        add_interaction(backward, false, 32);
        add_interaction(backward, false, 8192);
        add_interaction(backward, true, 32);
        add_interaction(backward, true, 8192);
    }
}
