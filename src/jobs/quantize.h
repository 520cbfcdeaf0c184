/* The jobs of min/max, of quantization and of observers. */
#ifndef KERNI_JOBS_QUANTIZE_H
#define KERNI_JOBS_QUANTIZE_H

#include "formulas/qparams.h"
#include "jobs/observer.h"
#include "jobs/small_floats.h"

/* A dense tensor seen along one axis. Per tensor it is {1, 1, n}. */
typedef struct kerni_shape {
    int64_t outer, channels, inner;
} kerni_shape;

KERNI_SHARED int64_t kerni_elements(kerni_shape shape) { return shape.outer * shape.channels * shape.inner; }

typedef struct kerni_min_max_job {
    kern_dtype type;
    const void *x;
    kerni_shape shape;
    float *min, *max;
} kerni_min_max_job;

typedef struct kerni_choose_job {
    const float *min, *max;
    int64_t channels;
    kerni_choice choice;
    float *scales;
    int32_t *zero_points;
} kerni_choose_job;

/* An operation that makes each element of `dst` from the same element of `src`. */
typedef struct kerni_map_job {
    kern_dtype src_type, dst_type, code_type;
    const void *src;
    void *dst;
    kerni_shape shape;
    kern_qparams params;        /* with the range of codes spelled out */
    const float *scales;        /* if not NULL, one for each channel, in place of `params` */
    const int32_t *zero_points; /* with `scales`; NULL for zeros */
    const void *gradient;       /* fake_quantize_backward's second input */
    /* requantize's arrays, if it has any. The shape is then {1, rows, cols}. */
    const kern_requantize_params *terms;
    kerni_float_map floats; /* only for map_floats */
} kerni_map_job;

/* Starts a job, which still lacks its shape and parameters. With an initializer, gcc would clear the job by
 * `rep stos`, which takes as long as the rest of a small call. */
static inline kerni_map_job kerni_map(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                      kern_dtype code_type)
{
    kerni_map_job job;
    job.src_type = src_type;
    job.dst_type = dst_type;
    job.code_type = code_type;
    job.src = src;
    job.dst = dst;
    job.shape = (kerni_shape){0};
    job.params = (kern_qparams){0};
    job.scales = NULL;
    job.zero_points = NULL;
    job.gradient = NULL;
    job.terms = NULL;
    job.floats = (kerni_float_map){0};
    return job;
}

/* Finds the range, chooses parameters for it, and quantizes. */
typedef struct kerni_dynamic_job {
    kerni_map_job map; /* reads the two arrays below, once they are chosen */
    kerni_choice choice;
    float *scales;
    int32_t *zero_points;
} kerni_dynamic_job;

/* Never empty. */
typedef struct kerni_observe_job {
    kern_observer *observer;
    kern_dtype type;
    const void *x;
    kerni_shape shape;
} kerni_observe_job;

#endif
