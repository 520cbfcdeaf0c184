/* Operators that join, reorder, select and sum the segments of jagged arrays. */
#include "jagged.h"

static void read_weights(call *c, PyObject *object, jagged *j)
{
    j->view.weights = read_values(c, object, "weights", OPTIONAL, KERN_F32, j->values->shape[0]);
}

static kern_bounds_form read_form(call *c, PyObject *object)
{
    return (kern_bounds_form)read_choice(c, object, "form", CHOICES("offsets", "lengths"));
}

/* Gives `dst` its bounds. Lengths are a matrix if those of `like` are. */
static const array *output_bounds(call *c, PyObject *out, const jagged *like, kern_jagged *dst)
{
    const bool has_offsets = dst->form == KERN_BOUNDS_OFFSETS;
    const array *bounds =
        like->bounds->ndim == 2 && !has_offsets
            ? output_matrix(c, out, dst->bounds_type, dst->features, dst->batch)
            : output_vector(c, out, dst->bounds_type, dst->features * dst->batch + has_offsets);
    dst->bounds = bounds->data;
    return bounds;
}

/* Zeroes the room that a call has left after its `used` values, which would otherwise hold stale memory. */
static void clear_rest(const array *a, int64_t used)
{
    if (a && a->count > 0 && used < a->shape[0]) {
        const int64_t size = a->count / a->shape[0] * (a->element.bits / 8);
        memset((char *)a->data + used * size, 0, (size_t)((a->shape[0] - used) * size));
    }
}

typedef kern_status picker(kern_context *ctx, const kern_jagged *src, kern_dtype index_type,
                           const void *indices, const kern_jagged *dst, int64_t *needed);

/* How many values `pick` gives. On CUDA this waits for the device. */
static int64_t count_picked(call *c, picker *pick, const kern_jagged *src, const array *indices,
                            kern_jagged dst)
{
    int64_t needed = 0;
    int64_t *on_device = c->device == CPU ? &needed : new_vector(c, KERN_I64, 1)->data;
    dst.values = dst.weights = NULL;
    dst.count = 0;
    RUN(c, pick(c->ctx, src, indices->type, indices->data, &dst, on_device));
    if (c->device != CPU) {
        RUN(c, kern_copy(c->ctx, on_device, &needed, sizeof needed));
        RUN(c, kern_synchronize(c->ctx));
    }
    return needed;
}

/* Arguments: (values, bounds, form, features, weights, indices, the result's form, count, out). */
static PyObject *pick_segments(call *c, PyObject *const *args, bool picks_features)
{
    picker *const pick = picks_features ? kern_jagged_permute : kern_jagged_select;
    jagged src = read_jagged(c, args, args[3]);
    read_weights(c, args[4], &src);
    const array *indices = read_indices(c, args[5], picks_features ? "permutation" : "indices", 0);
    REQUIRE(c, indices->ndim == 1, "%s must have 1 dimension, not %d", indices->name, indices->ndim);
    PyObject *const *out = read_outputs(c, args[8], 3);
    kern_jagged dst = src.view;
    dst.form = read_form(c, args[6]);
    *(picks_features ? &dst.features : &dst.batch) = indices->count;
    const array *bounds = output_bounds(c, out[1], &src, &dst);
    dst.count =
        args[7] == Py_None ? count_picked(c, pick, &src.view, indices, dst) : read_i64(c, args[7], "count");
    const array *values = output_values(c, out[0], src.values, 1, dst.count),
                *weights =
                    args[4] != Py_None ? output_vector(c, out[2], KERN_F32, dst.count) : no_output(c, out[2]);
    dst.values = values->data;
    dst.weights = weights ? weights->data : NULL;
    int64_t used = dst.count;
    RUN(c, pick(c->ctx, &src.view, indices->type, indices->data, &dst,
                c->device == CPU && dst.values ? &used : NULL));
    if (!c->failed) {
        clear_rest(values, used);
        clear_rest(weights, used);
    }
    return RESULTS(c, values, bounds, weights);
}

static PyObject *jagged_permute(call *c, PyObject *const *args) { return pick_segments(c, args, true); }
static PyObject *jagged_select(call *c, PyObject *const *args) { return pick_segments(c, args, false); }

/* Arguments: (gradient, bounds, form, features, indices, count, out). */
static PyObject *jagged_select_backward(call *c, PyObject *const *args)
{
    const array *gradient = read_array(c, args[0], "gradient", ANY_TYPE);
    require_floats(c, gradient);
    REQUIRE(c, gradient->ndim >= 1, "gradient must have at least 1 dimension");
    jagged j = read_bounds(c, args + 1, args[3]);
    const array *indices = read_indices(c, args[4], "indices", 0);
    const int64_t count = read_i64(c, args[5], "count");
    REQUIRE(c, j.view.features > 0 || count == 0, "there are no features, but count is %" PRId64, count);
    set_values(c, &j, output_values(c, args[6], gradient, 1, count));
    RUN(c, kern_jagged_select_backward(c->ctx, &j.view, indices->type, indices->data, indices->count,
                                       gradient->data, gradient->shape[0]));
    return result(c, j.values);
}

/* Arguments: (values, bounds, form, out). */
static PyObject *jagged_sum(call *c, PyObject *const *args)
{
    const jagged j = read_jagged(c, args, NULL);
    if (!has_floats(j.values) && j.values->type != KERN_I32 && j.values->type != KERN_I64)
        fail(c, PyExc_TypeError, "values must be float32, float16, bfloat16, int32 or int64");
    const array *sums = output_vector(c, args[3], 0, j.view.batch);
    RUN(c, kern_jagged_sum(c->ctx, &j.view, sums->data));
    return result(c, sums);
}

/* Arguments: (sources, padded_batch, out). A source is (values, bounds, form, features, weights). The result
 * has the first one's types and form, and weights if any source has. */
static PyObject *jagged_concat(call *c, PyObject *const *args)
{
    const items list = read_items(c, args[0], "arrays", -1);
    const int64_t padded_batch = read_i64(c, args[1], "padded_batch");
    REQUIRE(c, list.count > 0, "arrays must not be empty");
    REQUIRE(c, padded_batch >= 0 && padded_batch <= INT32_MAX,
            "padded_batch must be in [0, 2^31), not %" PRId64, padded_batch);
    kern_jagged *srcs = scratch(c, list.count, sizeof *srcs);
    jagged first = {0};
    int64_t segments = 0, count = 0;
    bool has_weights = false;
    for (int64_t i = 0; i < list.count && !c->failed; i++) {
        const items parts = read_items(c, list.at[i], "an array", 5);
        if (c->failed)
            break;
        jagged src = read_jagged(c, parts.at, parts.at[3]);
        read_weights(c, parts.at[4], &src);
        first = i == 0 ? src : first;
        if (!src.values->type || !first.values->type)
            require_same_type(c, src.values, first.values);
        srcs[i] = src.view;
        segments += src.view.features * (padded_batch ? padded_batch : src.view.batch);
        count += src.view.count;
        has_weights |= parts.at[4] != Py_None;
    }
    if (c->failed || !first.values)
        return Py_None;
    PyObject *const *out = read_outputs(c, args[2], 3);
    kern_jagged dst = first.view;
    dst.features = 1;
    dst.batch = segments;
    dst.count = count;
    const array *values = output_values(c, out[0], first.values, 1, count),
                *bounds =
                    output_vector(c, out[1], dst.bounds_type, segments + (dst.form == KERN_BOUNDS_OFFSETS)),
                *weights = has_weights ? output_vector(c, out[2], KERN_F32, count) : no_output(c, out[2]);
    dst.values = values->data;
    dst.bounds = bounds->data;
    dst.weights = weights ? weights->data : NULL;
    RUN(c, kern_jagged_concat(c->ctx, srcs, list.count, padded_batch, &dst));
    return RESULTS(c, values, bounds, weights);
}

const binding jagged_bindings[] = {BINDING(jagged_permute, 9),         BINDING(jagged_select, 9),
                                   BINDING(jagged_select_backward, 7), BINDING(jagged_sum, 4),
                                   BINDING(jagged_concat, 3),          {0}};
