/* Finds overlaps among the arrays of a call, which may be thousands, without trying every pair. */
#include "embedding/plan.h"

static uintptr_t start_of(const kerni_region *region) { return (uintptr_t)region->array.data; }

/* Shell's sort, since qsort() allocates. */
static void sort_by_address(kerni_region *regions, int64_t count)
{
    for (int64_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (int64_t i = gap; i < count; i++) {
            const kerni_region moved = regions[i];
            int64_t to = i;
            for (; to >= gap && start_of(&regions[to - gap]) > start_of(&moved); to -= gap)
                regions[to] = regions[to - gap];
            regions[to] = moved;
        }
    }
}

static void prefix_name(const kerni_region *region, const char *after)
{
    if (region->table < 0)
        kerni_prefix_error("%s%s", region->array.name, after);
    else
        kerni_prefix_error("tables[%" PRId64 "].%s%s", region->table, region->array.name, after);
}

static kern_status refuse(const kerni_region *output, const kerni_region *other)
{
    kerni_set_error("%s", "");
    prefix_name(other, "");
    prefix_name(output, " overlaps ");
    return KERN_INVALID_ARGUMENT;
}

/* The outputs are sorted and disjoint. So if any overlaps `input`, the last to start before its end does. */
static const kerni_region *nearest(const kerni_region *outputs, int64_t count, const kerni_region *input)
{
    for (; count > 1; count -= count / 2)
        if (start_of(&outputs[count / 2]) < start_of(input) + (uintptr_t)input->array.bytes)
            outputs += count / 2;
    return outputs;
}

kern_status kerni_check_regions(kerni_plan *plan)
{
    const kerni_region *outputs = plan->outputs;
    sort_by_address(plan->outputs, plan->output_count);
    for (int64_t i = 1; i < plan->output_count; i++)
        if (kerni_overlap(outputs[i].array, outputs[i - 1].array))
            return refuse(&outputs[i], &outputs[i - 1]);
    for (int64_t i = 0; i < plan->input_count && plan->output_count > 0; i++) {
        const kerni_region *input = &plan->inputs[i], *output = nearest(outputs, plan->output_count, input);
        if (kerni_overlap(output->array, input->array))
            return refuse(output, input);
    }
    return KERN_OK;
}
