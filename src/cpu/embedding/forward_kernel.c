/* The forward: hands each feature's bags to the summing kernel, and keeps rows on their way from memory. */
#include "cpu/embedding/forward.h"
#include "cpu/embedding/row_stream.h"
#include "cpu/vec/columns.h"

/* A feature is summed in windows of about WINDOW lookups, and the stream runs LEAD lookups past the window.
 * Together their rows fit L2. */
enum { WINDOW = 128, LEAD = 128 };

/* A batch of up to so many lookups is one burst. Its ids repeat enough for its rows to fit L2. */
enum { SMALL_BATCH = 2 * KERNI_LONGEST_BURST };

/* Where the summing kernel asks for each row itself, it does so this many lookups early. */
enum { AHEAD_IN_LONG_BAGS = 64, AHEAD_OF_FEW_CODES = 128 };

VEC_INLINE void narrow_rows(const kerni_sum_job *sum, char *out, int64_t stride_bytes)
{
    const int64_t dim = sum->rows->dim;
    for (int64_t bag = 0; bag < sum->bags; bag++, out += stride_bytes) {
        const char *from = sum->sums + bag * sum->sums_stride_bytes;
        int64_t col = 0;
        for (; col + BLOCK <= dim; col += BLOCK)
            store_floats(KERN_BF16, (destination){out + 2 * col, BLOCK, false},
                         load_floats(KERN_F32, from + 4 * col, BLOCK));
        for (; col < dim; col += VEC_LANES)
            store_columns(KERN_BF16, out, col, kerni_min(dim - col, VEC_LANES),
                          vf32_load_as(KERN_F32, from + 4 * col));
    }
}

/* Points `sum` at some of a feature's bags. */
VEC_INLINE void select_bags(const kerni_lookup_job *job, kerni_part part, kerni_sum_job *sum)
{
    if (sum->end_type)
        sum->ends = (const char *)job->bags.offsets + (part.begin + 1) * kerni_dtype_size(sum->end_type);
    sum->first_position = kerni_bag_start(job, part.begin);
    sum->bags = part.end - part.begin;
}

/* Has the kernel ask for the rows of the bags in `sum`, which end at the position `end`. The stream asks only
 * for the first rows of these, and of what follows. */
VEC_INLINE void leave_rows_to_kernel(kerni_row_stream *stream, kerni_sum_job *sum, int64_t end, int64_t ahead)
{
    sum->ahead = ahead;
    kerni_advance_row_stream(stream, sum->first_position + ahead);
    stream->next = kerni_max(stream->next, end);
    kerni_advance_row_stream(stream, end + ahead);
}

/* Prefetches the rows of the bags in `sum`, which end at the position `end`. */
VEC_INLINE void request_rows(kerni_row_stream *stream, kerni_sum_job *sum, int64_t end)
{
    sum->ahead = 0;
    if (end - sum->first_position > KERNI_LONGEST_BURST)
        leave_rows_to_kernel(stream, sum, end, AHEAD_IN_LONG_BAGS);
    else if (stream->next < stream->final_end)
        kerni_advance_row_stream(stream, end + LEAD);
}

/* Rows that need several passes of the summing kernel are in the cache for the later passes of a window. An
 * output of bf16 is staged and narrowed a window at a time. The stream is NULL if the rows are near. */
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
        if (stream)
            request_rows(stream, sum, kerni_bag_start(job, window.end));
        sum->sums = stage ? (char *)stage : out;
        bad += VEC_KERNEL(sum)(sum);
        if (stage)
            narrow_rows(sum, out, kerni_bag_stride_bytes(job, part.feature));
        if (job->bags.pooling == KERN_POOL_NONE)
            kerni_clear_rows(&job->matrix, window.begin, sum->bags, dim);
    }
    return bad;
}

/* Whether each of the bags in `sum`, whose ends have the `type`, holds one of the `lookups`. */
VEC_INLINE bool has_singles(kern_dtype type, const kerni_sum_job *sum, int64_t lookups)
{
    if (lookups != sum->bags || !type)
        return lookups == sum->bags;
    const char *starts = (const char *)sum->ends - (type == KERN_I32 ? 4 : 8);
    return lookups <= KERNI_FEW_BAGS ? kerni_few_ascend(type, starts, (kerni_span){0, lookups}, true)
                                     : VEC_KERNEL(ascend)(type, starts, (kerni_span){0, lookups}, true);
}

/* The fields that all features share. */
VEC_INLINE kerni_sum_job sum_job_of(const kerni_forward_work *work)
{
    const kerni_lookup_job *job = work->job;
    return (kerni_sum_job){
        .indices = job->bags.indices,
        .weights = job->bags.sample_weights,
        .index_type = job->bags.index_type,
        .end_type = job->bags.offsets && job->bags.pooling != KERN_POOL_NONE ? job->bags.offset_type : 0,
        .store = work->store,
        .bag_length = job->bags.pooling == KERN_POOL_NONE ? 1 : job->bag_length,
        .takes_means = job->bags.pooling == KERN_POOL_MEAN};
}

/* Chooses how a part's sums are written, once `sum` has its bags. */
VEC_INLINE void plan_output(const kerni_forward_work *work, kerni_part part, kerni_sum_job *sum)
{
    const kerni_lookup_job *job = work->job;
    sum->sums = kerni_bag_values(job, part.feature, part.begin);
    sum->sums_stride_bytes = kerni_bag_stride_bytes(job, part.feature);
    const bool has_whole_lines =
        ((uintptr_t)sum->sums | (uintptr_t)(sum->sums_stride_bytes | 4 * sum->rows->dim)) % KERNI_LINE == 0;
    if (work->store == KERNI_STORE_STREAMED)
        sum->store = has_whole_lines ? KERNI_STORE_STREAMED : KERNI_STORE_PREFETCHED;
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
    sum->has_singles = has_singles(sum->end_type, sum, lookups);
    sum->end_position = end;
    sum->ahead = 0;
    plan_output(work, part, sum);

    const bool has_padding = job->bags.pooling == KERN_POOL_NONE && table->rows.dim < job->matrix.dim,
               needs_windows = work->stage || has_padding;
    if (work->is_cold &&
        (kerni_prefetches_whole_table(table, lookups) || (lookups <= WINDOW && !needs_windows))) {
        kerni_advance_row_stream(stream, end + LEAD);
    } else if (work->is_cold) {
        if (needs_windows || sum->remapped || sum->has_singles || !kerni_has_few_codes(sum->rows))
            return sum_in_windows(work, part, share, lookups, sum, stream);
        leave_rows_to_kernel(stream, sum, end, AHEAD_OF_FEW_CODES);
    }
    return needs_windows ? sum_in_windows(work, part, share, lookups, sum, NULL) : VEC_KERNEL(sum)(sum);
}

/* Whether sum_small_batch() can take the job. Its features are side by side, and one burst asks for all its
 * rows. */
VEC_INLINE bool is_small_batch(const kerni_forward_work *work, int64_t lookups)
{
    const kerni_lookup_job *job = work->job;
    return lookups <= SMALL_BATCH && job->bags.offsets && job->bags.pooling != KERN_POOL_NONE &&
           job->bags.batch > 0 && !work->stage && work->store != KERNI_STORE_STREAMED;
}

/* sum_part() for each feature, without its choices, which cost as much as a few lookups. `type` is the
 * offsets'. */
VEC_INLINE int64_t sum_small_batch(kern_dtype type, const kerni_lookup_job *job, kerni_span features,
                                   kerni_sum_job *sum)
{
    const int64_t size = type == KERN_I32 ? 4 : 8, batch = job->bags.batch;
    const int64_t value_size = kerni_dtype_size((kern_dtype)job->matrix.format);
    const char *offsets = (const char *)job->bags.offsets + features.begin * batch * size;
    sum->bags = batch;
    sum->sums_stride_bytes = job->matrix.stride_bytes;
    int64_t bad = 0;
    for (const kerni_feature *feature = job->features + features.begin, *end = job->features + features.end;
         feature < end; feature++) {
        const kern_table *table = &job->tables[feature->table];
        sum->rows = &table->rows;
        sum->remapped = table->remap_count ? table : NULL;
        sum->sums = (char *)job->matrix.data + feature->column * value_size;
        sum->first_position = kerni_index_at(type, offsets, 0);
        sum->ends = offsets + size;
        sum->end_position = kerni_index_at(type, offsets, batch);
        sum->has_singles = has_singles(type, sum, sum->end_position - sum->first_position);
        bad += VEC_KERNEL(sum)(sum);
        offsets += batch * size;
    }
    return bad;
}

int64_t VEC_KERNEL(forward_part)(void *state, kerni_part part, int32_t share)
{
    const kerni_forward_work *work = state;
    const kerni_span positions = {kerni_bag_start(work->job, part.begin),
                                  kerni_bag_start(work->job, part.end)};
    kerni_row_stream stream = kerni_open_row_stream(work->job, part.feature, positions);
    kerni_sum_job sum = sum_job_of(work);
    const int64_t bad = sum_part(work, part, share, &sum, &stream);
    if (work->store == KERNI_STORE_STREAMED)
        vec_finish_streams();
    return bad;
}

int64_t VEC_KERNEL(forward_features)(void *state, kerni_span features, int32_t share)
{
    const kerni_forward_work *work = state;
    const kerni_lookup_job *job = work->job;
    const kerni_span positions = {kerni_feature_start(job, features.begin),
                                  kerni_feature_start(job, features.end)};
    kerni_row_stream stream = kerni_open_row_stream(job, features.begin, positions);
    if (work->is_cold && positions.end - positions.begin <= SMALL_BATCH)
        kerni_advance_row_stream(&stream, positions.end);
    kerni_sum_job sum = sum_job_of(work);
    if (is_small_batch(work, positions.end - positions.begin))
        return sum.end_type == KERN_I32 ? sum_small_batch(KERN_I32, job, features, &sum)
                                        : sum_small_batch(KERN_I64, job, features, &sum);
    int64_t bad = 0;
    for (int64_t f = features.begin; f < features.end; f++) {
        const kerni_part all = kerni_whole_feature(job, f);
        bad += all.begin < all.end ? sum_part(work, all, share, &sum, &stream) : 0;
    }
    if (work->store == KERNI_STORE_STREAMED)
        vec_finish_streams();
    return bad;
}
