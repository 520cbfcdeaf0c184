/* Bucketizing is a stable partition of all the indices by rank, done as a counting sort. In a first pass each
 * share counts its indices for each rank, and in a second it moves them. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"

enum {
    BYTES_AS_SLOW_AS_AN_INDEX = 16,
    TILE_BYTES = 16 << 10,   /* of counts, which then stay in L1 */
    LEAST_TILE_SEGMENTS = 32 /* which repay the cost of writing out a rank's counts */
};

typedef struct bucketize_work {
    const kerni_bucketize_job *job;
    const int64_t *offsets, *feature_starts;
    char *scratch; /* for each share, its cursors and then its tile */
    int64_t share_bytes, tile_segments;
    int32_t shares;
    kerni_bucketize_kernel *pass;
} bucketize_work;

static int64_t *cursors_of(const bucketize_work *work, int32_t share)
{
    return (int64_t *)(work->scratch + share * work->share_bytes);
}

static int64_t cursor_bytes(int64_t ranks) { return kerni_round_up(8 * ranks, KERNI_LINE); }

static void run_share(void *state, int32_t share)
{
    const bucketize_work *work = state;
    const int64_t segments = kerni_segment_count(&work->job->src.array);
    int64_t *cursors = cursors_of(work, share);
    work->pass(&(kerni_bucketize_share){.job = work->job,
                                        .offsets = work->offsets,
                                        .feature_starts = work->feature_starts,
                                        .segments =
                                            kerni_segment_share(work->offsets, segments, share, work->shares),
                                        .cursors = cursors,
                                        .tile = (char *)cursors + cursor_bytes(work->job->ranks),
                                        .tile_segments = work->tile_segments});
}

static void counts_to_places(const bucketize_work *work)
{
    for (int64_t rank = 0, place = 0; rank < work->job->ranks; rank++) {
        for (int32_t share = 0; share < work->shares; share++) {
            int64_t *cursor = cursors_of(work, share) + rank, count = *cursor;
            *cursor = place;
            place += count;
        }
    }
}

static kern_status partition(kern_context *ctx, bucketize_work *work)
{
    const kerni_bucketize_job *job = work->job;
    const kern_jagged *src = &job->src.array;
    KERNI_TRY(kerni_finish_bounds(&job->dst, work->offsets[kerni_segment_count(src)] - work->offsets[0]));
    kerni_fill_outside(src, work->offsets, job->options.destinations, 0xff);
    kerni_fill_outside(src, work->offsets, job->options.owners, 0xff);
    work->pass = KERNI_BEST(bucketize_count);
    kerni_run_shares(ctx, work->shares, run_share, work);
    counts_to_places(work);
    work->pass = KERNI_BEST(bucketize_move);
    kerni_run_shares(ctx, work->shares, run_share, work);
    return KERN_OK;
}

static const int64_t *sum_batches(const kern_bucketize_options *options, int64_t *starts)
{
    starts[0] = 0;
    for (int64_t f = 0; f < options->feature_count; f++)
        starts[f + 1] = starts[f] + options->feature_batches[f];
    return starts;
}

kern_status kerni_cpu_jagged_bucketize(kern_context *ctx, const kerni_bucketize_job *job)
{
    const int64_t segments = kerni_segment_count(&job->src.array);
    const int64_t traffic =
        job->src.array.count * (BYTES_AS_SLOW_AS_AN_INDEX + 2 * job->options.payload_bytes) +
        8 * kerni_segment_count(&job->dst);
    const int64_t bytes_per_segment = job->ranks * kerni_dtype_size(job->dst.bounds_type);
    bucketize_work work = {.job = job, .shares = kerni_share_count(ctx, traffic)};
    const int64_t fitting = kerni_max(TILE_BYTES / bytes_per_segment, LEAST_TILE_SEGMENTS);
    const int64_t needed = kerni_min(2 * segments / work.shares, KERNI_MOST_TILE_SEGMENTS);
    work.tile_segments = kerni_power_of_two_up_to(kerni_min(fitting, needed));
    work.share_bytes =
        cursor_bytes(job->ranks) + kerni_round_up(work.tile_segments * bytes_per_segment, KERNI_LINE);
    const int64_t all_shares = work.shares * work.share_bytes;
    const int64_t start_bytes = job->options.feature_batches ? 8 * (job->options.feature_count + 1) : 0;
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->src, KERNI_LINE + all_shares + start_bytes, &offsets));
    work.offsets = offsets;
    work.scratch = (char *)offsets + kerni_round_up(8 * (segments + 1), KERNI_LINE);
    if (job->options.feature_batches)
        work.feature_starts = sum_batches(&job->options, (int64_t *)(work.scratch + all_shares));
    const kern_status status = partition(ctx, &work);
    kerni_scratch_return(ctx, offsets);
    return status;
}
