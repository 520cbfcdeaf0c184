/* Concatenating and permuting blocks of columns. Both become a list of blocks to set side by side. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

static int64_t element_bytes(const kern_rows *rows) { return kerni_traits(rows->format)->bits / 8; }

/* Messages start with a field's name, so that the caller can prefix the argument's name. */
static kern_status check_src(kern_rows *src, const kern_rows *dst, kerni_array dst_extent)
{
    kerni_array extent;
    KERNI_TRY(kerni_check_rows(src, &extent));
    if (src->format != dst->format)
        return KERNI_FAIL(KERN_UNSUPPORTED, "format is %s, but that of dst is %s",
                          kerni_traits(src->format)->name, kerni_traits(dst->format)->name);
    KERNI_REQUIRE(src->count == dst->count, "count is %" PRId64 ", but that of dst is %" PRId64, src->count,
                  dst->count);
    KERNI_REQUIRE(!kerni_overlap(extent, dst_extent), "data overlaps dst");
    return KERN_OK;
}

/* Takes `count` blocks that lack their `start`. Drops the empty ones, places the others side by side, and
 * runs the job. */
static kern_status run(kern_context *ctx, kerni_columns_job *job, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        kerni_column_block block = job->blocks[i];
        block.start = job->row_bytes;
        job->row_bytes += block.bytes;
        if (block.bytes > 0)
            job->blocks[job->block_count++] = block;
    }
    return job->dst.count > 0 ? KERNI_KERNEL(ctx, columns)(ctx, job) : KERN_OK;
}

static kern_status list_sources(const kern_rows *srcs, int64_t count, kerni_array extent,
                                const kerni_columns_job *job)
{
    int64_t dim = 0;
    for (int64_t k = 0; k < count; k++) {
        kern_rows src = srcs[k];
        KERNI_TRY_AS(check_src(&src, &job->dst, extent), "srcs[%" PRId64 "].", k);
        job->blocks[k] = (kerni_column_block){
            .from = src.data, .stride_bytes = src.stride_bytes, .bytes = src.dim * element_bytes(&src)};
        dim = kerni_min(dim + src.dim, 2 * KERNI_MAX_LENGTH);
    }
    KERNI_REQUIRE(dim == job->dst.dim, "dst->dim is %" PRId64 ", but srcs have %" PRId64 " columns",
                  job->dst.dim, dim);
    return KERN_OK;
}

kern_status kern_columns_concat(kern_context *ctx, const kern_rows *srcs, int64_t src_count,
                                const kern_rows *dst)
{
    KERNI_LOG(kern_columns_concat, ctx, srcs, src_count, dst);
    KERNI_REQUIRE_PARTS(src_count);
    KERNI_REQUIRE(srcs, "srcs must not be NULL");
    kerni_columns_job job = {.may_be_elsewhere = true};
    kerni_array extent = {.name = "dst"};
    KERNI_TRY(kerni_read_matrix(dst, true, &job.dst, &extent));
    void *list;
    KERNI_TRY(kerni_plan_memory_borrow(ctx, src_count * (int64_t)sizeof *job.blocks, &list));
    job.blocks = list;
    kern_status status = list_sources(srcs, src_count, extent, &job);
    if (status == KERN_OK)
        status = run(ctx, &job, src_count);
    kerni_scratch_return(ctx, list);
    return status;
}

typedef struct reordering {
    const int64_t *widths, *permutation;
    int64_t blocks;
    kern_permute_direction direction;
} reordering;

/* Lists the blocks in the output's order. `starts` is scratch for each block's first column, and is set to -1
 * once the permutation has named the block. */
static kern_status list_blocks(const kern_rows *src, const reordering *r, int64_t *starts,
                               kerni_column_block *blocks)
{
    int64_t dim = 0;
    for (int64_t i = 0; i < r->blocks; i++) {
        KERNI_REQUIRE(r->widths[i] >= 0 && r->widths[i] <= src->dim - dim,
                      "widths[%" PRId64 "] must be in [0, %" PRId64 "], not %" PRId64, i, src->dim - dim,
                      r->widths[i]);
        starts[i] = dim;
        dim += r->widths[i];
    }
    KERNI_REQUIRE(dim == src->dim, "widths add up to %" PRId64 ", but src->dim is %" PRId64, dim, src->dim);
    const bool undoes = r->direction == KERN_PERMUTE_INVERSE;
    for (int64_t i = 0, permuted_start = 0; i < r->blocks; i++) {
        const int64_t number = r->permutation[i];
        KERNI_REQUIRE(number >= 0 && number < r->blocks,
                      "permutation[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " blocks", i, number,
                      r->blocks);
        KERNI_REQUIRE(starts[number] >= 0, "permutation[%" PRId64 "] is %" PRId64 " again", i, number);
        const int64_t skipped = (undoes ? permuted_start : starts[number]) * element_bytes(src);
        blocks[undoes ? number : i] =
            (kerni_column_block){.from = src->count ? kerni_row(src, 0) + skipped : NULL,
                                 .stride_bytes = src->stride_bytes,
                                 .bytes = r->widths[number] * element_bytes(src)};
        permuted_start += r->widths[number];
        starts[number] = -1;
    }
    return KERN_OK;
}

kern_status kern_columns_permute(kern_context *ctx, const kern_rows *src, const int64_t *widths,
                                 const int64_t *permutation, int64_t blocks, kern_permute_direction direction,
                                 const kern_rows *dst)
{
    KERNI_LOG(kern_columns_permute, ctx, src, widths, permutation, blocks, direction, dst);
    KERNI_REQUIRE_PARTS(blocks);
    KERNI_REQUIRE(src && widths && permutation, "%s must not be NULL",
                  !src      ? "src"
                  : !widths ? "widths"
                            : "permutation");
    KERNI_REQUIRE_ENUM("direction", direction, KERN_PERMUTE_INVERSE);
    kerni_columns_job job = {0};
    kerni_array extent = {.name = "dst"};
    KERNI_TRY(kerni_read_matrix(dst, true, &job.dst, &extent));
    kern_rows from = *src;
    KERNI_TRY_AS(check_src(&from, &job.dst, extent), "src->");
    KERNI_REQUIRE(src->dim == dst->dim, "src->dim is %" PRId64 ", but that of dst is %" PRId64, src->dim,
                  dst->dim);
    void *list;
    KERNI_TRY(kerni_plan_memory_borrow(ctx, blocks * (int64_t)(sizeof *job.blocks + sizeof(int64_t)), &list));
    job.blocks = list;
    const reordering order = {
        .widths = widths, .permutation = permutation, .blocks = blocks, .direction = direction};
    kern_status status = list_blocks(&from, &order, (int64_t *)(job.blocks + blocks), job.blocks);
    if (status == KERN_OK)
        status = run(ctx, &job, blocks);
    kerni_scratch_return(ctx, list);
    return status;
}
