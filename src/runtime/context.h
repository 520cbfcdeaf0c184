/* What a context holds, and how operations use its threads and memory. A NULL context stands for one CPU
 * thread with no memory of its own. */
#ifndef KERNI_RUNTIME_CONTEXT_H
#define KERNI_RUNTIME_CONTEXT_H

#include "runtime/base.h"
#include "runtime/pool.h"

/* Memory that is kept between calls. */
typedef struct kerni_block {
    void *data;
    int64_t bytes;
} kerni_block;

/* What decides when a CPU context frees its scratch: see scratch.c. Times are counts of `calls`. */
typedef struct kerni_scratch_use {
    int64_t calls;
    int64_t needed_at; /* when a call last needed the block */
    int64_t expiry;    /* when the block is freed, unless a call needs it first */
    int64_t patience;  /* how long a block may go unneeded, as learnt from blocks that were freed too soon */
    int64_t freed_bytes, freed_needed_at; /* of the block freed last, until such a block is needed again */
} kerni_scratch_use;

struct kern_context {
    const struct kerni_kernels *kernels; /* NULL on the CPU: see KERNI_KERNEL */
    int32_t device;                      /* the GPU's number */
    kern_cpu_options cpu;                /* `threads` is resolved, and `parallel_for` set if it exceeds 1 */
    kerni_pool *own_pool;                /* NULL with one thread, or with the host's pool */
    kerni_block scratch;                 /* on the device, for kernels */
    kerni_block plan_memory;             /* on the host, for entry points */
    kerni_scratch_use scratch_use;
    kern_stream_allocator scratch_allocator; /* if it has functions, `scratch` is empty between calls */

    /* Only profile/logged_call.h and the log use these. */
    struct kerni_recorder *log;
    struct kerni_recorder *open_log; /* holds `log` during a logged call */
    int64_t call_start;              /* in the log's ticks */
};

static inline bool kerni_on_cpu(const kern_context *ctx) { return !ctx || !ctx->kernels; }

/* The context to allocate host memory with. */
static inline kern_context *kerni_host(kern_context *ctx) { return kerni_on_cpu(ctx) ? ctx : NULL; }

/* A share is one thread's part of a call. Moving fewer bytes than this takes about as long as handing them to
 * another thread. */
enum { KERNI_BYTES_PER_SHARE = 256 << 10 };

/* Into how many shares to split work that reads and writes `bytes`. */
static inline int32_t kerni_share_count(const kern_context *ctx, int64_t bytes)
{
    return ctx ? (int32_t)kerni_max(1, kerni_min(ctx->cpu.threads, bytes / KERNI_BYTES_PER_SHARE)) : 1;
}

/* The part of kerni_run_shares() for more than one share. */
void kerni_run_on_pool(kern_context *ctx, int32_t shares, kern_task *task, void *work);

/* Runs `shares` tasks, no more than kerni_share_count() allowed, and waits for them. */
static inline void kerni_run_shares(kern_context *ctx, int32_t shares, kern_task *task, void *work)
{
    if (shares == 1)
        task(work, 0);
    else
        kerni_run_on_pool(ctx, shares, task, work);
}

/* The range [begin, end). */
typedef struct kerni_span {
    int64_t begin, end;
} kerni_span;

/* Share `index` of [0, n). Shares are about equal and meet at multiples of `grain`. Some may be empty. */
static inline kerni_span kerni_share(int64_t n, int64_t grain, int32_t index, int32_t shares)
{
    if (shares == 1)
        return (kerni_span){0, n};
    int64_t grains = (n + grain - 1) / grain, each = grains / shares, extra = grains % shares;
    int64_t first = index * each + kerni_min(index, extra), last = first + each + (index < extra);
    return (kerni_span){kerni_min(first * grain, n), kerni_min(last * grain, n)};
}

/* Runs `count` tasks of uneven length on up to `shares` threads. A share's tasks come in ascending order, and
 * one at a time. */
typedef void kerni_uneven_task(void *work, int64_t index, int32_t share);
void kerni_run_uneven(kern_context *ctx, int32_t shares, int64_t count, kerni_uneven_task *task, void *work);

/* Gives the block's memory, after growing the block to `bytes` if need be. Growing loses the contents. A
 * GPU's `scratch` may be borrowed only by a function of kerni_kernels, and only until it returns.
 */
kern_status kerni_borrow(kern_context *ctx, kerni_block *block, int64_t bytes, void **memory);

/* Lends memory for one call, aligned to a cache line. A context has one such block to lend at a time. */
kern_status kerni_scratch_borrow(kern_context *ctx, int64_t bytes, void **scratch);

/* The part of kerni_count_call() that runs when the scratch expires. */
void kerni_free_idle_scratch(kern_context *ctx);

/* Counts a call of an entry point. It may free the scratch, which therefore must not be on loan. */
static inline void kerni_count_call(kern_context *ctx)
{
    if (ctx && __builtin_expect(++ctx->scratch_use.calls == ctx->scratch_use.expiry, 0))
        kerni_free_idle_scratch(ctx);
}

/* Like kerni_scratch_borrow(), for a block on the host in which an entry point describes its job. */
kern_status kerni_plan_memory_borrow(kern_context *ctx, int64_t bytes, void **memory);

/* Ends a loan of kerni_scratch_borrow() or of kerni_plan_memory_borrow(). */
void kerni_scratch_return(kern_context *ctx, void *scratch);

#endif
