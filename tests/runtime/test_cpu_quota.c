/* Finding a control group's CPU quota, in a folder that stands in for /proc/self and /sys/fs/cgroup. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/linux/cpus.h"
#include "tests/support/support.h"

#define NONE INT64_MAX

/* Lines of mountinfo. The mount points are relative to the test's folder. */
#define DISK "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define V2(root, point) "30 22 0:26 " root " " point " rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw\n"
#define V1(root, point, controllers) "31 22 0:27 " root " " point " ro - cgroup cgroup rw," controllers "\n"

static const struct {
    const char *cgroup, *mountinfo;
    int64_t cpus;
    struct {
        const char *path, *text;
    } files[4];
} systems[] = {
    /* Version 2: a container with its own namespace; fractions; no quota. */
    {"0::/\n", DISK V2("/", "cg"), 2, {{"cg/cpu.max", "200000 100000\n"}}},
    {"0::/\n", V2("/", "cg"), 3, {{"cg/cpu.max", "175000 50000\n"}}},
    {"0::/\n", V2("/", "cg"), 0, {{"cg/cpu.max", "50000 100000\n"}}},
    {"0::/\n", V2("/", "cg"), NONE, {{"cg/cpu.max", "max 100000\n"}}},
    /* Nested groups: the least counts, wherever it is, and a sibling's does not. */
    {"0::/pods/a:b/c\n",
     V2("/", "cg"),
     4,
     {{"cg/pods/cpu.max", "400000 100000\n"},
      {"cg/pods/a:b/cpu.max", "max 100000\n"},
      {"cg/pods/a:b/c/cpu.max", "800000 100000\n"},
      {"cg/pods/d/cpu.max", "100000 100000\n"}}},
    {"0::/a/b\n", V2("/", "cg"), 3, {{"cg/a/cpu.max", "900000 100000\n"}, {"cg/a/b/cpu.max", "3000 1000\n"}}},
    /* Version 1: a container whose own group is what is mounted; a nested group; no quota. */
    {"5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n0::/\n",
     V1("/x", "set", "cpuset") V1("/docker/1f", "cpu", "cpu,cpuacct") V2("/", "unified"),
     6,
     {{"cpu/cpu.cfs_quota_us", "600000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {"4:cpuacct,cpu:/lxc/a/b\n",
     V1("/lxc", "cpu", "cpuacct,cpu"),
     5,
     {{"cpu/a/cpu.cfs_quota_us", "250000\n"},
      {"cpu/a/cpu.cfs_period_us", "50000\n"},
      {"cpu/a/b/cpu.cfs_quota_us", "-1\n"},
      {"cpu/a/b/cpu.cfs_period_us", "100000\n"}}},
    {"1:cpu:/\n",
     V1("/", "cpu", "cpu"),
     NONE,
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    /* Another controller's group, and a mount of another group. */
    {"2:cpuset:/a\n1:cpu:/\n",
     V1("/", "cpu", "cpu"),
     NONE,
     {{"cpu/a/cpu.cfs_quota_us", "100000\n"}, {"cpu/a/cpu.cfs_period_us", "100000\n"}}},
    {"0::/ab\n", V2("/a", "cg"), NONE, {{"cg/cpu.max", "1 1\n"}, {"cgb/cpu.max", "1 1\n"}}},
    /* Escapes, as in systemd's names. */
    {"0::/a\\x2db/c\n", V2("/a\\134x2db", "c\\040g"), 7, {{"c g/c/cpu.max", "700000 100000\n"}}},
    /* Files that are missing or damaged. */
    {NULL, NULL, NONE, {{0}}},
    {"0::/\n", NULL, NONE, {{0}}},
    {"\n0\n0:\n0::\n1:cpu:/",
     "\n - \n - cgroup\n1 2 - cgroup2\n" V2("/", "cg"),
     NONE,
     {{"cg/cpu.max", "5 0"}}},
};

static void write_file(const char *path, const char *text)
{
    char folder[64];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

START_TEST(finds_the_quota)
{
    char folder[] = "/tmp/kern-test-XXXXXX", before[4096];
    ck_assert(getcwd(before, sizeof before) && mkdtemp(folder) && chdir(folder) == 0);
    if (systems[_i].cgroup)
        write_file("proc/cgroup", systems[_i].cgroup);
    if (systems[_i].mountinfo)
        write_file("proc/mountinfo", systems[_i].mountinfo);
    for (int i = 0; i < COUNT(systems[_i].files) && systems[_i].files[i].path; i++)
        write_file(systems[_i].files[i].path, systems[_i].files[i].text);
    const int64_t quota = kerni_cpu_quota("proc"), usable = kerni_usable_cpus("proc"),
                  without_quota = kerni_usable_cpus("nowhere");
    ck_assert(chdir(before) == 0 && nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);

    ck_assert_int_eq(quota, systems[_i].cpus);
    ck_assert_int_eq(usable, quota == 0 ? 1 : quota < without_quota ? quota : without_quota);
}
END_TEST

SUITE(cpu_quota, RUN_ONCE) { tcase_add_loop_test(tests, finds_the_quota, 0, COUNT(systems)); }
