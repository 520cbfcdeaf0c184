/* Dynamic quantization: min/max, a choice of parameters, and quantization, from the other drivers' parts. */
#include "cpu/quantize/drivers.h"
#include "runtime/status.h"

/* A group of rows is small enough to stay in L1 between finding its ranges and quantizing it. A Zen 4 reads
 * memory more slowly after a long pause, so it takes smaller groups from there. */
enum { GROUP_BYTES = 24 << 10, ZEN4_COLD_GROUP_BYTES = 4 << 10, GROUP_ROWS = 64 };

/* Finds out why no parameters could be chosen, and reports the fault. */
static kern_status report_failure(const kerni_map_job *map)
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

/* Chooses parameters for channels [first, first + count). To save scratch, each channel's min waits in
 * `scales` and its max in `zero_points`. Min/max wrote them as kerni_key, which may alias any type. */
static bool choose_qparams(const kerni_dynamic_job *job, int64_t first, int64_t count)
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
    kerni_min_max_job ranges = {.type = map->src_type,
                                .x = map->src,
                                .shape = map->shape,
                                .min = job->scales,
                                .max = (float *)job->zero_points};
    KERNI_TRY(kerni_cpu_min_max(ctx, &ranges));
    if (!choose_qparams(job, 0, map->shape.channels))
        return report_failure(map);
    return kerni_cpu_quantize(ctx, map);
}

typedef struct rows_work {
    const kerni_dynamic_job *job;
    int32_t shares;
    bool stream;
    atomic_bool failed;
} rows_work;

/* Makes one pass over memory, for a tensor in which each row is a channel. */
static void quantize_rows(void *state, int32_t index)
{
    rows_work *work = state;
    const kerni_dynamic_job *job = work->job;
    int64_t cols = job->map.shape.inner, row_bytes = cols * kerni_dtype_size(job->map.src_type);
    const int64_t group_bytes = work->stream && kerni_on_zen4() ? ZEN4_COLD_GROUP_BYTES : GROUP_BYTES;
    /* Min/max gives each row a lane, so a power of two leaves no lane idle. */
    int64_t group = kerni_power_of_two_up_to(kerni_min(GROUP_ROWS, group_bytes / row_bytes));
    kerni_span own = kerni_share(job->map.shape.channels, 1, index, work->shares);
    for (int64_t first = own.begin; first < own.end; first += group) {
        int64_t rows = kerni_min(group, own.end - first);
        kerni_min_max_job ranges = {.type = job->map.src_type,
                                    .x = (const char *)job->map.src + first * row_bytes,
                                    .shape = {.outer = 1, .channels = rows, .inner = cols},
                                    .min = job->scales + first,
                                    .max = (float *)job->zero_points + first};
        if (kerni_cpu_min_max(NULL, &ranges) != KERN_OK || !choose_qparams(job, first, rows)) {
            atomic_store(&work->failed, true);
            return;
        }
        kerni_tile tile = {.offset = first * cols,
                           .rows = rows,
                           .cols = cols,
                           .stride = cols,
                           .channel = first,
                           .ahead = work->stream && group > 1 && !kerni_on_zen4() ? group * cols : 0};
        KERNI_BEST(quantize)(&job->map, &tile, NULL, work->stream);
    }
}

kern_status kerni_cpu_quantize_dynamic(kern_context *ctx, const kerni_dynamic_job *job)
{
    const kerni_shape shape = job->map.shape;
    int64_t traffic = kerni_map_traffic(&job->map);
    rows_work work = {
        .job = job, .shares = kerni_share_count(ctx, traffic), .stream = kerni_exceeds_cache(traffic)};
    if (traffic == 0 || shape.outer > 1 || kerni_tiles_by_column(shape) ||
        kerni_axis_to_split(shape, work.shares) != KERNI_CHANNELS)
        return quantize_in_two_passes(ctx, job);
    kerni_run_shares(ctx, work.shares, quantize_rows, &work);
    return atomic_load(&work.failed) ? report_failure(&job->map) : KERN_OK;
}
