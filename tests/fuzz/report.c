/* Makes a report from a fuzzed log. A report allocates from the C library, so the linker sends malloc() and
 * its relatives here, where they can fail. A sanitizer finds the leaks. */
#include <errno.h>
#include <string.h>

#include "fuzz.h"

static _Thread_local int until_failure;

static bool is_starved(void)
{
    if (until_failure == 0 || --until_failure > 0)
        return false;
    errno = ENOMEM;
    return true;
}

#define STARVE(function, parameters, ...)                                                                    \
    void *real_##function parameters __asm__("__real_" #function);                                           \
    void *starved_##function parameters __asm__("__wrap_" #function);                                        \
    void *starved_##function parameters { return is_starved() ? NULL : real_##function(__VA_ARGS__); }

STARVE(malloc, (size_t bytes), bytes)
STARVE(calloc, (size_t count, size_t size), count, size)
STARVE(realloc, (void *memory, size_t bytes), memory, bytes)

static kern_status discard(void *sink, const char *text, size_t bytes)
{
    (void)sink, (void)text, (void)bytes;
    return KERN_OK;
}

static kern_report *report_after_each_failure(kern_log *log)
{
    for (int nth = 1;; nth++) {
        kern_report *report = NULL;
        until_failure = nth;
        const kern_status status = kern_report_create(log, &report);
        const bool starved = until_failure == 0;
        until_failure = 0;
        if (!starved) {
            EXPECT(status == KERN_OK && nth > 1);
            return report;
        }
        EXPECT(status == KERN_OUT_OF_MEMORY && !report && strstr(kern_last_error(), "allocate"));
    }
}

void report_on_log(kern_log *log)
{
    EXPECT(kern_log_write_trace(log, discard, NULL) == KERN_OK);
    kern_report *report = report_after_each_failure(log);
    EXPECT(kern_report_write(report, KERN_REPORT_JSON, discard, NULL) == KERN_OK);
    EXPECT(kern_report_write(report, KERN_REPORT_TEXT, discard, NULL) == KERN_OK);
    kern_report_destroy(report);
}
