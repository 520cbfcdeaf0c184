/* Which of the process's memory is on huge pages, as Linux tells it. */
#ifndef KERNI_PROFILE_ADVISOR_PAGES_H
#define KERNI_PROFILE_ADVISOR_PAGES_H

#include "profile/log/log.h"

/* It starts as zeros, and is read on first use. Its owner frees `mappings`. */
typedef struct kerni_page_map {
    bool is_read, ran_out_of_memory;
    int64_t count;
    struct kerni_mapping {
        int64_t begin, end;
        int64_t resident, huge; /* bytes */
    } * mappings;
} kerni_page_map;

typedef enum kerni_pages { KERNI_PAGES_UNKNOWN, KERNI_PAGES_SMALL, KERNI_PAGES_HUGE } kerni_pages;

/* What most of the resident bytes in a range are on. It does not touch them. */
KERNI_COLD kerni_pages kerni_pages_of(kerni_page_map *map, const void *data, int64_t bytes);

#endif
