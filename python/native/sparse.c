/* Bucketizing for kern.torch.distributed, and AUC. */
#include "binding.h"

/* Reads the arguments (bounds, values, weights) as a jagged array of `features` features. */
static kern_jagged read_jagged(call *c, PyObject *const *args, kern_bounds_form form, int64_t features)
{
    const array *values = read_array(c, args[1], "indices", 0);
    const array *bounds = read_array(c, args[0], form == KERN_BOUNDS_OFFSETS ? "offsets" : "lengths", 0);
    const int64_t segments = bounds->count - (form == KERN_BOUNDS_OFFSETS);
    REQUIRE(c, features > 0 && segments >= 0 && segments % features == 0,
            "%" PRId64 " bags cannot be shared evenly by %" PRId64 " features", segments, features);
    float *weights = read_values(c, args[2], "sample_weights", OPTIONAL, KERN_F32, values->count);
    return (kern_jagged){.size = sizeof(kern_jagged),
                         .features = features,
                         .batch = c->failed ? 0 : segments / features,
                         .bounds = bounds->data,
                         .values = values->data,
                         .count = values->count,
                         .weights = weights,
                         .form = form,
                         .bounds_type = bounds->type,
                         .type = values->type};
}

typedef struct output {
    kern_jagged jagged;
    const array *bounds, *values, *weights;
} output;

static output new_jagged(call *c, const kern_jagged *src, bool has_weights, kern_bounds_form form,
                         int64_t features)
{
    output o = {*src, new_vector(c, src->bounds_type, features * src->batch + (form == KERN_BOUNDS_OFFSETS)),
                new_vector(c, src->type, src->count),
                has_weights ? new_vector(c, KERN_F32, src->count) : NULL};
    o.jagged.features = features;
    o.jagged.form = form;
    o.jagged.bounds = o.bounds->data;
    o.jagged.values = o.values->data;
    o.jagged.weights = o.weights ? o.weights->data : NULL;
    return o;
}

/* Arguments: (offsets, indices, weights, block_sizes, ranks, wants destinations). */
static PyObject *bucketize(call *c, PyObject *const *args)
{
    const items sizes = read_items(c, args[3], "block_sizes", -1);
    const int64_t *block_sizes = read_i64s(c, sizes, "a block size");
    const int32_t ranks = read_i32(c, args[4], "ranks");
    const kern_jagged src = read_jagged(c, args, KERN_BOUNDS_OFFSETS, sizes.count);
    const output dst = new_jagged(c, &src, args[2] != Py_None, KERN_BOUNDS_LENGTHS, ranks * src.features);
    const array *destinations = read_flag(c, args[5]) ? new_vector(c, src.type, src.count) : NULL;
    const kern_bucketize_options options = {.size = sizeof options,
                                            .destinations = destinations ? destinations->data : NULL};
    RUN(c, kern_jagged_bucketize(c->ctx, &src, ranks, block_sizes, &dst.jagged, &options));
    return RESULTS(c, dst.bounds, dst.values, dst.weights, destinations);
}

static PyObject *auc(call *c, PyObject *const *args)
{
    const array *predictions = read_array(c, args[0], "predictions", 0),
                *labels = read_array(c, args[1], "labels", 0);
    const int64_t n = predictions->count;
    REQUIRE(c, predictions->ndim == 1, "predictions must have 1 dimension, not %d", predictions->ndim);
    REQUIRE(c, labels->count == n, "labels must have %" PRId64 " elements, not %" PRId64, n, labels->count);
    const float *weights = read_values(c, args[2], "weights", OPTIONAL, KERN_F32, n);
    void *on_device = new_vector(c, KERN_I64, 1)->data;
    double area = 0;
    RUN(c, kern_auc(c->ctx, predictions->type, predictions->data, labels->type, labels->data, weights, 1, n,
                    on_device));
    RUN(c, kern_copy(c->ctx, on_device, &area, sizeof area));
    RUN(c, kern_synchronize(c->ctx));
    return BUILD(c, "d", area);
}

const binding sparse_bindings[] = {BINDING(bucketize, 6), BINDING(auc, 3), {0}};
