#include "gpu/embedding/batch.cuh"

#include "gpu/sender.cuh"

namespace kerni
{
namespace
{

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

batch_description::batch_description(context *owner, const kerni_lookup_job &described,
                                     const description_name &as)
    : ctx(owner), job(described), name(as), features_at(job.table_count * int64_t{sizeof *job.tables}),
      extras_at(kerni_round_up(features_at + job.bags.features * int64_t{sizeof *job.features}, 16))
{
}

kern_status batch_description::draft(int64_t extra_bytes, void **extras)
{
    void *draft;
    bytes = extras_at + extra_bytes;
    KERNI_TRY(draft_descriptors(ctx, bytes, &draft));
    for (int64_t t = 0; t < job.table_count; t++)
        copy_members(job.tables[t], static_cast<kern_table *>(draft) + t);
    memcpy(static_cast<char *>(draft) + features_at, job.features,
           (size_t)job.bags.features * sizeof *job.features);
    *extras = static_cast<char *>(draft) + extras_at;
    return KERN_OK;
}

batch batch_description::on_device(const kerni_feature_block *blocks) const
{
    batch b = {job, kept.on_device + extras_at, ctx->faults};
    b.tables = reinterpret_cast<const kern_table *>(kept.on_device);
    b.features = reinterpret_cast<const kerni_feature *>(kept.on_device + features_at);
    b.blocks = job.blocks ? blocks : nullptr;
    return b;
}

kern_status send_blocks(context *ctx, const kerni_lookup_job &job, kerni_feature_block *room)
{
    if (!job.blocks)
        return KERN_OK;
    sender blocks(ctx, room);
    blocks.add(job.blocks, block_count(job) * int64_t{sizeof *job.blocks});
    return blocks.flush();
}

kern_status conclude_batch(context *ctx, const batch &b, bool matrix_is_output)
{
    return launch_grid(ctx, {1, ctx->warp}, conclude_batch_kernel, b, matrix_is_output);
}

} // namespace kerni
