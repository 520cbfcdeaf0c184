/* Calls to OpenBLAS that run on the calling thread alone. */
#ifndef KERNI_CPU_LAYERS_BLAS_OPENBLAS_H
#define KERNI_CPU_LAYERS_BLAS_OPENBLAS_H

#include "jobs/layers.h"

/* Loads OpenBLAS if need be. Until this thread calls kerni_openblas_leave(), up to `*most_threads` threads
 * may call kerni_openblas_multiply() at once. */
kern_status kerni_openblas_enter(int32_t *most_threads);
void kerni_openblas_leave(void);

void kerni_openblas_multiply(const kerni_gemm_job *job);

#endif
