/* OpenBLAS, kept to the thread that calls it. */
#ifndef KERNI_CPU_LAYERS_BLAS_OPENBLAS_H
#define KERNI_CPU_LAYERS_BLAS_OPENBLAS_H

#include "jobs/layers.h"

/* Loads it if need be. `*most_threads` may then multiply at once, until this thread calls the next
 * function. */
kern_status kerni_openblas_enter(int32_t *most_threads);
void kerni_openblas_leave(void);

void kerni_openblas_multiply(const kerni_gemm_job *job);

#endif
