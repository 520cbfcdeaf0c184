/* The clock, identifiers, and what the system knows of the CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/os.h"

int64_t kerni_os_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

int32_t kerni_os_process_id(void) { return getpid(); }
int32_t kerni_os_thread_id(void) { return (int32_t)syscall(SYS_gettid); }

int64_t kerni_os_l3_cache_bytes(void)
{
#ifdef _SC_LEVEL3_CACHE_SIZE
    return kerni_max(0, sysconf(_SC_LEVEL3_CACHE_SIZE));
#else /* musl does not ask the CPU, but Linux has, and gives the size as in "32768K" */
    char text[32];
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re");
    if (!file)
        return 0;
    const int64_t kib = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
    (void)fclose(file);
    return 1024 * kib;
#endif
}

#ifdef __x86_64__
bool kerni_os_allows_avx512(bool is_enabled) { return is_enabled; }
#endif

#ifdef __aarch64__
kerni_arm_features kerni_os_arm_features(void)
{
    enum {
        HAS_I8MM = 1 << 13,
        HAS_BF16 = 1 << 14
    }; /* HWCAP2_I8MM and HWCAP2_BF16, which older headers lack */
    const unsigned long hwcap = getauxval(AT_HWCAP), hwcap2 = getauxval(AT_HWCAP2);
    return (kerni_arm_features){.neon = hwcap & HWCAP_ASIMD,
                                .dotprod = hwcap & HWCAP_ASIMDDP,
                                .i8mm = hwcap2 & HAS_I8MM,
                                .bf16 = hwcap2 & HAS_BF16};
}
#endif
