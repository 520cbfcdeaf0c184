/* Where an observer's state lives. Only observing needs a kernel: the other calls work on the host, on a copy
 * if the state is on a GPU. */
#ifndef KERNI_QUANTIZE_OBSERVER_MEMORY_H
#define KERNI_QUANTIZE_OBSERVER_MEMORY_H

#include "jobs/observer.h"
#include "runtime/context.h"

/* In host memory, with its arrays unset. */
kern_status kerni_observer_alloc(kern_context *ctx, const kern_observer_options *options,
                                 kern_observer **state);

/* Makes such a state an observer on the context's device. It takes the state over, also on failure. */
kern_status kerni_observer_place(kern_context *ctx, kern_observer *state, kern_observer **observer);

kern_status kerni_check_observer_device(const kern_context *ctx, const kern_observer *observer);

typedef struct kerni_observer_view {
    const kern_observer *state;
    kern_observer *copy; /* the same, if it is not the observer itself */
} kerni_observer_view;

/* Waits for the device. On failure there is nothing to close, and `view` is untouched. */
kern_status kerni_observer_open(kern_context *ctx, const kern_observer *observer, kerni_observer_view *view);
void kerni_observer_close(kerni_observer_view view);

/* kern_copy() that has finished when it returns. */
kern_status kerni_copy_now(kern_context *ctx, const void *src, void *dst, int64_t bytes);

/* Replaces the state on a GPU by a copy, which is then only fit to be freed. */
kern_status kerni_observer_store(kern_context *ctx, kern_observer *copy, kern_observer *observer);

#endif
