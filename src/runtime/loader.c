#include "runtime/loader.h"

#include <stdio.h>

#include "runtime/os.h"

#ifdef KERNI_NO_BLAS
void *kerni_find_symbol(void *handle, const char *symbol)
{
    (void)handle, (void)symbol;
    return NULL;
}

void *kerni_load(kerni_library *library, void *functions)
{
    (void)functions;
    snprintf(library->failure, sizeof library->failure, "kern was built with BLAS=0");
    return NULL;
}
#else
void *kerni_find_symbol(void *handle, const char *symbol) { return kerni_os_find_symbol(handle, symbol); }

static bool find_all(void *handle, const char *prefix, const char *const *symbols, char *functions)
{
    for (; *symbols; symbols++, functions += sizeof(void *)) {
        char name[100];
        snprintf(name, sizeof name, "%s%s", prefix, *symbols);
        const void *address = kerni_find_symbol(handle, name);
        if (!address)
            return false;
        memcpy(functions, &address, sizeof address);
    }
    return true;
}

/* The plain names come last, so that the system's error names one of them. */
static bool find_functions(void *handle, const kerni_library *library, void *functions)
{
    return (library->prefix && find_all(handle, library->prefix, library->symbols, functions)) ||
           find_all(handle, "", library->symbols, functions);
}

void *kerni_load(kerni_library *library, void *functions)
{
    const char *const named[] = {kerni_os_trusted_variable(library->variable), NULL};
    for (const char *const *file = named[0] && *named[0] ? named : library->files; *file; file++) {
        const bool is_program = **file == '\0';
        void *handle = kerni_os_open_library(is_program ? NULL : *file);
        if (handle && find_functions(handle, library, functions))
            return handle;
        const char *reason = kerni_os_library_error();
        if (!is_program && !library->failure[0])
            snprintf(library->failure, sizeof library->failure, "install it, or name its file in %s (%s)",
                     library->variable, reason ? reason : *file);
        if (handle)
            kerni_os_close_library(handle);
    }
    return NULL;
}
#endif
