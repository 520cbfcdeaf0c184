/* Error handling and a clock for the examples, which treat every failure as fatal. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <kern/kern.h>
#include <stdbool.h>

/* Element sizes. Unlike sizeof they are signed, as kern's sizes are. */
enum { F32_BYTES = 4, F64_BYTES = 8, I32_BYTES = 4, I64_BYTES = 8, U64_BYTES = 8 };

/* Prints a message after the program's name, and exits with status 1. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* Ends the program with kern's message unless the call succeeded. */
void must(kern_status status);

/* NULL, or the explanation that must() gives for KERN_OUT_OF_RANGE. It is not an argument of must(), because
 * a GPU may report one call's bad data from any later call. */
extern const char *meaning_of_bad_data;

/* Returns `memory`, or ends the program if it is NULL. */
void *allocated(void *memory);

/* A clock for measuring intervals. */
double seconds(void);

#endif
