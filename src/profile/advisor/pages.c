#include "profile/advisor/pages.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static bool add_mapping(kerni_page_map *map, int64_t begin, int64_t end)
{
    if ((map->count & (map->count - 1)) == 0) {
        void *larger = realloc(map->mappings, (size_t)kerni_max(1, 2 * map->count) * sizeof *map->mappings);
        if (!larger)
            return false;
        map->mappings = larger;
    }
    map->mappings[map->count++] = (struct kerni_mapping){begin, end, 0, 0};
    return true;
}

/* A line such as "AnonHugePages:  2048 kB". Rss includes all huge pages but those of hugetlbfs. */
static void read_count(const char *line, struct kerni_mapping *mapping)
{
    const char *colon = strchr(line, ':');
    const int64_t bytes = colon ? 1024 * strtoll(colon + 1, NULL, 10) : 0;
    const bool is_reserved = strstr(line, "_Hugetlb:");
    if (is_reserved || strncmp(line, "Rss:", 4) == 0)
        mapping->resident += bytes;
    if (is_reserved || strstr(line, "AnonHugePages:") || strstr(line, "PmdMapped:"))
        mapping->huge += bytes;
}

static void read_map(kerni_page_map *map)
{
    FILE *file = fopen("/proc/self/smaps", "re");
    if (!file)
        return;
    char *line = NULL, *rest;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        const int64_t begin = (int64_t)strtoull(line, &rest, 16);
        if (*rest != '-' && map->count > 0)
            read_count(line, &map->mappings[map->count - 1]);
        else if (*rest == '-' && !add_mapping(map, begin, (int64_t)strtoull(rest + 1, NULL, 16)))
            break;
    }
    free(line);
    (void)fclose(file);
}

/* Linux counts by mapping, and one may hold more than the range. So the range is said to be on small pages
 * only if it would be even with all its mappings' huge ones, and on huge pages only if so with all their
 * small ones. */
kerni_pages kerni_pages_of(kerni_page_map *map, const void *data, int64_t bytes)
{
    if (!map->is_read) {
        errno = 0;
        read_map(map);
        map->is_read = true;
        map->ran_out_of_memory = errno == ENOMEM;
    }
    const int64_t begin = (int64_t)(uintptr_t)data, end = begin + bytes;
    int64_t mapped = 0, resident = 0, most_huge = 0, most_small = 0;
    for (int64_t i = 0; i < map->count; i++) {
        const struct kerni_mapping *m = &map->mappings[i];
        const int64_t shared = kerni_max(0, kerni_min(end, m->end) - kerni_max(begin, m->begin));
        mapped += shared;
        resident += kerni_min(shared, m->resident);
        most_huge += kerni_min(shared, m->huge);
        most_small += kerni_min(shared, m->resident - m->huge);
    }
    return mapped < bytes              ? KERNI_PAGES_UNKNOWN
           : 2 * most_huge < resident  ? KERNI_PAGES_SMALL
           : 2 * most_small < resident ? KERNI_PAGES_HUGE
                                       : KERNI_PAGES_UNKNOWN;
}
