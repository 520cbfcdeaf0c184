/* A thread pool without locks.
 *
 * Task i is offered to worker i - 1, so that repeated calls find their data in the same core's cache. The
 * caller runs task 0, then takes back each offer that is still open. So the caller waits only for tasks that
 * are under way, never for a thread to wake up, and in the child of a fork() it simply does all the work.
 * There is no lock that a fork() could leave held. */
#include "runtime/pool.h"

#include <stdatomic.h>

#include "runtime/os.h"
#include "runtime/status.h"

/* Waking a thread costs tens of microseconds, so a worker that has just finished a task polls this long for
 * more. */
enum { POLL_NS = 100000, POLLS_PER_CLOCK_READ = 64 };

enum state {
    STARTING, /* its thread has not run yet */
    IDLE,     /* it polls for an offer */
    ASLEEP,   /* it waits on its semaphore */
    OFFERED, /* a task is ready, and goes to whichever of the worker and the caller changes the state first */
    RUNNING, /* the worker has taken the task */
    STOPPING
};

typedef struct worker {
    _Alignas(KERNI_LINE) atomic_int state;
    int32_t index; /* of the task that it is offered */
    kern_task *task;
    void *work;
    kerni_semaphore wake;
    kerni_thread thread;
} worker;

struct kerni_pool {
    int32_t process; /* that started the threads */
    int32_t worker_count;
    worker workers[];
};

static void pause_cpu(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Polls briefly. Returns whether the worker left `state`. */
static bool poll_for_change(worker *w, int state)
{
    for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
        if (atomic_load_explicit(&w->state, memory_order_acquire) != state)
            return true;
        pause_cpu();
    }
    return false;
}

static void wait_for_change(worker *w, int state)
{
    while (!poll_for_change(w, state))
        kerni_thread_yield();
}

static bool change_state(worker *w, int from, int to)
{
    return atomic_compare_exchange_strong(&w->state, &from, to);
}

static void set_state_and_wake(worker *w, int state)
{
    if (atomic_exchange(&w->state, state) == ASLEEP)
        kerni_semaphore_post(&w->wake);
}

static void wait_while_idle(worker *w)
{
    int64_t deadline = kerni_os_nanoseconds() + POLL_NS;
    while (!poll_for_change(w, IDLE)) {
        if (kerni_os_nanoseconds() > deadline && change_state(w, IDLE, ASLEEP)) {
            kerni_semaphore_wait(&w->wake);
            return;
        }
    }
}

static void work_until_stopped(void *argument)
{
    worker *w = argument;
    atomic_store(&w->state, IDLE);
    while (atomic_load(&w->state) != STOPPING) {
        wait_while_idle(w);
        if (change_state(w, OFFERED, RUNNING)) {
            w->task(w->work, w->index);
            atomic_store_explicit(&w->state, IDLE, memory_order_release);
        }
    }
}

void kerni_pool_run(void *pool, int32_t count, kern_task *task, void *work)
{
    worker *first = ((kerni_pool *)pool)->workers, *end = first + count - 1;
    for (worker *w = first; w < end; w++) {
        w->task = task;
        w->work = work;
        set_state_and_wake(w, OFFERED);
    }
    task(work, 0);
    for (worker *w = first; w < end; w++)
        if (atomic_load_explicit(&w->state, memory_order_relaxed) == OFFERED &&
            change_state(w, OFFERED, IDLE))
            task(work, w->index);
    for (worker *w = first; w < end; w++)
        wait_for_change(w, RUNNING);
}

size_t kerni_pool_bytes(int32_t threads)
{
    return sizeof(kerni_pool) + (size_t)(threads - 1) * sizeof(worker);
}

kern_status kerni_pool_start(kerni_pool *pool, int32_t threads)
{
    pool->process = kerni_os_process_id();
    pool->worker_count = 0;

    int error = 0;
    while (pool->worker_count < threads - 1 && error == 0) {
        worker *w = &pool->workers[pool->worker_count];
        atomic_init(&w->state, STARTING);
        w->index = pool->worker_count + 1;
        error = kerni_semaphore_init(&w->wake);
        if (error != 0)
            break;
        error = kerni_thread_start(&w->thread, work_until_stopped, w);
        if (error == 0)
            pool->worker_count++;
        else
            kerni_semaphore_destroy(&w->wake);
    }

    /* A thread may allocate as it starts, under a lock that some allocators leave held across a fork(). */
    for (int32_t i = 0; i < pool->worker_count; i++)
        wait_for_change(&pool->workers[i], STARTING);

    if (error == 0)
        return KERN_OK;
    kerni_pool_stop(pool);
    return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could start only %d of %d threads (errno %d)",
                      pool->worker_count + 1, threads, error);
}

void kerni_pool_stop(kerni_pool *pool)
{
    if (kerni_os_process_id() != pool->process) /* the threads stayed with the parent */
        return;
    for (int32_t i = 0; i < pool->worker_count; i++)
        set_state_and_wake(&pool->workers[i], STOPPING);
    for (int32_t i = 0; i < pool->worker_count; i++) {
        kerni_thread_join(&pool->workers[i].thread);
        kerni_semaphore_destroy(&pool->workers[i].wake);
    }
}
