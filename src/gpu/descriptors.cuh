/* Keeps the descriptions of tables on the device, so that a call which repeats one sends nothing. A
 * description is known by its bytes, so a caller never has to say that its tables have changed. That of a set
 * of tables also has a name, by which a call finds it without writing it out. */
#ifndef KERNI_GPU_DESCRIPTORS_CUH
#define KERNI_GPU_DESCRIPTORS_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* All that a description's bytes depend on. */
struct description_name {
    int64_t set; /* its number; 0 for a description without a name */
    char options[16];
};

/* Kernels may use `on_device` until the next draft is kept; kernels in a graph may use it as long as the
 * context lives. `on_host` has the same bytes until the next draft is begun. */
struct kept_description {
    const char *on_device, *on_host;
};

/* Gives the context its first page, and frees all its pages. */
kern_status open_descriptors(context *ctx);
void close_descriptors(context *ctx);

/* Gives the description that was kept under a name, if the context still has it. */
bool find_descriptors(context *ctx, const description_name &name, kept_description *kept);

/* Gives zeroed host memory in which to write a description. `bytes` is a multiple of 8. */
kern_status draft_descriptors(context *ctx, int64_t bytes, void **draft);

/* Sends the draft to the device, unless it has no name and its bytes are there already. */
kern_status keep_descriptors(context *ctx, int64_t bytes, const description_name &name,
                             kept_description *kept);

} // namespace kerni

#endif
