/* A few bags of one table, with as little as can be between the caller and the summing kernel. This driver is
 * inlined into the entry points, which know much of its job as constants. */
#ifndef KERNI_CPU_EMBEDDING_SHORT_LOOKUP_H
#define KERNI_CPU_EMBEDDING_SHORT_LOOKUP_H

#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/row_stream.h"

/* Also sets `has_singles`: every bag has one index if there are as many indices as bags, and no bag is empty.
 */
KERNI_INLINE bool kerni_has_good_offsets(kern_dtype type, const kerni_short_lookup *job,
                                         kerni_span *positions, bool *has_singles)
{
    const kerni_span bags = {0, job->batch};
    *positions =
        (kerni_span){kerni_index_at(type, job->offsets, 0), kerni_index_at(type, job->offsets, job->batch)};
    if ((uint64_t)positions->end > (uint64_t)job->index_count || positions->begin < 0 ||
        (job->coverage == KERN_COVER_ALL && (positions->begin != 0 || positions->end != job->index_count)))
        return false;
    *has_singles = false;
    if (job->batch <= KERNI_FEW_BAGS)
        return kerni_few_ascend(type, job->offsets, bags, false);
    *has_singles =
        positions->end - positions->begin == job->batch && KERNI_BEST(ascend)(type, job->offsets, bags, true);
    return *has_singles || KERNI_BEST(ascend)(type, job->offsets, bags, false);
}

/* Returns false if the job has a bad offset or a bad index. Its output is then unspecified. */
KERNI_INLINE bool kerni_cpu_short_lookup(const kerni_short_lookup *job)
{
    kerni_sum_job sum; /* gcc would clear it by a slow `rep stos` before an initializer */
    kerni_span positions;
    if (!(job->index_type == KERN_I32 ? kerni_has_good_offsets(KERN_I32, job, &positions, &sum.has_singles)
                                      : kerni_has_good_offsets(KERN_I64, job, &positions, &sum.has_singles)))
        return false;
    const kern_rows rows = job->rows; /* so that the job itself can stay in registers */
    if (rows.count * rows.stride_bytes > KERNI_NEAR_BYTES)
        (job->index_count <= KERNI_FEW_ROWS ? kerni_prefetch_few_rows : kerni_prefetch_rows)(
            &rows, job->index_type, job->indices, positions);
    sum.rows = &rows;
    sum.remapped = NULL;
    sum.indices = job->indices;
    sum.weights = NULL;
    sum.index_type = sum.end_type = job->index_type;
    sum.ends = (const char *)job->offsets + (job->index_type == KERN_I32 ? 4 : 8);
    sum.first_position = positions.begin;
    sum.bags = job->batch;
    sum.takes_means = job->pooling == KERN_POOL_MEAN;
    sum.store = KERNI_STORE_F32;
    sum.sums = job->out.data;
    sum.sums_stride_bytes = job->out.stride_bytes;
    sum.end_position = positions.end;
    sum.bag_length = sum.ahead = 0;
    return KERNI_BEST(sum)(&sum) == 0;
}

#endif
