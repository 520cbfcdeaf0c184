/* The kernels for small floats, which are compiled for each tier. */
#ifndef KERNI_CPU_QUANTIZE_FLOATS_KERNELS_H
#define KERNI_CPU_QUANTIZE_FLOATS_KERNELS_H

#include "cpu/quantize/kernels.h"

KERNI_DECLARE_TIERS(kerni_map_kernel, map_floats);

/* Converts a run of `n` > 0 values that starts a group. A last group that is not whole is padded. A `cold`
 * run is part of a job that is too large to be in the cache. */
typedef void kerni_mx4_kernel(const kerni_mx4_job *job, const char *src, char *dst, int64_t n, bool cold);

KERNI_DECLARE_TIERS(kerni_mx4_kernel, mx4_quantize);
KERNI_DECLARE_TIERS(kerni_mx4_kernel, mx4_dequantize);

#endif
