#include "runtime/loader.h"

#include <stdio.h>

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
#include <dlfcn.h>
#include <stdlib.h>

void *kerni_find_symbol(void *handle, const char *symbol) { return dlsym(handle, symbol); }

static bool find_all(void *handle, const char *const *symbols, char *functions)
{
    for (; *symbols; symbols++, functions += sizeof(void *)) {
        const void *address = dlsym(handle, *symbols);
        if (!address)
            return false;
        memcpy(functions, &address, sizeof address);
    }
    return true;
}

void *kerni_load(kerni_library *library, void *functions)
{
    const char *const named[] = {secure_getenv(library->variable), NULL};
    for (const char *const *file = named[0] && *named[0] ? named : library->files; *file; file++) {
        void *handle = dlopen(**file ? *file : NULL, RTLD_NOW | RTLD_LOCAL);
        if (handle && find_all(handle, library->symbols, functions))
            return handle;
        const char *reason = dlerror();
        if (**file && !library->failure[0])
            snprintf(library->failure, sizeof library->failure, "install it, or name its file in %s (%s)",
                     library->variable, reason ? reason : *file);
        if (handle)
            dlclose(handle);
    }
    return NULL;
}
#endif
