/* What the examples share. They treat every failure as fatal. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <kern/kern.h>
#include <stdbool.h>

/* Prints a message after the program's name, and exits with status 1. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* Ends the program with kern's message unless the call succeeded. */
void must(kern_status status);

/* If it is not NULL, must() says this of KERN_OUT_OF_RANGE. On a GPU any later call may report bad data. */
extern const char *meaning_of_bad_data;

/* Returns `memory`, unless it is NULL. */
void *allocated(void *memory);

/* A clock for measuring intervals. */
double seconds(void);

#endif
