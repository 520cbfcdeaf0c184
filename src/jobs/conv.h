/* The job of a convolution, which only the CPU does. */
#ifndef KERNI_JOBS_CONV_H
#define KERNI_JOBS_CONV_H

#include "jobs/linear.h"
#include "jobs/window.h"
#include "kern/conv.h"

/* A batch of images with their channels last. */
typedef struct kerni_images {
    kern_dtype type;
    char *data;         /* written only if it is a job's `dst` */
    int64_t stride;     /* bytes from one pixel to the next */
    kern_qparams codes; /* only for U8 and I8; spelled out */
} kerni_images;

typedef struct kerni_conv_job {
    const kern_weights *weights;
    kerni_windows windows;
    int64_t groups;
    kerni_images src;
    kerni_images dst;      /* ReLU has raised its `qmin` */
    kerni_images residual; /* its `data` is NULL if there is none */
    const float *bias;
    const int32_t *integer_bias;
    kern_activation activation;
} kerni_conv_job;

static inline bool kerni_is_depthwise(const kerni_conv_job *job)
{
    return job->groups > 1 && job->groups == job->windows.channels && job->groups == job->weights->outputs &&
           !job->windows.is_transposed;
}

/* Both need at least one sample. The first takes any job that is not depthwise. */
kern_status kerni_cpu_conv(kern_context *ctx, const kerni_conv_job *job);
kern_status kerni_cpu_depthwise(kern_context *ctx, const kerni_conv_job *job);

#endif
