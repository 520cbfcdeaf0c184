/* Finding and inserting raw ids in a map of slots. */
#include "cpu/sparse/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

enum { USUAL_PROBES = 128 };

/* Messages start with a field's name, so that the caller can prefix the argument's name. */
static kern_status check_map(kern_slot_map *map)
{
    const int64_t count = map->count, max_probes = map->max_probes, reserved_slots = map->reserved_slots;
    KERNI_REQUIRE_LENGTH(count);
    KERNI_REQUIRE_LENGTH(max_probes);
    KERNI_REQUIRE_LENGTH(reserved_slots);
    KERNI_REQUIRE(count > reserved_slots, "count must exceed the %" PRId64 " reserved slots, and is %" PRId64,
                  reserved_slots, count);
    KERNI_REQUIRE_ENUM("eviction", map->eviction, KERN_EVICT_LOWEST);
    KERNI_REQUIRE_ENUM("missing", map->missing, KERN_MISSING_SKIP);
    map->max_probes = max_probes ? max_probes : USUAL_PROBES;
    return KERN_OK;
}

static kern_status read_job(const kern_slot_map *map, const kern_raw_ids *batch, kerni_slots_job *job)
{
    KERNI_REQUIRE(map, "map must not be NULL");
    KERNI_REQUIRE(batch, "batch must not be NULL");
    KERNI_TRY(kerni_read_sized("map", map, &job->map, sizeof job->map));
    KERNI_TRY(kerni_read_sized("batch", batch, &job->batch, sizeof job->batch));
    KERNI_TRY_AS(check_map(&job->map), "map->");
    batch = &job->batch;
    KERNI_REQUIRE_LENGTH(batch->count);
    KERNI_REQUIRE(!batch->bucket_starts == !batch->bucket_sizes,
                  "batch->bucket_starts and batch->bucket_sizes must both be given, or neither");
    return KERN_OK;
}

static kern_status check_arrays(const kerni_slots_job *job, bool writes_map)
{
    const int64_t n = job->batch.count;
    const kerni_array arrays[] = {{"slots", job->slots, 8 * n},
                                  kerni_optional("evicted", job->evicted, 8 * n),
                                  {"map->ids", job->map.ids, 8 * job->map.count},
                                  kerni_optional("map->scores", job->map.scores, 4 * job->map.count),
                                  {"batch->ids", job->batch.ids, 8 * n},
                                  kerni_optional("batch->bucket_starts", job->batch.bucket_starts, 8 * n),
                                  kerni_optional("batch->bucket_sizes", job->batch.bucket_sizes, 8 * n),
                                  {"batch->scores", job->batch.scores, job->map.scores ? 4 * n : 0},
                                  kerni_optional("batch->admitted", job->batch.admitted, n)};
    return writes_map ? kerni_check_arrays(arrays, KERNI_COUNT(arrays), 4)
                      : kerni_check_arrays(arrays, KERNI_COUNT(arrays), 1);
}

kern_status kern_slots_find(kern_context *ctx, const kern_slot_map *map, const kern_raw_ids *batch,
                            int64_t *slots)
{
    KERNI_LOG(kern_slots_find, ctx, map, batch, slots);
    kerni_slots_job job = {.slots = slots};
    KERNI_TRY(read_job(map, batch, &job));
    job.map.scores = NULL;
    job.batch.scores = NULL;
    job.batch.admitted = NULL;
    KERNI_TRY(check_arrays(&job, false));
    return job.batch.count > 0 ? KERNI_KERNEL(ctx, slots_find)(ctx, &job) : KERN_OK;
}

kern_status kern_slots_insert(kern_context *ctx, const kern_slot_map *map, const kern_raw_ids *batch,
                              int64_t *slots, int64_t *evicted)
{
    KERNI_LOG(kern_slots_insert, ctx, map, batch, slots, evicted);
    kerni_slots_job job = {.slots = slots, .evicted = evicted};
    KERNI_TRY(read_job(map, batch, &job));
    KERNI_REQUIRE(job.map.scores || !job.batch.scores, "batch->scores need map->scores, which is NULL");
    KERNI_TRY(check_arrays(&job, true));
    return job.batch.count > 0 ? KERNI_KERNEL(ctx, slots_insert)(ctx, &job) : KERN_OK;
}
