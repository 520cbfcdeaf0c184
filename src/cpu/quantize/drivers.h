/* The CPU's implementation of kerni_kernels for the quantize family. A driver checks the data, shares the
 * work among threads and calls the best tier's kernel. */
#ifndef KERNI_CPU_QUANTIZE_DRIVERS_H
#define KERNI_CPU_QUANTIZE_DRIVERS_H

#include "cpu/quantize/kernels.h"
#include "jobs/kernels.h"

kern_status kerni_cpu_min_max(kern_context *ctx, const kerni_min_max_job *job);

/* kerni_cpu_min_max() for the shape {1, 1, n}. It links none of the kernels for channels. */
kern_status kerni_cpu_min_max_of_tensor(kern_context *ctx, const kerni_min_max_job *job);

kern_status kerni_cpu_choose_qparams(kern_context *ctx, const kerni_choose_job *job);
kern_status kerni_cpu_quantize_dynamic(kern_context *ctx, const kerni_dynamic_job *job);

/* The bytes that the job reads and writes. */
static inline int64_t kerni_map_traffic(const kerni_map_job *job)
{
    int64_t inputs = job->gradient ? 2 : 1;
    return kerni_elements(job->shape) *
           (inputs * kerni_dtype_size(job->src_type) + kerni_dtype_size(job->dst_type));
}

/* Drives any elementwise operation, whose arithmetic is in `kernel`. */
kern_status kerni_cpu_map(kern_context *ctx, const kerni_map_job *job, kerni_map_kernel *kernel);

/* The drivers below are inline so that a program links only the kernels that it calls. */
static inline kern_status kerni_cpu_quantize(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(quantize));
}

static inline kern_status kerni_cpu_dequantize(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(dequantize));
}

static inline kern_status kerni_cpu_fake_quantize(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(fake_quantize));
}

static inline kern_status kerni_cpu_fake_quantize_backward(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(fake_quantize_backward));
}

static inline kern_status kerni_cpu_requantize(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(requantize));
}

static inline kern_status kerni_cpu_convert(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(convert));
}

#endif
