/* Mutexes and once flags. Those of pthreads start with a signature on macOS, whereas these start as zeros. */
#include <dispatch/dispatch.h>
#include <os/lock.h>

#include "runtime/os.h"

_Static_assert(sizeof(os_unfair_lock) <= sizeof(kerni_mutex), "a mutex must fit its storage");
_Static_assert(sizeof(dispatch_once_t) <= sizeof(kerni_once), "a once flag must fit its storage");

void kerni_mutex_lock(kerni_mutex *mutex) { os_unfair_lock_lock((os_unfair_lock *)mutex); }
void kerni_mutex_unlock(kerni_mutex *mutex) { os_unfair_lock_unlock((os_unfair_lock *)mutex); }

static void call(void *function) { (*(void (**)(void))function)(); }

void kerni_call_once(kerni_once *once, void (*function)(void))
{
    dispatch_once_f((dispatch_once_t *)once, &function, call);
}
