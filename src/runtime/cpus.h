/* How many CPUs this process may keep busy. */
#ifndef KERNI_RUNTIME_CPUS_H
#define KERNI_RUNTIME_CPUS_H

#include <stdint.h>

/* Those of the calling thread's affinity, but no more than the whole CPUs in the quota of the process's
 * control group or of any above it. At least 1.
 *
 * `proc` is the folder with the process's `cgroup` and `mountinfo`, normally /proc/self. A file that is
 * missing or makes no sense sets no limit. */
int64_t kerni_usable_cpus(const char *proc);

/* The quota alone, or INT64_MAX if there is none. */
int64_t kerni_cpu_quota(const char *proc);

#endif
