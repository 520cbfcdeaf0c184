#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[256];

void kerni_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

const char *kern_last_error(void) { return last_error; }
