#include "entry/regions.h"

#include "entry/sort.h"

static uintptr_t start_of(const kerni_region *region) { return (uintptr_t)region->array.data; }

static uintptr_t end_of(kerni_array array) { return (uintptr_t)array.data + (uintptr_t)array.bytes; }

static bool starts_before(const void *a, const void *b) { return start_of(a) < start_of(b); }

static void sort_by_address(kerni_region *regions, int64_t count)
{
    kerni_region spare;
    kerni_sort_in_place(regions, count, sizeof spare, &spare, starts_before);
}

/* If any region overlaps the array, the last to start before the array's end does. */
const kerni_region *kerni_find_overlap(kerni_regions sorted, kerni_array array)
{
    const kerni_region *last = sorted.at;
    for (int64_t count = sorted.count; count > 1; count -= count / 2)
        last += start_of(&last[count / 2]) < end_of(array) ? count / 2 : 0;
    return sorted.count > 0 && kerni_overlap(last->array, array) ? last : NULL;
}

kerni_clash kerni_find_clash(kerni_regions outputs, kerni_regions inputs)
{
    sort_by_address(outputs.at, outputs.count);
    for (int64_t i = 1; i < outputs.count; i++)
        if (kerni_overlap(outputs.at[i].array, outputs.at[i - 1].array))
            return (kerni_clash){.output = &outputs.at[i], .other = &outputs.at[i - 1]};
    for (int64_t i = 0; i < inputs.count; i++) {
        const kerni_region *output = kerni_find_overlap(outputs, inputs.at[i].array);
        if (output)
            return (kerni_clash){.output = output, .other = &inputs.at[i]};
    }
    return (kerni_clash){0};
}

kerni_regions kerni_keep_outermost(kerni_regions regions)
{
    sort_by_address(regions.at, regions.count);
    kerni_regions kept = {.at = regions.at};
    for (int64_t i = 0; i < regions.count; i++)
        if (kept.count == 0 || end_of(regions.at[i].array) > end_of(kept.at[kept.count - 1].array))
            kept.at[kept.count++] = regions.at[i];
    return kept;
}

static void prefix_name(const kerni_region *region, const char *after)
{
    if (region->table < 0)
        kerni_prefix_error("%s%s", region->array.name, after);
    else
        kerni_prefix_error("tables[%" PRId64 "].%s%s", region->table, region->array.name, after);
}

kern_status kerni_refuse_clash(kerni_clash clash)
{
    if (!clash.output)
        return KERN_OK;
    kerni_set_error("%s", "");
    prefix_name(clash.other, "");
    prefix_name(clash.output, " overlaps ");
    return KERN_INVALID_ARGUMENT;
}
