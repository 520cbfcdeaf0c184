#include "gpu/embedding/batch.cuh"

#include "gpu/descriptors.cuh"

namespace kerni
{
namespace
{

/* Byte offsets in a description, which holds the extras, then the tables, then the features. */
struct description_layout {
    int64_t tables, features, bytes;

    description_layout(const kerni_lookup_job &job, int64_t extra_bytes)
        : tables(extra_bytes), features(tables + job.table_count * int64_t{sizeof *job.tables}),
          bytes(features + job.bags.features * int64_t{sizeof *job.features})
    {
    }
};

__global__ void LAUNCH_BOUNDS(WARP, 1)
    conclude_batch_kernel(const __grid_constant__ batch b, bool matrix_is_output)
{
    bool is_unwritten = false;
    if (threadIdx.x == 0) {
        is_unwritten = matrix_is_output && b.faults->first_bad[BAD_OFFSET] != NOWHERE;
        conclude_batch_here(b, batch_diagnosis{b});
    }
    if (!__any_sync(ALL_LANES, is_unwritten))
        return;
    const int64_t row_bytes = b.matrix.dim * kerni_dtype_size(kern_dtype(b.matrix.format));
    for (int64_t row = 0; row < b.matrix.count; row++)
        for (int64_t at = VECTOR_BYTES * int64_t{threadIdx.x}; at < row_bytes;
             at += VECTOR_BYTES * int64_t{WARP})
            store(kerni_row(&b.matrix, row) + at, packed<VECTOR_BYTES>{},
                  up_to(VECTOR_BYTES, row_bytes - at));
}

} // namespace

void copy_members(const kern_table &from, kern_table *to)
{
    to->rows.format = from.rows.format;
    to->rows.data = from.rows.data;
    to->rows.count = from.rows.count;
    to->rows.dim = from.rows.dim;
    to->rows.stride_bytes = from.rows.stride_bytes;
    to->remap = from.remap;
    to->remap_count = from.remap_count;
    to->remap_type = from.remap_type;
    to->momentum = from.momentum;
    to->variance = from.variance;
}

kern_status draft_batch(context *ctx, const kerni_lookup_job &job, int64_t extra_bytes, void **extras)
{
    if (job.blocks)
        return KERNI_FAIL(KERN_UNSUPPORTED, "bags->feature_batches must be NULL on CUDA");
    const description_layout layout(job, extra_bytes);
    KERNI_TRY(draft_descriptors(ctx, layout.bytes, extras));
    char *draft = static_cast<char *>(*extras);
    for (int64_t t = 0; t < job.table_count; t++)
        copy_members(job.tables[t], reinterpret_cast<kern_table *>(draft + layout.tables) + t);
    memcpy(draft + layout.features, job.features, (size_t)(layout.bytes - layout.features));
    return KERN_OK;
}

kern_status keep_batch(context *ctx, const kerni_lookup_job &job, int64_t extra_bytes, batch *b)
{
    const description_layout layout(job, extra_bytes);
    const void *on_device;
    KERNI_TRY(keep_descriptors(ctx, layout.bytes, &on_device));
    *b = {job, on_device, ctx->faults};
    b->tables = reinterpret_cast<const kern_table *>(static_cast<const char *>(on_device) + layout.tables);
    b->features =
        reinterpret_cast<const kerni_feature *>(static_cast<const char *>(on_device) + layout.features);
    return KERN_OK;
}

kern_status conclude_batch(context *ctx, const batch &b, bool matrix_is_output)
{
    return launch_grid(ctx, {1, WARP}, conclude_batch_kernel, b, matrix_is_output);
}

} // namespace kerni
