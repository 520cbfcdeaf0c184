/* Permutes the features of a jagged array: finds where each feature's values lie, writes the output's bounds,
 * and copies each feature's values as one piece. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/pieces.h"

/* With fewer segments than this in a feature, calling the recode kernel for each feature costs more than it
 * saves. */
enum { SMALL_BATCH = 16 };

typedef struct permute_work {
    const kerni_permute_job *job;
    int64_t *offsets; /* the source's: one for each segment in a small batch, else one for each feature */
    int64_t offsets_per_feature;
    kerni_pieces pieces;
    int32_t shares;
    atomic_bool is_suspect;
} permute_work;

static kerni_span segments_of(const kern_jagged *j, int64_t feature)
{
    return (kerni_span){feature * j->batch, (feature + 1) * j->batch};
}

/* Stores the number of feature f's values in offsets[f + 1], for find_feature_offsets() to sum. */
static void measure_share(void *state, int32_t share)
{
    permute_work *work = state;
    const kern_jagged *src = &work->job->src.array;
    const kerni_span own = kerni_share(src->features, 1, share, work->shares);
    for (int64_t f = own.begin; f < own.end; f++) {
        kerni_total total = {0};
        kerni_recode(NULL, src, segments_of(src, f), KERNI_NO_BOUNDS, &total);
        work->offsets[f + 1] = (int64_t)total.sum;
        if (total.is_suspect)
            work->is_suspect = true;
    }
}

static kern_status find_feature_offsets(kern_context *ctx, permute_work *work)
{
    const kerni_source *src = &work->job->src;
    kerni_run_shares(ctx, work->shares, measure_share, work);
    const uint64_t first = (uint64_t)(work->offsets[0] = kerni_first_value(&src->array));
    kerni_total total = {.is_suspect = work->is_suspect};
    for (int64_t f = 1; f <= src->array.features; f++) {
        total.sum += (uint64_t)work->offsets[f];
        total.is_suspect |= total.sum > KERNI_MAX_LENGTH;
        work->offsets[f] = (int64_t)(first + total.sum);
    }
    return kerni_check_bounds(src, total);
}

static kern_status list_pieces(const permute_work *work)
{
    const kerni_permute_job job = *work->job;
    const kerni_pieces pieces = work->pieces;
    const int64_t offsets_per_feature = work->offsets_per_feature;
    int64_t start = 0;
    for (int64_t f = 0; f < job.dst.features; f++) {
        const int64_t from = kerni_index_at(job.permutation_type, job.permutation, f);
        if (from < 0 || from >= job.src.array.features)
            return kerni_report(kerni_permutation_fault(f, from, job.src.array.features));
        const int64_t *offsets = work->offsets + from * offsets_per_feature;
        const int64_t first = offsets[0], n = offsets[offsets_per_feature] - first;
        pieces.firsts[f] = first;
        pieces.starts[f] = start;
        start += n;
    }
    pieces.starts[job.dst.features] = start;
    return KERN_OK;
}

static void write_bounds_share(void *state, int32_t share)
{
    const permute_work *work = state;
    const kerni_permute_job job = *work->job;
    const kerni_span own = kerni_share(job.dst.features, 1, share, work->shares);
    if (job.dst.batch == 1 && own.begin < own.end) { /* each piece is a segment */
        const kerni_bounds starts = {.data = (char *)(work->pieces.starts + own.begin), .type = KERN_I64};
        kerni_total total = {.sum = (uint64_t)work->pieces.starts[own.begin]};
        KERNI_BEST(recode)(starts, own.end - own.begin, kerni_bounds_at(&job.dst, own.begin), &total);
        return;
    }
    for (int64_t f = own.begin; f < own.end && job.dst.batch > 0; f++) {
        const int64_t from = kerni_index_at(job.permutation_type, job.permutation, f),
                      start = work->pieces.starts[f];
        const kerni_bounds to = kerni_bounds_at(&job.dst, f * job.dst.batch);
        if (job.dst.batch >= SMALL_BATCH) {
            kerni_recode(NULL, &job.src.array, segments_of(&job.src.array, from), to,
                         &(kerni_total){.sum = (uint64_t)start});
            continue;
        }
        const int64_t *offsets = work->offsets + from * work->offsets_per_feature;
        for (int64_t i = 0; i < job.dst.batch; i++)
            kerni_set_index(to.type, to.data, i,
                            to.are_lengths ? offsets[i + 1] - offsets[i] : start + offsets[i] - offsets[0]);
    }
}

static kern_status permute(kern_context *ctx, permute_work *work)
{
    const kerni_permute_job *job = work->job;
    if (job->dst.batch >= SMALL_BATCH)
        KERNI_TRY(find_feature_offsets(ctx, work));
    KERNI_TRY(list_pieces(work));
    const int64_t total = work->pieces.starts[job->dst.features];
    if (job->needed)
        *job->needed = total;
    KERNI_TRY(kerni_finish_bounds(&job->dst, total));
    kerni_run_shares(ctx, work->shares, write_bounds_share, work);
    return kerni_copy_pieces(ctx, &work->pieces, &job->dst);
}

kern_status kerni_cpu_jagged_permute(kern_context *ctx, const kerni_permute_job *job)
{
    const kern_jagged *src = &job->src.array;
    const bool is_small = src->batch < SMALL_BATCH;
    permute_work work = {.job = job,
                         .offsets_per_feature = is_small ? src->batch : 1,
                         .shares = kerni_share_count(
                             ctx, 4 * kerni_max(kerni_segment_count(src), kerni_segment_count(&job->dst)))};
    const int64_t offsets = src->features * work.offsets_per_feature + 1,
                  piece_bytes = kerni_piece_bytes(job->dst.features);
    if (is_small) {
        KERNI_TRY(kerni_borrow_offsets(ctx, &job->src, piece_bytes, &work.offsets));
    } else {
        void *scratch;
        KERNI_TRY(kerni_scratch_borrow(ctx, 8 * offsets + piece_bytes, &scratch));
        work.offsets = scratch;
    }
    work.pieces = kerni_pieces_in(work.offsets + offsets, &job->src, 0, job->dst.features);
    const kern_status status = permute(ctx, &work);
    kerni_scratch_return(ctx, work.offsets);
    return status;
}
