/* The transpose kernels, which are compiled for each tier. cpu/vec/transposes.h defines the tiles, patches
 * and strips that they work in. */
#ifndef KERNI_CPU_TRANSPOSE_KERNELS_H
#define KERNI_CPU_TRANSPOSE_KERNELS_H

#include "cpu/tier.h"
#include "jobs/transpose.h"

typedef void kerni_transpose_kernel(const kerni_transpose_job *job);

/* The cached kernel is for matrices that fit in the cache, and the streamed kernel for larger ones. */
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_cached);
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_streamed);

/* Whether the job is Mx2, Mx4, 2xN or 4xN, with no gaps between its short rows, and long enough for any
 * tier's vectors. */
static inline bool kerni_transpose_is_narrow(const kerni_transpose_job *job)
{
    bool tall = job->rows > job->cols;
    int64_t ways = tall ? job->cols : job->rows, length = tall ? job->rows : job->cols;
    return (ways == 2 || ways == 4) && length * job->element_size >= KERNI_LINE &&
           (tall ? job->src_stride_bytes : job->dst_stride_bytes) == ways * job->element_size;
}

/* Only for jobs that pass kerni_transpose_is_narrow(). With `stream`, stores bypass the cache. */
typedef void kerni_narrow_kernel(const kerni_transpose_job *job, bool stream);
KERNI_DECLARE_TIERS(kerni_narrow_kernel, transpose_narrow);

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
