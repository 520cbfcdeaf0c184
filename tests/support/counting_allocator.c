/* A host's allocator that keeps count, and can fail. */
#include "support.h"

static void *allocate(void *allocator, size_t bytes, size_t alignment)
{
    allocation_counts *l = allocator;
    ck_assert(bytes > 0 && bytes % alignment == 0);
    if (++l->calls == l->fail_at)
        return NULL;
    l->live++;
    l->bytes += (int64_t)bytes;
    return aligned_alloc(alignment, bytes);
}

static void deallocate(void *allocator, void *memory)
{
    ((allocation_counts *)allocator)->live--;
    free(memory);
}

kern_cpu_options options_with(allocation_counts *l)
{
    return (kern_cpu_options){.size = sizeof(kern_cpu_options),
                              .threads = 3,
                              .allocate = allocate,
                              .deallocate = deallocate,
                              .allocator = l};
}

kern_context *context_with(allocation_counts *l)
{
    const kern_cpu_options options = options_with(l);
    kern_context *ctx = NULL;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    *l = (allocation_counts){.live = l->live};
    return ctx;
}
