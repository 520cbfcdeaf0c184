/* Where an observer's state lives. Only kern_observe() needs a kernel. The other calls work on the host, and
 * on a copy of the state if it lies on a GPU. */
#ifndef KERNI_QUANTIZE_OBSERVER_MEMORY_H
#define KERNI_QUANTIZE_OBSERVER_MEMORY_H

#include "jobs/observer.h"
#include "runtime/context.h"

/* Allocates a state in host memory. The contents of its arrays are unset. */
kern_status kerni_observer_alloc(kern_context *ctx, const kern_observer_options *options,
                                 kern_observer **state);

/* Turns a state from kerni_observer_alloc() into an observer on the context's device. Takes ownership of
 * `state`, also on failure. */
kern_status kerni_observer_place(kern_context *ctx, kern_observer *state, kern_observer **observer);

kern_status kerni_check_observer_device(const kern_context *ctx, const kern_observer *observer);

/* An observer's state, readable on the host. */
typedef struct kerni_observer_view {
    const kern_observer *state;
    kern_observer *copy; /* `state` again if it was copied from a GPU, otherwise NULL */
} kerni_observer_view;

/* Makes the observer's state readable on the host, waiting for the device if need be. On failure there is
 * nothing to close, and `view` is untouched. */
kern_status kerni_observer_open(kern_context *ctx, const kern_observer *observer, kerni_observer_view *view);
void kerni_observer_close(kerni_observer_view view);

/* Calls kern_copy() and waits for the copy to finish. */
kern_status kerni_copy_now(kern_context *ctx, const void *src, void *dst, int64_t bytes);

/* Overwrites the state of a GPU's `observer` with the host's `copy`. Afterwards the copy's arrays point to
 * the GPU, so the copy may only be freed. */
kern_status kerni_observer_store(kern_context *ctx, kern_observer *copy, kern_observer *observer);

#endif
