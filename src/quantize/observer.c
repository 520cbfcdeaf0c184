/* Creating, feeding and merging observers. */
#include "cpu/quantize/observer/drivers.h"
#include "formulas/histogram.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"
#include "quantize/observer_memory.h"

enum { DEFAULT_BINS = 2048, MAX_BINS = 65536 };
#define MAX_CHANNELS (INT64_C(1) << 32)

/* Copies the caller's options to `o`, checks them, and fills in their defaults. */
static kern_status check_options(const kern_observer_options *theirs, kern_observer_options *o)
{
    KERNI_TRY(kerni_read_sized("options", theirs, o, sizeof *o));
    KERNI_REQUIRE_UNSET("options", o->reserved);
    o->size = sizeof *o;
    KERNI_REQUIRE_ENUM("options->kind", o->kind, KERN_OBSERVER_HISTOGRAM);
    KERNI_REQUIRE(o->channels >= 0 && o->channels <= MAX_CHANNELS,
                  "options->channels must be in [0, 2^32], not %" PRId64, o->channels);
    KERNI_REQUIRE(o->bins >= 0 && o->bins <= MAX_BINS, "options->bins must be in [0, %d], not %d", MAX_BINS,
                  o->bins);
    KERNI_REQUIRE(o->averaging_constant >= 0 && o->averaging_constant <= 1,
                  "options->averaging_constant must be in [0, 1], not %g", o->averaging_constant);
    bool histogram = o->kind == KERN_OBSERVER_HISTOGRAM, averages = o->kind == KERN_OBSERVER_MOVING_AVERAGE;
    KERNI_REQUIRE(histogram || o->bins == 0, "options->bins is only for KERN_OBSERVER_HISTOGRAM");
    KERNI_REQUIRE(averages || o->averaging_constant == 0,
                  "options->averaging_constant is only for KERN_OBSERVER_MOVING_AVERAGE");
    KERNI_REQUIRE(!histogram || o->channels <= 1, "options->channels must be 1 for a histogram, not %" PRId64,
                  o->channels);
    o->channels = kerni_max(o->channels, 1);
    if (histogram && o->bins == 0)
        o->bins = DEFAULT_BINS;
    if (averages && o->averaging_constant == 0)
        o->averaging_constant = 0.01F;
    return KERN_OK;
}

kern_status kern_observer_create(kern_context *ctx, const kern_observer_options *options,
                                 kern_observer **observer)
{
    KERNI_IN_DEFAULT_MODE(kern_observer_create, ctx, options, observer);
    KERNI_REQUIRE(observer, "observer must not be NULL");
    kern_observer_options o;
    KERNI_TRY(check_options(options, &o));
    kern_observer *made;
    KERNI_TRY(kerni_observer_alloc(ctx, &o, &made));
    for (int64_t channel = 0; channel < o.channels; channel++) {
        made->seen.counts[channel] = 0;
        made->seen.min[channel] = INFINITY;
        made->seen.max[channel] = -INFINITY;
    }
    memset(made->bins, 0, (size_t)o.bins * sizeof(double));
    return kerni_observer_place(ctx, made, observer);
}

void kern_observer_destroy(kern_context *ctx, kern_observer *observer)
{
    if (observer && observer->on_device)
        kern_free(ctx, observer->on_device);
    kern_free(kerni_host(ctx), observer);
}

/* Checks that the observer's counts cannot overflow when it takes in `values` more. */
static kern_status check_room_for(const kern_observer *observer, int64_t values)
{
    KERNI_REQUIRE(values <= INT64_MAX - observer->count - observer->skipped,
                  "observer would have seen more than 2^63 - 1 values");
    return KERN_OK;
}

kern_status kern_observe_channels(kern_context *ctx, kern_observer *observer, kern_dtype type, const void *x,
                                  int64_t outer, int64_t channels, int64_t inner)
{
    KERNI_LOG(kern_observe_channels, ctx, observer, type, x, outer, channels, inner);
    KERNI_REQUIRE(observer, "observer must not be NULL");
    KERNI_TRY(kerni_check_observer_device(ctx, observer));
    KERNI_REQUIRE_FLOAT(type);
    kerni_observe_job job = {.observer = observer, .type = type, .x = x};
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &job.shape));
    KERNI_REQUIRE(channels == observer->options.channels,
                  "observer has %" PRId64 " channels, but x has %" PRId64, observer->options.channels,
                  channels);
    int64_t n = kerni_elements(job.shape);
    KERNI_REQUIRE(x || n == 0, "x must not be NULL");
    KERNI_TRY(check_room_for(observer, n));
    return n > 0 ? KERNI_KERNEL(ctx, observe)(ctx, &job) : KERN_OK;
}

kern_status kern_observe(kern_context *ctx, kern_observer *observer, kern_dtype type, const void *x,
                         int64_t n)
{
    KERNI_LOG(kern_observe, ctx, observer, type, x, n);
    KERNI_REQUIRE_LENGTH(n);
    return kern_observe_channels(ctx, observer, type, x, 1, 1, n);
}

static kern_status check_alike(const kern_observer_options *a, const kern_observer_options *b)
{
    const char *differing = a->kind != b->kind                               ? "kind"
                            : a->channels != b->channels                     ? "channels"
                            : a->bins != b->bins                             ? "bins"
                            : a->averaging_constant != b->averaging_constant ? "averaging_constant"
                                                                             : NULL;
    KERNI_REQUIRE(!differing, "observer and other differ in their %s", differing);
    return KERN_OK;
}

static void merge(kern_observer *observer, const kern_observer *other)
{
    const kerni_ranges ours = observer->seen, theirs = other->seen;
    bool has_bins = other->options.kind == KERN_OBSERVER_HISTOGRAM && other->count > 0;
    if (has_bins)
        kerni_widen_histogram(observer, theirs.min[0], theirs.max[0]);
    for (int64_t channel = 0; channel < other->options.channels; channel++) {
        int64_t count = theirs.counts[channel];
        if (count > 0)
            kerni_take_range(observer, channel, count, theirs.min[channel], theirs.max[channel],
                             (float)((double)count / (double)(count + ours.counts[channel])));
    }
    if (has_bins)
        kerni_add_histogram(kerni_histogram_of(other), observer->bins, ours.min[0], ours.max[0]);
    observer->skipped += other->skipped;
    observer->count += other->count;
}

kern_status kern_observer_merge(kern_context *ctx, kern_observer *observer, const kern_observer *other)
{
    KERNI_LOG(kern_observer_merge, ctx, observer, other);
    KERNI_REQUIRE(observer && other, "observer and other must not be NULL");
    KERNI_REQUIRE(observer != other, "other must not be observer itself");
    KERNI_TRY(check_alike(&observer->options, &other->options));
    KERNI_TRY(check_room_for(observer, other->count + other->skipped));
    kerni_observer_view ours = {0}, theirs = {0};
    kern_status status = kerni_observer_open(ctx, observer, &ours);
    status = status == KERN_OK ? kerni_observer_open(ctx, other, &theirs) : status;
    if (status == KERN_OK) {
        merge(ours.copy ? ours.copy : observer, theirs.state);
        status = ours.copy ? kerni_observer_store(ctx, ours.copy, observer) : KERN_OK;
    }
    kerni_observer_close(ours);
    kerni_observer_close(theirs);
    return status;
}

kern_status kern_observer_describe(kern_context *ctx, const kern_observer *observer, kern_observer_info *info)
{
    KERNI_REQUIRE(observer && info, "observer and info must not be NULL");
    kerni_observer_view view;
    KERNI_TRY(kerni_observer_open(ctx, observer, &view));
    const kern_observer_options *o = &observer->options;
    kern_observer_info ours;
    memset(&ours, 0, sizeof ours); /* the padding too */
    ours.kind = o->kind;
    ours.bins = o->bins;
    ours.channels = o->channels;
    ours.averaging_constant = o->averaging_constant;
    ours.count = view.state->count;
    ours.skipped = view.state->skipped;
    kerni_observer_close(view);
    return kerni_write_sized("info", &ours, sizeof ours, info);
}
