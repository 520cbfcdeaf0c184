/* Lending a context's scratch, and freeing a CPU context's scratch once its calls have become small.
 *
 * A call needs a scratch block if it borrows over half of it. A large block that no call has needed for a
 * while is freed. If such a block is soon needed again, the calls are a loop of large and small ones, and
 * from then on the context waits for twice that loop's gap. A GPU's scratch never shrinks, since a captured
 * graph may use it. */
#include "runtime/memory.h"
#include "runtime/status.h"

enum {
    ALWAYS_KEPT_BYTES = 1 << 20,
    LEAST_PATIENCE = 64, /* in calls */
    LONGEST_GAP = 16384  /* allocating once in so many calls costs less than holding the memory */
};

kern_status kerni_borrow(kern_context *ctx, kerni_block *block, int64_t bytes, void **memory)
{
    if (bytes > block->bytes && ctx && block == &ctx->scratch && ctx->scratch_allocator.allocate) {
        KERNI_TRY(kerni_memory_of(ctx)->grow_lent_scratch(ctx, bytes));
    } else if (bytes > block->bytes) {
        if (block->data && !kerni_on_cpu(ctx)) /* growing waits for the device, and batches vary in size */
            bytes = kerni_min(bytes + bytes / 4, KERNI_MAX_LENGTH);
        void *larger;
        KERNI_TRY(
            kerni_allocate_table(ctx, bytes, &larger)); /* before freeing: a graph may use the old block */
        kerni_free(ctx, block->data);
        *block = (kerni_block){.data = larger, .bytes = bytes};
    }
    *memory = block->data;
    return KERN_OK;
}

/* Notes that a call borrowed `bytes` of a block of `block_bytes`. */
static void note_use(kerni_scratch_use *use, int64_t bytes, int64_t block_bytes)
{
    if (use->freed_bytes > 0 && bytes > use->freed_bytes / 2) {
        const int64_t gap = use->calls - use->freed_needed_at;
        use->patience = gap > LONGEST_GAP ? 0 : kerni_max(use->patience, 2 * gap);
        use->freed_bytes = 0;
    }
    if (block_bytes > ALWAYS_KEPT_BYTES && bytes > block_bytes / 2) {
        use->needed_at = use->calls;
        use->expiry = use->calls + kerni_max(LEAST_PATIENCE, use->patience);
    }
}

void kerni_free_idle_scratch(kern_context *ctx)
{
    ctx->scratch_use.freed_bytes = ctx->scratch.bytes;
    ctx->scratch_use.freed_needed_at = ctx->scratch_use.needed_at;
    kerni_free(ctx, ctx->scratch.data);
    ctx->scratch = (kerni_block){0};
}

kern_status kerni_scratch_borrow(kern_context *ctx, int64_t bytes, void **scratch)
{
    if (!ctx)
        return kerni_allocate(NULL, bytes, scratch);
    KERNI_TRY(kerni_borrow(ctx, &ctx->scratch, bytes, scratch));
    if (kerni_on_cpu(ctx))
        note_use(&ctx->scratch_use, bytes, ctx->scratch.bytes);
    return KERN_OK;
}

kern_status kerni_plan_memory_borrow(kern_context *ctx, int64_t bytes, void **memory)
{
    return ctx ? kerni_borrow(kerni_host(ctx), &ctx->plan_memory, bytes, memory)
               : kerni_allocate(NULL, bytes, memory);
}

void kerni_scratch_return(kern_context *ctx, void *scratch)
{
    if (!ctx)
        kerni_free(NULL, scratch);
}
