/* Puts blocks of columns side by side. One kernel copies all the blocks that are on the context's device, and
 * the copy engines take any others. */
#include "gpu/groups.cuh"
#include "gpu/memory.cuh"
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/sparse/gather.cuh"

namespace kerni
{
namespace
{

/* A block, and where it starts among the bytes of a row that the kernel writes. */
struct local_block {
    kerni_column_block block;
    int64_t before;
};

struct columns_map {
    const local_block *blocks;
    int64_t count;
    kern_rows dst;
    divisor row_bytes;

    __device__ int64_t bytes() const { return dst.count * row_bytes.value; }
    __device__ stretch operator()(int64_t at) const
    {
        const int64_t row = row_bytes.quotient(at), in_row = row_bytes.remainder(at);
        const local_block &found =
            blocks[last_at_most(count, in_row, [&](int64_t i) { return blocks[i].before; })];
        const kerni_column_block &b = found.block;
        const int64_t within = in_row - found.before;
        return {b.from ? b.from + row * b.stride_bytes + within : nullptr,
                kerni_row(&dst, row) + b.start + within, b.bytes - within};
    }
};

/* A pitch has 31 bits, so rows that are further apart go one by one. */
kern_status copy_block(context *ctx, const kerni_column_block &b, const kern_rows &dst)
{
    const bool is_pitched = kerni_max(b.stride_bytes, dst.stride_bytes) <= INT32_MAX;
    for (int64_t row = 0; !is_pitched && row < dst.count; row++)
        KERNI_TRY(copy_bytes(ctx, b.from + row * b.stride_bytes, kerni_row(&dst, row) + b.start, b.bytes));
    if (!is_pitched)
        return KERN_OK;
    KERNI_TRY(check(cudaMemcpy2DAsync(kerni_row(&dst, 0) + b.start, (size_t)dst.stride_bytes, b.from,
                                      (size_t)b.stride_bytes, (size_t)b.bytes, (size_t)dst.count,
                                      cudaMemcpyDefault, ctx->stream),
                    "copying columns"));
    return let_source_be_reused(ctx, b.from, copy_shape::PITCHED);
}

} // namespace

kern_status columns(context *ctx, const kerni_columns_job *job)
{
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, job->block_count * int64_t{sizeof(local_block)}, &scratch));
    sender descriptors(ctx, scratch);
    int64_t count = 0, row_bytes = 0;
    for (const kerni_column_block *b = job->blocks; b < job->blocks + job->block_count; b++) {
        if (job->may_be_elsewhere) {
            cudaPointerAttributes found;
            KERNI_TRY(check(cudaPointerGetAttributes(&found, b->from), "looking at a source"));
            if (found.type != cudaMemoryTypeDevice || found.device != ctx->device) {
                KERNI_TRY(copy_block(ctx, *b, job->dst));
                continue;
            }
        }
        descriptors.add(local_block{*b, row_bytes});
        count++;
        row_bytes += b->bytes;
    }
    KERNI_TRY(descriptors.flush());
    const columns_map map = {.blocks = static_cast<local_block *>(scratch),
                             .count = count,
                             .dst = job->dst,
                             .row_bytes = divisor(row_bytes)};
    return gather(ctx, map, job->dst.count * row_bytes, job->dst.count * count, 0);
}

} // namespace kerni
