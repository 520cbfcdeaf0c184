/* Copies blocks of columns side by side into each row of the output. */
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/writer.h"

typedef struct columns_work {
    const kerni_columns_job *job;
    int64_t traffic;
    int32_t shares;
} columns_work;

static void write_share(void *state, int32_t share)
{
    const columns_work *work = state;
    const kerni_columns_job job = *work->job;
    const kerni_span own = kerni_share(job.dst.count, 1, share, work->shares);
    kerni_sink sink;
    kerni_writer w = kerni_start_writing(&sink, job.dst.data, work->traffic, 0);
    for (int64_t row = own.begin; row < own.end; row++) {
        if (row == own.begin || job.dst.stride_bytes != job.row_bytes)
            kerni_seek(&w, kerni_row(&job.dst, row));
        for (const kerni_column_block *block = job.blocks; block < job.blocks + job.block_count; block++) {
            if (block->from)
                kerni_write(&w, block->from, row * block->stride_bytes, block->bytes);
            else
                kerni_pad(&w, block->bytes);
        }
    }
    kerni_flush(&w);
}

kern_status kerni_cpu_columns(kern_context *ctx, const kerni_columns_job *job)
{
    const int64_t traffic = 2 * job->dst.count * job->row_bytes;
    columns_work work = {.job = job, .traffic = traffic, .shares = kerni_share_count(ctx, traffic)};
    kerni_run_shares(ctx, work.shares, write_share, &work);
    return KERN_OK;
}
