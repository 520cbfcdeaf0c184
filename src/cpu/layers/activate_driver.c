#include "cpu/layers/drivers.h"
#include "cpu/layers/kernels.h"
#include "runtime/status.h"

typedef struct activate_work {
    const kerni_activate_job *job;
    int32_t shares;
} activate_work;

static void activate_share(void *state, int32_t share)
{
    const activate_work *work = state;
    KERNI_BEST(activate)(work->job, kerni_share(work->job->x.count, 1, share, work->shares));
}

kern_status kerni_cpu_activate(kern_context *ctx, const kerni_activate_job *job)
{
    activate_work work = {.job = job, .shares = kerni_share_count(ctx, 8 * job->x.count * job->x.dim)};
    kerni_run_shares(ctx, work.shares, activate_share, &work);
    return KERN_OK;
}

typedef struct backward_work {
    const kerni_activate_backward_job *job;
    kern_rows band_sums; /* each band's column sums; `data` is NULL if there is no bias gradient */
    int32_t shares;
} backward_work;

static void backward_share(void *state, int32_t share)
{
    const backward_work *work = state;
    const kerni_span rows = kerni_share(work->job->gradient.count, KERNI_BAND_ROWS, share, work->shares);
    for (int64_t row = rows.begin; row < rows.end; row += KERNI_BAND_ROWS) {
        float *sums =
            work->band_sums.data ? (float *)kerni_row(&work->band_sums, row / KERNI_BAND_ROWS) : NULL;
        KERNI_BEST(activate_backward)
        (work->job, (kerni_span){row, kerni_min(row + KERNI_BAND_ROWS, rows.end)}, sums);
    }
}

kern_status kerni_cpu_activate_backward(kern_context *ctx, const kerni_activate_backward_job *job)
{
    const int64_t count = job->gradient.count, dim = job->gradient.dim,
                  bands = kerni_divide_up(count, KERNI_BAND_ROWS);
    backward_work work = {
        .job = job,
        .band_sums = {.format = KERN_ROW_F32, .count = bands, .dim = dim, .stride_bytes = 4 * dim},
        .shares = kerni_share_count(ctx, 12 * count * dim)};
    if (job->bias_gradient)
        KERNI_TRY(kerni_scratch_borrow(ctx, 4 * bands * dim, &work.band_sums.data));
    kerni_run_shares(ctx, work.shares, backward_share, &work);
    if (job->bias_gradient) {
        /* Without an activation, the kernel only sums the columns: here, over all the bands. */
        const kerni_activate_backward_job totals = {.gradient = work.band_sums};
        KERNI_BEST(activate_backward)(&totals, (kerni_span){0, bands}, job->bias_gradient);
    }
    kerni_scratch_return(ctx, work.band_sums.data);
    return KERN_OK;
}
