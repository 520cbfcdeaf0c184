/* Reporting a failure: a status for the program and a message for its author. */
#ifndef KERNI_RUNTIME_STATUS_H
#define KERNI_RUNTIME_STATUS_H

#include <inttypes.h>

#include "kern/core.h"
#include "runtime/base.h"

/* Sets this thread's message. */
__attribute__((cold, format(printf, 1, 2))) void kerni_set_error(const char *format, ...);

/* Puts more words in front of this thread's message. */
__attribute__((cold, format(printf, 1, 2))) void kerni_prefix_error(const char *format, ...);

/* Sets the message, and has the value `status`. */
#define KERNI_FAIL(status, ...) (kerni_set_error(__VA_ARGS__), (status))

/* Returns KERN_INVALID_ARGUMENT with the message unless `condition` holds. */
#define KERNI_REQUIRE(condition, ...)                                                                        \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return KERNI_FAIL(KERN_INVALID_ARGUMENT, __VA_ARGS__);                                           \
    } while (0)

#define KERNI_REQUIRE_LENGTH(n)                                                                              \
    KERNI_REQUIRE((n) >= 0 && (n) <= KERNI_MAX_LENGTH, "%s must be in [0, 2^56], not %" PRId64, #n, (n))

/* Returns the status of `call` if it failed. */
#define KERNI_TRY(call)                                                                                      \
    do {                                                                                                     \
        kern_status tried = (call);                                                                          \
        if (tried != KERN_OK)                                                                                \
            return tried;                                                                                    \
    } while (0)

/* KERNI_TRY() for a check whose message starts with a field's name. The format, such as "options->", goes in
 * front of the message and says whose field it is. */
#define KERNI_TRY_AS(call, ...)                                                                              \
    do {                                                                                                     \
        kern_status tried = (call);                                                                          \
        if (tried != KERN_OK)                                                                                \
            return kerni_prefix_error(__VA_ARGS__), tried;                                                   \
    } while (0)

#endif
