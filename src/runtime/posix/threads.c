/* Threads. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "runtime/os.h"

_Static_assert(sizeof(pthread_t) <= sizeof(kerni_thread){0}.storage, "a thread must fit its storage");

static void *run_thread(void *argument)
{
    const kerni_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

/* glibc gives a thread as much stack as the main thread has. musl gives 128 KiB and macOS 512 KiB, which may
 * be too little for OpenBLAS or for a host's signal handler. */
static int create(kerni_thread *thread)
{
#ifdef __GLIBC__
    return pthread_create((pthread_t *)thread->storage, NULL, run_thread, thread);
#else
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0)
        return error;
    error = pthread_attr_setstacksize(&attributes, KERNI_THREAD_STACK_BYTES);
    if (error == 0)
        error = pthread_create((pthread_t *)thread->storage, &attributes, run_thread, thread);
    pthread_attr_destroy(&attributes);
    return error;
#endif
}

int kerni_thread_start(kerni_thread *thread, void (*run)(void *), void *argument)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int i = 0; i < KERNI_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);

    thread->run = run;
    thread->argument = argument;
    pthread_sigmask(SIG_SETMASK, &blocked, &previous); /* the new thread inherits the mask */
    const int error = create(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

void kerni_thread_join(kerni_thread *thread) { pthread_join(*(pthread_t *)thread->storage, NULL); }
void kerni_thread_yield(void) { sched_yield(); }
