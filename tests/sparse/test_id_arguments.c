/* What the calls of kern/ids.h, and a bucketize's options, refuse. */
#include "tests/support/overlaps.h"

static const kern_status bad = KERN_INVALID_ARGUMENT;

/* Two features, with one segment each. */
static int32_t lengths[] = {1, 2}, indices[] = {7, 3, 3};
enum { RANKS = 2, INDICES = COUNT(indices) };

static kern_jagged jagged_of(int64_t features, void *bounds, void *values)
{
    return (kern_jagged){.size = sizeof(kern_jagged),
                         .features = features,
                         .batch = 1,
                         .bounds = bounds,
                         .values = values,
                         .count = INDICES,
                         .form = KERN_BOUNDS_LENGTHS,
                         .bounds_type = KERN_I32,
                         .type = KERN_I32};
}

#define LIST(...) ((int64_t[]){__VA_ARGS__})

static kern_status bucketize(kern_bucketize_options o)
{
    int32_t bounds[2 * RANKS], values[INDICES];
    const kern_jagged src = jagged_of(2, lengths, indices), dst = jagged_of(2 * RANKS, bounds, values);
    o.size = sizeof o;
    return kern_jagged_bucketize(NULL, &src, RANKS, LIST(4, INT64_MAX), &dst, &o);
}

#define REFUSED_ROUTING(words, ...) ASSERT_FAILS(bad, bucketize((kern_bucketize_options){__VA_ARGS__}), words)

START_TEST(bad_routing)
{
    char payload[INDICES];
    ASSERT_OK(bucketize(
        (kern_bucketize_options){.block_counts = LIST(3, 5), .boundaries = LIST(0, 1, 1, 0, 0, 9)}));
    REFUSED_ROUTING("block_counts[0] must be at least 1", .block_counts = LIST(0, 2));
    REFUSED_ROUTING("block_counts[1] is 3", .block_counts = LIST(2, 3));
    REFUSED_ROUTING("block_sizes[1] is too large", .block_counts = LIST(2, 4));
    REFUSED_ROUTING("boundaries[3] starts", .boundaries = LIST(0, 1, 2, 1, 2, 3));
    REFUSED_ROUTING("boundaries[5] is 1", .boundaries = LIST(0, 1, 2, 0, 2, 1));
    REFUSED_ROUTING("feature_batches must not be NULL", .feature_count = 2);
    REFUSED_ROUTING("feature_count", .feature_batches = LIST(1, 1));
    REFUSED_ROUTING("feature_batches[0] is -1", .feature_batches = LIST(-1, 3), .feature_count = 2);
    REFUSED_ROUTING("feature_batches[1] is 2", .feature_batches = LIST(1, 2), .feature_count = 2);
    REFUSED_ROUTING("add up to 1", .feature_batches = LIST(1, 0), .feature_count = 2);
    REFUSED_ROUTING("payload_bytes", .src_payload = indices, .dst_payload = payload);
    REFUSED_ROUTING("payload_bytes", .payload_bytes = -1);
    REFUSED_ROUTING("too large", .payload_bytes = INT64_C(1) << 56);
    REFUSED_ROUTING("dst_payload must not be NULL", .src_payload = indices, .payload_bytes = 1);
}
END_TEST

START_TEST(bad_unique)
{
    int32_t bounds[2], values[INDICES], inverse[INDICES];
    float weights[INDICES];
    kern_jagged src = jagged_of(2, lengths, indices), dst = jagged_of(2, bounds, values);
    const kern_unique_options one_too_many = {
        .size = sizeof one_too_many, .group_sizes = LIST(3), .group_count = 1};
    ASSERT_OK(kern_jagged_unique(NULL, &src, &dst, inverse, NULL));
    ASSERT_FAILS(bad, kern_jagged_unique(NULL, &src, &dst, inverse, &one_too_many), "group_sizes[0] is 3");
    ASSERT_FAILS(bad, kern_jagged_unique(NULL, &src, &dst, NULL, NULL), "inverse");
    dst.weights = weights;
    ASSERT_FAILS(bad, kern_jagged_unique(NULL, &src, &dst, inverse, NULL), "dst->weights");
    dst.features = 1;
    ASSERT_FAILS(bad, kern_jagged_unique(NULL, &src, &dst, inverse, NULL), "dst->features");
    src.type = dst.type = KERN_F32;
    ASSERT_FAILS(bad, kern_jagged_unique(NULL, &src, &dst, inverse, NULL), "type");
}
END_TEST

#define REFUSED_SLOTS(change, words)                                                                         \
    do {                                                                                                     \
        kern_slot_map map = {.size = sizeof map, .ids = LIST(-1, -1), .count = 2};                           \
        kern_raw_ids batch = {.size = sizeof batch, .ids = LIST(5), .count = 1};                             \
        change;                                                                                              \
        ASSERT_FAILS(bad, kern_slots_insert(NULL, &map, &batch, LIST(0), NULL), words);                      \
    } while (0)

START_TEST(bad_slots)
{
    int32_t scores[2] = {0};
    REFUSED_SLOTS(map.count = 0, "map->count");
    REFUSED_SLOTS(map.reserved_slots = 2, "reserved slots");
    REFUSED_SLOTS(map.max_probes = -1, "map->max_probes");
    REFUSED_SLOTS(map.eviction = 2, "map->eviction");
    REFUSED_SLOTS(map.missing = 2, "map->missing");
    REFUSED_SLOTS(map.ids = NULL, "map->ids");
    REFUSED_SLOTS(map.scores = scores, "batch->scores must not be NULL");
    REFUSED_SLOTS(batch.scores = scores, "need map->scores");
    REFUSED_SLOTS(batch.count = -1, "batch->count");
    REFUSED_SLOTS(batch.bucket_starts = batch.ids, "bucket_sizes");
    REFUSED_SLOTS(batch.ids = map.ids + 1, "overlaps batch->ids");
    REFUSED_SLOTS((map.scores = scores, batch.scores = scores + 1), "overlaps batch->scores");
}
END_TEST

static kern_status bucketize_at(void *const *at)
{
    return bucketize((kern_bucketize_options){
        .owners = at[0], .dst_payload = at[1], .src_payload = at[2], .payload_bytes = 5});
}

static kern_status unique_at(void *const *at)
{
    const kern_jagged src = jagged_of(2, at[3], at[4]), dst = jagged_of(2, at[0], at[1]);
    return kern_jagged_unique(NULL, &src, &dst, at[2], NULL);
}

START_TEST(refuses_arrays_that_overlap)
{
    const array_argument routed[] = {{"owners", sizeof indices, NULL, true},
                                     {"dst_payload", 5 * INDICES, NULL, true},
                                     {"src_payload", 5 * INDICES, NULL, false}};
    check_overlaps(bucketize_at, routed, COUNT(routed));
    const array_argument listed[] = {{"dst->bounds", sizeof lengths, NULL, true},
                                     {"dst->values", sizeof indices, NULL, true},
                                     {"inverse", sizeof indices, NULL, true},
                                     {"src->bounds", sizeof lengths, lengths, false},
                                     {"src->values", sizeof indices, indices, false}};
    check_overlaps(unique_at, listed, COUNT(listed));
}
END_TEST

SUITE(id_arguments, RUN_ONCE)
{
    tcase_add_test(tests, bad_routing);
    tcase_add_test(tests, bad_unique);
    tcase_add_test(tests, bad_slots);
    tcase_add_test(tests, refuses_arrays_that_overlap);
}
