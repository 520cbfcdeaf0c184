#include "cpu/sparse/choices.h"

kern_status kerni_check_choices(kerni_choices c, int64_t label)
{
    if (KERNI_BEST(greatest_index)(c.type, c.indices, c.count) < (uint64_t)c.limit)
        return KERN_OK;
    for (int64_t i = 0; i < c.count; i++) {
        const int64_t index = kerni_index_at(c.type, c.indices, i);
        if (index < 0 || index >= c.limit)
            return kerni_report(kerni_choice_fault(label, i, index, c.limit));
    }
    return KERN_OK;
}

/* A counting sort. Group t's cursor is firsts[t + 1], so it ends as the start of the next group. */
void kerni_group_choices(kerni_choices c, int64_t *firsts, int64_t *order)
{
    memset(firsts, 0, (size_t)(c.limit + 2) * sizeof *firsts);
    for (int64_t i = 0; i < c.count; i++)
        firsts[kerni_index_at(c.type, c.indices, i) + 2]++;
    for (int64_t t = 2, sum = 0; t <= c.limit; t++)
        firsts[t] = sum += firsts[t];
    for (int64_t i = 0; i < c.count; i++)
        order[firsts[kerni_index_at(c.type, c.indices, i) + 1]++] = i;
}
