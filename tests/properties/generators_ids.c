/* The generators of ids.h. */
#include "generators.h"

static void unique(kern_context *ctx)
{
    kern_jagged src = SIZED(kern_jagged);
    src.type = any_index_type();
    src.features = any(is_large() ? 3 : 1, MOST_LISTED);
    src.batch = any_length(12, 1500);
    const int64_t segments = times(src.features, src.batch);
    src.count = fuzzed_int(times(segments, draw(is_large() ? 3 : 0, 6)));
    src.form = (kern_bounds_form)any(0, KERN_BOUNDS_STARTS);
    src.bounds_type = any_index_type();
    src.bounds = bounds_of(src.bounds_type, src.form, segments, src.count);
    src.values =
        draw(0, 1) ? integers_of(src.type, src.count, -1, 99) : array_of(src.type, src.count, FINITE);
    kern_jagged dst = src;
    dst.count = fuzzed_int(src.count);
    dst.form = (kern_bounds_form)any(0, KERN_BOUNDS_LENGTHS);
    dst.bounds = array_of(dst.bounds_type, plus(segments, dst.form == KERN_BOUNDS_OFFSETS), BLANK);
    dst.values = array_of(dst.type, dst.count, BLANK);
    void *inverse = array_of(src.type, src.count, BLANK);
    const int64_t sizes[MOST_LISTED] = {fuzzed_int(src.features / 2), src.features - src.features / 2};
    kern_unique_options options = SIZED(kern_unique_options);
    options.group_count = fuzzed_int(draw(0, 1) ? 3 : 0);
    options.group_sizes = options.group_count ? listed(sizes, options.group_count) : NULL;
    options.needed = aligned_array_of(KERN_I64, 1, BLANK);
    CALL(kern_jagged_unique, ctx, fuzzed_pointer(&src), fuzzed_pointer(&dst), inverse,
         fuzzed_pointer(&options));
}

static void slots(kern_context *ctx)
{
    const int64_t size = is_large() ? 3000 : draw(8, 60);
    kern_slot_map map = SIZED(kern_slot_map);
    map.count = fuzzed_int(size);
    map.ids = int64s_of(map.count, -1, draw(0, 1) ? -1 : 2);
    map.scores = draw(0, 2) ? int32s_of(map.count, -1, 3) : NULL;
    map.max_probes = any(0, 20);
    map.reserved_slots = any(0, 2);
    map.eviction = (kern_eviction)any(0, KERN_EVICT_LOWEST);
    map.missing = (kern_missing_ids)any(0, KERN_MISSING_SKIP);
    kern_raw_ids batch = SIZED(kern_raw_ids);
    batch.count = any_length(80, 7000);
    batch.ids = int64s_of(batch.count, -1, 2 * size);
    if (draw(0, 1)) {
        batch.bucket_starts = int64s_of(batch.count, 0, size / 2);
        batch.bucket_sizes = int64s_of(batch.count, 3, size / 2);
    }
    batch.scores = map.scores ? int32s_of(batch.count, 0, 6) : NULL;
    batch.threshold = any(0, 7);
    batch.admitted = draw(0, 1) ? array_of(KERN_U8, batch.count, FRACTION) : NULL;
    int64_t *found = aligned_array_of(KERN_I64, batch.count, BLANK);
    int64_t *evicted = aligned_array_of(KERN_I64, batch.count, BLANK);
    will_update(map.ids);
    will_update(map.scores);
    CALL(kern_slots_insert, ctx, fuzzed_pointer(&map), fuzzed_pointer(&batch), found, evicted);
    int64_t *again = aligned_array_of(KERN_I64, batch.count, BLANK);
    CALL(kern_slots_find, ctx, fuzzed_pointer(&map), fuzzed_pointer(&batch), again);
}

const generator id_generators[] = {
    {.name = "unique", .generate = unique, .rounds = 16, .large_rounds = 1},
    {.name = "slots", .generate = slots, .rounds = 16, .large_rounds = 1},
    {0},
};
