/* The parts of kerni_os_usable_cpus(), which tests run on files of their own.
 *
 * `proc` is the folder with the process's `cgroup` and `mountinfo`, normally /proc/self. A file that is
 * missing or makes no sense sets no limit. */
#ifndef KERNI_RUNTIME_LINUX_CPUS_H
#define KERNI_RUNTIME_LINUX_CPUS_H

#include <stdint.h>

/* The whole CPUs in the least quota of the process's control group and the groups above it, or INT64_MAX if
 * none has a quota. */
int64_t kerni_cpu_quota(const char *proc);

/* The CPUs of the calling thread's affinity, but no more than the quota. At least 1. */
int64_t kerni_usable_cpus(const char *proc);

#endif
