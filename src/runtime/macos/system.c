/* The clock, identifiers, and what the system knows of the CPU. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/sysctl.h>
#include <time.h>
#include <unistd.h>

#include "runtime/os.h"

/* The value of a sysctl of 32 or 64 bits, or 0 if the system lacks it. Every Mac is little-endian. */
static int64_t number_named(const char *name)
{
    int64_t number = 0;
    size_t bytes = sizeof number;
    return sysctlbyname(name, &number, &bytes, NULL, 0) == 0 ? number : 0;
}

/* CLOCK_MONOTONIC counts only whole microseconds on macOS. */
int64_t kerni_os_nanoseconds(void) { return (int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

int32_t kerni_os_process_id(void) { return getpid(); }

int32_t kerni_os_thread_id(void)
{
    uint64_t id = 0;
    pthread_threadid_np(NULL, &id);
    return (int32_t)(id & INT32_MAX);
}

/* macOS has neither affinities nor quotas. */
int64_t kerni_os_usable_cpus(void) { return kerni_max(1, number_named("hw.activecpu")); }

int64_t kerni_os_l3_cache_bytes(void) { return number_named("hw.l3cachesize"); }

#ifdef __x86_64__
/* Before Darwin 21.3, which is macOS 12.2, the return from a signal could clear AVX-512's masks. */
static bool keeps_masks_across_signals(void)
{
    char release[64] = "", *rest;
    size_t bytes = sizeof release - 1;
    if (sysctlbyname("kern.osrelease", release, &bytes, NULL, 0) != 0)
        return false;
    const long major = strtol(release, &rest, 10), minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return major > 21 || (major == 21 && minor >= 3);
}

bool kerni_os_allows_avx512(bool is_enabled)
{
    (void)is_enabled; /* macOS enables the registers for each thread when it first uses them */
    return number_named("hw.optional.avx512f") && keeps_masks_across_signals();
}
#endif

#ifdef __aarch64__
kerni_arm_features kerni_os_arm_features(void)
{
    return (kerni_arm_features){.neon = true,
                                .dotprod = number_named("hw.optional.arm.FEAT_DotProd"),
                                .i8mm = number_named("hw.optional.arm.FEAT_I8MM"),
                                .bf16 = number_named("hw.optional.arm.FEAT_BF16")};
}
#endif
