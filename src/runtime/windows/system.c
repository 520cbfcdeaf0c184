/* The clock, identifiers, and what the system knows of the CPU. */
#include <stdlib.h>

#include "runtime/os.h"
#include "runtime/windows/win32.h"

int64_t kerni_os_nanoseconds(void)
{
    const int64_t second = 1000000000;
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    const int64_t ticks = now.QuadPart, per_second = frequency.QuadPart;
    return ticks / per_second * second + ticks % per_second * second / per_second; /* without overflow */
}

int32_t kerni_os_process_id(void) { return (int32_t)GetCurrentProcessId(); }
int32_t kerni_os_thread_id(void) { return (int32_t)GetCurrentThreadId(); }

int64_t kerni_os_l3_cache_bytes(void)
{
    DWORD bytes = 0;
    GetLogicalProcessorInformation(NULL, &bytes);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = bytes ? malloc(bytes) : NULL;
    const size_t count = parts && GetLogicalProcessorInformation(parts, &bytes) ? bytes / sizeof *parts : 0;
    int64_t largest = 0;
    for (size_t i = 0; i < count; i++)
        if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == 3)
            largest = kerni_max(largest, parts[i].Cache.Size);
    free(parts);
    return largest;
}

bool kerni_os_allows_avx512(bool is_enabled) { return is_enabled; }
