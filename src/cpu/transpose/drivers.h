/* The CPU's implementation of kerni_kernels for transposes. */
#ifndef KERNI_CPU_TRANSPOSE_DRIVERS_H
#define KERNI_CPU_TRANSPOSE_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_transpose(kern_context *ctx, const kerni_transpose_job *job);

#endif
