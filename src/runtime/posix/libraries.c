/* Shared libraries. With BLAS=0 nothing may refer to dlopen(), which a static program cannot use. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/os.h"

#ifndef KERNI_NO_BLAS
const char *kerni_os_trusted_variable(const char *name)
{
#ifdef __APPLE__
    return issetugid() ? NULL : getenv(name);
#else
    return secure_getenv(name);
#endif
}

void *kerni_os_open_library(const char *file) { return dlopen(file, RTLD_NOW | RTLD_LOCAL); }
void kerni_os_close_library(void *library) { dlclose(library); }
void *kerni_os_find_symbol(void *library, const char *symbol) { return dlsym(library, symbol); }
const char *kerni_os_library_error(void) { return dlerror(); }
#endif
