/* Semaphores. They are the kernel's, and so have no lock that could stay held when Windows ends a process's
 * other threads. Windows does that before the destructors of DLLs run, which may destroy a context. */
#include <errno.h>

#include "runtime/os.h"
#include "runtime/windows/win32.h"

_Static_assert(sizeof(HANDLE) <= sizeof(kerni_semaphore), "a semaphore must fit its storage");

static HANDLE handle_of(const kerni_semaphore *semaphore)
{
    HANDLE handle;
    memcpy(&handle, semaphore->storage, sizeof handle);
    return handle;
}

int kerni_semaphore_init(kerni_semaphore *semaphore)
{
    HANDLE handle = CreateSemaphoreW(NULL, 0, MAXLONG, NULL);
    memcpy(semaphore->storage, &handle, sizeof handle);
    return handle ? 0 : ENOMEM;
}

void kerni_semaphore_destroy(kerni_semaphore *semaphore) { CloseHandle(handle_of(semaphore)); }
void kerni_semaphore_post(kerni_semaphore *semaphore) { ReleaseSemaphore(handle_of(semaphore), 1, NULL); }
void kerni_semaphore_wait(kerni_semaphore *semaphore) { WaitForSingleObject(handle_of(semaphore), INFINITE); }
