/* The entry points of contexts. */
#include "runtime/context.h"

#include "entry/arguments.h"
#include "jobs/kernels.h"
#include "profile/logged_call.h"
#include "runtime/os.h"

enum { MAX_THREADS = 1024 };

static kern_status start_own_pool(kern_context *ctx)
{
    void *pool;
    KERNI_TRY(kern_alloc(ctx, (int64_t)kerni_pool_bytes(ctx->cpu.threads), &pool));
    kern_status status = kerni_pool_start(pool, ctx->cpu.threads);
    if (status != KERN_OK) {
        kern_free(ctx, pool);
        return status;
    }
    ctx->cpu.parallel_for = kerni_pool_run;
    ctx->cpu.pool = ctx->own_pool = pool;
    return KERN_OK;
}

kern_status kern_cpu_context_create(const kern_cpu_options *options, kern_context **ctx)
{
    kern_context draft = {0}; /* on the stack, since allocating the context takes its allocator */
    kern_cpu_options *cpu = &draft.cpu;
    KERNI_REQUIRE(ctx, "ctx must not be NULL");
    KERNI_TRY(kerni_read_sized("options", options, cpu, sizeof *cpu));
    KERNI_REQUIRE(cpu->threads >= 0 && cpu->threads <= MAX_THREADS,
                  "options->threads must be in [0, %d], not %d", MAX_THREADS, cpu->threads);
    KERNI_REQUIRE(!cpu->allocate == !cpu->deallocate,
                  "options->allocate and options->deallocate must be given together");
    if (cpu->threads == 0)
        cpu->threads = (int32_t)kerni_min(kerni_os_usable_cpus(), MAX_THREADS);

    void *memory;
    KERNI_TRY(kern_alloc(&draft, sizeof draft, &memory));
    kern_status status = cpu->threads > 1 && !cpu->parallel_for ? start_own_pool(&draft) : KERN_OK;
    if (status == KERN_OK)
        *ctx = memcpy(memory, &draft, sizeof draft);
    else
        kern_free(&draft, memory);
    return status;
}

void kern_context_destroy(kern_context *ctx)
{
    if (!ctx)
        return;
    if (ctx->own_pool)
        kerni_pool_stop(ctx->own_pool);
    kern_free(ctx, ctx->own_pool);
    kern_free(ctx, ctx->scratch.data);
    kern_free(kerni_host(ctx), ctx->plan_memory.data);
    if (kerni_on_cpu(ctx))
        kern_free(ctx, ctx);
    else
        ctx->kernels->destroy(ctx);
}

kern_status kern_synchronize(kern_context *ctx)
{
    KERNI_LOG(kern_synchronize, ctx);
    return kerni_on_cpu(ctx) ? KERN_OK : ctx->kernels->synchronize(ctx);
}

kern_status kern_context_set_stream(kern_context *ctx, void *stream)
{
    if (kerni_on_cpu(ctx))
        return KERNI_FAIL(KERN_UNSUPPORTED, "ctx is on the CPU, which has no streams");
    return ctx->kernels->set_stream(ctx, stream);
}

kern_status kern_context_switch_stream(kern_context *ctx, void *stream)
{
    if (kerni_on_cpu(ctx))
        return KERNI_FAIL(KERN_UNSUPPORTED, "ctx is on the CPU, which has no streams");
    KERNI_REQUIRE(ctx->scratch_allocator.allocate,
                  "ctx has one scratch for all streams: call kern_context_set_allocator() first");
    return ctx->kernels->switch_stream(ctx, stream);
}

kern_status kern_context_set_allocator(kern_context *ctx, const kern_stream_allocator *allocator)
{
    if (kerni_on_cpu(ctx))
        return KERNI_FAIL(KERN_UNSUPPORTED, "ctx is on the CPU, whose allocator is in kern_cpu_options");
    kern_stream_allocator ours;
    KERNI_TRY(kerni_read_sized("allocator", allocator, &ours, sizeof ours));
    KERNI_REQUIRE(!allocator || (ours.allocate && ours.deallocate),
                  "allocator->allocate and allocator->deallocate must not be NULL");
    kern_free(ctx, ctx->scratch.data);
    ctx->scratch = (kerni_block){0};
    ctx->scratch_allocator = ours;
    return KERN_OK;
}
