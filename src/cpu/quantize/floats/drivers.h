/* The CPU's implementation of kerni_kernels for small floats. */
#ifndef KERNI_CPU_QUANTIZE_FLOATS_DRIVERS_H
#define KERNI_CPU_QUANTIZE_FLOATS_DRIVERS_H

#include "cpu/quantize/drivers.h"
#include "cpu/quantize/floats/kernels.h"

static inline kern_status kerni_cpu_map_floats(kern_context *ctx, const kerni_map_job *job)
{
    return kerni_cpu_map(ctx, job, KERNI_BEST(map_floats));
}

kern_status kerni_cpu_mx4_quantize(kern_context *ctx, const kerni_mx4_job *job);
kern_status kerni_cpu_mx4_dequantize(kern_context *ctx, const kerni_mx4_job *job);

#endif
