/* The CPU's implementation of kerni_kernels for kern_gemm(). */
#ifndef KERNI_CPU_LAYERS_BLAS_DRIVERS_H
#define KERNI_CPU_LAYERS_BLAS_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_gemm(kern_context *ctx, const kerni_gemm_job *job);

#endif
