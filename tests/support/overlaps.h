/* Testing that a call knows exactly where each of its arrays ends. */
#ifndef TESTS_SUPPORT_OVERLAPS_H
#define TESTS_SUPPORT_OVERLAPS_H

#include "support.h"

typedef struct array_argument {
    const char *name;     /* a part of the name that a message gives the array */
    int64_t bytes;        /* a whole number of its elements */
    const void *contents; /* NULL for zeros */
    bool is_output;
} array_argument;

/* Makes the call under test, with array `i` at `at[i]`. */
typedef kern_status call_with_arrays(void *const *at);

/* Puts each output before and after each other array. The call must accept the two when they touch, and
 * refuse them by name when they share one byte. Give the arrays different lengths where the call allows, so
 * that a check which takes the wrong length fails. */
void check_overlaps(call_with_arrays *call, const array_argument *arrays, int count);

#endif
