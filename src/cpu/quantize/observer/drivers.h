/* The CPU's implementation of kerni_kernels for observers. */
#ifndef KERNI_CPU_QUANTIZE_OBSERVER_DRIVERS_H
#define KERNI_CPU_QUANTIZE_OBSERVER_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_observe(kern_context *ctx, const kerni_observe_job *job);

/* Stores the count and the range of each channel's finite values in the observer's `batch`. */
kern_status kerni_find_batch_ranges(kern_context *ctx, const kerni_observe_job *job);

#endif
