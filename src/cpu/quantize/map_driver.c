/* Drives every elementwise operation. */
#include "cpu/quantize/drivers.h"
#include "runtime/status.h"

typedef struct map_work {
    const kerni_map_job *job;
    kerni_map_kernel *kernel;
    bool stream;
    int32_t shares;
} map_work;

/* A loop that stops early does not vectorize. So this check and the next first find out whether any value is
 * bad, and only then search for it. */
static kern_status check_scales(kerni_fault_kind kind, const float *scales, int64_t count)
{
    int32_t bad = 0;
#pragma omp simd reduction(| : bad)
    for (int64_t i = 0; i < count; i++)
        bad |= !kerni_scale_is_valid(scales[i]);
    for (int64_t i = 0; bad && i < count; i++)
        if (!kerni_scale_is_valid(scales[i]))
            return kerni_report((kerni_fault){.kind = kind, .element = {.position = i, .value = scales[i]}});
    return KERN_OK;
}

static kern_status check_zero_points(const int32_t *zero_points, int64_t count, int32_t qmin, int32_t qmax)
{
    int32_t bad = 0;
#pragma omp simd reduction(| : bad)
    for (int64_t i = 0; i < count; i++)
        bad |= (zero_points[i] < qmin) | (zero_points[i] > qmax);
    for (int64_t i = 0; bad && i < count; i++)
        if (zero_points[i] < qmin || zero_points[i] > qmax)
            return kerni_report((kerni_fault){
                .kind = KERNI_FAULT_ZERO_POINT,
                .codes = {.channel = i, .zero_point = zero_points[i], .qmin = qmin, .qmax = qmax}});
    return KERN_OK;
}

static void map_by_row(void *state, const kerni_tile *tile)
{
    const map_work *work = state;
    work->kernel(work->job, tile, NULL, work->stream);
}

/* Expands the channels' parameters to one for each column of the tile, and runs the kernel. */
static void map_by_column(void *state, const kerni_tile *tile)
{
    const map_work *work = state;
    const kerni_map_job *job = work->job;
    kerni_columns columns;
    for (int64_t col = 0, channel = tile->channel; col < tile->cols;) {
        float scale = job->scales[channel], inverse = 1 / scale;
        int32_t zero_point = job->zero_points ? job->zero_points[channel] : 0;
        for (int64_t end = col + job->shape.inner; col < end; col++) {
            columns.scales[col] = scale;
            columns.inverses[col] = inverse;
            columns.zero_points[col] = zero_point;
        }
        channel = channel + 1 < job->shape.channels ? channel + 1 : 0;
    }
    work->kernel(job, tile, &columns, work->stream);
}

static void map_share(void *state, int32_t index)
{
    const map_work *work = state;
    kerni_shape shape = work->job->shape;
    kerni_box box = kerni_box_of_share(shape, kerni_axis_to_split(shape, work->shares), index, work->shares);
    if (work->job->scales && kerni_tiles_by_column(shape))
        kerni_visit_by_column(shape, box, map_by_column, state);
    else
        kerni_visit_by_row(shape, box, map_by_row, state);
}

KERNI_NOINLINE kern_status check_and_share(kern_context *ctx, const kerni_map_job *job,
                                           kerni_map_kernel *kernel)
{
    if (job->scales)
        KERNI_TRY(check_scales(KERNI_FAULT_SCALE, job->scales, job->shape.channels));
    if (job->zero_points)
        KERNI_TRY(
            check_zero_points(job->zero_points, job->shape.channels, job->params.qmin, job->params.qmax));
    if (job->terms && job->terms->multipliers)
        KERNI_TRY(check_scales(KERNI_FAULT_MULTIPLIER, job->terms->multipliers, job->shape.inner));

    int64_t traffic = kerni_map_traffic(job);
    map_work work = {.job = job,
                     .kernel = kernel,
                     .stream = kerni_exceeds_cache(traffic),
                     .shares = kerni_share_count(ctx, traffic)};
    if (traffic > 0)
        kerni_run_shares(ctx, work.shares, map_share, &work);
    return KERN_OK;
}

kern_status kerni_cpu_map(kern_context *ctx, const kerni_map_job *job, kerni_map_kernel *kernel)
{
    /* A short call goes straight to the kernel, since cutting it into tiles would take as long as the work.
     */
    int64_t n = job->shape.inner;
    if (job->scales || job->terms || !kerni_suits_flat_kernel(n))
        return check_and_share(ctx, job, kernel);
    kernel(job, &(kerni_tile){.rows = 1, .cols = n}, NULL, false);
    return KERN_OK;
}
