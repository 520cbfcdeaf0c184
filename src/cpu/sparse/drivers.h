/* The CPU's implementation of kerni_kernels for the sparse family. */
#ifndef KERNI_CPU_SPARSE_DRIVERS_H
#define KERNI_CPU_SPARSE_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_jagged_concat(kern_context *ctx, const kerni_concat_job *job);
kern_status kerni_cpu_jagged_permute(kern_context *ctx, const kerni_permute_job *job);
kern_status kerni_cpu_jagged_bucketize(kern_context *ctx, const kerni_bucketize_job *job);
kern_status kerni_cpu_jagged_dense(kern_context *ctx, const kerni_dense_job *job);
kern_status kerni_cpu_jagged_product(kern_context *ctx, const kerni_product_job *job);
kern_status kerni_cpu_jagged_unique(kern_context *ctx, const kerni_unique_job *job);
kern_status kerni_cpu_slots_find(kern_context *ctx, const kerni_slots_job *job);
kern_status kerni_cpu_slots_insert(kern_context *ctx, const kerni_slots_job *job);
kern_status kerni_cpu_columns(kern_context *ctx, const kerni_columns_job *job);
kern_status kerni_cpu_permutation_invert(kern_context *ctx, const kerni_invert_job *job);
kern_status kerni_cpu_jagged_ranges(kern_context *ctx, const kerni_ranges_job *job);
kern_status kerni_cpu_jagged_sum(kern_context *ctx, const kerni_segment_sum_job *job);
kern_status kerni_cpu_jagged_select(kern_context *ctx, const kerni_permute_job *job);
kern_status kerni_cpu_jagged_select_backward(kern_context *ctx, const kerni_select_backward_job *job);
kern_status kerni_cpu_rows_select(kern_context *ctx, const kerni_rows_select_job *job);
kern_status kerni_cpu_rows_select_backward(kern_context *ctx, const kerni_rows_select_job *job);
kern_status kerni_cpu_columns_sum(kern_context *ctx, const kerni_columns_job *job);
kern_status kerni_cpu_auc(kern_context *ctx, const kerni_auc_job *job);
kern_status kerni_cpu_zipf(kern_context *ctx, const kerni_zipf_job *job);

#endif
