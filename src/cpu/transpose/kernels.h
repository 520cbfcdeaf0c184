/* The transposes that exist once for each tier. */
#ifndef KERNI_CPU_TRANSPOSE_KERNELS_H
#define KERNI_CPU_TRANSPOSE_KERNELS_H

#include "core/kernels.h"
#include "cpu/tier.h"

typedef void kerni_transpose_kernel(const kerni_transpose_job *job);

/* For matrices that fit in the cache, and for those that do not. */
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_cached);
KERNI_DECLARE_TIERS(kerni_transpose_kernel, transpose_streamed);

/* The block of a job that starts at `row` and `col` of its source. */
KERNI_INLINE kerni_transpose_job kerni_transpose_part(const kerni_transpose_job *job, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    return (kerni_transpose_job){job->element_size, rows, cols,
                                 job->src + row * job->src_stride_bytes + col * job->element_size,
                                 job->dst + col * job->dst_stride_bytes + row * job->element_size,
                                 job->src_stride_bytes, job->dst_stride_bytes};
}

#endif
