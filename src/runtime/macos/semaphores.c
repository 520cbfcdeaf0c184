/* Semaphores from a mutex and a condition. On macOS sem_init() always fails, and the semaphores of Mach and
 * of libdispatch do not survive a fork(). This file is plain POSIX, so that Linux can test it. */
#include <pthread.h>
#include <unistd.h>

#include "runtime/os.h"

typedef struct counter {
    pthread_mutex_t mutex;
    pthread_cond_t posted;
    pid_t process; /* that made the semaphore */
    int32_t count;
} counter;

_Static_assert(sizeof(counter) <= sizeof(kerni_semaphore), "a semaphore must fit its storage");

int kerni_semaphore_init(kerni_semaphore *semaphore)
{
    *(counter *)semaphore = (counter){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER, .process = getpid()};
    return 0;
}

void kerni_semaphore_destroy(kerni_semaphore *semaphore)
{
    counter *c = (counter *)semaphore;
    pthread_cond_destroy(&c->posted);
    pthread_mutex_destroy(&c->mutex);
}

void kerni_semaphore_post(kerni_semaphore *semaphore)
{
    counter *c = (counter *)semaphore;
    if (c->process != getpid()) /* the waiter stayed with the parent, and may have held the mutex */
        return;
    pthread_mutex_lock(&c->mutex);
    c->count++;
    pthread_cond_signal(&c->posted);
    pthread_mutex_unlock(&c->mutex);
}

void kerni_semaphore_wait(kerni_semaphore *semaphore)
{
    counter *c = (counter *)semaphore;
    pthread_mutex_lock(&c->mutex);
    while (c->count == 0)
        pthread_cond_wait(&c->posted, &c->mutex);
    c->count--;
    pthread_mutex_unlock(&c->mutex);
}
