/* Allocating on a context's device. All of these accept a NULL context, which stands for the CPU. */
#ifndef KERNI_RUNTIME_MEMORY_H
#define KERNI_RUNTIME_MEMORY_H

#include "runtime/context.h"

/* How a device other than the CPU allocates. It is the first member of kerni_kernels, the rest of which the
 * runtime does not know. */
typedef struct kerni_device_memory {
    kern_status (*allocate)(kern_context *, int64_t bytes, void **memory);
    kern_status (*allocate_host)(kern_context *, int64_t bytes, void **memory);
    void (*deallocate)(kern_context *, void *memory);
    kern_status (*grow_lent_scratch)(kern_context *, int64_t bytes); /* from its `scratch_allocator` */
} kerni_device_memory;

/* For a context that is not on the CPU. */
static inline const kerni_device_memory *kerni_memory_of(const kern_context *ctx)
{
    return (const kerni_device_memory *)ctx->kernels;
}

/* The work of kern_alloc(), kern_alloc_table(), kern_alloc_host() and kern_free(). */
kern_status kerni_allocate(kern_context *ctx, int64_t bytes, void **memory);
kern_status kerni_allocate_table(kern_context *ctx, int64_t bytes, void **memory);
kern_status kerni_allocate_host(kern_context *ctx, int64_t bytes, void **memory);
void kerni_free(kern_context *ctx, void *memory);

/* kerni_allocate() for a small struct on the host. It asks the system for no more than malloc's alignment,
 * which is several times as fast. */
kern_status kerni_allocate_handle(kern_context *ctx, int64_t bytes, void **memory);

#endif
