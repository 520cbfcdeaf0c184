/* Assertions on statuses, messages and arrays, on top of Check's. */
#ifndef TESTS_SUPPORT_ASSERTIONS_H
#define TESTS_SUPPORT_ASSERTIONS_H

#include <check.h>
#include <string.h>

#include "tests/reference/reference.h"

#define ASSERT_OK(call) ck_assert_msg((call) == KERN_OK, "%s failed: %s", #call, kern_last_error())

/* The call must fail with `status`, and its message must hold `words`. */
#define ASSERT_FAILS(status, call, words)                                                                    \
    do {                                                                                                     \
        ck_assert_int_eq(call, status);                                                                      \
        ck_assert_msg(strstr(kern_last_error(), words), "'%s' lacks '%s'", kern_last_error(), words);        \
    } while (0)

/* These compare bit for bit, except that all NaNs are equal. `what` starts the message of a failure. */
bool same_value(double a, double b);
void assert_same_array(kern_dtype type, const void *actual, const void *expected, int64_t n,
                       const char *what);

#endif
