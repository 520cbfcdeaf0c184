/* A build has the back end of at most one GPU vendor. */
#ifndef KERNI_GPU_MISSING_H
#define KERNI_GPU_MISSING_H

#include "runtime/status.h"

/* The answer of kern_cuda_context_create() or kern_hip_context_create() in a build without that back end. */
static inline kern_status kerni_refuse_missing_back_end(const char *name, int device, kern_context **ctx)
{
    KERNI_REQUIRE(ctx, "ctx must not be NULL");
    return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use %s device %d: this build of kern has no %s back end",
                      name, device, name);
}

#endif
