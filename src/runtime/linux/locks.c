/* Mutexes and once flags. In glibc and musl, PTHREAD_MUTEX_INITIALIZER and PTHREAD_ONCE_INIT are zeros, and a
 * lock owns nothing that must be destroyed. */
#include <pthread.h>

#include "runtime/os.h"

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(kerni_mutex), "a mutex must fit its storage");
_Static_assert(sizeof(pthread_once_t) <= sizeof(kerni_once), "a once flag must fit its storage");

void kerni_mutex_lock(kerni_mutex *mutex) { pthread_mutex_lock((pthread_mutex_t *)mutex); }
void kerni_mutex_unlock(kerni_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex); }

void kerni_call_once(kerni_once *once, void (*function)(void))
{
    pthread_once((pthread_once_t *)once, function);
}
