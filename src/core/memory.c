#include <stdlib.h>

#include "core/arguments.h"
#include "core/context.h"

kern_status kern_alloc(kern_context *ctx, int64_t bytes, void **memory)
{
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE(memory, "memory must not be NULL");
    void *block = NULL;
    if (bytes > 0) {
        size_t rounded = ((size_t)bytes + KERNI_LINE - 1) / KERNI_LINE * KERNI_LINE;
        block = ctx && ctx->cpu.allocate ? ctx->cpu.allocate(ctx->cpu.allocator, rounded, KERNI_LINE)
                                         : aligned_alloc(KERNI_LINE, rounded);
        if (!block)
            return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
    }
    *memory = block;
    return KERN_OK;
}

void kern_free(kern_context *ctx, void *memory)
{
    if (memory && ctx && ctx->cpu.deallocate)
        ctx->cpu.deallocate(ctx->cpu.allocator, memory);
    else
        free(memory);
}

kern_status kern_copy(kern_context *ctx, const void *src, void *dst, int64_t bytes)
{
    (void)ctx; /* the CPU's memory is the host's */
    KERNI_REQUIRE_LENGTH(bytes);
    const kerni_array arrays[] = {{"dst", dst, bytes}, {"src", src, bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    if (bytes > 0)
        memcpy(dst, src, (size_t)bytes);
    return KERN_OK;
}

kern_status kerni_scratch_borrow(kern_context *ctx, int64_t bytes, void **scratch)
{
    if (!ctx)
        return kern_alloc(NULL, bytes, scratch);
    if (bytes > ctx->scratch_bytes) {
        kern_free(ctx, ctx->scratch);
        ctx->scratch = NULL;
        ctx->scratch_bytes = 0;
        KERNI_TRY(kern_alloc(ctx, bytes, &ctx->scratch));
        ctx->scratch_bytes = bytes;
    }
    *scratch = ctx->scratch;
    return KERN_OK;
}

void kerni_scratch_return(kern_context *ctx, void *scratch)
{
    if (!ctx)
        kern_free(NULL, scratch);
}
