#include <stdlib.h>
#include <sys/mman.h>

#include "core/arguments.h"
#include "core/kernels.h"
#include "core/log.h"

static kern_status allocate(kern_context *ctx, int64_t bytes, int64_t alignment, void **memory)
{
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE(memory, "memory must not be NULL");
    if (bytes > 0 && !kerni_on_cpu(ctx))
        return ctx->kernels->allocate(ctx, bytes, memory);
    void *block = NULL;
    if (bytes > 0) {
        size_t rounded = (size_t)kerni_round_up(bytes, alignment);
        block = ctx && ctx->cpu.allocate ? ctx->cpu.allocate(ctx->cpu.allocator, rounded, (size_t)alignment)
                                         : aligned_alloc((size_t)alignment, rounded);
        if (!block)
            return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
        if (alignment == KERNI_HUGE_PAGE)
            (void)madvise(block, rounded, MADV_HUGEPAGE); /* the memory works either way */
    }
    *memory = block;
    return KERN_OK;
}

kern_status kern_alloc(kern_context *ctx, int64_t bytes, void **memory)
{
    return allocate(ctx, bytes, KERNI_LINE, memory);
}

kern_status kern_alloc_table(kern_context *ctx, int64_t bytes, void **memory)
{
    return allocate(ctx, bytes, bytes >= KERNI_HUGE_PAGE ? KERNI_HUGE_PAGE : KERNI_LINE, memory);
}

kern_status kern_alloc_host(kern_context *ctx, int64_t bytes, void **memory)
{
    if (kerni_on_cpu(ctx) || bytes <= 0 || bytes > KERNI_MAX_LENGTH || !memory)
        return kern_alloc_table(ctx, bytes, memory);
    return ctx->kernels->allocate_host(ctx, bytes, memory);
}

void kern_free(kern_context *ctx, void *memory)
{
    if (memory && !kerni_on_cpu(ctx))
        ctx->kernels->deallocate(ctx, memory);
    else if (memory && ctx && ctx->cpu.deallocate)
        ctx->cpu.deallocate(ctx->cpu.allocator, memory);
    else
        free(memory);
}

kern_status kern_copy(kern_context *ctx, const void *src, void *dst, int64_t bytes)
{
    KERNI_LOG(kern_copy, ctx, src, dst, bytes);
    KERNI_REQUIRE_LENGTH(bytes);
    const kerni_array arrays[] = {{"dst", dst, bytes}, {"src", src, bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    if (bytes > 0 && !kerni_on_cpu(ctx))
        return ctx->kernels->copy(ctx, src, dst, bytes);
    if (bytes > 0)
        memcpy(dst, src, (size_t)bytes);
    return KERN_OK;
}

kern_status kerni_borrow(kern_context *ctx, kerni_block *block, int64_t bytes, void **memory)
{
    if (bytes > block->bytes && ctx && block == &ctx->scratch && ctx->scratch_allocator.allocate) {
        KERNI_TRY(ctx->kernels->grow_lent_scratch(ctx, bytes));
    } else if (bytes > block->bytes) {
        if (block->data && !kerni_on_cpu(ctx)) /* growing waits for the device, and batches vary in size */
            bytes = kerni_min(bytes + bytes / 4, KERNI_MAX_LENGTH);
        void *larger;
        KERNI_TRY(kern_alloc_table(ctx, bytes, &larger)); /* first, since a graph may use the old block */
        kern_free(ctx, block->data);
        *block = (kerni_block){larger, bytes};
    }
    *memory = block->data;
    return KERN_OK;
}

kern_status kerni_scratch_borrow(kern_context *ctx, int64_t bytes, void **scratch)
{
    return ctx ? kerni_borrow(ctx, &ctx->scratch, bytes, scratch) : kern_alloc(NULL, bytes, scratch);
}

kern_status kerni_plan_memory_borrow(kern_context *ctx, int64_t bytes, void **memory)
{
    return ctx ? kerni_borrow(kerni_host(ctx), &ctx->plan_memory, bytes, memory)
               : kern_alloc(NULL, bytes, memory);
}

void kerni_scratch_return(kern_context *ctx, void *scratch)
{
    if (!ctx)
        kern_free(NULL, scratch);
}
