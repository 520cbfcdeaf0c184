/* Loading a BLAS at run time. With BLAS=0 loading always fails, and nothing refers to dlopen(). */
#ifndef KERNI_RUNTIME_LOADER_H
#define KERNI_RUNTIME_LOADER_H

#include "runtime/base.h"

typedef struct kerni_library {
    const char *variable;       /* an environment variable that may name the only file to try */
    const char *const *files;   /* tried otherwise; ends in NULL. "" is the program itself */
    const char *const *symbols; /* what a file must have; ends in NULL */
    const char *prefix;         /* what some builds put before every symbol; or NULL */
    char failure[200];          /* what the user can do, and why the first file was of no use */
} kerni_library;

/* Fills `functions`, a struct with a pointer for each symbol, from the first file that has them all. Returns
 * its handle, which is never closed, or NULL. */
void *kerni_load(kerni_library *library, void *functions);

/* NULL if neither the library nor, except on Windows, its dependencies have the symbol. */
void *kerni_find_symbol(void *handle, const char *symbol);

#endif
