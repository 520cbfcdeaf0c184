/* Writes the descriptors of a call to the device as kernel arguments. Unlike a copy from the host, arguments
 * need no buffer that outlives the call, and a graph captures them. */
#ifndef KERNI_GPU_SENDER_CUH
#define KERNI_GPU_SENDER_CUH

#include "gpu/launch.cuh"

namespace kerni
{

/* The words that one launch carries. */
struct parcel {
    int64_t *to;
    int count;
    int64_t words[464]; /* as many as fit in MOST_ARGUMENT_BYTES, with room to spare */

    /* All threads of a kernel call it. */
    __device__ void store() const
    {
        for (int64_t i = thread_number(); i < count; i += thread_count())
            to[i] = words[i];
    }
};

/* Appends bytes to an array on the device, in as few launches as will hold them. */
class sender
{
  public:
    sender(context *owner, void *device_memory)
        : ctx(owner), pending{.to = static_cast<int64_t *>(device_memory)}
    {
    }

    /* `bytes` is a multiple of 8. */
    void add(const void *data, int64_t bytes);
    template <typename T> void add(const T &item) { add(&item, sizeof item); }

    /* Sends what is pending. Returns the first failure of any launch so far. */
    kern_status flush();

  private:
    context *ctx;
    parcel pending;
    kern_status status = KERN_OK;
};

} // namespace kerni

#endif
