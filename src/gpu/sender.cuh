/* Writes the descriptors of a call to the device as kernel arguments. Unlike a copy from the host, those need
 * no buffer that outlives the call, and a graph captures them. */
#ifndef KERNI_GPU_SENDER_CUH
#define KERNI_GPU_SENDER_CUH

#include "gpu/launch.cuh"

namespace kerni
{

struct parcel {
    int64_t *to;
    int count;
    int64_t words[464]; /* with the other arguments, under 4 KiB */

    /* For all the threads of a kernel. */
    __device__ void store() const
    {
        for (int64_t i = thread_number(); i < count; i += thread_count())
            to[i] = words[i];
    }
};

class sender
{
  public:
    sender(context *owner, void *device_memory)
        : ctx(owner), pending{static_cast<int64_t *>(device_memory), 0, {}}
    {
    }

    /* `bytes` is a multiple of 8. */
    void add(const void *data, int64_t bytes);
    template <typename T> void add(const T &item) { add(&item, sizeof item); }
    kern_status flush();

  protected:
    context *ctx;
    parcel pending;
    kern_status status = KERN_OK;
};

} // namespace kerni

#endif
