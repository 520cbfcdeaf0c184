#include "gpu/memory.cuh"

#include <stdlib.h>

#include "gpu/streams.cuh"

namespace kerni
{

/* A node in a list of allocations. */
struct kept_block {
    kept_block *earlier;
    void *memory;
};

namespace
{

/* Returns false if the host is out of memory. */
bool keep(kept_block **list, void *memory)
{
    auto *kept = static_cast<kept_block *>(malloc(sizeof(kept_block)));
    if (!kept)
        return false;
    *kept = {.earlier = *list, .memory = memory};
    *list = kept;
    return true;
}

void free_now(void *memory)
{
    cudaPointerAttributes found = {};
    ignore(cudaPointerGetAttributes(&found, memory));
    ignore(found.type == cudaMemoryTypeHost ? cudaFreeHost(memory) : cudaFree(memory));
}

void free_all(kept_block **list)
{
    while (kept_block *kept = *list) {
        *list = kept->earlier;
        free_now(kept->memory);
        free(kept);
    }
}

bool is_graph_scratch(const context *ctx, const void *memory)
{
    const kept_block *kept = ctx->graph_scratches;
    while (kept && kept->memory != memory)
        kept = kept->earlier;
    return kept;
}

enum side { ON_DEVICE, ON_HOST };

template <side SIDE> kern_status allocate_on(context *ctx, int64_t bytes, void **memory)
{
    if (is_captured(ctx->stream))
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "cannot allocate %" PRId64
                          " bytes while a graph is being captured: make the call once before",
                          bytes);
    free_postponed_blocks(ctx);
    void *block;
    const cudaError_t error =
        SIDE == ON_HOST ? cudaHostAlloc(&block, (size_t)bytes, cudaHostAllocMapped | cudaHostAllocPortable)
                        : cudaMalloc(&block, (size_t)bytes);
    KERNI_TRY_AS(check(error, "allocating"), "could not allocate %" PRId64 " bytes: ", bytes);
    *memory = block;
    return KERN_OK;
}

} // namespace

kern_status allocate(context *ctx, int64_t bytes, void **memory)
{
    return allocate_on<ON_DEVICE>(ctx, bytes, memory);
}

kern_status allocate_host(context *ctx, int64_t bytes, void **memory)
{
    return allocate_on<ON_HOST>(ctx, bytes, memory);
}

kern_status deallocate(context *ctx, void *memory)
{
    if (is_graph_scratch(ctx, memory)) /* free_kept_blocks() frees it */
        return KERN_OK;
    if (is_known_to_capture(ctx)) {
        keep(&ctx->postponed_frees, memory); /* if that fails, a leak is better than a broken capture */
        return KERN_OK;
    }
    ignore(wait_for_all_streams(ctx));
    free_all(&ctx->postponed_frees);
    free_now(memory);
    return KERN_OK;
}

void free_postponed_blocks(context *ctx)
{
    if (ctx->postponed_frees)
        ignore(wait_for_all_streams(ctx));
    free_all(&ctx->postponed_frees);
}

kern_status copy_bytes(context *ctx, const void *src, void *dst, int64_t bytes)
{
    KERNI_TRY(check(cudaMemcpyAsync(dst, src, (size_t)bytes, cudaMemcpyDefault, ctx->stream), "copying"));
    return let_source_be_reused(ctx, src, copy_shape::FLAT);
}

/* The driver takes a pageable source at once, unless the device can read it later by itself. HIP promises
 * that only for a flat copy. */
kern_status let_source_be_reused(context *ctx, const void *src, copy_shape shape)
{
    const bool may_read_later = ctx->reads_pageable || (KERNI_GPU_IS_HIP && shape == copy_shape::PITCHED);
    if (!may_read_later || is_captured(ctx->stream))
        return KERN_OK;
    cudaPointerAttributes source;
    KERNI_TRY(check(cudaPointerGetAttributes(&source, src), "looking at the source of a copy"));
    return source.type == cudaMemoryTypeUnregistered ? wait_for_stream(ctx) : KERN_OK;
}

kern_status fill_bytes(context *ctx, void *memory, int value, int64_t bytes)
{
    return bytes ? check(cudaMemsetAsync(memory, value, (size_t)bytes, ctx->stream), "filling memory")
                 : KERN_OK;
}

void return_lent_scratch(context *ctx)
{
    const kern_stream_allocator &host = ctx->scratch_allocator;
    if (!host.deallocate || !ctx->scratch.data)
        return;
    host.deallocate(host.allocator, ctx->scratch.data, ctx->stream);
    ctx->scratch = {};
}

kern_status grow_lent_scratch(context *ctx, int64_t bytes)
{
    const kern_stream_allocator &host = ctx->scratch_allocator;
    return_lent_scratch(ctx);
    void *block = host.allocate(host.allocator, (size_t)bytes, ctx->stream);
    if (!block)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes of scratch", bytes);
    ctx->scratch = {block, bytes};
    return KERN_OK;
}

kern_status keep_scratch_if_captured(context *ctx)
{
    if (!ctx->scratch.data || is_graph_scratch(ctx, ctx->scratch.data) || !is_captured(ctx->stream))
        return KERN_OK;
    if (!keep(&ctx->graph_scratches, ctx->scratch.data))
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a note of a graph's scratch");
    return KERN_OK;
}

void free_kept_blocks(context *ctx)
{
    free_all(&ctx->graph_scratches);
    free_all(&ctx->postponed_frees);
}

} // namespace kerni
