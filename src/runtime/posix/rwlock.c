/* A lock that readers share, and that prefers writers. */
#include <pthread.h>

#include "runtime/os.h"

#ifdef __GLIBC__

_Static_assert(sizeof(pthread_rwlock_t) <= sizeof(kerni_rwlock), "an rwlock must fit its storage");

void kerni_rwlock_reset(kerni_rwlock *lock)
{
    *(pthread_rwlock_t *)lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

void kerni_rwlock_lock_shared(kerni_rwlock *lock) { pthread_rwlock_rdlock((pthread_rwlock_t *)lock); }
void kerni_rwlock_lock(kerni_rwlock *lock) { pthread_rwlock_wrlock((pthread_rwlock_t *)lock); }

#else

/* POSIX lets new readers pass a waiting writer, as musl's do. So every thread enters through a turnstile,
 * which a writer holds for as long as it waits. */
typedef struct gated_rwlock {
    pthread_rwlock_t rwlock; /* first, for the functions that unlock */
    pthread_mutex_t turnstile;
} gated_rwlock;

_Static_assert(sizeof(gated_rwlock) <= sizeof(kerni_rwlock), "an rwlock must fit its storage");

void kerni_rwlock_reset(kerni_rwlock *lock)
{
    *(gated_rwlock *)lock =
        (gated_rwlock){.rwlock = PTHREAD_RWLOCK_INITIALIZER, .turnstile = PTHREAD_MUTEX_INITIALIZER};
}

static void enter(gated_rwlock *lock, int (*take)(pthread_rwlock_t *))
{
    pthread_mutex_lock(&lock->turnstile);
    take(&lock->rwlock);
    pthread_mutex_unlock(&lock->turnstile);
}

void kerni_rwlock_lock_shared(kerni_rwlock *lock) { enter((gated_rwlock *)lock, pthread_rwlock_rdlock); }
void kerni_rwlock_lock(kerni_rwlock *lock) { enter((gated_rwlock *)lock, pthread_rwlock_wrlock); }

#endif

void kerni_rwlock_unlock_shared(kerni_rwlock *lock) { pthread_rwlock_unlock((pthread_rwlock_t *)lock); }
void kerni_rwlock_unlock(kerni_rwlock *lock) { pthread_rwlock_unlock((pthread_rwlock_t *)lock); }
