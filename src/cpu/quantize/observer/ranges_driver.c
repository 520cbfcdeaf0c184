/* Finds the range of a batch's finite values. The ordinary min/max runs first, and a slower pass follows only
 * if it met an infinity or a NaN. */
#include "cpu/quantize/drivers.h"
#include "cpu/quantize/observer/drivers.h"
#include "cpu/quantize/observer/kernels.h"
#include "runtime/status.h"

/* The arrays of the observer's `batch` from `channel` on, viewed as keys. */
static kerni_finite entries_from(const kerni_observe_job *job, int64_t channel)
{
    const kerni_ranges batch = job->observer->batch;
    return (kerni_finite){batch.counts + channel, (kerni_key *)batch.min + channel,
                          (kerni_key *)batch.max + channel};
}

static void clear(kerni_finite found, int64_t entries)
{
    for (int64_t i = 0; i < entries; i++) {
        found.counts[i] = 0;
        found.lowest[i] = INT32_MAX;
        found.highest[i] = INT32_MIN;
    }
}

static void scan_rows(void *state, const kerni_tile *tile)
{
    const kerni_observe_job *job = state;
    kerni_finite_kernel *kernel = KERNI_BEST(finite_rows);
    kernel(job->type, job->x, tile, entries_from(job, tile->channel));
}

static void scan_columns(void *state, const kerni_tile *tile)
{
    const kerni_observe_job *job = state;
    kerni_finite_kernel *kernel = KERNI_BEST(finite_columns);
    int64_t counts[KERNI_TILE_COLS];
    kerni_key lowest[KERNI_TILE_COLS], highest[KERNI_TILE_COLS];
    clear((kerni_finite){counts, lowest, highest}, tile->cols);
    kernel(job->type, job->x, tile, (kerni_finite){counts, lowest, highest});
    for (int64_t col = 0; col < tile->cols; col++) {
        const kerni_finite own =
            entries_from(job, (tile->channel + col / job->shape.inner) % job->shape.channels);
        *own.counts += counts[col];
        *own.lowest = (int32_t)kerni_min(*own.lowest, lowest[col]);
        *own.highest = (int32_t)kerni_max(*own.highest, highest[col]);
    }
}

static float value_of_key(kern_dtype type, int32_t key)
{
    uint32_t bits = (uint32_t)kerni_flip_key(key);
    return type == KERN_F16 ? kerni_f16_to_f32((uint16_t)(bits >> 16)) : kerni_f32_from_bits(bits);
}

static void find_finite_ranges(kerni_observe_job job)
{
    const kerni_finite found = entries_from(&job, 0);
    const kerni_box all = kerni_box_of_share(job.shape, KERNI_CHANNELS, 0, 1);
    clear(found, job.shape.channels);
    if (kerni_tiles_by_column(job.shape))
        kerni_visit_by_column(job.shape, all, scan_columns, &job);
    else
        kerni_visit_by_row(job.shape, all, scan_rows, &job);
    for (int64_t i = 0; i < job.shape.channels; i++) {
        job.observer->batch.min[i] = value_of_key(job.type, found.lowest[i]);
        job.observer->batch.max[i] = value_of_key(job.type, found.highest[i]);
    }
}

kern_status kerni_find_batch_ranges(kern_context *ctx, const kerni_observe_job *job)
{
    const kerni_ranges batch = job->observer->batch;
    KERNI_TRY(kerni_cpu_min_max(
        ctx, &(kerni_min_max_job){
                 .type = job->type, .x = job->x, .shape = job->shape, .min = batch.min, .max = batch.max}));
    bool all_finite = true;
    for (int64_t i = 0; i < job->shape.channels; i++) {
        batch.counts[i] = job->shape.outer * job->shape.inner;
        all_finite &= isfinite(batch.min[i]) && isfinite(batch.max[i]);
    }
    if (!all_finite)
        find_finite_ranges(*job);
    return KERN_OK;
}
