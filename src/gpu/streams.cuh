/* The streams of a context. Calls on streams that nothing orders cannot share a fault record or a page of
 * descriptors, so the context keeps one of each for every stream that it has switched to. Under HIP the same
 * goes for a BLAS handle. */
#ifndef KERNI_GPU_STREAMS_CUH
#define KERNI_GPU_STREAMS_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* Prepares for the stream that the context was created on. close_streams() must follow even a failure. */
kern_status open_streams(context *ctx);
void close_streams(context *ctx);

/* kern_context_set_stream() and kern_context_switch_stream(). */
kern_status set_stream(context *ctx, void *next);
kern_status switch_stream(context *ctx, void *next);

/* is_captured() for the current stream. A stream that the context switched to may be gone and so cannot be
 * asked: the answer is then the one at the switch. */
bool is_known_to_capture(const context *ctx);

/* Waits for the current stream, and leaves bad data unreported. */
kern_status wait_for_stream(context *ctx);

/* Waits for all the context's work. After a switch some may lie on streams that are gone, so this then waits
 * for the whole device. */
cudaError_t wait_for_all_streams(const context *ctx);

/* Reports bad data that the device has met on any of the streams, without a wait. */
kern_status take_fault_of_any_stream(context *ctx);

/* kern_synchronize(). */
kern_status synchronize(context *ctx);

} // namespace kerni

#endif
