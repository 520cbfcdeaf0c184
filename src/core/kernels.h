/* What a device implements. Entry points check their arguments, describe the call as a job, and hand it
 * over. A device checks only what lies in its memory. */
#ifndef KERNI_CORE_KERNELS_H
#define KERNI_CORE_KERNELS_H

#include "core/auc.h"
#include "core/cache.h"
#include "core/context.h"
#include "core/embedding.h"
#include "core/gemm.h"
#include "core/layers.h"
#include "core/observer.h"
#include "core/qparams.h"
#include "core/rows.h"
#include "core/sparse.h"
#include "core/zipf.h"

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
    const float *scales;        /* if not NULL, these two replace the scale and zero point of `params` */
    const int32_t *zero_points; /* NULL for zeros */
    const void *gradient;       /* fake_quantize_backward's second input */
    const kern_requantize_params
        *terms; /* requantize's arrays, if it has any; the shape is {1, rows, cols} */
} kerni_map_job;

/* A job that lacks its shape and parameters. With an initializer, gcc would clear it by `rep stos`, which
 * takes as long as the rest of a small call. */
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
    return job;
}

typedef struct kerni_dynamic_job {
    kerni_map_job map; /* all but the scales and zero points */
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

/* Never empty, and with the strides spelled out. */
typedef struct kerni_rows_job {
    kern_rows src, dst;
    kern_row_range range;
} kerni_rows_job;

/* Never empty. */
typedef struct kerni_transpose_job {
    int64_t element_size, rows, cols;
    const char *src;
    char *dst;
    int64_t src_stride_bytes, dst_stride_bytes;
} kerni_transpose_job;

typedef struct kerni_kernels {
    void (*destroy)(kern_context *); /* after its scratch is freed */
    kern_status (*allocate)(kern_context *, int64_t bytes, void **memory);
    kern_status (*allocate_host)(kern_context *, int64_t bytes, void **memory);
    void (*deallocate)(kern_context *, void *memory);
    kern_status (*copy)(kern_context *, const void *src, void *dst, int64_t bytes);
    kern_status (*wait)(kern_context *); /* synchronize() that leaves bad data unreported */
    kern_status (*synchronize)(kern_context *);
    kern_status (*set_stream)(kern_context *, void *stream);

    kern_status (*min_max)(kern_context *, const kerni_min_max_job *);
    kern_status (*choose_qparams)(kern_context *, const kerni_choose_job *);
    kern_status (*quantize)(kern_context *, const kerni_map_job *);
    kern_status (*dequantize)(kern_context *, const kerni_map_job *);
    kern_status (*quantize_dynamic)(kern_context *, const kerni_dynamic_job *);
    kern_status (*fake_quantize)(kern_context *, const kerni_map_job *);
    kern_status (*fake_quantize_backward)(kern_context *, const kerni_map_job *);
    kern_status (*requantize)(kern_context *, const kerni_map_job *);
    kern_status (*convert)(kern_context *, const kerni_map_job *);
    kern_status (*observe)(kern_context *, const kerni_observe_job *);
    kern_status (*rows_convert)(kern_context *, const kerni_rows_job *);
    kern_status (*transpose)(kern_context *, const kerni_transpose_job *);
    kern_status (*embedding_forward)(kern_context *, const kerni_lookup_job *);
    kern_status (*embedding_backward)(kern_context *, const kerni_backward_job *);
    kern_status (*jagged_concat)(kern_context *, const kerni_concat_job *);
    kern_status (*jagged_permute)(kern_context *, const kerni_permute_job *);
    kern_status (*jagged_bucketize)(kern_context *, const kerni_bucketize_job *);
    kern_status (*jagged_dense)(kern_context *, const kerni_dense_job *);
    kern_status (*jagged_product)(kern_context *, const kerni_product_job *);
    kern_status (*columns)(kern_context *, const kerni_columns_job *);
    kern_status (*auc)(kern_context *, const kerni_auc_job *);
    kern_status (*zipf)(kern_context *, const kerni_zipf_job *);
    kern_status (*gemm)(kern_context *, const kerni_gemm_job *);
    kern_status (*activate)(kern_context *, const kerni_activate_job *);
    kern_status (*activate_backward)(kern_context *, const kerni_activate_backward_job *);
    kern_status (*interact)(kern_context *, const kerni_interact_job *);
    kern_status (*interact_backward)(kern_context *, const kerni_interact_job *);
    kern_status (*logistic_loss)(kern_context *, const kerni_loss_job *);
    kern_status (*dense_update)(kern_context *, const kerni_dense_update_job *);

    /* Only a GPU has these. A cache starts as a copy of `draft`, whose lists stay the entry point's. */
    kern_status (*cache_create)(kern_context *, const kern_cache *draft, const kern_cache_options *,
                                kern_cache **);
    kern_status (*cache_destroy)(kern_context *, kern_cache *);
    kern_status (*cache_prefetch)(kern_context *, const kerni_lookup_job *, int64_t *ticket);
    kern_status (*cache_release)(kern_context *, kern_cache *, int64_t ticket);
    kern_status (*cache_flush)(kern_context *, kern_cache *);
    kern_status (*cache_invalidate)(kern_context *, kern_cache *);
    kern_status (*cache_stats)(kern_context *, kern_cache *, kern_cache_info *);
} kerni_kernels;

/* The context's implementation of `name`. The CPU's is named directly and not through a table, so that a
 * program links only the kernels that it calls. */
#define KERNI_KERNEL(ctx, name) (!kerni_on_cpu(ctx) ? (ctx)->kernels->name : kerni_cpu_##name)

#endif
