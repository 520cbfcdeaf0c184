/* Which of the process's memory is on huge pages. */
#ifndef KERNI_PROFILE_ADVISOR_PAGES_H
#define KERNI_PROFILE_ADVISOR_PAGES_H

#include "profile/log/log.h"

/* A map starts as zeros, and is read on first use. Its owner frees `mappings.list`. */
typedef struct kerni_page_map {
    bool is_read, ran_out_of_memory;
    kerni_mappings mappings;
} kerni_page_map;

typedef enum kerni_pages { KERNI_PAGES_UNKNOWN, KERNI_PAGES_SMALL, KERNI_PAGES_HUGE } kerni_pages;

/* The kind of page that most resident bytes of a range are on. The range is not touched. */
KERNI_COLD kerni_pages kerni_pages_of(kerni_page_map *map, const void *data, int64_t bytes);

#endif
