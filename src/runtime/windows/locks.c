/* Locks. SRWLOCK_INIT and INIT_ONCE_STATIC_INIT are zeros. */
#include "runtime/os.h"
#include "runtime/windows/win32.h"

_Static_assert(sizeof(SRWLOCK) <= sizeof(kerni_mutex), "a mutex must fit its storage");
_Static_assert(sizeof(INIT_ONCE) <= sizeof(kerni_once), "a once flag must fit its storage");

void kerni_mutex_lock(kerni_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void kerni_mutex_unlock(kerni_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

/* Windows promises no order among those who wait. So every thread enters through a turnstile, which a writer
 * holds for as long as it waits. */
typedef struct gated_rwlock {
    SRWLOCK rwlock, turnstile;
} gated_rwlock;

_Static_assert(sizeof(gated_rwlock) <= sizeof(kerni_rwlock), "an rwlock must fit its storage");

void kerni_rwlock_reset(kerni_rwlock *lock)
{
    *(gated_rwlock *)lock = (gated_rwlock){.rwlock = SRWLOCK_INIT, .turnstile = SRWLOCK_INIT};
}

static void enter(gated_rwlock *lock, void(WINAPI *take)(SRWLOCK *))
{
    AcquireSRWLockExclusive(&lock->turnstile);
    take(&lock->rwlock);
    ReleaseSRWLockExclusive(&lock->turnstile);
}

void kerni_rwlock_lock_shared(kerni_rwlock *lock) { enter((gated_rwlock *)lock, AcquireSRWLockShared); }
void kerni_rwlock_unlock_shared(kerni_rwlock *lock) { ReleaseSRWLockShared(&((gated_rwlock *)lock)->rwlock); }
void kerni_rwlock_lock(kerni_rwlock *lock) { enter((gated_rwlock *)lock, AcquireSRWLockExclusive); }
void kerni_rwlock_unlock(kerni_rwlock *lock) { ReleaseSRWLockExclusive(&((gated_rwlock *)lock)->rwlock); }

static BOOL CALLBACK call(INIT_ONCE *once, void *function, void **result)
{
    (void)once, (void)result;
    (*(void (**)(void))function)();
    return TRUE;
}

void kerni_call_once(kerni_once *once, void (*function)(void))
{
    InitOnceExecuteOnce((INIT_ONCE *)once, call, &function, NULL);
}

bool kerni_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    (void)before, (void)in_parent, (void)in_child; /* Windows has no fork() */
    return true;
}
