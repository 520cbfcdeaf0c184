/* Checking the report of bad data. The CPU reports it from the call, and a GPU from the next wait. */
#include <stdarg.h>
#include <stdio.h>

#include "device.h"

static char taken[300];

void take_fault(kern_status on_device)
{
    if (device_number != CPU) {
        ASSERT_OK(on_device);
        (void)kern_alloc(NULL, 1, NULL); /* a failure, so that no earlier message can pass for the new one */
        on_device = kern_synchronize(device);
    }
    ck_assert_int_eq(on_device, KERN_OUT_OF_RANGE);
    snprintf(taken, sizeof taken, "%s", kern_last_error());
    check_device_copies_after_fault(taken);
}

void assert_taken_fault(kern_status on_host)
{
    ck_assert_int_eq(on_host, KERN_OUT_OF_RANGE);
    ck_assert_str_eq(taken, kern_last_error());
}

void assert_message_starts(const char *format, ...)
{
    char start[sizeof taken];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(start, sizeof start, format, arguments);
    va_end(arguments);
    ck_assert_msg(strncmp(kern_last_error(), start, strlen(start)) == 0, "\"%s\" does not start with \"%s\"",
                  kern_last_error(), start);
}
