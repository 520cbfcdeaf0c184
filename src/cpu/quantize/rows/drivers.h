/* The CPU's implementation of kerni_kernels for row formats. */
#ifndef KERNI_CPU_QUANTIZE_ROWS_DRIVERS_H
#define KERNI_CPU_QUANTIZE_ROWS_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_rows_convert(kern_context *ctx, const kerni_rows_job *job);

#endif
