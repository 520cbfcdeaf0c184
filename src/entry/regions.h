/* Finds overlaps among the arrays of a call, which may be thousands, without trying every pair. */
#ifndef KERNI_ENTRY_REGIONS_H
#define KERNI_ENTRY_REGIONS_H

#include "entry/arguments.h"

/* An array that is not empty. */
typedef struct kerni_region {
    kerni_array array;
    int64_t table; /* the number of the table or other item whose field the array is, or -1 */
} kerni_region;

typedef struct kerni_regions {
    kerni_region *at;
    int64_t count;
} kerni_regions;

/* Adds an array to a list that has room for it, unless the array is empty. NULL with bytes is refused. */
static inline kern_status kerni_add_region(kerni_regions *list, int64_t table, kerni_array array)
{
    if (array.bytes == 0)
        return KERN_OK;
    KERNI_REQUIRE(array.data, "%s must not be NULL", array.name);
    list->at[list->count++] = (kerni_region){array, table};
    return KERN_OK;
}

/* An array that is written, and another that overlaps it. Both are NULL if there is no such pair. */
typedef struct kerni_clash {
    const kerni_region *output, *other;
} kerni_clash;

/* Sorts the outputs by address, and looks for one that overlaps another output or an input. */
kerni_clash kerni_find_clash(kerni_regions outputs, kerni_regions inputs);

/* Returns KERN_OK if there is no clash. */
kern_status kerni_refuse_clash(kerni_clash clash);

/* Sorts regions by address, and drops each one that lies within another. Returns the rest, whose ends thus
 * ascend too. */
kerni_regions kerni_keep_outermost(kerni_regions regions);

/* One of the regions that overlaps `array`, or NULL. Their starts and their ends must ascend. */
const kerni_region *kerni_find_overlap(kerni_regions sorted, kerni_array array);

#endif
