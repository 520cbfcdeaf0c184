/* Bucketizing is a stable partition of all the indices by rank, done as a counting sort. In a first pass each
 * share counts its indices for each rank, and in a second it moves them. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"

enum { BYTES_AS_SLOW_AS_AN_INDEX = 32 };

typedef struct bucketize_work {
    const kerni_bucketize_job *job;
    const int64_t *offsets;
    /* Each share has two arrays here with an entry for each rank, and shares are `stride` apart. The first
     * array holds the counts, and in the second pass the next place in the output. The other holds the place
     * where the current segment starts. */
    int64_t *cursors;
    int64_t stride;
    int32_t shares;
    bool moves; /* whether this is the second pass */
} bucketize_work;

KERNI_INLINE void count_indices(kern_dtype type, const kerni_bucketize_job *job, const kerni_divisor *block,
                                int64_t begin, int64_t end, int64_t *counts)
{
    for (int64_t i = begin; i < end; i++)
        counts[kerni_route_of(type, block, job->ranks, kerni_index_at(type, job->src.array.values, i))
                   .rank]++;
}

/* `is_plain` says that the job has no weights, destinations or positions to write. */
KERNI_INLINE void move_segment(kern_dtype type, bool is_plain, const kerni_bucketize_job *job,
                               const kerni_divisor *block, int64_t begin, int64_t end, int64_t *places)
{
    const kern_jagged *src = &job->src.array, *dst = &job->dst;
    for (int64_t i = begin; i < end; i++) {
        const kerni_route route =
            kerni_route_of(type, block, job->ranks, kerni_index_at(type, src->values, i));
        const int64_t place = places[route.rank]++;
        if (!is_plain && job->destinations)
            kerni_set_index(type, job->destinations, i, place);
        kerni_set_index(type, dst->values, place, route.index);
        if (!is_plain && dst->weights)
            dst->weights[place] = src->weights ? src->weights[i] : 1;
        if (!is_plain && job->positions)
            kerni_set_index(type, job->positions, place, i - begin);
    }
}

KERNI_INLINE void write_bounds(kern_dtype type, const kerni_bucketize_job *job, int64_t segment,
                               const int64_t *places, int64_t *starts)
{
    const int64_t segments = kerni_segment_count(&job->src.array);
    for (int64_t rank = 0; rank < job->ranks; rank++) {
        kerni_set_index(type, job->dst.bounds, rank * segments + segment,
                        job->dst.form == KERN_BOUNDS_LENGTHS ? places[rank] - starts[rank] : starts[rank]);
        starts[rank] = places[rank];
    }
}

KERNI_INLINE void run_share(kern_dtype type, const bucketize_work *work, int32_t share)
{
    const kerni_bucketize_job job = *work->job; /* a copy that no store can alias */
    const int64_t *offsets = work->offsets, batch = job.src.array.batch;
    const bool is_plain = !job.dst.weights && !job.destinations && !job.positions;
    int64_t *cursors = work->cursors + share * work->stride, *starts = cursors + job.ranks;
    if (work->moves)
        memcpy(starts, cursors, (size_t)job.ranks * sizeof *starts);
    else
        memset(cursors, 0, (size_t)job.ranks * sizeof *cursors);
    for (kerni_span own =
             kerni_segment_share(offsets, kerni_segment_count(&job.src.array), share, work->shares);
         own.begin < own.end;) {
        const int64_t feature = own.begin / batch, end = kerni_min(own.end, (feature + 1) * batch);
        const kerni_divisor block = kerni_divisor_of(job.block_sizes[feature]);
        if (!work->moves)
            count_indices(type, &job, &block, offsets[own.begin], offsets[end], cursors);
        for (int64_t s = own.begin; work->moves && s < end; s++) {
            if (is_plain)
                move_segment(type, true, &job, &block, offsets[s], offsets[s + 1], cursors);
            else
                move_segment(type, false, &job, &block, offsets[s], offsets[s + 1], cursors);
            if (job.dst.bounds_type == KERN_I32)
                write_bounds(KERN_I32, &job, s, cursors, starts);
            else
                write_bounds(KERN_I64, &job, s, cursors, starts);
        }
        own.begin = end;
    }
}

static void run_i32_share(void *work, int32_t share) { run_share(KERN_I32, work, share); }
static void run_i64_share(void *work, int32_t share) { run_share(KERN_I64, work, share); }

static void counts_to_places(const bucketize_work *work)
{
    for (int64_t rank = 0, place = 0; rank < work->job->ranks; rank++) {
        for (int32_t share = 0; share < work->shares; share++) {
            int64_t *cursor = &work->cursors[share * work->stride + rank], count = *cursor;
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
    kerni_fill_outside(src, work->offsets, job->destinations, 0xff);
    kern_task *task = src->type == KERN_I32 ? run_i32_share : run_i64_share;
    kerni_run_shares(ctx, work->shares, task, work);
    counts_to_places(work);
    work->moves = true;
    kerni_run_shares(ctx, work->shares, task, work);
    return KERN_OK;
}

kern_status kerni_cpu_jagged_bucketize(kern_context *ctx, const kerni_bucketize_job *job)
{
    const int64_t traffic =
        job->src.array.count * BYTES_AS_SLOW_AS_AN_INDEX + 8 * kerni_segment_count(&job->dst);
    bucketize_work work = {
        .job = job, .stride = 2 * job->ranks + KERNI_LINE / 4, .shares = kerni_share_count(ctx, traffic)};
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->src, 8 * work.shares * work.stride, &offsets));
    work.offsets = offsets;
    work.cursors = offsets + kerni_segment_count(&job->src.array) + 1;
    const kern_status status = partition(ctx, &work);
    kerni_scratch_return(ctx, offsets);
    return status;
}
