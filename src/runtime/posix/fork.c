/* Handlers for fork(). */
#include <pthread.h>

#include "runtime/os.h"

bool kerni_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    return pthread_atfork(before, in_parent, in_child) == 0;
}
