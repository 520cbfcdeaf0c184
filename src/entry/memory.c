/* The entry points of allocating and copying. */
#include "entry/arguments.h"
#include "jobs/kernels.h"
#include "profile/logged_call.h"

static kern_status check_request(int64_t bytes, void **memory)
{
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE(memory, "memory must not be NULL");
    return KERN_OK;
}

kern_status kern_alloc(kern_context *ctx, int64_t bytes, void **memory)
{
    KERNI_TRY(check_request(bytes, memory));
    return kerni_allocate(ctx, bytes, memory);
}

kern_status kern_alloc_table(kern_context *ctx, int64_t bytes, void **memory)
{
    KERNI_TRY(check_request(bytes, memory));
    return kerni_allocate_table(ctx, bytes, memory);
}

kern_status kern_alloc_host(kern_context *ctx, int64_t bytes, void **memory)
{
    KERNI_TRY(check_request(bytes, memory));
    return kerni_allocate_host(ctx, bytes, memory);
}

void kern_free(kern_context *ctx, void *memory) { kerni_free(ctx, memory); }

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
