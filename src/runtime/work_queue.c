/* A work queue, which hands out tasks as threads become free. */
#include <stdatomic.h>

#include "runtime/context.h"

typedef struct queue {
    kerni_uneven_task *task;
    void *work;
    int64_t count;
    _Atomic int64_t next;
} queue;

static void take_tasks(void *state, int32_t share)
{
    queue *q = state;
    for (int64_t index; (index = atomic_fetch_add_explicit(&q->next, 1, memory_order_relaxed)) < q->count;)
        q->task(q->work, index, share);
}

void kerni_run_uneven(kern_context *ctx, int32_t shares, int64_t count, kerni_uneven_task *task, void *work)
{
    if (shares > 1 && count > 1) {
        kerni_run_shares(ctx, (int32_t)kerni_min(shares, count), take_tasks,
                         &(queue){.task = task, .work = work, .count = count});
        return;
    }
    for (int64_t index = 0; index < count; index++)
        task(work, index, 0);
}
