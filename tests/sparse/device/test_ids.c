/* The options of a bucketize, unique indices and maps of slots, against the references. */
#include "tests/reference/ids.h"
#include "tests/support/device/device.h"

static int64_t random_word(void)
{
    const uint64_t high = random_bits();
    return (int64_t)(high << 32 | random_bits());
}

/* The spreads reach the bitmap, one pass of the sort, and several passes. */
typedef enum spread { CLOSE, SCATTERED, CLUSTERED, EXTREME, SPREADS } spread;

static int64_t random_index(spread s)
{
    static const int64_t extremes[] = {INT64_MIN, INT32_MIN, -2, -1, 0, 1, INT32_MAX, INT64_MAX};
    if (s == CLUSTERED)
        return (int64_t)((uint64_t)random_word() >> random_in(1, 63));
    return s == CLOSE ? random_in(-2, 300) : s == SCATTERED ? random_word() : RANDOM_OF(extremes);
}

static kern_dtype random_index_type(void) { return random_in(0, 1) ? KERN_I32 : KERN_I64; }

/* Some indices may lie before and after the segments. */
static kern_jagged random_source(int64_t features, int64_t batch, int64_t longest, spread s)
{
    kern_jagged j = {.size = sizeof j, .features = features, .batch = batch, .type = random_index_type()};
    j.form = (kern_bounds_form)random_in(0, KERN_BOUNDS_STARTS);
    j.bounds_type = random_index_type();
    const int64_t segments = features * batch;
    int64_t *offsets = GUARDED(int64_t, segments + 1);
    offsets[0] = j.form == KERN_BOUNDS_LENGTHS ? 0 : random_in(0, 2);
    for (int64_t i = 0; i < segments; i++)
        offsets[i + 1] = offsets[i] + random_in(0, longest);
    j.count = offsets[segments] + (j.form == KERN_BOUNDS_STARTS ? 0 : random_in(0, 2));
    j.bounds = guarded(ref_bound_count(&j) * ref_size(j.bounds_type));
    ref_write_bounds(&j, offsets);
    j.values = guarded(j.count * ref_size(j.type));
    for (int64_t i = 0; i < j.count; i++) {
        const bool repeats = i > 0 && random_in(0, 3) == 0;
        const int64_t index =
            repeats ? ref_load_integer(j.type, j.values, random_in(0, i - 1)) : random_index(s);
        ref_store_integer(j.type, j.values, i, j.type == KERN_I32 ? (int32_t)index : index);
    }
    make_read_only(j.values);
    return j;
}

static void *blank_like(const kern_jagged *j) { return guarded(j->count * ref_size(j->type)); }

static kern_jagged room_for(const kern_jagged *src, int64_t features)
{
    kern_jagged j = *src;
    j.features = features;
    j.form = (kern_bounds_form)random_in(0, KERN_BOUNDS_LENGTHS);
    j.bounds_type = random_index_type();
    j.bounds = guarded(ref_bound_count(&j) * ref_size(j.bounds_type));
    j.values = blank_like(&j);
    return j;
}

static kern_jagged jagged_on(kern_context *ctx, role r, kern_jagged j)
{
    j.bounds = ON_DEVICE(ctx, r, j.bounds_type, j.bounds, ref_bound_count(&j));
    j.values = ON_DEVICE(ctx, r, j.type, j.values, j.count);
    j.weights = TYPED_ON_DEVICE(ctx, r, j.weights, j.count);
    return j;
}

/* `count` sizes, some of them 0, that add up to `total`. */
static int64_t *random_split(int64_t count, int64_t total)
{
    int64_t *sizes = GUARDED(int64_t, count);
    for (int64_t i = 0; i < count; i++)
        total -= sizes[i] = i == count - 1 ? total : random_in(0, total) / random_in(1, 2);
    return sizes;
}

/* ---- Bucketizing ---- */

enum { BATCHES = 1, COUNTS = 2, BOUNDARIES = 4, KEEPS = 8, ROUTING_OPTIONS = 16 };

static kern_bucketize_options random_routing(int used, int64_t features, int64_t segments, int64_t ranks,
                                             int64_t *block_sizes)
{
    static const int64_t sizes[] = {0, 0, 1, 7, 40, INT64_C(1) << 46, (INT64_C(1) << 46) + 1, INT64_MAX / 3};
    int64_t *counts = GUARDED(int64_t, features), *boundaries = GUARDED(int64_t, features * (ranks + 1));
    uint8_t *keeps = GUARDED(uint8_t, features);
    for (int64_t f = 0; f < features; f++) {
        block_sizes[f] = RANDOM_OF(sizes);
        counts[f] = used & BOUNDARIES ? random_in(1, 3 * ranks) : ranks * random_in(1, 3);
        keeps[f] = (uint8_t)random_in(0, 2);
        const int64_t scale = random_in(0, 2) ? 1 : INT64_C(1) << 52;
        for (int64_t r = 0, *own = boundaries + f * (ranks + 1); r <= ranks; r++)
            own[r] = r == 0 ? 0 : own[r - 1] + random_in(0, 3) * random_in(0, 33) * scale;
    }
    return (kern_bucketize_options){.size = sizeof(kern_bucketize_options),
                                    .feature_batches =
                                        used & BATCHES ? random_split(features, segments) : NULL,
                                    .feature_count = used & BATCHES ? features : 0,
                                    .block_counts = used & COUNTS ? counts : NULL,
                                    .boundaries = used & BOUNDARIES ? boundaries : NULL,
                                    .keeps_indices = used & KEEPS ? keeps : NULL};
}

static void check_bucketize(int used, int64_t batch, int64_t longest, spread s)
{
    static const int64_t rank_counts[] = {1, 2, 3, 8, 11}, payloads[] = {0, 0, 3, 8, 20};
    const int64_t ranks = RANDOM_OF(rank_counts);
    const kern_jagged src = random_source(random_in(1, 4), batch, longest, s),
                      dst = room_for(&src, ranks * src.features);
    const int64_t features = used & BATCHES ? random_in(1, 6) : src.features;
    int64_t *block_sizes = GUARDED(int64_t, features);
    kern_bucketize_options o = random_routing(used, features, ref_segments(&src), ranks, block_sizes);
    o.destinations = random_in(0, 2) ? NULL : blank_like(&src);
    o.positions = random_in(0, 2) ? NULL : blank_like(&src);
    o.owners = random_in(0, 2) ? NULL : blank_like(&src);
    o.payload_bytes = RANDOM_OF(payloads);
    const int64_t bytes = o.payload_bytes * src.count;
    uint8_t *payload = guarded(bytes);
    for (int64_t i = 0; i < bytes; i++)
        payload[i] = (uint8_t)random_bits();
    o.src_payload = payload;
    o.dst_payload = guarded(bytes);
    ref_bucketize_with(&src, ranks, block_sizes, &dst, &o);

    const kern_jagged from = jagged_on(device, INPUT, src), to = jagged_on(device, OUTPUT, dst);
    o.destinations = ON_DEVICE(device, OUTPUT, src.type, o.destinations, src.count);
    o.positions = ON_DEVICE(device, OUTPUT, src.type, o.positions, src.count);
    o.owners = ON_DEVICE(device, OUTPUT, src.type, o.owners, src.count);
    o.src_payload = ON_DEVICE(device, INPUT, KERN_U8, o.src_payload, bytes);
    o.dst_payload = ON_DEVICE(device, OUTPUT, KERN_U8, o.dst_payload, bytes);
    ASSERT_OK(kern_jagged_bucketize(device, &from, ranks, block_sizes, &to, &o));
    check_device_copies("options %d, %" PRId64 " ranks, spread %d", used, ranks, s);
    release_device_copies();
}

START_TEST(bucketizes_with_every_mix_of_options)
{
    for (int round = 0; round < 2 * SPREADS * EFFORT; round++) {
        align_device_copies(round % 3 ? ANY_ALIGNMENT : 16);
        check_bucketize(_i, random_in(0, 9), 6, (spread)(round % SPREADS));
    }
    check_bucketize(_i, 2, 400, CLOSE);
    check_bucketize(_i, EMULATED ? 100 : 7000, 3, CLOSE);
}
END_TEST

/* ---- Unique indices ---- */

static kern_status unique(kern_context *ctx, kern_jagged src, kern_jagged dst, void *inverse,
                          kern_unique_options o)
{
    const kern_jagged from = jagged_on(ctx, INPUT, src), to = jagged_on(ctx, OUTPUT, dst);
    o.needed = TYPED_ON_DEVICE(ctx, OUTPUT, o.needed, 1);
    return kern_jagged_unique(ctx, &from, &to, ON_DEVICE(ctx, OUTPUT, src.type, inverse, src.count), &o);
}

static void check_unique(int64_t features, int64_t batch, int64_t longest, spread s)
{
    const kern_jagged src = random_source(features, batch, longest, s), dst = room_for(&src, features);
    kern_unique_options o = {.size = sizeof o, .group_count = random_in(0, 4), .needed = GUARDED(int64_t, 1)};
    o.group_sizes = o.group_count ? random_split(o.group_count, features) : NULL;
    void *inverse = blank_like(&src);
    ref_jagged_unique(&src, &dst, inverse, &o);
    ASSERT_OK(unique(device, src, dst, inverse, o));
    check_device_copies("%" PRId64 " indices in %" PRId64 " groups", src.count, o.group_count);
    release_device_copies();
}

START_TEST(lists_unique_indices)
{
    for (int round = 0; round < 12 * EFFORT; round++)
        check_unique(random_in(1, 5), random_in(0, 9), round % 3 ? 4 : 30, (spread)_i);
    check_unique(3, EMULATED ? 400 : 4000, 3, (spread)_i);
    if (!EMULATED)
        check_unique(1, 100, 1500, (spread)_i);
}
END_TEST

START_TEST(reports_bad_bounds_and_too_little_room)
{
    int32_t lengths[] = {2, 2}, values[] = {5, 5, 5, 1}, bounds[2], listed[4], inverse[4];
    const kern_unique_options o = {.size = sizeof o};
    kern_jagged src = {.size = sizeof src,
                       .features = 2,
                       .batch = 1,
                       .bounds = lengths,
                       .values = values,
                       .count = 4,
                       .form = KERN_BOUNDS_LENGTHS,
                       .bounds_type = KERN_I32,
                       .type = KERN_I32};
    kern_jagged dst = src;
    dst.bounds = bounds, dst.values = listed, dst.count = 2;
    ASSERT_SAME_FAULT(unique, src, dst, inverse, o);
    assert_message_starts("dst->count is 2, but there are 3 values");
    release_device_copies();
    lengths[1] = 3;
    ASSERT_SAME_FAULT(unique, src, dst, inverse, o);
    assert_message_starts("src->bounds[1]");
}
END_TEST

/* ---- Slots ---- */

static kern_slot_map map_on(kern_context *ctx, kern_slot_map map)
{
    map.ids = TYPED_ON_DEVICE(ctx, INPUT, map.ids, map.count);
    map.scores = TYPED_ON_DEVICE(ctx, INPUT, map.scores, map.count);
    return map;
}

static kern_raw_ids batch_on(kern_context *ctx, kern_raw_ids b)
{
    b.ids = TYPED_ON_DEVICE(ctx, INPUT, b.ids, b.count);
    b.bucket_starts = TYPED_ON_DEVICE(ctx, INPUT, b.bucket_starts, b.count);
    b.bucket_sizes = TYPED_ON_DEVICE(ctx, INPUT, b.bucket_sizes, b.count);
    b.scores = TYPED_ON_DEVICE(ctx, INPUT, b.scores, b.count);
    b.admitted = ON_DEVICE(ctx, INPUT, KERN_U8, b.admitted, b.count);
    return b;
}

static kern_status find(kern_context *ctx, kern_slot_map map, kern_raw_ids batch, int64_t *slots)
{
    map = map_on(ctx, map);
    batch = batch_on(ctx, batch);
    return kern_slots_find(ctx, &map, &batch, TYPED_ON_DEVICE(ctx, OUTPUT, slots, batch.count));
}

static kern_status insert(kern_context *ctx, kern_slot_map map, kern_raw_ids batch, int64_t *slots,
                          int64_t *evicted)
{
    map = map_on(ctx, map);
    batch = batch_on(ctx, batch);
    slots = TYPED_ON_DEVICE(ctx, OUTPUT, slots, batch.count);
    return kern_slots_insert(ctx, &map, &batch, slots, TYPED_ON_DEVICE(ctx, OUTPUT, evicted, batch.count));
}

static kern_slot_map empty_map(int64_t count, bool has_scores)
{
    const kern_slot_map map = {.size = sizeof map,
                               .ids = GUARDED(int64_t, count),
                               .scores = has_scores ? GUARDED(int32_t, count) : NULL,
                               .count = count};
    memset(map.ids, 0xff, (size_t)count * sizeof *map.ids);
    if (has_scores)
        memset(map.scores, 0xff, (size_t)count * sizeof *map.scores);
    return map;
}

/* There are three ids for each slot, and a later `step` has higher scores. The last of the `buckets` is the
 * largest. */
static kern_raw_ids random_raw_ids(const kern_slot_map *map, int64_t n, int64_t buckets, int step)
{
    int64_t *ids = GUARDED(int64_t, n), *starts = GUARDED(int64_t, n), *sizes = GUARDED(int64_t, n);
    int32_t *scores = GUARDED(int32_t, n);
    uint8_t *admitted = GUARDED(uint8_t, n);
    for (int64_t i = 0; i < n; i++) {
        const int64_t number = random_in(0, 3 * map->count), bucket = number % buckets;
        ids[i] = number == 0 ? -1 : (int64_t)((uint64_t)number * 0x9e3779b97f4a7c15);
        starts[i] = bucket * (map->count / buckets);
        sizes[i] = bucket == buckets - 1 ? map->count - starts[i] : map->count / buckets;
        scores[i] = (int32_t)random_in(2 * step, 2 * step + 4);
        admitted[i] = random_in(0, 3) > 0;
    }
    return (kern_raw_ids){.size = sizeof(kern_raw_ids),
                          .ids = ids,
                          .count = n,
                          .bucket_starts = buckets > 1 ? starts : NULL,
                          .bucket_sizes = buckets > 1 ? sizes : NULL,
                          .scores = map->scores ? scores : NULL,
                          .threshold = random_in(0, 1) ? 2 * step : INT32_MAX,
                          .admitted = random_in(0, 2) ? NULL : admitted};
}

enum { NEVER_EVICTS = KERN_EVICT_LOWEST + 1 };

static void check_steps(int eviction, int64_t count, int64_t n)
{
    static const int64_t probes[] = {0, 1, 3, 17, 40};
    kern_slot_map map = empty_map(count, eviction != NEVER_EVICTS);
    map.eviction = eviction == NEVER_EVICTS ? KERN_EVICT_FIRST : (kern_eviction)eviction;
    map.max_probes = RANDOM_OF(probes);
    map.reserved_slots = random_in(0, 1) * random_in(1, 2);
    map.missing = (kern_missing_ids)random_in(0, KERN_MISSING_SKIP);
    const int64_t buckets = random_in(1, 3);
    int64_t *slots = GUARDED(int64_t, n), *evicted = GUARDED(int64_t, n);
    for (int step = 0; step < 3; step++) {
        const kern_raw_ids batch = random_raw_ids(&map, n, buckets, step);
        ASSERT_OK(find(device, map, batch, slots));
        ref_slots_find(&map, &batch, slots);
        check_device_copies("search %d of %" PRId64 " slots", step, count);
        ASSERT_OK(insert(device, map, batch, slots, evicted));
        ref_slots_insert(&map, &batch, slots, evicted);
        check_device_copies("insertion %d into %" PRId64 " slots", step, count);
    }
    release_device_copies();
}

START_TEST(fills_a_map_in_order)
{
    for (int round = 0; round < 6 * EFFORT; round++)
        check_steps(_i, random_in(9, 90), random_in(0, 60));
    check_steps(_i, EMULATED ? 600 : 5000, EMULATED ? 500 : 4500);
}
END_TEST

/* The slots are those that FBGEMM's zero_collision_hash gives. */
START_TEST(starts_a_search_where_fbgemm_does)
{
    const int64_t ids[] = {0, 1, -5, 123456789012};
    const kern_slot_map map = empty_map(1009, false);
    int64_t slots[] = {587, 34, 984, 827};
    ASSERT_OK(find(device, map, (kern_raw_ids){.size = sizeof(kern_raw_ids), .ids = ids, .count = COUNT(ids)},
                   slots));
    check_device_copies("the shared slots");
}
END_TEST

START_TEST(a_bad_bucket_changes_nothing)
{
    static const int64_t bad[][2] = {{-1, 4}, {5, 4}, {0, 1}, {INT64_MAX, INT64_MAX}, {INT64_MIN, 2}};
    kern_slot_map map = empty_map(8, true);
    map.reserved_slots = 1;
    const int64_t ids[] = {1, 2, 3}, starts[] = {4, bad[_i][0], 9}, sizes[] = {4, bad[_i][1], 2};
    const int32_t scores[] = {1, 1, 1};
    const kern_raw_ids batch = {.size = sizeof batch,
                                .ids = ids,
                                .count = 3,
                                .bucket_starts = starts,
                                .bucket_sizes = sizes,
                                .scores = scores};
    int64_t slots[3], evicted[3];
    ASSERT_SAME_FAULT(find, map, batch, slots);
    ASSERT_SAME_FAULT(insert, map, batch, slots, evicted);
    assert_message_starts("the bucket of id 1 has %" PRId64 " slots from %" PRId64, sizes[1], starts[1]);
}
END_TEST

SUITE(ids, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, bucketizes_with_every_mix_of_options, 0, ROUTING_OPTIONS);
    tcase_add_loop_test(tests, lists_unique_indices, 0, SPREADS);
    tcase_add_test(tests, reports_bad_bounds_and_too_little_room);
    tcase_add_loop_test(tests, fills_a_map_in_order, 0, NEVER_EVICTS + 1);
    tcase_add_test(tests, starts_a_search_where_fbgemm_does);
    tcase_add_loop_test(tests, a_bad_bucket_changes_nothing, 0, 5);
}
