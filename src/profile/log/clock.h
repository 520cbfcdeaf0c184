/* The clock of a log. Its ticks become nanoseconds only when the log is read. */
#ifndef KERNI_PROFILE_LOG_CLOCK_H
#define KERNI_PROFILE_LOG_CLOCK_H

#include "runtime/os.h"

/* On x86 the system's clock drains the pipeline, which would double the cost of logging a call. */
static inline int64_t kerni_ticks(void)
{
#ifdef __x86_64__
    return (int64_t)__builtin_ia32_rdtsc();
#else
    return kerni_os_nanoseconds();
#endif
}

/* One moment by both clocks. */
typedef struct kerni_instant {
    int64_t nanoseconds, ticks;
} kerni_instant;

#endif
