/* Keeps the descriptions of tables on the device, so that a call which repeats one sends nothing. A
 * description is known by its bytes, so a caller never has to say that its tables have changed. */
#ifndef KERNI_GPU_DESCRIPTORS_CUH
#define KERNI_GPU_DESCRIPTORS_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* Gives the context its first page, and frees all its pages. */
kern_status open_descriptors(context *ctx);
void close_descriptors(context *ctx);

/* Gives zeroed host memory in which to write a description. `bytes` is a multiple of 8. */
kern_status draft_descriptors(context *ctx, int64_t bytes, void **draft);

/* Gives the device's copy of the draft, and sends it unless it is there already. Kernels may use the copy
 * until the next draft is kept; kernels in a graph may use it as long as the context lives. */
kern_status keep_descriptors(context *ctx, int64_t bytes, const void **on_device);

} // namespace kerni

#endif
