/* Threads and semaphores. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

#include "runtime/os.h"

_Static_assert(sizeof(pthread_t) <= sizeof(kerni_thread){0}.storage, "a thread must fit its storage");
_Static_assert(sizeof(sem_t) <= sizeof(kerni_semaphore), "a semaphore must fit its storage");

static void *run_thread(void *argument)
{
    const kerni_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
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
    const int error = pthread_create((pthread_t *)thread->storage, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

void kerni_thread_join(kerni_thread *thread) { pthread_join(*(pthread_t *)thread->storage, NULL); }
void kerni_thread_yield(void) { sched_yield(); }

void kerni_semaphore_init(kerni_semaphore *semaphore) { sem_init((sem_t *)semaphore, 0, 0); }
void kerni_semaphore_destroy(kerni_semaphore *semaphore) { sem_destroy((sem_t *)semaphore); }
void kerni_semaphore_post(kerni_semaphore *semaphore) { sem_post((sem_t *)semaphore); }

void kerni_semaphore_wait(kerni_semaphore *semaphore)
{
    while (sem_wait((sem_t *)semaphore) != 0) /* a signal interrupted the wait */
        continue;
}
