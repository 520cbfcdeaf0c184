/* Semaphores. */
#include <errno.h>
#include <semaphore.h>

#include "runtime/os.h"

_Static_assert(sizeof(sem_t) <= sizeof(kerni_semaphore), "a semaphore must fit its storage");

int kerni_semaphore_init(kerni_semaphore *semaphore)
{
    return sem_init((sem_t *)semaphore, 0, 0) == 0 ? 0 : errno;
}

void kerni_semaphore_destroy(kerni_semaphore *semaphore) { sem_destroy((sem_t *)semaphore); }
void kerni_semaphore_post(kerni_semaphore *semaphore) { sem_post((sem_t *)semaphore); }

void kerni_semaphore_wait(kerni_semaphore *semaphore)
{
    while (sem_wait((sem_t *)semaphore) != 0) /* a signal interrupted the wait */
        continue;
}
