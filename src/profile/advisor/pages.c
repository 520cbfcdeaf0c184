#include "profile/advisor/pages.h"

/* The system counts pages for each mapping, and a mapping may hold more than the range. So the answer is
 * "small" only if it holds even when all of the mappings' huge pages lie in the range, and likewise for
 * "huge". */
kerni_pages kerni_pages_of(kerni_page_map *map, const void *data, int64_t bytes)
{
    if (!map->is_read) {
        map->is_read = true;
        map->ran_out_of_memory = !kerni_os_list_mappings(&map->mappings);
    }
    const int64_t begin = (int64_t)(uintptr_t)data, end = begin + bytes;
    int64_t mapped = 0, resident = 0, most_huge = 0, most_small = 0;
    for (int64_t i = 0; i < map->mappings.count; i++) {
        const kerni_mapping *m = &map->mappings.list[i];
        const int64_t shared = kerni_max(0, kerni_min(end, m->end) - kerni_max(begin, m->begin));
        mapped += shared;
        resident += kerni_min(shared, m->resident_bytes);
        most_huge += kerni_min(shared, m->huge_bytes);
        most_small += kerni_min(shared, m->resident_bytes - m->huge_bytes);
    }
    return mapped < bytes              ? KERNI_PAGES_UNKNOWN
           : 2 * most_huge < resident  ? KERNI_PAGES_SMALL
           : 2 * most_small < resident ? KERNI_PAGES_HUGE
                                       : KERNI_PAGES_UNKNOWN;
}
