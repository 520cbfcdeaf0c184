/* Writing text and JSON to a host's kern_writer, whatever the locale. */
#ifndef KERNI_PROFILE_LOG_TEXT_H
#define KERNI_PROFILE_LOG_TEXT_H

#include "profile/log/log.h"

typedef struct kerni_text {
    kern_writer *write;
    void *sink;
    kern_status status; /* after a failure nothing more is written */
    size_t used;
    char buffer[4096];
} kerni_text;

/* Prints a piece of under 1 KiB. Floats must go through kerni_real_word(), since printf's follow the locale.
 */
__attribute__((cold, format(printf, 2, 3))) void kerni_print(kerni_text *text, const char *format, ...);

/* Prints a JSON string, with its quotes and escapes. */
KERNI_COLD void kerni_print_string(kerni_text *text, const char *string, size_t length);

/* Writes the rest, and returns the first failure. */
KERNI_COLD kern_status kerni_finish_text(kerni_text *text);

/* A short string that is returned by value. Its `letters` can be passed to a format's %s in the same
 * statement. */
typedef struct kerni_word {
    char letters[32];
} kerni_word;

/* `x` to `digits` significant digits, with "." as the decimal mark; or "null" if `x` is not finite. */
KERNI_COLD kerni_word kerni_real_word(double x, int digits);

/* As in "cpu" or "cuda:0". */
KERNI_COLD kerni_word kerni_device_word(int32_t device);

#endif
