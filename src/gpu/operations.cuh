/* The members of kerni_kernels that the families implement. They run with the context's device current. */
#ifndef KERNI_GPU_OPERATIONS_CUH
#define KERNI_GPU_OPERATIONS_CUH

#include "gpu/context.cuh"

namespace kerni
{

kern_status min_max(context *ctx, const kerni_min_max_job *job);
kern_status choose_qparams(context *ctx, const kerni_choose_job *job);
kern_status quantize(context *ctx, const kerni_map_job *job);
kern_status dequantize(context *ctx, const kerni_map_job *job);
kern_status quantize_dynamic(context *ctx, const kerni_dynamic_job *job);
kern_status fake_quantize(context *ctx, const kerni_map_job *job);
kern_status fake_quantize_backward(context *ctx, const kerni_map_job *job);
kern_status requantize(context *ctx, const kerni_map_job *job);
kern_status convert(context *ctx, const kerni_map_job *job);
kern_status map_floats(context *ctx, const kerni_map_job *job);
kern_status mx4_quantize(context *ctx, const kerni_mx4_job *job);
kern_status mx4_dequantize(context *ctx, const kerni_mx4_job *job);
kern_status observe(context *ctx, const kerni_observe_job *job);
kern_status rows_convert(context *ctx, const kerni_rows_job *job);
kern_status transpose(context *ctx, const kerni_transpose_job *job);
kern_status embedding_forward(context *ctx, const kerni_lookup_job *job);
kern_status embedding_backward(context *ctx, const kerni_backward_job *job);
kern_status jagged_concat(context *ctx, const kerni_concat_job *job);
kern_status jagged_permute(context *ctx, const kerni_permute_job *job);
kern_status jagged_bucketize(context *ctx, const kerni_bucketize_job *job);
kern_status jagged_dense(context *ctx, const kerni_dense_job *job);
kern_status jagged_product(context *ctx, const kerni_product_job *job);
kern_status jagged_unique(context *ctx, const kerni_unique_job *job);
kern_status slots_find(context *ctx, const kerni_slots_job *job);
kern_status slots_insert(context *ctx, const kerni_slots_job *job);
kern_status columns(context *ctx, const kerni_columns_job *job);
kern_status permutation_invert(context *ctx, const kerni_invert_job *job);
kern_status jagged_ranges(context *ctx, const kerni_ranges_job *job);
kern_status jagged_sum(context *ctx, const kerni_segment_sum_job *job);
kern_status jagged_select(context *ctx, const kerni_permute_job *job);
kern_status jagged_select_backward(context *ctx, const kerni_select_backward_job *job);
kern_status rows_select(context *ctx, const kerni_rows_select_job *job);
kern_status rows_select_backward(context *ctx, const kerni_rows_select_job *job);
kern_status columns_sum(context *ctx, const kerni_columns_job *job);
kern_status auc(context *ctx, const kerni_auc_job *job);
kern_status zipf(context *ctx, const kerni_zipf_job *job);
kern_status gemm(context *ctx, const kerni_gemm_job *job);
kern_status activate(context *ctx, const kerni_activate_job *job);
kern_status activate_backward(context *ctx, const kerni_activate_backward_job *job);
kern_status interact(context *ctx, const kerni_interact_job *job);
kern_status interact_backward(context *ctx, const kerni_interact_job *job);
kern_status logistic_loss(context *ctx, const kerni_loss_job *job);
kern_status dense_update(context *ctx, const kerni_dense_update_job *job);
kern_status cache_create(context *ctx, const kern_cache *draft, const kern_cache_options *options,
                         kern_cache **made);
kern_status cache_destroy(context *ctx, kern_cache *base);
kern_status cache_prefetch(context *ctx, const kerni_lookup_job *job, int64_t *ticket);
kern_status cache_release(context *ctx, kern_cache *base, int64_t ticket);
kern_status cache_flush(context *ctx, kern_cache *base);
kern_status cache_invalidate(context *ctx, kern_cache *base);
kern_status cache_describe(context *ctx, kern_cache *base, kern_cache_info *info);

/* Destroys the context's BLAS handle, if it has one. */
void close_blas(context *ctx);

} // namespace kerni

#endif
