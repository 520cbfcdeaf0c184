/* Observers. The caller, in _observer.py, holds the observer's lock. */
#include "binding.h"

static const char *const KINDS[] = {"min_max", "moving_average", "histogram", NULL};

static void destroy(kern_context *ctx, void *observer) { kern_observer_destroy(ctx, observer); }
static const handle_kind OBSERVER = {.name = "the observer", .destroy = destroy, .needs_order = true};

static PyObject *observer_create(call *c, PyObject *const *args)
{
    kern_observer_options options = {.size = sizeof options};
    use_device(c, read_i32(c, args[0], "device"), "device");
    options.kind = (kern_observer_kind)read_choice(c, args[1], "kind", KINDS);
    options.channels = read_i64(c, args[2], "channels");
    options.bins = read_i32(c, args[3], "bins");
    options.averaging_constant = (float)read_double(c, args[4], "averaging_constant");
    kern_observer *observer = NULL;
    RUN(c, kern_observer_create(c->ctx, &options, &observer));
    return new_handle(c, &OBSERVER, observer);
}

static PyObject *observe(call *c, PyObject *const *args)
{
    kern_observer *observer = read_handle(c, args[0], &OBSERVER);
    const array *x = read_array(c, args[1], "x", 0);
    const tensor_shape s = read_channel_axis(c, x, args[2]);
    RUN(c, kern_observe_channels(c->ctx, observer, x->type, x->data, s.outer, s.channels, s.inner));
    return Py_None;
}

static PyObject *observer_merge(call *c, PyObject *const *args)
{
    kern_observer *observer = read_handle(c, args[0], &OBSERVER), *other = read_handle(c, args[1], &OBSERVER);
    RUN(c, kern_observer_merge(c->ctx, observer, other));
    return Py_None;
}

static PyObject *observer_describe(call *c, PyObject *const *args)
{
    const kern_observer *observer = read_handle(c, args[0], &OBSERVER);
    kern_observer_info info = {.size = sizeof info};
    RUN(c, kern_observer_describe(c->ctx, observer, &info));
    return BUILD(c, "sLLL", KINDS[info.kind], (long long)info.channels, (long long)info.count,
                 (long long)info.skipped);
}

/* Fills `dst`, on the host, with two arrays of 4 bytes for each channel: min and max, or with `options`,
 * scales and zero points. */
static kern_status summarize(kern_context *ctx, const kern_observer *observer, const kern_clip_options *clip,
                             kern_dtype type, const kern_choose_options *options, int64_t channels, void *dst)
{
    void *first = NULL;
    kern_status status = kern_alloc_host(ctx, 8 * channels, &first);
    if (status != KERN_OK)
        return status;
    void *second = (float *)first + channels;
    status = options ? kern_observer_qparams_channels(ctx, observer, clip, type, options, first, second)
                     : kern_observer_range(ctx, observer, clip, first, second);
    if (status == KERN_OK)
        status = kern_synchronize(ctx);
    memcpy(dst, first, status == KERN_OK ? (size_t)(8 * channels) : 0);
    kern_free(ctx, first);
    return status;
}

/* Arguments: (handle, clip, lower percentile, upper percentile). */
static PyObject *summary(call *c, PyObject *const *args, kern_dtype type, const kern_choose_options *options)
{
    const kern_observer *observer = read_handle(c, args[0], &OBSERVER);
    kern_clip_options clip = {.size = sizeof clip};
    clip.method =
        (kern_clip_method)read_choice(c, args[1], "clip", CHOICES("default", "none", "l2", "percentiles"));
    clip.lower_percentile = read_double(c, args[2], "percentiles[0]");
    clip.upper_percentile = read_double(c, args[3], "percentiles[1]");
    kern_observer_info info = {.size = sizeof info};
    RUN(c, kern_observer_describe(c->ctx, observer, &info));
    char *bytes = scratch(c, info.channels, 8);
    RUN(c, summarize(c->ctx, observer, &clip, type, options, info.channels, bytes));
    return c->failed ? Py_None : held(c, PyByteArray_FromStringAndSize(bytes, 8 * info.channels));
}

static PyObject *observer_range(call *c, PyObject *const *args) { return summary(c, args, KERN_F32, NULL); }

static PyObject *observer_qparams(call *c, PyObject *const *args)
{
    const kern_choose_options options = read_choose_options(c, args + 5);
    return summary(c, args, read_dtype(c, args[4]), &options);
}

static PyObject *observer_save(call *c, PyObject *const *args)
{
    const kern_observer *observer = read_handle(c, args[0], &OBSERVER);
    const int64_t size = kern_observer_saved_bytes(observer);
    char *bytes = scratch(c, size, 1);
    RUN(c, kern_observer_save(c->ctx, observer, bytes, size));
    return c->failed ? Py_None : held(c, PyBytes_FromStringAndSize(bytes, size));
}

static PyObject *observer_load(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    char *bytes = NULL;
    Py_ssize_t size = 0;
    c->failed = c->failed || PyBytes_AsStringAndSize(args[1], &bytes, &size) != 0;
    kern_observer *observer = NULL;
    RUN(c, kern_observer_load(c->ctx, bytes, size, &observer));
    return new_handle(c, &OBSERVER, observer);
}

const binding observer_bindings[] = {
    BINDING(observer_create, 5),   BINDING(observe, 3),        BINDING(observer_merge, 2),
    BINDING(observer_describe, 1), BINDING(observer_range, 4), BINDING(observer_qparams, 9),
    BINDING(observer_save, 1),     BINDING(observer_load, 2),  {0}};
