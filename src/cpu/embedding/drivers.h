/* The CPU's side of kerni_kernels for embeddings. */
#ifndef KERNI_CPU_EMBEDDING_DRIVERS_H
#define KERNI_CPU_EMBEDDING_DRIVERS_H

#include "cpu/embedding/short_lookup.h"
#include "jobs/kernels.h"

kern_status kerni_cpu_embedding_forward(kern_context *ctx, const kerni_lookup_job *job);
kern_status kerni_cpu_embedding_backward(kern_context *ctx, const kerni_backward_job *job);

#endif
