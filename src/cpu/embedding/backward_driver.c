/* The backward, in passes. Only the last changes a table, and it cannot fail.
 *
 * 1. Collect: check each index, and pack its row and its bag into a word.
 * 2. For an update, check that the gradient is finite, and too small to overflow.
 * 3. Sort each table's words by row. The sort is stable, so a row's lookups keep the batch's order.
 * 4. For each run of words with one row, sum the gradients of their bags. Apply the optimizer to that row, or
 *    hand the sum to the caller. */
#include "cpu/embedding/drivers.h"
#include "cpu/embedding/gradient_check.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/runs.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum { SORT_BYTES = 32 }; /* what a pass over one word costs, in traffic */

static int64_t lookups_of(const kerni_lookup_job *job, int64_t feature)
{
    return kerni_feature_start(job, feature + 1) - kerni_feature_start(job, feature);
}

/* 0 for a feature without lookups, whose gradient is never read. */
static int64_t bags_of(const kerni_lookup_job *job, int64_t feature)
{
    const kerni_part all = kerni_whole_feature(job, feature);
    return lookups_of(job, feature) > 0 ? all.end - all.begin : 0;
}

/* The gradient is staged, which is to say copied, if its values must change; or if features may share a
 * table, whose bags' gradients must then become one matrix. */
static bool stages_gradient(const kerni_backward_job *job)
{
    const kern_bags *bags = &job->lookup.bags;
    const bool changes = job->lookup.matrix.format != KERN_ROW_F32 || bags->pooling == KERN_POOL_MEAN ||
                         job->max_gradient < INFINITY;
    return changes || bags->feature_tables;
}

/* The scratch arrays of which each table gets a stretch. */
typedef struct stores {
    uint64_t *words;
    float *pieces, *staged;
} stores;

/* Gives each table its stretch of the stores, and each feature its stretch of the table's. A table's `count`
 * and `bags` are totalled twice: for its size, and then to place its features. */
static void place_lookups(kerni_backward_work *work, stores next)
{
    const kerni_lookup_job *job = &work->collect.job->lookup;
    memset(work->tables, 0, (size_t)job->table_count * sizeof *work->tables);
    for (int64_t f = 0; f < job->bags.features; f++) {
        work->tables[job->features[f].table].count += lookups_of(job, f);
        work->tables[job->features[f].table].bags += bags_of(job, f);
    }
    for (int64_t t = 0; t < job->table_count; t++) {
        const int64_t count = work->tables[t].count, bags = work->tables[t].bags,
                      dim = job->tables[t].rows.dim;
        work->tables[t] =
            (kerni_runs){.words = next.words,
                         .row_mask = (UINT64_C(1) << kerni_row_bits(&job->tables[t])) - 1,
                         .gradients = (char *)next.staged,
                         .gradient_stride_bytes =
                             next.staged || kerni_has_dense_blocks(job) ? 4 * dim : job->matrix.stride_bytes,
                         .pieces = next.pieces};
        next = (stores){.words = next.words + count,
                        .pieces = next.pieces + kerni_piece_slots(count) * dim,
                        .staged = next.staged ? next.staged + bags * dim : NULL};
    }
    for (int64_t f = 0; f < job->bags.features; f++) {
        kerni_runs *runs = &work->tables[job->features[f].table];
        work->collect.features[f] =
            (kerni_feature_lookups){.words = runs->words + runs->count, .first_bag = runs->bags};
        if (next.staged)
            work->collect.features[f].staged =
                (float *)(runs->gradients + runs->bags * runs->gradient_stride_bytes);
        else if (lookups_of(job, f) > 0)
            runs->gradients = kerni_bag_values(job, f, kerni_whole_feature(job, f).begin);
        runs->count += lookups_of(job, f);
        runs->bags += bags_of(job, f);
        runs->cold_gradients = runs->bags * runs->gradient_stride_bytes > KERNI_NEAR_BYTES / 2;
    }
}

static int64_t add_product(int64_t total, int64_t a, int64_t b)
{
    return kerni_min(total + kerni_capped_product(a, b), KERNI_MAX_LENGTH);
}

static void lay_out_scratch(kerni_backward_work *work, kerni_arena *a)
{
    const kerni_lookup_job *job = &work->collect.job->lookup;
    const int64_t n = job->bags.index_count;
    int64_t piece_floats = 0, gradient_floats = 0, widest = 0;
    for (int64_t f = 0; f < job->bags.features; f++) {
        const int64_t lookups = lookups_of(job, f), dim = kerni_table_of(job, f)->rows.dim;
        if (!job->bags.feature_tables)
            piece_floats = add_product(piece_floats, kerni_piece_slots(lookups), dim);
        gradient_floats = add_product(gradient_floats, bags_of(job, f), dim);
        widest = kerni_max(widest, lookups > 0 ? dim : 0);
    }
    if (job->bags.feature_tables) /* a table has slots only if it has over KERNI_PIECE lookups, so this is
                                     enough */
        piece_floats = kerni_capped_product(2 * kerni_piece_slots(n), widest);
    work->collect.features = kerni_take(a, job->bags.features, sizeof *work->collect.features);
    work->collect.bag_of_position = job->bags.sample_weights ? kerni_take(a, n, 8) : NULL;
    work->collect.largest_staged = kerni_take(a, work->shares, sizeof *work->collect.largest_staged);
    work->tables = kerni_take(a, job->table_count, sizeof *work->tables);
    work->sort_counts = kerni_take(a, work->shares, sizeof *work->sort_counts);
    work->chunks = kerni_take(a, n / KERNI_CHUNK + job->table_count, sizeof *work->chunks);
    work->long_runs = kerni_take(a, n / KERNI_PIECE, sizeof *work->long_runs);
    work->group_size = kerni_max(KERNI_GROUP_FLOATS, kerni_padded(widest));
    work->groups = kerni_take(a, 2 * work->shares, 4 * work->group_size);
    stores all;
    all.words = kerni_take(a, n, 8);
    work->spare_words = kerni_take(a, n, 8);
    all.pieces = kerni_take(a, piece_floats, 4);
    all.staged = stages_gradient(work->collect.job) ? kerni_take(a, gradient_floats, 4) : NULL;
    if (a->memory)
        place_lookups(work, all);
}

/* A share always uses the same stretch of the spare words, which thus stays in its cache. */
static void sort_table(kern_context *ctx, int32_t shares, kerni_backward_work *work, int64_t t, int32_t share)
{
    const kerni_lookup_job *job = &work->collect.job->lookup;
    kerni_runs *runs = &work->tables[t];
    kerni_sort(ctx, shares, runs->words, work->spare_words + job->bags.index_count / work->shares * share,
               runs->count, kerni_row_bits(&job->tables[t]), work->sort_counts + share);
    runs->count = kerni_find_row(runs, (kerni_span){0, runs->count}, (uint64_t)job->tables[t].rows.count);
    runs->is_sorted = true;
}

static void sort_if_unsorted(void *state, int64_t t, int32_t share)
{
    kerni_backward_work *work = state;
    if (!work->tables[t].is_sorted)
        sort_table(NULL, 1, work, t, share);
}

/* All threads together sort a table that has more than one thread's part of the batch. Each other table is
 * sorted by a single thread. */
static void sort_tables(kern_context *ctx, kerni_backward_work *work)
{
    const kerni_lookup_job *job = &work->collect.job->lookup;
    for (int64_t t = 0; t < job->table_count; t++) {
        const int64_t count = work->tables[t].count;
        if (count > job->bags.index_count / work->shares)
            sort_table(ctx, (int32_t)kerni_min(kerni_share_count(ctx, SORT_BYTES * count), work->shares),
                       work, t, 0);
    }
    kerni_run_uneven(ctx, work->shares, job->table_count, sort_if_unsorted, work);
}

static kerni_chunk chunk_at(const kerni_backward_work *work, int64_t t, int64_t begin)
{
    return (kerni_chunk){
        .table = t, .begin = begin, .end = kerni_min(begin + KERNI_CHUNK, work->tables[t].count)};
}

/* An update starts with the last table, whose rows are the likeliest to be in the cache since the forward.
 * Row gradients are numbered from the first table. */
static int64_t cut_chunks(kerni_backward_work *work)
{
    const kerni_backward_job *job = work->collect.job;
    int64_t count = 0;
    for (int64_t done = 0; done < job->lookup.table_count; done++) {
        const int64_t t = job->step ? job->lookup.table_count - 1 - done : done;
        for (int64_t i = 0; i < work->tables[t].count; i += KERNI_CHUNK)
            work->chunks[count++] = chunk_at(work, t, i);
    }
    return count;
}

/* A table's gradients lie a whole sample apart, and so may share few of the cache's sets. If they are read
 * often, they are copied side by side, into the spare words that the sort no longer needs. */
static void gather_gradients(kerni_backward_work *work, int64_t t)
{
    enum { LEAST_READS = 4, BAGS_AHEAD = 16 };
    const kerni_lookup_job *job = &work->collect.job->lookup;
    kerni_runs *runs = &work->tables[t];
    const int64_t row_bytes = 4 * job->tables[t].rows.dim;
    const int64_t room = kerni_min(8 * job->bags.index_count, KERNI_NEAR_BYTES / 2);
    if (runs->gradient_stride_bytes == row_bytes || runs->count < LEAST_READS * runs->bags ||
        runs->bags > room / row_bytes)
        return;
    char *dense = (char *)work->spare_words;
    for (int64_t bag = 0; bag < runs->bags; bag++) {
        const char *gradient = runs->gradients + bag * runs->gradient_stride_bytes;
        kerni_prefetch_row(
            KERNI_TO_L2,
            kerni_address((uintptr_t)gradient + BAGS_AHEAD * (uint64_t)runs->gradient_stride_bytes),
            row_bytes);
        memcpy(dense + bag * row_bytes, gradient, (size_t)row_bytes);
    }
    runs->gradients = dense;
    runs->gradient_stride_bytes = row_bytes;
    runs->cold_gradients = false;
}

/* A single thread updates each table right after its sort, while its words are still near the core. */
static void update_table_by_table(kerni_backward_work *work)
{
    for (int64_t t = work->collect.job->lookup.table_count - 1; t >= 0; t--) {
        sort_table(NULL, 1, work, t, 0);
        gather_gradients(work, t);
        for (int64_t i = 0; i < work->tables[t].count; i += KERNI_CHUNK) {
            work->chunks[0] = chunk_at(work, t, i);
            kerni_apply_chunk(work, 0, 0);
        }
    }
}

/* Gives each chunk the place of its first run among the caller's row gradients, and checks that all fit. */
static kern_status number_entries(kern_context *ctx, kerni_backward_work *work, int64_t chunks)
{
    const kerni_backward_job *job = work->collect.job;
    kerni_run_uneven(ctx, work->shares, chunks, kerni_count_runs, work);
    int64_t entries = 0;
    for (int64_t t = 0, i = 0; t <= job->lookup.table_count; t++) {
        job->row_gradients->offsets[t] = entries;
        for (; i < chunks && work->chunks[i].table == t; i++) {
            const int64_t runs = work->chunks[i].entry;
            work->chunks[i].entry = entries;
            entries += runs;
        }
    }
    const int64_t room = job->row_gradients->values.count;
    return entries > room ? kerni_report(kerni_room_fault(room, entries)) : KERN_OK;
}

static kern_status run_passes(kern_context *ctx, kerni_backward_work *work)
{
    const kerni_backward_job *job = work->collect.job;
    const kern_rows weight_gradients = {.format = KERN_ROW_F32,
                                        .data = job->sample_weight_gradient,
                                        .count = job->lookup.bags.index_count,
                                        .dim = 1,
                                        .stride_bytes = 4};
    if (job->sample_weight_gradient)
        kerni_clear_unused(&job->lookup, &weight_gradients);
    memset(work->collect.largest_staged, 0, (size_t)work->shares * sizeof *work->collect.largest_staged);
    const int64_t bad =
        kerni_run_parts(ctx, work->shares, &job->lookup, KERNI_BEST(collect), NULL, &work->collect);
    KERNI_TRY(kerni_report_bad_indices(&job->lookup, bad));
    if (!job->step && !job->row_gradients)
        return KERN_OK;
    if (job->step)
        KERNI_TRY(kerni_check_batch_gradient(ctx, &work->collect, work->shares, stages_gradient(job)));
    if (job->step && work->shares == 1) {
        update_table_by_table(work);
    } else {
        sort_tables(ctx, work);
        const int64_t chunks = cut_chunks(work);
        if (job->row_gradients)
            KERNI_TRY(number_entries(ctx, work, chunks));
        kerni_run_uneven(ctx, work->shares, chunks, kerni_apply_chunk, work);
    }
    kerni_run_uneven(ctx, work->shares, atomic_load(&work->long_run_count), kerni_apply_long_run, work);
    return KERN_OK;
}

kern_status kerni_cpu_embedding_backward(kern_context *ctx, const kerni_backward_job *job)
{
    KERNI_TRY(kerni_check_offsets(ctx, &job->lookup));
    kerni_backward_work work = {.collect = {.job = job},
                                .shares = kerni_share_count(ctx, kerni_batch_bytes(&job->lookup))};
    kerni_arena needed = {0};
    lay_out_scratch(&work, &needed);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, needed.used, &scratch));
    lay_out_scratch(&work, &(kerni_arena){scratch, 0});
    kern_status status = run_passes(ctx, &work);
    kerni_scratch_return(ctx, scratch);
    return status;
}
