/* A few bags of one table, with as little as can be between the caller and the summing kernel. */
#include "cpu/embedding/drivers.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/row_stream.h"

KERNI_INLINE bool has_good_offsets(kern_dtype type, const kerni_short_lookup *job, kerni_span *positions)
{
    *positions =
        (kerni_span){kerni_index_at(type, job->offsets, 0), kerni_index_at(type, job->offsets, job->batch)};
    bool ascend = true;
    for (int64_t bag = 0; bag < job->batch; bag++)
        ascend &= kerni_index_at(type, job->offsets, bag) <= kerni_index_at(type, job->offsets, bag + 1);
    return ascend &&
           (job->coverage == KERN_COVER_ALL ? positions->begin == 0 && positions->end == job->index_count
                                            : positions->begin >= 0 && positions->end <= job->index_count);
}

bool kerni_cpu_short_lookup(const kerni_short_lookup *job)
{
    kerni_span positions;
    if (!(job->index_type == KERN_I32 ? has_good_offsets(KERN_I32, job, &positions)
                                      : has_good_offsets(KERN_I64, job, &positions)))
        return false;
    if (job->rows.count * job->rows.stride_bytes > KERNI_NEAR_BYTES)
        (job->index_count <= KERNI_FEW_ROWS ? kerni_prefetch_few_rows : kerni_prefetch_rows)(
            &job->rows, job->index_type, job->indices, positions);
    kerni_sum_job sum; /* gcc would clear it by a slow `rep stos` before an initializer */
    sum.rows = &job->rows;
    sum.remapped = NULL;
    sum.indices = job->indices;
    sum.weights = NULL;
    sum.index_type = sum.end_type = job->index_type;
    sum.ends = (const char *)job->offsets + kerni_dtype_size(job->index_type);
    sum.first_position = positions.begin;
    sum.bags = job->batch;
    sum.takes_means = job->pooling == KERN_POOL_MEAN;
    sum.bypasses_cache = false;
    sum.has_singles = false;
    sum.sums = job->out.data;
    sum.sums_stride_bytes = job->out.stride_bytes;
    sum.last_to_prefetch = positions.end - 1;
    sum.bag_length = sum.ahead = sum.output_ahead_bytes = 0;
    return KERNI_BEST(sum)(&sum) == 0;
}
