/* DLLs. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/os.h"
#include "runtime/windows/win32.h"

#ifndef KERNI_NO_BLAS
static _Thread_local char last_failure[160];

/* Keeps the reason for the failure of the last call to Windows, which concerned `name`. */
static void note_failure(const char *name)
{
    const DWORD error = GetLastError();
    char reason[sizeof last_failure];
    DWORD length = FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, error, 0,
                                  reason, sizeof reason, NULL);
    while (length > 0 && strchr(" .\r\n", reason[length - 1]))
        length--;
    (void)snprintf(last_failure, sizeof last_failure, "%s: error %lu%s%.*s", name, error, length ? ", " : "",
                   (int)length, reason);
}

/* Windows has no programs that run with privileges which their user lacks. */
const char *kerni_os_trusted_variable(const char *name) { return getenv(name); }

/* A bare name is sought beside the program, in the system's folder and in those of AddDllDirectory(). The
 * current folder and PATH are left out, since anyone may have put a DLL there. A DLL that is named by a path
 * also finds its own dependencies beside it. */
static HMODULE load(const char *file)
{
    if (!strpbrk(file, "/\\"))
        return LoadLibraryExA(file, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    char path[4096];
    SetLastError(ERROR_FILENAME_EXCED_RANGE); /* a path that is too long sets no error of its own */
    const DWORD length = GetFullPathNameA(file, sizeof path, path, NULL);
    if (length == 0 || length >= sizeof path)
        return NULL;
    return LoadLibraryExA(path, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
}

void *kerni_os_open_library(const char *file)
{
    HMODULE library = NULL;
    DWORD host_mode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &host_mode); /* or a damaged file opens a dialog */
    if (file)
        library = load(file);
    else
        GetModuleHandleExA(0, NULL, &library);
    if (!library)
        note_failure(file ? file : "the program");
    SetThreadErrorMode(host_mode, NULL);
    return library;
}

void kerni_os_close_library(void *library) { FreeLibrary(library); }

void *kerni_os_find_symbol(void *library, const char *symbol)
{
    void *address = (void *)GetProcAddress(library, symbol);
    if (!address)
        note_failure(symbol);
    return address;
}

const char *kerni_os_library_error(void) { return *last_failure ? last_failure : NULL; }
#endif
