/* Loading a BLAS at run time. With BLAS=0 it always fails, and nothing refers to dlopen(). */
#ifndef KERNI_RUNTIME_LOADER_H
#define KERNI_RUNTIME_LOADER_H

#include "runtime/base.h"

typedef struct kerni_library {
    const char *variable;       /* of the environment, which may name the only file to try */
    const char *const *files;   /* to try otherwise, up to a NULL; "" is what the program has linked */
    const char *const *symbols; /* that it must have, up to a NULL */
    char failure[200];          /* what the user can do, and why the first file was of no use */
} kerni_library;

/* Fills `functions`, a struct with a pointer for each symbol, from the first file that has them all. Returns
 * its handle, which is never closed, or NULL. */
void *kerni_load(kerni_library *library, void *functions);

/* NULL if neither the library nor those that it needs have it. */
void *kerni_find_symbol(void *handle, const char *symbol);

#endif
