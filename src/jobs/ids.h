/* The jobs that prepare ids for a lookup. Defaults are spelled out. */
#ifndef KERNI_JOBS_IDS_H
#define KERNI_JOBS_IDS_H

#include "jobs/sparse.h"
#include "kern/ids.h"

typedef struct kerni_unique_job {
    kerni_source src;
    kern_jagged dst;
    const int64_t *group_sizes; /* host memory; NULL if each feature is a group */
    int64_t group_count;
    void *inverse;
    int64_t *needed;
} kerni_unique_job;

static inline int64_t kerni_group_segments(const kerni_unique_job *job, int64_t group)
{
    return (job->group_sizes ? job->group_sizes[group] : 1) * job->src.array.batch;
}

/* A search's `batch` has no scores and no `admitted`, and its `map` has no scores. */
typedef struct kerni_slots_job {
    kern_slot_map map;
    kern_raw_ids batch;
    int64_t *slots, *evicted;
} kerni_slots_job;

/* For a batch that has buckets. */
KERNI_INLINE bool kerni_has_good_bucket(const kerni_slots_job *job, int64_t i)
{
    const int64_t start = job->batch.bucket_starts[i], size = job->batch.bucket_sizes[i];
    return (size > job->map.reserved_slots) & (start >= 0) & (size <= job->map.count - kerni_max(start, 0));
}

KERNI_SHARED kerni_fault kerni_bucket_fault(const kerni_slots_job *job, int64_t i)
{
    return (kerni_fault){.kind = KERNI_FAULT_BUCKET,
                         .bucket = {.position = i,
                                    .start = job->batch.bucket_starts[i],
                                    .size = job->batch.bucket_sizes[i],
                                    .slots = job->map.count,
                                    .reserved_slots = job->map.reserved_slots}};
}

#endif
