/* Sorting the lists in a call's arguments. qsort() will not do, since it allocates. */
#ifndef KERNI_ENTRY_SORT_H
#define KERNI_ENTRY_SORT_H

#include <string.h>

#include "runtime/base.h"

typedef bool kerni_comes_before(const void *a, const void *b);

/* Sedgewick's gaps 1, 8, 23, 77 and so on, with which no order takes more than about n^(4/3) steps. Gaps that
 * share a factor would take n^2 steps for items that alternate between two sorted lists. */
static inline int64_t kerni_sorting_gap(int level)
{
    return level == 0 ? 1 : (INT64_C(1) << 2 * level) + (INT64_C(3) << (level - 1)) + 1;
}

/* Shell's sort of `count` items of `size` bytes. `spare` is room for one item. Equal items may change their
 * order. */
KERNI_INLINE void kerni_sort_in_place(void *items, int64_t count, size_t size, void *spare,
                                      kerni_comes_before *comes_before)
{
    int level = 0;
    while (kerni_sorting_gap(level + 1) < count)
        level++;
    char *at = items;
    for (; level >= 0; level--) {
        const int64_t gap = kerni_sorting_gap(level);
        for (int64_t i = gap; i < count; i++) {
            memcpy(spare, at + i * size, size);
            int64_t to = i;
            for (; to >= gap && comes_before(spare, at + (to - gap) * size); to -= gap)
                memcpy(at + to * size, at + (to - gap) * size, size);
            memcpy(at + to * size, spare, size);
        }
    }
}

#endif
