/* The process's mappings, from /proc/self/smaps. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/os.h"

static bool add_mapping(kerni_mappings *all, int64_t begin, int64_t end)
{
    const bool is_full = (all->count & (all->count - 1)) == 0; /* the capacity is a power of two */
    if (is_full) {
        void *larger = realloc(all->list, (size_t)kerni_max(1, 2 * all->count) * sizeof *all->list);
        if (!larger)
            return false;
        all->list = larger;
    }
    all->list[all->count++] = (kerni_mapping){.begin = begin, .end = end};
    return true;
}

/* Reads a line such as "AnonHugePages:  2048 kB". Rss includes all huge pages but those of hugetlbfs. */
static void read_count(const char *line, kerni_mapping *mapping)
{
    const char *colon = strchr(line, ':');
    const int64_t bytes = colon ? 1024 * strtoll(colon + 1, NULL, 10) : 0;
    const bool is_hugetlbfs = strstr(line, "_Hugetlb:");
    if (is_hugetlbfs || strncmp(line, "Rss:", 4) == 0)
        mapping->resident_bytes += bytes;
    if (is_hugetlbfs || strstr(line, "AnonHugePages:") || strstr(line, "PmdMapped:"))
        mapping->huge_bytes += bytes;
}

/* Each mapping is a line that starts with "BEGIN-END" in hexadecimal, and then lines of counts. */
static void read_mappings(FILE *file, kerni_mappings *all)
{
    char *line = NULL, *rest;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        const int64_t begin = (int64_t)strtoull(line, &rest, 16);
        if (*rest != '-' && all->count > 0)
            read_count(line, &all->list[all->count - 1]);
        else if (*rest == '-' && !add_mapping(all, begin, (int64_t)strtoull(rest + 1, NULL, 16)))
            break;
    }
    free(line);
}

bool kerni_os_list_mappings(kerni_mappings *mappings)
{
    *mappings = (kerni_mappings){0};
    errno = 0;
    FILE *file = fopen("/proc/self/smaps", "re");
    if (file) {
        read_mappings(file, mappings);
        (void)fclose(file);
    }
    return errno != ENOMEM;
}
