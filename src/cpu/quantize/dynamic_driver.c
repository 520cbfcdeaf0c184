/* Dynamic quantization: min/max, a choice of parameters, and quantization, from the other drivers' parts. */
#include "cpu/quantize/drivers.h"
#include "runtime/status.h"

/* Rows are done in groups, which are still in L1 when they are read again. */
enum { GROUP_BYTES = 24 << 10, GROUP_ROWS = 64 };

/* Says why no parameters could be chosen. */
static kern_status refuse(const kerni_map_job *map)
{
    for (int64_t i = 0; i < kerni_elements(map->shape); i++) {
        float x = kerni_float_at(map->src_type, map->src, i);
        if (!isfinite(x))
            return kerni_report((kerni_fault){
                .kind = KERNI_FAULT_NOT_FINITE,
                .element = {
                    .position = i, .channel = i / map->shape.inner % map->shape.channels, .value = x}});
    }
    return kerni_report((kerni_fault){.kind = KERNI_FAULT_TOO_WIDE,
                                      .codes = {.qmin = map->params.qmin, .qmax = map->params.qmax}});
}

/* Chooses for channels [first, first + count), whose min and max wait in the places of their scale and zero
 * point, so that no scratch is needed. Min/max writes them as kerni_key, which may alias any type. */
static bool choose(const kerni_dynamic_job *job, int64_t first, int64_t count)
{
    for (int64_t i = first; i < first + count; i++) {
        float min = job->scales[i], max = kerni_float_at(KERN_F32, job->zero_points, i);
        if (!kerni_choose(&job->choice, min, max, &job->scales[i], &job->zero_points[i]))
            return false;
    }
    return true;
}

static kern_status quantize_in_two_passes(kern_context *ctx, const kerni_dynamic_job *job)
{
    const kerni_map_job *map = &job->map;
    kerni_min_max_job ranges = {map->src_type, map->src, map->shape, job->scales, (float *)job->zero_points};
    KERNI_TRY(kerni_cpu_min_max(ctx, &ranges));
    if (!choose(job, 0, map->shape.channels))
        return refuse(map);
    return kerni_cpu_quantize(ctx, map);
}

typedef struct rows_work {
    const kerni_dynamic_job *job;
    int32_t shares;
    bool stream;
    atomic_bool failed;
} rows_work;

static void quantize_rows(void *state, int32_t index)
{
    rows_work *work = state;
    const kerni_dynamic_job *job = work->job;
    int64_t cols = job->map.shape.inner, row_bytes = cols * kerni_dtype_size(job->map.src_type);
    /* A power of two fills vectors of rows. */
    int64_t group = kerni_power_of_two_up_to(kerni_min(GROUP_ROWS, GROUP_BYTES / row_bytes));
    kerni_span own = kerni_share(job->map.shape.channels, 1, index, work->shares);
    for (int64_t first = own.begin; first < own.end; first += group) {
        int64_t rows = kerni_min(group, own.end - first);
        kerni_min_max_job ranges = {job->map.src_type,
                                    (const char *)job->map.src + first * row_bytes,
                                    {1, rows, cols},
                                    job->scales + first,
                                    (float *)job->zero_points + first};
        if (kerni_cpu_min_max(NULL, &ranges) != KERN_OK || !choose(job, first, rows)) {
            atomic_store(&work->failed, true);
            return;
        }
        kerni_tile tile = {.offset = first * cols,
                           .rows = rows,
                           .cols = cols,
                           .stride = cols,
                           .channel = first,
                           .ahead = work->stream && group > 1 ? group * cols : 0};
        KERNI_BEST(quantize)(&job->map, &tile, NULL, work->stream);
    }
}

kern_status kerni_cpu_quantize_dynamic(kern_context *ctx, const kerni_dynamic_job *job)
{
    const kerni_shape shape = job->map.shape;
    int64_t traffic = kerni_map_traffic(&job->map);
    rows_work work = {job, kerni_share_count(ctx, traffic), kerni_exceeds_cache(traffic), false};
    if (traffic == 0 || shape.outer > 1 || kerni_tiles_by_column(shape) ||
        kerni_axis_to_split(shape, work.shares) != KERNI_CHANNELS)
        return quantize_in_two_passes(ctx, job);
    kerni_run_shares(ctx, work.shares, quantize_rows, &work);
    return atomic_load(&work.failed) ? refuse(&job->map) : KERN_OK;
}
