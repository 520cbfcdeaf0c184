/* What a device implements. Entry points check their arguments, describe the call as a job, and hand it
 * over. A device checks only the data that lies in its memory.
 *
 * In a job, defaults are spelled out: a stride or an option that the caller left 0 has the value that 0
 * stands for. */
#ifndef KERNI_JOBS_KERNELS_H
#define KERNI_JOBS_KERNELS_H

#include "jobs/cache.h"
#include "jobs/embedding.h"
#include "jobs/ids.h"
#include "jobs/layers.h"
#include "jobs/quantize.h"
#include "jobs/rows.h"
#include "jobs/select.h"
#include "jobs/sparse.h"
#include "jobs/transpose.h"
#include "runtime/memory.h"

typedef struct kerni_kernels {
    kerni_device_memory memory;      /* first: see kerni_memory_of() */
    void (*destroy)(kern_context *); /* once the context's scratch is freed */
    kern_status (*copy)(kern_context *, const void *src, void *dst, int64_t bytes);
    kern_status (*wait)(kern_context *); /* like `synchronize`, but leaves faults unreported */
    kern_status (*synchronize)(kern_context *);
    kern_status (*set_stream)(kern_context *, void *stream);
    kern_status (*switch_stream)(kern_context *, void *stream);

    kern_status (*min_max)(kern_context *, const kerni_min_max_job *);
    kern_status (*choose_qparams)(kern_context *, const kerni_choose_job *);
    kern_status (*quantize)(kern_context *, const kerni_map_job *);
    kern_status (*dequantize)(kern_context *, const kerni_map_job *);
    kern_status (*quantize_dynamic)(kern_context *, const kerni_dynamic_job *);
    kern_status (*fake_quantize)(kern_context *, const kerni_map_job *);
    kern_status (*fake_quantize_backward)(kern_context *, const kerni_map_job *);
    kern_status (*requantize)(kern_context *, const kerni_map_job *);
    kern_status (*convert)(kern_context *, const kerni_map_job *);
    kern_status (*map_floats)(kern_context *, const kerni_map_job *);
    kern_status (*mx4_quantize)(kern_context *, const kerni_mx4_job *);
    kern_status (*mx4_dequantize)(kern_context *, const kerni_mx4_job *);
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
    kern_status (*jagged_unique)(kern_context *, const kerni_unique_job *);
    kern_status (*slots_find)(kern_context *, const kerni_slots_job *);
    kern_status (*slots_insert)(kern_context *, const kerni_slots_job *);
    kern_status (*columns)(kern_context *, const kerni_columns_job *);
    kern_status (*permutation_invert)(kern_context *, const kerni_invert_job *);
    kern_status (*jagged_ranges)(kern_context *, const kerni_ranges_job *);
    kern_status (*jagged_sum)(kern_context *, const kerni_segment_sum_job *);
    kern_status (*jagged_select)(kern_context *, const kerni_permute_job *);
    kern_status (*jagged_select_backward)(kern_context *, const kerni_select_backward_job *);
    kern_status (*rows_select)(kern_context *, const kerni_rows_select_job *);
    kern_status (*rows_select_backward)(kern_context *, const kerni_rows_select_job *);
    kern_status (*columns_sum)(kern_context *, const kerni_columns_job *);
    kern_status (*auc)(kern_context *, const kerni_auc_job *);
    kern_status (*zipf)(kern_context *, const kerni_zipf_job *);
    kern_status (*gemm)(kern_context *, const kerni_gemm_job *);
    kern_status (*activate)(kern_context *, const kerni_activate_job *);
    kern_status (*activate_backward)(kern_context *, const kerni_activate_backward_job *);
    kern_status (*interact)(kern_context *, const kerni_interact_job *);
    kern_status (*interact_backward)(kern_context *, const kerni_interact_job *);
    kern_status (*logistic_loss)(kern_context *, const kerni_loss_job *);
    kern_status (*dense_update)(kern_context *, const kerni_dense_update_job *);

    /* Only a GPU has caches. A cache starts as a copy of `draft`, whose lists the entry point keeps owning.
     */
    kern_status (*cache_create)(kern_context *, const kern_cache *draft, const kern_cache_options *,
                                kern_cache **);
    kern_status (*cache_destroy)(kern_context *, kern_cache *);
    kern_status (*cache_prefetch)(kern_context *, const kerni_lookup_job *, int64_t *ticket);
    kern_status (*cache_release)(kern_context *, kern_cache *, int64_t ticket);
    kern_status (*cache_flush)(kern_context *, kern_cache *);
    kern_status (*cache_invalidate)(kern_context *, kern_cache *);
    kern_status (*cache_describe)(kern_context *, kern_cache *, kern_cache_info *);
} kerni_kernels;

/* The context's implementation of `name`. The CPU's is named directly and not through a table, so that a
 * program links only the kernels that it calls. */
#define KERNI_KERNEL(ctx, name) (!kerni_on_cpu(ctx) ? (ctx)->kernels->name : kerni_cpu_##name)

#endif
