#include "gpu/sender.cuh"

namespace kerni
{
namespace
{

__global__ void LAUNCH_BOUNDS(BLOCK, 4) parcel_kernel(const __grid_constant__ parcel p) { p.store(); }

} // namespace

void sender::add(const void *data, int64_t bytes)
{
    for (int64_t at = 0; at < bytes && status == KERN_OK; at += 8) {
        if (pending.count == KERNI_COUNT(pending.words))
            flush();
        memcpy(&pending.words[pending.count++], static_cast<const char *>(data) + at, 8);
    }
}

kern_status sender::flush()
{
    if (status == KERN_OK)
        status = launch(ctx, pending.count, parcel_kernel, pending);
    pending.to += pending.count;
    pending.count = 0;
    return status;
}

} // namespace kerni
