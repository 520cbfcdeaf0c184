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

/* For a piece of under 1 KiB, and no floats. */
__attribute__((cold, format(printf, 2, 3))) void kerni_print(kerni_text *text, const char *format, ...);

/* In quotes, as JSON has it. */
KERNI_COLD void kerni_print_string(kerni_text *text, const char *string, size_t length);

/* Writes the rest, and returns the first failure. */
KERNI_COLD kern_status kerni_finish_text(kerni_text *text);

/* These go into a format's %s, and last to the end of its statement. */
typedef struct kerni_word {
    char letters[32];
} kerni_word;

/* With so many significant digits and a decimal point; "null" unless it is finite. */
KERNI_COLD kerni_word kerni_real(double x, int digits);

/* As in "cpu" or "cuda:0". */
KERNI_COLD kerni_word kerni_device_name(int32_t device);

#endif
