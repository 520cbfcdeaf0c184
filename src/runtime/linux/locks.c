/* Locks, and what keeps them usable across fork(). In glibc and musl, PTHREAD_MUTEX_INITIALIZER and
 * PTHREAD_ONCE_INIT are zeros, and a lock owns nothing that must be destroyed. */
#include <pthread.h>

#include "runtime/os.h"

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(kerni_mutex), "a mutex must fit its storage");
_Static_assert(sizeof(pthread_rwlock_t) <= sizeof(kerni_rwlock), "an rwlock must fit its storage");
_Static_assert(sizeof(pthread_once_t) <= sizeof(kerni_once), "a once flag must fit its storage");

void kerni_mutex_lock(kerni_mutex *mutex) { pthread_mutex_lock((pthread_mutex_t *)mutex); }
void kerni_mutex_unlock(kerni_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex); }

void kerni_rwlock_reset(kerni_rwlock *lock)
{
    *(pthread_rwlock_t *)lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

void kerni_rwlock_lock_shared(kerni_rwlock *lock) { pthread_rwlock_rdlock((pthread_rwlock_t *)lock); }
void kerni_rwlock_unlock_shared(kerni_rwlock *lock) { pthread_rwlock_unlock((pthread_rwlock_t *)lock); }
void kerni_rwlock_lock(kerni_rwlock *lock) { pthread_rwlock_wrlock((pthread_rwlock_t *)lock); }
void kerni_rwlock_unlock(kerni_rwlock *lock) { pthread_rwlock_unlock((pthread_rwlock_t *)lock); }

void kerni_call_once(kerni_once *once, void (*function)(void))
{
    pthread_once((pthread_once_t *)once, function);
}

bool kerni_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    return pthread_atfork(before, in_parent, in_child) == 0;
}
