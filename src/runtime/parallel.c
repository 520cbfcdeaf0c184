/* Runs a call's shares in the caller's floating-point mode. Other threads may be in another mode: kern's
 * threads keep the mode that they were started in, and a host's threads may be in any. */
#include "runtime/context.h"

/* A mode is the bits that control rounding, subnormals and traps. */
#if defined(__x86_64__)
enum { STICKY_FLAGS = 0x3f }; /* the bits of MXCSR that record exceptions */
static uint64_t get_mode(void) { return __builtin_ia32_stmxcsr() & ~STICKY_FLAGS; }
static void set_mode(uint64_t mode)
{
    __builtin_ia32_ldmxcsr((unsigned)mode | (__builtin_ia32_stmxcsr() & STICKY_FLAGS));
}
#elif defined(__aarch64__)
static uint64_t get_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#include <fenv.h>
static uint64_t get_mode(void) { return (uint64_t)fegetround(); }
static void set_mode(uint64_t mode) { fesetround((int)mode); }
#endif

typedef struct shared_call {
    kern_task *task;
    void *work;
    uint64_t mode;
} shared_call;

static void run_share(void *state, int32_t index)
{
    const shared_call *call = state;
    const uint64_t own = get_mode();
    if (own != call->mode)
        set_mode(call->mode);
    call->task(call->work, index);
    if (own != call->mode)
        set_mode(own);
}

void kerni_run_on_pool(kern_context *ctx, int32_t shares, kern_task *task, void *work)
{
    ctx->cpu.parallel_for(ctx->cpu.pool, shares, run_share,
                          &(shared_call){.task = task, .work = work, .mode = get_mode()});
}
