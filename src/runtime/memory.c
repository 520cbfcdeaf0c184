/* Allocating from a GPU, from a host's allocator, or from the system. */
#include "runtime/memory.h"

#include "runtime/os.h"
#include "runtime/status.h"

static bool has_host_allocator(const kern_context *ctx) { return ctx && ctx->cpu.allocate; }

static kern_status allocate(kern_context *ctx, int64_t bytes, int64_t alignment, void **memory)
{
    KERNI_REQUIRE_LENGTH(bytes);
    if (bytes > 0 && !kerni_on_cpu(ctx))
        return kerni_memory_of(ctx)->allocate(ctx, bytes, memory);
    void *block = NULL;
    if (bytes > 0) {
        size_t rounded = (size_t)kerni_round_up(bytes, alignment);
        block = has_host_allocator(ctx) ? ctx->cpu.allocate(ctx->cpu.allocator, rounded, (size_t)alignment)
                                        : kerni_os_allocate(rounded, (size_t)alignment);
        if (!block)
            return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
    }
    *memory = block;
    return KERN_OK;
}

kern_status kerni_allocate(kern_context *ctx, int64_t bytes, void **memory)
{
    return allocate(ctx, bytes, KERNI_LINE, memory);
}

kern_status kerni_allocate_handle(kern_context *ctx, int64_t bytes, void **memory)
{
    return allocate(ctx, bytes, has_host_allocator(ctx) ? KERNI_LINE : _Alignof(max_align_t), memory);
}

/* Asks for the huge pages that lie wholly in the block. The tail is kept on small pages, since Linux may give
 * every mapping huge pages, and a few bytes would then take 2 MiB. */
static void ask_for_huge_pages(char *block, int64_t bytes)
{
    const int64_t head = kerni_bytes_to_align(block, KERNI_HUGE_PAGE),
                  tail = (bytes - head) % KERNI_HUGE_PAGE;
    kerni_os_prefer_huge_pages(block + head, (size_t)(bytes - head - tail));
    kerni_os_prefer_small_pages(block + bytes - tail, (size_t)tail);
}

kern_status kerni_allocate_table(kern_context *ctx, int64_t bytes, void **memory)
{
    if (!kerni_on_cpu(ctx) || bytes < KERNI_HUGE_PAGE || bytes > KERNI_MAX_LENGTH)
        return kerni_allocate(ctx, bytes, memory);
    const int64_t whole_pages = kerni_round_up(bytes, KERNI_HUGE_PAGE);
    const bool rounds_up = whole_pages - bytes <= bytes / 32; /* to whole huge pages, if that wastes little */
    /* An aligned block is always whole pages long. Linux backs only what is touched, but a host's allocator
     * may charge for all of it. */
    const bool is_aligned = rounds_up || !has_host_allocator(ctx);
    KERNI_TRY(allocate(ctx, bytes, is_aligned ? KERNI_HUGE_PAGE : KERNI_LINE, memory));
    ask_for_huge_pages(*memory, rounds_up ? whole_pages : bytes);
    return KERN_OK;
}

kern_status kerni_allocate_host(kern_context *ctx, int64_t bytes, void **memory)
{
    if (kerni_on_cpu(ctx) || bytes <= 0 || bytes > KERNI_MAX_LENGTH)
        return kerni_allocate_table(ctx, bytes, memory);
    return kerni_memory_of(ctx)->allocate_host(ctx, bytes, memory);
}

void kerni_free(kern_context *ctx, void *memory)
{
    if (memory && !kerni_on_cpu(ctx))
        kerni_memory_of(ctx)->deallocate(ctx, memory);
    else if (memory && ctx && ctx->cpu.deallocate)
        ctx->cpu.deallocate(ctx->cpu.allocator, memory);
    else
        kerni_os_free(memory);
}
