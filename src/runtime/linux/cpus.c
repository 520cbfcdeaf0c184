/* How many CPUs the process may keep busy, by its affinity and its control groups. */
#include "runtime/linux/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/os.h"

#define NO_QUOTA INT64_MAX

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Reads the `count` numbers that a file starts with. A number that is missing, or follows a word, is 0. */
static void read_numbers(const char *folder, const char *name, int64_t *numbers, int count)
{
    char text[64], *rest = text;
    FILE *file = open_in(folder, name);
    if (!file || !fgets(text, sizeof text, file))
        text[0] = '\0';
    if (file)
        (void)fclose(file);
    for (int i = 0; i < count; i++)
        numbers[i] = strtoll(rest, &rest, 10);
}

/* A group without a quota has "max" in version 2, and -1 in version 1. */
static int64_t quota_of_group(const char *folder, bool is_version_2)
{
    enum { QUOTA, PERIOD };
    int64_t microseconds[2];
    if (is_version_2) {
        read_numbers(folder, "cpu.max", microseconds, 2);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &microseconds[QUOTA], 1);
        read_numbers(folder, "cpu.cfs_period_us", &microseconds[PERIOD], 1);
    }
    return microseconds[QUOTA] > 0 && microseconds[PERIOD] > 0 ? microseconds[QUOTA] / microseconds[PERIOD]
                                                               : NO_QUOTA;
}

/* The least quota from the group at `below` up to the one at the mount point. */
static int64_t quota_of_lineage(const char *mount_point, const char *below, bool is_version_2)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s/", mount_point, below) >= PATH_MAX)
        return NO_QUOTA;
    int64_t least = NO_QUOTA;
    for (char *slash; (slash = strrchr(folder + strlen(mount_point), '/'));) {
        *slash = '\0';
        least = kerni_min(least, quota_of_group(folder, is_version_2));
    }
    return least;
}

/* Whether a list of controllers or options, such as "cpu,cpuacct", has "cpu". */
static bool lists_cpu(char *list)
{
    while (list)
        if (strcmp(strsep(&list, ","), "cpu") == 0)
            return true;
    return false;
}

/* Paths in mountinfo have a backslash and three octal digits for a space, tab, newline or backslash. */
static char *unescaped(char *path)
{
    for (char *c = path; (c = strchr(c, '\\')) && strspn(c + 1, "01234567") >= 3; c++) {
        *c = (char)((c[1] - '0') << 6 | (c[2] - '0') << 3 | (c[3] - '0'));
        memmove(c + 1, c + 4, strlen(c + 4) + 1);
    }
    return path;
}

/* The quota that one mount shows for `group`. Its line of mountinfo is
 * "ID PARENT DEVICE ROOT MOUNT-POINT OPTIONS... - TYPE SOURCE CONTROLLERS". In a container, ROOT is often the
 * container's own group. */
static int64_t quota_in_mount(char *line, const char *group, bool is_version_2)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return NO_QUOTA;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    (void)strsep(&tail, " ");
    if (is_version_2 ? strcmp(type, "cgroup2") != 0
                     : strcmp(type, "cgroup") != 0 || !lists_cpu(strsep(&tail, "\n")))
        return NO_QUOTA;

    for (int skipped = 0; skipped < 3; skipped++)
        (void)strsep(&line, " ");
    char *root = strsep(&line, " "), *mount_point = strsep(&line, " ");
    if (!mount_point)
        return NO_QUOTA;
    const size_t length = strcmp(unescaped(root), "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, length) != 0 || (group[length] && group[length] != '/'))
        return NO_QUOTA;
    return quota_of_lineage(unescaped(mount_point), group + length, is_version_2);
}

/* A line of the file `cgroup` is "ID:CONTROLLERS:GROUP", with no controllers in version 2. */
static int64_t quota_of_membership(const char *proc, char *membership)
{
    (void)strsep(&membership, ":");
    char *controllers = strsep(&membership, ":");
    const char *group = strsep(&membership, "\n");
    const bool is_version_2 = group && !*controllers;
    FILE *mounts = is_version_2 || (group && lists_cpu(controllers)) ? open_in(proc, "mountinfo") : NULL;
    if (!mounts)
        return NO_QUOTA;
    int64_t least = NO_QUOTA;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, mounts) > 0;)
        least = kerni_min(least, quota_in_mount(line, group, is_version_2));
    free(line);
    (void)fclose(mounts);
    return least;
}

int64_t kerni_cpu_quota(const char *proc)
{
    FILE *memberships = open_in(proc, "cgroup");
    if (!memberships)
        return NO_QUOTA;
    int64_t least = NO_QUOTA;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, memberships) > 0;)
        least = kerni_min(least, quota_of_membership(proc, line));
    free(line);
    (void)fclose(memberships);
    return least;
}

int64_t kerni_usable_cpus(const char *proc)
{
    cpu_set_t allowed;
    const int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                             : sysconf(_SC_NPROCESSORS_ONLN);
    return kerni_max(1, kerni_min(cpus, kerni_cpu_quota(proc)));
}

int64_t kerni_os_usable_cpus(void) { return kerni_usable_cpus("/proc/self"); }
