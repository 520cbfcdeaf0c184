#include <stdlib.h>
#include <sys/mman.h>

#include "entry/arguments.h"
#include "jobs/kernels.h"
#include "profile/logged_call.h"

static bool has_host_allocator(const kern_context *ctx) { return ctx && ctx->cpu.allocate; }

static kern_status allocate(kern_context *ctx, int64_t bytes, int64_t alignment, void **memory)
{
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE(memory, "memory must not be NULL");
    if (bytes > 0 && !kerni_on_cpu(ctx))
        return ctx->kernels->allocate(ctx, bytes, memory);
    void *block = NULL;
    if (bytes > 0) {
        size_t rounded = (size_t)kerni_round_up(bytes, alignment);
        block = has_host_allocator(ctx) ? ctx->cpu.allocate(ctx->cpu.allocator, rounded, (size_t)alignment)
                                        : aligned_alloc((size_t)alignment, rounded);
        if (!block)
            return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
    }
    *memory = block;
    return KERN_OK;
}

kern_status kern_alloc(kern_context *ctx, int64_t bytes, void **memory)
{
    return allocate(ctx, bytes, KERNI_LINE, memory);
}

/* Asks for the huge pages that lie wholly in the block. The rest is kept off them, since Linux may give every
 * mapping huge pages, and a few bytes would then take 2 MiB. The memory works whatever Linux answers. */
static void ask_for_huge_pages(char *block, int64_t bytes)
{
    const int64_t head = kerni_bytes_to_align(block, KERNI_HUGE_PAGE),
                  tail = (bytes - head) % KERNI_HUGE_PAGE;
    (void)madvise(block + head, (size_t)(bytes - head - tail), MADV_HUGEPAGE);
    (void)madvise(block + bytes - tail, (size_t)tail, MADV_NOHUGEPAGE);
}

kern_status kern_alloc_table(kern_context *ctx, int64_t bytes, void **memory)
{
    if (!kerni_on_cpu(ctx) || bytes < KERNI_HUGE_PAGE || bytes > KERNI_MAX_LENGTH)
        return kern_alloc(ctx, bytes, memory);
    const int64_t whole_pages = kerni_round_up(bytes, KERNI_HUGE_PAGE);
    const bool rounds_up = whole_pages - bytes <= bytes / 32;
    /* An aligned block is always whole pages long. Linux backs only what is touched, but a host's allocator
     * may charge for all of it. */
    const bool is_aligned = rounds_up || !has_host_allocator(ctx);
    KERNI_TRY(allocate(ctx, bytes, is_aligned ? KERNI_HUGE_PAGE : KERNI_LINE, memory));
    ask_for_huge_pages(*memory, rounds_up ? whole_pages : bytes);
    return KERN_OK;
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
