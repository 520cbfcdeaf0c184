#include "support.h"

static void *allocate(void *allocator, size_t bytes, size_t alignment)
{
    allocation_counts *counts = allocator;
    ck_assert(bytes > 0 && bytes % alignment == 0);
    if (++counts->calls == counts->fail_at)
        return NULL;
    counts->live++;
    counts->bytes += (int64_t)bytes;
    return aligned_alloc(alignment, bytes);
}

static void deallocate(void *allocator, void *memory)
{
    ((allocation_counts *)allocator)->live--;
    free(memory);
}

kern_cpu_options counting_options(allocation_counts *counts)
{
    return (kern_cpu_options){.size = sizeof(kern_cpu_options),
                              .threads = 3,
                              .allocate = allocate,
                              .deallocate = deallocate,
                              .allocator = counts};
}

kern_context *counting_context(allocation_counts *counts)
{
    const kern_cpu_options options = counting_options(counts);
    kern_context *ctx = NULL;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    *counts = (allocation_counts){.live = counts->live};
    return ctx;
}
