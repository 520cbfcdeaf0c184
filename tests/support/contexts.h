/* The kinds of CPU context that a suite repeats its calls on, to reach every path of a driver. */
#ifndef TESTS_SUPPORT_CONTEXTS_H
#define TESTS_SUPPORT_CONTEXTS_H

#include "kern/kern.h"

/* A streaming kind pretends that the CPU has no cache, so that small data takes the paths for large data. */
enum {
    ON_CALLER, /* a NULL context */
    ON_CALLER_STREAMING,
    ON_KERN_POOL,           /* three threads */
    ON_HOST_POOL_STREAMING, /* seven tasks, which the caller runs in reverse */
    CONTEXT_KINDS
};

/* Returns the kind's context, which lasts until the test ends. What the kind pretends about the CPU holds for
 * the whole process, until the next use_context_kind(). */
kern_context *use_context_kind(int context_kind);
void release_context_kinds(void);

#endif
