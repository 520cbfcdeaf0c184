/* The forward: hands each feature's bags to the summing kernel, and keeps rows on their way from memory. */
#include "cpu/embedding/forward.h"
#include "cpu/embedding/row_stream.h"
#include "cpu/vec/columns.h"

/* A feature is summed in windows of about WINDOW lookups, and the stream runs LEAD lookups past the window.
 * Together their rows fit L2. */
enum { WINDOW = 128, LEAD = 128 };

/* A burst of more than LONGEST_BURST rows could overflow L2. For so long a window the summing kernel asks for
 * each row itself, AHEAD_IN_LONG_BAGS lookups early. */
enum { LONGEST_BURST = 1024, AHEAD_IN_LONG_BAGS = 64 };

/* The summing kernel may need several passes for rows of more columns than this. */
enum { WIDEST_SINGLE_PASS = 8 * VEC_LANES };

/* Where features lie side by side, the sums of one feature lie too far apart for the CPU to foresee. */
enum { OUTPUT_ROWS_AHEAD = 16 };

VEC_INLINE void narrow_rows(kern_dtype type, const kerni_sum_job *sum, char *out, int64_t stride_bytes)
{
    const int64_t dim = sum->rows->dim;
    for (int64_t bag = 0; bag < sum->bags; bag++, out += stride_bytes) {
        const char *from = sum->sums + bag * sum->sums_stride_bytes;
        int64_t col = 0;
        for (; col + BLOCK <= dim; col += BLOCK)
            store_floats(type, (destination){out + 2 * col, BLOCK, false},
                         load_floats(KERN_F32, from + 4 * col, BLOCK));
        for (; col < dim; col += VEC_LANES)
            store_columns(type, out, col, kerni_min(dim - col, VEC_LANES),
                          vf32_load_as(KERN_F32, from + 4 * col));
    }
}

/* Points `sum` at some of a feature's bags. */
VEC_INLINE void select_bags(const kerni_lookup_job *job, kerni_part part, kerni_sum_job *sum)
{
    const bool has_ends = job->bags.offsets && job->bags.pooling != KERN_POOL_NONE;
    sum->ends = has_ends
                    ? (const char *)job->bags.offsets + (part.begin + 1) * kerni_dtype_size(sum->end_type)
                    : NULL;
    sum->first_position = kerni_bag_start(job, part.begin);
    sum->bags = part.end - part.begin;
}

/* Prefetches the rows of the bags in `sum`, which end at the position `end`; or has the kernel do so. */
VEC_INLINE void request_rows(kerni_row_stream *stream, kerni_sum_job *sum, int64_t end)
{
    const bool is_long = end - sum->first_position > LONGEST_BURST;
    sum->ahead = is_long ? AHEAD_IN_LONG_BAGS : 0;
    sum->last_to_prefetch = end - 1;
    if (is_long)
        stream->next = kerni_max(stream->next, end);
    if (stream->next < stream->final_end)
        kerni_advance_row_stream(stream, end + LEAD);
}

/* Rows that need several passes of the summing kernel are in the cache for the later passes of a window. An
 * output that is not f32 is staged and narrowed a window at a time. */
static int64_t sum_in_windows(const kerni_forward_work *work, kerni_part part, int32_t share, int64_t lookups,
                              kerni_sum_job *sum, kerni_row_stream *stream)
{
    const kerni_lookup_job *job = work->job;
    const int64_t dim = sum->rows->dim, mean_length = kerni_max(lookups / sum->bags, 1);
    int64_t most_bags = kerni_divide_up(WINDOW, mean_length), bad = 0;
    float *stage = work->stage ? work->stage + share * work->stage_floats : NULL;
    if (stage) {
        most_bags = kerni_min(most_bags, work->stage_floats / kerni_padded(dim));
        sum->sums_stride_bytes = 4 * kerni_padded(dim);
    }
    for (kerni_part window = part; window.begin < part.end; window.begin = window.end) {
        window.end = kerni_min(window.begin + most_bags, part.end);
        char *out = kerni_bag_values(job, part.feature, window.begin);
        select_bags(job, window, sum);
        if (work->is_cold)
            request_rows(stream, sum, kerni_bag_start(job, window.end));
        sum->sums = stage ? (char *)stage : out;
        bad += VEC_KERNEL(sum)(sum);
        if (job->matrix.format == KERN_ROW_F16)
            narrow_rows(KERN_F16, sum, out, kerni_bag_stride_bytes(job, part.feature));
        else if (job->matrix.format == KERN_ROW_BF16)
            narrow_rows(KERN_BF16, sum, out, kerni_bag_stride_bytes(job, part.feature));
        if (job->bags.pooling == KERN_POOL_NONE)
            kerni_clear_rows(&job->matrix, window.begin, sum->bags, dim);
    }
    return bad;
}

VEC_INLINE bool all_differ_from_next(kern_dtype type, const void *offsets, int64_t count)
{
    int32_t repeats = 0;
#pragma omp simd reduction(| : repeats)
    for (int64_t i = 0; i < count; i++)
        repeats |= kerni_index_at(type, offsets, i) == kerni_index_at(type, offsets, i + 1);
    return !repeats;
}

/* For a job that has as many lookups as bags. */
VEC_INLINE bool has_no_empty_bag(const kerni_sum_job *sum)
{
    if (!sum->ends || sum->bags == 1)
        return true;
    return sum->end_type == KERN_I32 ? all_differ_from_next(KERN_I32, (const char *)sum->ends - 4, sum->bags)
                                     : all_differ_from_next(KERN_I64, (const char *)sum->ends - 8, sum->bags);
}

/* The fields that all features share. */
VEC_INLINE kerni_sum_job sum_job_of(const kerni_lookup_job *job)
{
    return (kerni_sum_job){.indices = job->bags.indices,
                           .weights = job->bags.sample_weights,
                           .index_type = job->bags.index_type,
                           .end_type = job->bags.offset_type,
                           .bag_length = job->bags.pooling == KERN_POOL_NONE ? 1 : job->bag_length,
                           .takes_means = job->bags.pooling == KERN_POOL_MEAN};
}

/* Chooses how a part's sums are written, once `sum` has its bags. */
VEC_INLINE void plan_output(const kerni_forward_work *work, kerni_part part, kerni_sum_job *sum)
{
    const kerni_lookup_job *job = work->job;
    sum->sums = kerni_bag_values(job, part.feature, part.begin);
    sum->sums_stride_bytes = kerni_bag_stride_bytes(job, part.feature);
    sum->bypasses_cache =
        work->has_large_output &&
        ((uintptr_t)sum->sums | (uintptr_t)(sum->sums_stride_bytes | 4 * sum->rows->dim)) % KERNI_LINE == 0;
    const bool prefetches =
        !sum->bypasses_cache && !work->stage && sum->bags > 2 * OUTPUT_ROWS_AHEAD && job->bags.features > 1;
    sum->output_ahead_bytes = prefetches ? OUTPUT_ROWS_AHEAD * sum->sums_stride_bytes : 0;
}

/* Returns the part's bad indices. The stream is used only if the tables are cold. */
VEC_INLINE int64_t sum_part(const kerni_forward_work *work, kerni_part part, int32_t share,
                            kerni_sum_job *sum, kerni_row_stream *stream)
{
    const kerni_lookup_job *job = work->job;
    const kern_table *table = kerni_table_of(job, part.feature);
    select_bags(job, part, sum);
    const int64_t end = kerni_bag_start(job, part.end), lookups = end - sum->first_position;
    sum->rows = &table->rows;
    sum->remapped = table->remap_count ? table : NULL;
    sum->has_singles = lookups == sum->bags && has_no_empty_bag(sum);
    plan_output(work, part, sum);

    if (work->stage || job->bags.pooling == KERN_POOL_NONE ||
        (lookups > WINDOW && (work->is_cold || table->rows.dim > WIDEST_SINGLE_PASS)))
        return sum_in_windows(work, part, share, lookups, sum, stream);
    if (work->is_cold)
        request_rows(stream, sum, end);
    return VEC_KERNEL(sum)(sum);
}

int64_t VEC_KERNEL(forward_part)(void *state, kerni_part part, int32_t share)
{
    const kerni_forward_work *work = state;
    const kerni_span positions = {kerni_bag_start(work->job, part.begin),
                                  kerni_bag_start(work->job, part.end)};
    kerni_row_stream stream = kerni_open_row_stream(work->job, part.feature, positions);
    kerni_sum_job sum = sum_job_of(work->job);
    const int64_t bad = sum_part(work, part, share, &sum, &stream);
    if (work->has_large_output)
        vec_finish_streams();
    return bad;
}

int64_t VEC_KERNEL(forward_batch)(const kerni_forward_work *work)
{
    const kerni_lookup_job *job = work->job;
    const kerni_span positions = {kerni_feature_start(job, 0), kerni_feature_start(job, job->bags.features)};
    kerni_row_stream stream = kerni_open_row_stream(job, 0, positions);
    if (work->is_cold && positions.end - positions.begin <= LONGEST_BURST)
        kerni_advance_row_stream(&stream, positions.end);
    kerni_sum_job sum = sum_job_of(job);
    int64_t bad = 0;
    for (int64_t f = 0; f < job->bags.features; f++) {
        const kerni_part all = kerni_whole_feature(job, f);
        bad += all.begin < all.end ? sum_part(work, all, 0, &sum, &stream) : 0;
    }
    if (work->has_large_output)
        vec_finish_streams();
    return bad;
}
