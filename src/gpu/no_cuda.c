/* Takes the place of the CUDA back end in a library that is built without one. */
#include "kern/context.h"
#include "runtime/status.h"

kern_status kern_cuda_context_create(int device, void *stream, kern_context **ctx)
{
    (void)stream;
    KERNI_REQUIRE(ctx, "ctx must not be NULL");
    return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use CUDA device %d: this build of kern has no CUDA back end",
                      device);
}
