/* How many CPUs the process may keep busy, by its processor groups, its affinity and its job. */
#include "runtime/os.h"
#include "runtime/windows/win32.h"

enum { MOST_GROUPS = 64 };

/* A group has at most 64 CPUs, and an affinity mask describes one group. A process starts in all groups from
 * Windows 11 and Server 2022 on, and before those in one. kern leaves that choice alone. A new thread takes
 * the affinity of the process, and not that of its creator. */
static int64_t cpus_of_affinity(void)
{
    USHORT groups[MOST_GROUPS], group_count = MOST_GROUPS;
    if (GetProcessGroupAffinity(GetCurrentProcess(), &group_count, groups) && group_count > 1) {
        int64_t cpus = 0;
        for (int i = 0; i < group_count; i++)
            cpus += GetActiveProcessorCount(groups[i]);
        return cpus;
    }
    DWORD_PTR allowed, present;
    return GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) ? __builtin_popcountll(allowed)
                                                                           : 1;
}

/* The whole CPUs in the cap of the process's job, which is how a container is limited, or INT64_MAX. */
static int64_t cpus_of_quota(void)
{
    enum { WHOLE_MACHINE = 10000 };
    const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION control = {0};
    if (!QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &control, sizeof control,
                                   NULL) ||
        (control.ControlFlags & capped) != capped)
        return INT64_MAX;
    /* The rate was rounded down when it was set, so a cap of exactly two CPUs may read as a little less. */
    return ((int64_t)control.CpuRate + 1) * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) / WHOLE_MACHINE;
}

int64_t kerni_os_usable_cpus(void) { return kerni_max(1, kerni_min(cpus_of_affinity(), cpus_of_quota())); }
