/* Takes the place of the GPU back end in a library that is built without one. */
#include "gpu/missing.h"
#include "kern/context.h"

kern_status kern_cuda_context_create(int device, void *stream, kern_context **ctx)
{
    (void)stream;
    return kerni_refuse_missing_back_end("CUDA", device, ctx);
}

kern_status kern_hip_context_create(int device, void *stream, kern_context **ctx)
{
    (void)stream;
    return kerni_refuse_missing_back_end("HIP", device, ctx);
}
