/* Checking a batch, and sharing it among threads. */
#ifndef KERNI_CPU_EMBEDDING_BATCH_H
#define KERNI_CPU_EMBEDDING_BATCH_H

#include "jobs/embedding.h"
#include "runtime/context.h"

/* A unit is what one row of the matrix holds for one feature. Pooled, it is a bag, and has the bag's number;
 * unpooled, it is a position. This gives the position at which it starts. */
static inline int64_t kerni_unit_start(const kerni_lookup_job *job, int64_t unit)
{
    return job->bags.pooling == KERN_POOL_NONE ? unit : kerni_offset(job, unit);
}

/* Some units of one feature. */
typedef struct kerni_part {
    int64_t feature, begin, end;
} kerni_part;

static inline kerni_part kerni_whole_feature(const kerni_lookup_job *job, int64_t feature)
{
    if (job->bags.pooling == KERN_POOL_NONE)
        return (kerni_part){feature, kerni_feature_start(job, feature),
                            kerni_feature_start(job, feature + 1)};
    return (kerni_part){feature, feature * job->bags.batch, (feature + 1) * job->bags.batch};
}

/* Where a unit lies in the matrix. */
static inline char *kerni_unit_values(const kerni_lookup_job *job, int64_t feature, int64_t unit)
{
    const int64_t row = job->bags.pooling == KERN_POOL_NONE ? unit : unit - feature * job->bags.batch;
    return kerni_row(&job->matrix, row) +
           job->features[feature].column * kerni_dtype_size((kern_dtype)job->matrix.format);
}

/* The rest of this file, and the kernels, rely on it. */
kern_status kerni_check_offsets(kern_context *ctx, const kerni_lookup_job *job);

/* About how many bytes the lookups and the matrix come to. */
int64_t kerni_batch_bytes(const kerni_lookup_job *job);

/* Returns the number of bad indices in the part, which is not empty. */
typedef int64_t kerni_part_task(void *work, kerni_part part, int32_t share);

/* Cuts the batch into parts and runs them. Then it reports the first bad index, or the number skipped. */
kern_status kerni_run_parts(kern_context *ctx, int32_t shares, const kerni_lookup_job *job,
                            kerni_part_task *task, void *work);

/* Clears the rows of the positions that are in no bag. */
void kerni_clear_unused(const kerni_lookup_job *job, const kern_rows *by_position);

/* Clears so many plain `rows`, from `first` on, to the right of their first `dim` columns. */
void kerni_clear_rows(const kern_rows *rows, int64_t first, int64_t count, int64_t dim);

#endif
