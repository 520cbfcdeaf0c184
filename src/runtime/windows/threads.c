/* Threads. Windows has no signals for them to block. */
#include <errno.h>
#include <process.h>

#include "runtime/os.h"
#include "runtime/windows/win32.h"

_Static_assert(sizeof(HANDLE) <= sizeof(kerni_thread){0}.storage, "a thread must fit its storage");

static unsigned __stdcall run_thread(void *argument)
{
    const kerni_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

int kerni_thread_start(kerni_thread *thread, void (*run)(void *), void *argument)
{
    thread->run = run;
    thread->argument = argument;
    const uintptr_t handle = _beginthreadex(NULL, KERNI_THREAD_STACK_BYTES, run_thread, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    memcpy(thread->storage, &handle, sizeof handle);
    return handle ? 0 : errno ? errno : EAGAIN;
}

void kerni_thread_join(kerni_thread *thread)
{
    HANDLE handle;
    memcpy(&handle, thread->storage, sizeof handle);
    WaitForSingleObject(handle, INFINITE);
    CloseHandle(handle);
}

void kerni_thread_yield(void) { SwitchToThread(); }
