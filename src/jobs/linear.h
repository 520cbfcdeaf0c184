/* The jobs of packing weights and of applying them, which only the CPU does. */
#ifndef KERNI_JOBS_LINEAR_H
#define KERNI_JOBS_LINEAR_H

#include "jobs/weights.h"
#include "runtime/context.h"
#include "runtime/dtype.h"

static inline bool kerni_is_byte(kern_dtype type) { return type == KERN_U8 || type == KERN_I8; }

/* In these jobs, strides are in bytes. */
typedef struct kerni_pack_job {
    const kern_weights *weights; /* whose arrays the job fills */
    kern_dtype type;
    const char *src;
    int64_t output_stride, input_stride;
    kern_scaling scaling;
} kerni_pack_job;

typedef struct kerni_unpack_job {
    const kern_weights *weights;
    kerni_span outputs;
    kern_dtype type;
    char *dst; /* each of the three results may be NULL */
    int64_t stride;
    float *scales, *zero_points;
} kerni_unpack_job;

typedef struct kerni_linear_job {
    const kern_weights *weights;
    int64_t rows;
    kern_dtype src_type, dst_type;
    const char *src;
    char *dst;
    int64_t src_stride, dst_stride;
    kern_linear_options options;
    kern_qparams dst_codes; /* only for U8 and I8; spelled out, and ReLU has raised `qmin` */
} kerni_linear_job;

kern_status kerni_cpu_pack_weights(kern_context *ctx, const kerni_pack_job *job);
kern_status kerni_cpu_unpack_weights(kern_context *ctx, const kerni_unpack_job *job);
kern_status kerni_cpu_linear(kern_context *ctx, const kerni_linear_job *job);

#endif
