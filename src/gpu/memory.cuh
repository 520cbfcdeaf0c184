/* A context's memory: allocating, copying and filling it, and the scratch of a call. */
#ifndef KERNI_GPU_MEMORY_CUH
#define KERNI_GPU_MEMORY_CUH

#include "gpu/context.cuh"

extern "C" {
#include "runtime/arena.h"
}

namespace kerni
{

/* Both are refused during a capture. Host memory is pinned, and mapped at the same address. */
kern_status allocate(context *ctx, int64_t bytes, void **memory);
kern_status allocate_host(context *ctx, int64_t bytes, void **memory);

/* Frees either kind, after waiting for the work that may still use it. It never fails. Waiting or freeing
 * would invalidate a capture, so during a capture the free is postponed. */
kern_status deallocate(context *ctx, void *memory);

/* Carries out the postponed frees. No capture may be under way. */
void free_postponed_blocks(context *ctx);

kern_status copy_bytes(context *ctx, const void *src, void *dst, int64_t bytes);

enum class copy_shape { FLAT, PITCHED };

/* Follows a copy. The caller may overwrite a pageable source at once, so this waits if the device might read
 * that source later. */
kern_status let_source_be_reused(context *ctx, const void *src, copy_shape shape);

kern_status fill_bytes(context *ctx, void *memory, int value, int64_t bytes);

/* ---- Scratch ---- */

/* Replaces the scratch with a block from the host's allocator. */
kern_status grow_lent_scratch(context *ctx, int64_t bytes);

/* Gives that block back, if the context has one. */
void return_lent_scratch(context *ctx);

/* The context's own scratch cannot grow during a capture, so a captured call uses the block that is there.
 * This keeps the block for the graph, even after a larger call has replaced it. */
kern_status keep_scratch_if_captured(context *ctx);

/* Frees the graphs' scratch and the postponed blocks, when the context is destroyed. It does not wait. */
void free_kept_blocks(context *ctx);

/* Takes an array of `count` elements from an arena. */
template <typename T> void take(kerni_arena *a, int64_t count, T **array)
{
    *array = static_cast<T *>(kerni_take(a, count, sizeof(T)));
}

/* Cuts a block into arrays, and grows it if need be. Calls `take_all(arena)` twice: to measure the arrays,
 * and then to place them. */
template <typename Take> kern_status lay_out(context *ctx, kerni_block *block, Take take_all)
{
    kerni_arena needed = {};
    take_all(&needed);
    void *memory;
    KERNI_TRY(kerni_borrow(ctx, block, needed.used, &memory));
    kerni_arena arena = {static_cast<char *>(memory), 0};
    take_all(&arena);
    return KERN_OK;
}

} // namespace kerni

#endif
