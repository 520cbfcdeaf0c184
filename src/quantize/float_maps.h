/* Describing a map between float types of any size as a job. */
#ifndef KERNI_QUANTIZE_FLOAT_MAPS_H
#define KERNI_QUANTIZE_FLOAT_MAPS_H

#include "jobs/quantize.h"

/* kern_convert() of a checked job in which at least one type is FP8. */
kern_status kerni_convert_fp8(kern_context *ctx, const kerni_map_job *job);

#endif
