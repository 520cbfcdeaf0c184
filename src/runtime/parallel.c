/* Runs a call's shares in the default floating-point mode. A pool's threads may be in another: kern's keep
 * the mode that they were started in, and a host's may be in any. */
#include "runtime/context.h"
#include "runtime/float_mode.h"

typedef struct shared_call {
    kern_task *task;
    void *work;
} shared_call;

static void run_share(void *state, int32_t index)
{
    const shared_call *call = state;
    const kerni_float_mode own = kerni_get_float_mode();
    if (own != 0)
        kerni_enter_default_mode();
    call->task(call->work, index);
    if (own != 0)
        kerni_leave_default_mode(own);
}

/* The pool itself runs in the caller's mode. A host's pool may run the host's other work on this thread, or
 * start threads, which inherit the mode and keep it. */
void kerni_run_on_pool(kern_context *ctx, int32_t shares, kern_task *task, void *work)
{
    const kerni_float_mode callers = kerni_replaced_float_mode();
    if (callers != 0)
        kerni_leave_default_mode(callers);
    ctx->cpu.parallel_for(ctx->cpu.pool, shares, run_share, &(shared_call){.task = task, .work = work});
    if (callers != 0)
        kerni_enter_default_mode();
}
