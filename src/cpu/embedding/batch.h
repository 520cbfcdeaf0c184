/* Checking a batch, and sharing it among threads. */
#ifndef KERNI_CPU_EMBEDDING_BATCH_H
#define KERNI_CPU_EMBEDDING_BATCH_H

#include "cpu/tier.h"
#include "jobs/embedding.h"
#include "runtime/context.h"

/* The position at which a bag starts. In this folder each position of an unpooled batch counts as a bag of
 * one, and has the position's number. So a bag always has one place in the matrix. */
static inline int64_t kerni_bag_start(const kerni_lookup_job *job, int64_t bag)
{
    return job->bags.pooling == KERN_POOL_NONE ? bag : kerni_offset(job, bag);
}

/* The bags [begin, end) of one feature. */
typedef struct kerni_part {
    int64_t feature, begin, end;
} kerni_part;

static inline kerni_part kerni_whole_feature(const kerni_lookup_job *job, int64_t feature)
{
    if (job->bags.pooling == KERN_POOL_NONE)
        return (kerni_part){feature, kerni_feature_start(job, feature),
                            kerni_feature_start(job, feature + 1)};
    return (kerni_part){feature, kerni_first_bag(job, feature), kerni_first_bag(job, feature + 1)};
}

/* Where a bag's result, or its gradient, lies in the matrix. */
static inline char *kerni_bag_values(const kerni_lookup_job *job, int64_t feature, int64_t bag)
{
    const kerni_place at = kerni_place_of(job, feature, bag);
    return kerni_row(&job->matrix, at.row) + at.column * kerni_dtype_size((kern_dtype)job->matrix.format);
}

/* Whether offsets[i] <= offsets[i + 1], or `strictly` below it, for each i in the span. The answer holds only
 * if the first offset is not negative. */
typedef bool kerni_ascend_kernel(kern_dtype type, const void *offsets, kerni_span span, bool strictly);
KERNI_DECLARE_TIERS(kerni_ascend_kernel, ascend);

/* kerni_ascend_kernel without a call, for a span of at most KERNI_FEW_BAGS. */
enum { KERNI_FEW_BAGS = 16 };
KERNI_INLINE bool kerni_few_ascend(kern_dtype type, const void *offsets, kerni_span span, bool strictly)
{
    int64_t offset = kerni_index_at(type, offsets, span.begin);
    for (int64_t i = span.begin; i < span.end; i++) {
        const int64_t next = kerni_index_at(type, offsets, i + 1);
        if (__builtin_expect(strictly ? offset >= next : offset > next, 0))
            return false;
        offset = next;
    }
    return true;
}

/* Checks that the offsets never decrease, stay within index_count, and cover what they must. Call it first:
 * all else in this folder reads offsets without checking them. */
kern_status kerni_check_offsets(kern_context *ctx, const kerni_lookup_job *job);

/* About how many bytes the lookups and the matrix come to. */
int64_t kerni_batch_bytes(const kerni_lookup_job *job);

/* Does the work of a part, which is not empty, and returns its number of bad indices. */
typedef int64_t kerni_part_task(void *work, kerni_part part, int32_t share);

/* The same for several whole features, which may be empty. */
typedef int64_t kerni_features_task(void *work, kerni_span features, int32_t share);

/* Cuts the batch into parts, runs them, and returns the number of bad indices in all. Small features that go
 * to one thread together go to `features_task`, unless that is NULL. */
int64_t kerni_run_parts(kern_context *ctx, int32_t shares, const kerni_lookup_job *job, kerni_part_task *task,
                        kerni_features_task *features_task, void *work);

/* For a batch that has so many `bad` indices: refuses the first, or tells the caller how many were skipped.
 */
kern_status kerni_report_bad_indices(const kerni_lookup_job *job, int64_t bad);

/* Clears the rows of the positions that are in no bag. */
void kerni_clear_unused(const kerni_lookup_job *job, const kern_rows *by_position);

/* Clears so many plain `rows`, from `first` on, to the right of their first `dim` columns. */
void kerni_clear_rows(const kern_rows *rows, int64_t first, int64_t count, int64_t dim);

#endif
