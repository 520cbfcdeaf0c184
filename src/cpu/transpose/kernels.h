/* The transpose kernels, which are compiled for each tier. cpu/vec/transposes.h defines the tiles, slices,
 * patches and strips that they work in. */
#ifndef KERNI_CPU_TRANSPOSE_KERNELS_H
#define KERNI_CPU_TRANSPOSE_KERNELS_H

#include "cpu/tier.h"
#include "jobs/transpose.h"

typedef void kerni_transpose_kernel(const kerni_transpose_job *job);

/* The cached kernel is for matrices that fit in the cache, and the streamed kernel for larger ones. Each
 * takes any job. */
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_cached);
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_streamed);

/* Whether the job is narrow: Mx2, Mx3, Mx4 or, for elements of 1 or 2 bytes, Mx8, or the reverse. Its short
 * rows must have no gaps, and its long ones must fill any tier's vectors. */
KERNI_INLINE bool kerni_transpose_is_narrow(const kerni_transpose_job *job)
{
    const int64_t ways = kerni_min(job->rows, job->cols), length = kerni_max(job->rows, job->cols);
    const int64_t size = job->element_size;
    return (ways <= 4 ? ways >= 2 : ways == 8 && size <= 2) && length * size >= KERNI_LINE &&
           (job->rows > job->cols ? job->src_stride_bytes : job->dst_stride_bytes) == ways * size;
}

/* These take only narrow jobs. The streamed one takes only those of 2 or 4 ways. */
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_narrow);
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_narrow_streamed);

/* The block of a job that starts at `row` and `col` of its source. */
KERNI_INLINE kerni_transpose_job kerni_transpose_part(const kerni_transpose_job *job, int64_t row,
                                                      int64_t col, int64_t rows, int64_t cols)
{
    return (kerni_transpose_job){.element_size = job->element_size,
                                 .rows = rows,
                                 .cols = cols,
                                 .src = job->src + row * job->src_stride_bytes + col * job->element_size,
                                 .dst = job->dst + col * job->dst_stride_bytes + row * job->element_size,
                                 .src_stride_bytes = job->src_stride_bytes,
                                 .dst_stride_bytes = job->dst_stride_bytes};
}

#endif
