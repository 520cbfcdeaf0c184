/* Shares MX4's groups among threads, and hands them to a kernel row by row. */
#include "cpu/quantize/floats/drivers.h"

typedef struct mx4_work {
    const kerni_mx4_job *job;
    kerni_mx4_kernel *kernel;
    bool quantizes, cold;
    int32_t shares;
} mx4_work;

static void convert_share(void *state, int32_t index)
{
    const mx4_work *work = state;
    const kerni_mx4_job *job = work->job;
    const int64_t row_groups = kerni_divide_up(job->cols, job->group_size);
    const kerni_span own = kerni_share(job->rows * row_groups, KERNI_LINE, index, work->shares);
    int64_t row = own.begin / row_groups, first = own.begin % row_groups;
    for (int64_t group = own.begin; group < own.end; row++, first = 0) {
        const int64_t count = kerni_min(row_groups - first, own.end - group), col = first * job->group_size;
        const int64_t values_at = (row * job->cols + col) * kerni_dtype_size(job->type),
                      codes_at = group * kerni_mx4_group_bytes(job->group_size);
        work->kernel(job, (const char *)job->src + (work->quantizes ? values_at : codes_at),
                     (char *)job->dst + (work->quantizes ? codes_at : values_at),
                     kerni_min(count * job->group_size, job->cols - col), work->cold);
        group += count;
    }
}

static kern_status convert(kern_context *ctx, mx4_work work)
{
    const int64_t traffic = work.job->rows * work.job->cols * kerni_dtype_size(work.job->type);
    work.cold = kerni_exceeds_cache(traffic);
    work.shares = kerni_share_count(ctx, traffic);
    kerni_run_shares(ctx, work.shares, convert_share, &work);
    return KERN_OK;
}

kern_status kerni_cpu_mx4_quantize(kern_context *ctx, const kerni_mx4_job *job)
{
    return convert(ctx, (mx4_work){.job = job, .kernel = KERNI_BEST(mx4_quantize), .quantizes = true});
}

kern_status kerni_cpu_mx4_dequantize(kern_context *ctx, const kerni_mx4_job *job)
{
    return convert(ctx, (mx4_work){.job = job, .kernel = KERNI_BEST(mx4_dequantize)});
}
