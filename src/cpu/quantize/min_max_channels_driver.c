/* Min/max per channel. Ranges are kept as keys (see kerni_key) until the end. */
#include "cpu/quantize/drivers.h"
#include "runtime/status.h"

/* The range of each channel so far. */
typedef struct ranges {
    const kerni_min_max_job *job;
    kerni_key *lowest, *highest;
} ranges;

KERNI_INLINE void clear(ranges r, int64_t count)
{
    VECTORIZE
    for (int64_t i = 0; i < count; i++) {
        r.lowest[i] = KERNI_PLUS_INFINITY_KEY;
        r.highest[i] = KERNI_MINUS_INFINITY_KEY;
    }
}

static void widen(ranges r, int64_t i, int32_t lowest, int32_t highest)
{
    r.lowest[i] = (int32_t)kerni_min(r.lowest[i], lowest);
    r.highest[i] = (int32_t)kerni_max(r.highest[i], highest);
}

KERNI_INLINE void keys_to_floats(ranges r, int64_t count)
{
    VECTORIZE
    for (int64_t i = 0; i < count; i++)
        kerni_keys_to_floats(&r.lowest[i], &r.highest[i]);
}

static void scan_rows(void *state, const kerni_tile *tile)
{
    const ranges *r = state;
    KERNI_BEST(min_max_rows)
    (r->job->type, r->job->x, tile, r->lowest + tile->channel, r->highest + tile->channel);
}

static void scan_columns(void *state, const kerni_tile *tile)
{
    const ranges *r = state;
    kerni_shape shape = r->job->shape;
    kerni_min_max_kernel *kernel = KERNI_BEST(min_max_columns);
    if (shape.inner == 1 && tile->cols <= shape.channels) { /* the columns are the channels */
        kernel(r->job->type, r->job->x, tile, r->lowest + tile->channel, r->highest + tile->channel);
        return;
    }
    kerni_key lowest[KERNI_TILE_COLS], highest[KERNI_TILE_COLS];
    clear((ranges){r->job, lowest, highest}, tile->cols);
    kernel(r->job->type, r->job->x, tile, lowest, highest);
    for (int64_t col = 0, channel = tile->channel; col < tile->cols;) {
        int32_t low = KERNI_PLUS_INFINITY_KEY, high = KERNI_MINUS_INFINITY_KEY;
        for (int64_t end = col + shape.inner; col < end; col++) {
            low = lowest[col] < low ? lowest[col] : low;
            high = highest[col] > high ? highest[col] : high;
        }
        widen(*r, channel, low, high);
        channel = channel + 1 < shape.channels ? channel + 1 : 0;
    }
}

typedef struct min_max_work {
    ranges result;
    kerni_axis axis;
    int32_t shares;
    /* When shares meet the same channels, each keeps its own ranges here, in `partial_keys` keys that fill
     * whole cache lines. Otherwise NULL. */
    kerni_key *partials;
    int64_t partial_keys;
} min_max_work;

static ranges partial_ranges(const min_max_work *work, int32_t index)
{
    kerni_key *own = work->partials + index * work->partial_keys;
    return (ranges){work->result.job, own, own + work->result.job->shape.channels};
}

static void scan_share(void *state, int32_t index)
{
    const min_max_work *work = state;
    kerni_shape shape = work->result.job->shape;
    ranges r = work->result;
    if (work->partials) {
        r = partial_ranges(work, index);
        clear(r, shape.channels);
    }
    kerni_box box = kerni_box_of_share(shape, work->axis, index, work->shares);
    if (kerni_tiles_by_column(shape))
        kerni_visit_by_column(shape, box, scan_columns, &r);
    else
        kerni_visit_by_row(shape, box, scan_rows, &r);
}

KERNI_NOINLINE kern_status scan_in_shares(kern_context *ctx, ranges result, int32_t shares)
{
    kerni_shape shape = result.job->shape;
    /* Splitting the channels needs no partial ranges, but each share should still read long runs. */
    bool by_channel = shares == 1 || (shape.channels >= (int64_t)KERNI_EVEN_SPLIT * shares &&
                                      shape.channels * shape.inner >= (int64_t)KERNI_TILE_COLS * shares);
    min_max_work work = {.result = result,
                         .axis = by_channel ? KERNI_CHANNELS : kerni_axis_to_split(shape, shares),
                         .shares = shares,
                         .partial_keys = kerni_padded(2 * shape.channels)};
    void *scratch = NULL;
    if (work.axis != KERNI_CHANNELS)
        KERNI_TRY(kerni_scratch_borrow(ctx, shares * work.partial_keys * 4, &scratch));
    work.partials = scratch;

    clear(result, shape.channels);
    if (shape.inner > 0)
        kerni_run_shares(ctx, shares, scan_share, &work);
    for (int32_t index = 0; scratch && index < shares; index++) {
        ranges partial = partial_ranges(&work, index);
        for (int64_t i = 0; i < shape.channels; i++)
            widen(result, i, partial.lowest[i], partial.highest[i]);
    }
    keys_to_floats(result, shape.channels);
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}

kern_status kerni_cpu_min_max(kern_context *ctx, const kerni_min_max_job *job)
{
    if (job->shape.channels == 1)
        return kerni_cpu_min_max_of_tensor(ctx, job);
    const int32_t shares = kerni_share_count(ctx, kerni_elements(job->shape) * kerni_dtype_size(job->type));
    return scan_in_shares(ctx, (ranges){job, (kerni_key *)job->min, (kerni_key *)job->max}, shares);
}
