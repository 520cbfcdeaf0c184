#include "quantize/observer_memory.h"

#include "jobs/kernels.h"
#include "runtime/status.h"

enum { CHANNEL_BYTES = sizeof(int64_t) + 2 * sizeof(float) }; /* a count, a min and a max */

/* The ranges and the bins exist twice: once for what was seen, and once as room to work in. */
static int64_t state_bytes(const kern_observer_options *o)
{
    return (int64_t)sizeof(kern_observer) +
           2 * (CHANNEL_BYTES * o->channels + (int64_t)sizeof(double) * o->bins);
}

/* Takes CHANNEL_BYTES for each channel from `*memory`, and advances the pointer. */
static kerni_ranges carve_ranges(int64_t **memory, int64_t channels)
{
    float *floats = (float *)(*memory + channels);
    kerni_ranges ranges = {.counts = *memory, .min = floats, .max = floats + channels};
    *memory += 2 * channels;
    return ranges;
}

/* Points the arrays of `state` into the block of memory that starts at `home`, which may be on a GPU. */
static void point_arrays(kern_observer *state, kern_observer *home)
{
    int64_t *rest = (int64_t *)(home + 1);
    state->seen = carve_ranges(&rest, state->options.channels);
    state->batch = carve_ranges(&rest, state->options.channels);
    state->bins = (double *)rest;
    state->spare_bins = state->bins + state->options.bins;
}

kern_status kerni_observer_alloc(kern_context *ctx, const kern_observer_options *options,
                                 kern_observer **state)
{
    void *memory;
    KERNI_TRY(kern_alloc(kerni_host(ctx), state_bytes(options), &memory));
    *state = memory;
    **state = (kern_observer){.options = *options};
    point_arrays(*state, *state);
    return KERN_OK;
}

kern_status kerni_copy_now(kern_context *ctx, const void *src, void *dst, int64_t bytes)
{
    KERNI_TRY(kern_copy(ctx, src, dst, bytes));
    return kerni_on_cpu(ctx) ? KERN_OK : ctx->kernels->wait(ctx);
}

kern_status kerni_observer_store(kern_context *ctx, kern_observer *copy, kern_observer *observer)
{
    point_arrays(copy, observer->on_device);
    KERNI_TRY(kerni_copy_now(ctx, copy, observer->on_device, state_bytes(&copy->options)));
    point_arrays(observer, observer->on_device);
    observer->count = copy->count + copy->skipped;
    return KERN_OK;
}

kern_status kerni_observer_place(kern_context *ctx, kern_observer *state, kern_observer **observer)
{
    if (kerni_on_cpu(ctx)) {
        *observer = state;
        return KERN_OK;
    }
    void *handle = NULL, *on_device = NULL;
    kern_status status = kern_alloc(NULL, sizeof *state, &handle);
    status = status == KERN_OK ? kern_alloc(ctx, state_bytes(&state->options), &on_device) : status;
    if (status == KERN_OK) {
        *(kern_observer *)handle =
            (kern_observer){.options = state->options, .on_device = on_device, .device = ctx->device};
        status = kerni_observer_store(ctx, state, handle);
    }
    kern_free(NULL, state);
    if (status == KERN_OK) {
        *observer = handle;
    } else {
        kern_free(ctx, on_device);
        kern_free(NULL, handle);
    }
    return status;
}

kern_status kerni_check_observer_device(const kern_context *ctx, const kern_observer *observer)
{
    KERNI_REQUIRE(observer->on_device || kerni_on_cpu(ctx),
                  "observer is on the CPU, but ctx is on GPU device %d", ctx->device);
    KERNI_REQUIRE(!observer->on_device || (!kerni_on_cpu(ctx) && ctx->device == observer->device),
                  "observer is on GPU %d, but ctx is on another device", observer->device);
    return KERN_OK;
}

kern_status kerni_observer_open(kern_context *ctx, const kern_observer *observer, kerni_observer_view *view)
{
    KERNI_TRY(kerni_check_observer_device(ctx, observer));
    if (kerni_on_cpu(ctx)) {
        *view = (kerni_observer_view){.state = observer};
        return KERN_OK;
    }
    kern_observer *copy;
    KERNI_TRY(kerni_observer_alloc(ctx, &observer->options, &copy));
    kern_status status = kerni_copy_now(ctx, observer->on_device, copy, state_bytes(&observer->options));
    if (status != KERN_OK) {
        kern_free(NULL, copy);
        return status;
    }
    point_arrays(copy, copy);
    *view = (kerni_observer_view){.state = copy, .copy = copy};
    return KERN_OK;
}

void kerni_observer_close(kerni_observer_view view) { kern_free(NULL, view.copy); }
