/* Each thread's last error message. */
#include "runtime/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[256];

void kerni_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

void kerni_prefix_error(const char *format, ...)
{
    char prefix[sizeof last_error], rest[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    memcpy(rest, last_error, sizeof rest);
    kerni_set_error("%s%s", prefix, rest);
}

const char *kern_last_error(void) { return last_error; }
