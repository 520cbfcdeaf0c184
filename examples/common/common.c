#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

const char *meaning_of_bad_data;

void must(kern_status status)
{
    if (status == KERN_OUT_OF_RANGE && meaning_of_bad_data)
        die("%s (%s)", meaning_of_bad_data, kern_last_error());
    if (status != KERN_OK)
        die("%s", kern_last_error());
}

void *allocated(void *memory)
{
    if (!memory)
        die("out of memory");
    return memory;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
