/* Sums the gradient of each run, and hands it to the optimizer or to the caller. */
#include "cpu/embedding/runs.h"

/* How many lookups early a sum asks for a cold gradient. */
enum { GRADIENTS_AHEAD = 16 };

/* A chunk, as one share sees it. */
typedef struct task {
    kerni_backward_work *work;
    const kern_table *table;
    const kerni_runs *runs;
    kerni_chunk chunk;
    float *sums, *directions;
} task;

/* Up to KERNI_PIECE lookups, which make whole runs or one piece. Most runs are one lookup. The optimizer
 * reads the gradient of such a run where it is, so only the others become bags to sum. */
typedef struct window {
    int64_t lookups, runs, bags;
    int64_t rows[KERNI_PIECE];
    uint64_t run_gradients[KERNI_PIECE]; /* 0 until it is summed */
    uint64_t gradients[KERNI_PIECE + GRADIENTS_AHEAD];
    float weights[KERNI_PIECE];
    int32_t ends[KERNI_PIECE];
} window;

static task task_of(void *state, const kerni_chunk *chunk, int32_t share)
{
    kerni_backward_work *work = state;
    float *group = work->groups + 2 * share * work->group_size;
    return (task){work,
                  &work->collect.job->lookup.tables[chunk->table],
                  &work->tables[chunk->table],
                  *chunk,
                  group,
                  group + work->group_size};
}

static uint64_t row_at(const kerni_runs *runs, int64_t i) { return runs->words[i] & runs->row_mask; }

static bool same_row(const kerni_runs *runs, int64_t i, int64_t later)
{
    return i >= 0 && later < runs->count && row_at(runs, i) == row_at(runs, later);
}

int64_t kerni_find_row(const kerni_runs *runs, kerni_span within, uint64_t row)
{
    while (within.begin < within.end) {
        const int64_t middle = (within.begin + within.end) / 2;
        if (row_at(runs, middle) < row)
            within.begin = middle + 1;
        else
            within.end = middle;
    }
    return within.begin;
}

/* Where the run of lookup `i` ends, or `limit` if that is sooner. */
static int64_t run_end(const kerni_runs *runs, int64_t i, int64_t limit)
{
    return kerni_find_row(runs, (kerni_span){i, kerni_min(limit, runs->count)}, row_at(runs, i) + 1);
}

/* Where the first run or piece starts, from lookup `i` on. */
static int64_t next_start(const kerni_runs *runs, int64_t i)
{
    if (!same_row(runs, i - 1, i))
        return i;
    const int64_t start = kerni_find_row(runs, (kerni_span){0, i}, row_at(runs, i));
    return run_end(runs, i, start + kerni_round_up(i - start, KERNI_PIECE));
}

void kerni_count_runs(void *state, int64_t index, int32_t share)
{
    (void)share;
    const kerni_backward_work *work = state;
    kerni_chunk *chunk = &work->chunks[index];
    const kerni_runs runs = work->tables[chunk->table];
    int64_t count = chunk->begin == 0;
    for (int64_t i = kerni_max(chunk->begin, 1), end = chunk->end; i < end; i++)
        count += row_at(&runs, i) != row_at(&runs, i - 1);
    chunk->entry = count;
}

/* Takes the runs that end within the span, or all of it if it `is_piece`. It has no branch that skewed
 * indices would make hard to predict. */
KERNI_INLINE void read_window_as(const task *t, kerni_span span, bool is_piece, bool is_weighted, window *w)
{
    const kerni_runs runs = *t->runs;
    const float *weights = t->work->collect.job->lookup.bags.sample_weights;
    const int64_t *units = t->work->collect.units, row_bits = kerni_row_bits(t->table);
    const bool skips_singles = !is_weighted && !is_piece && t->work->collect.job->step;
    const uint64_t after = is_piece || span.end == runs.count ? UINT64_MAX : row_at(&runs, span.end);
    int64_t run = 0, bag = 0, summed = 0, taken = span.begin;
    bool is_first = skips_singles;
    for (int64_t i = span.begin; i < span.end; i++) {
        const uint64_t row = row_at(&runs, i), above = runs.words[i] >> row_bits;
        const uint64_t gradient = (uintptr_t)runs.gradients + (is_weighted ? (uint64_t)units[above] : above) *
                                                                  (uint64_t)runs.gradient_stride_bytes;
        const bool is_last = row != (i + 1 < span.end ? row_at(&runs, i + 1) : after),
                   is_single = is_first & is_last;
        w->gradients[summed] = gradient;
        if (is_weighted)
            w->weights[summed] = weights[above];
        summed += !is_single;
        w->ends[bag] = (int32_t)summed;
        bag += is_last & !is_single;
        w->rows[run] = (int64_t)row;
        w->run_gradients[run] = gradient & -(uint64_t)is_single;
        run += is_last;
        taken = is_last ? i + 1 : taken;
        is_first = is_last & skips_singles;
    }
    for (int64_t i = summed; i < summed + GRADIENTS_AHEAD; i++)
        w->gradients[i] = (uintptr_t)kerni_no_row;
    w->lookups = taken - span.begin;
    w->runs = run;
    w->bags = bag;
}

static void read_window(const task *t, kerni_span span, bool is_piece, window *w)
{
    if (t->work->collect.units)
        read_window_as(t, span, is_piece, true, w);
    else
        read_window_as(t, span, is_piece, false, w);
}

static void sum_bags(const task *t, const window *w, kerni_span bags, void *sums, int64_t stride_bytes)
{
    const kerni_sum_job job = {.format = KERN_ROW_F32,
                               .dim = t->table->rows.dim,
                               .rows = w->gradients,
                               .weights = t->work->collect.units ? w->weights : NULL,
                               .ahead = t->runs->cold_gradients ? GRADIENTS_AHEAD : 0,
                               .first = bags.begin > 0 ? w->ends[bags.begin - 1] : 0,
                               .ends = w->ends + bags.begin,
                               .scales = NULL,
                               .bags = bags.end - bags.begin,
                               .sums = sums,
                               .sums_stride_bytes = stride_bytes};
    if (job.bags > 0)
        KERNI_BEST(sum)(&job);
}

/* Completes the chunk's next entries, whose values are stored. */
static void name_entries(const task *t, const int64_t *rows, int64_t count)
{
    const kern_row_gradients *found = t->work->collect.job->row_gradients;
    kerni_clear_rows(&found->values, t->chunk.entry, count, t->table->rows.dim);
    memcpy(found->rows + t->chunk.entry, rows, (size_t)count * sizeof *rows);
}

static void hand_over(task *t, const window *w)
{
    const kern_rows *values = &t->work->collect.job->row_gradients->values;
    sum_bags(t, w, (kerni_span){0, w->bags}, kerni_row(values, t->chunk.entry), values->stride_bytes);
    name_entries(t, w->rows, w->runs);
    t->chunk.entry += w->runs;
}

/* Sums a group of rows at a time, so that the optimizer finds them in L1. */
static void optimize(const task *t, window *w)
{
    const int64_t padded = kerni_padded(t->table->rows.dim);
    const int64_t group = kerni_min(KERNI_GROUP_ROWS, t->work->group_size / padded);
    kerni_span bags = {0, 0};
    for (int64_t done = 0; done < w->runs; done += group) {
        const int64_t count = kerni_min(group, w->runs - done);
        bags.begin = bags.end;
        for (uint64_t *gradient = w->run_gradients + done; gradient < w->run_gradients + done + count;
             gradient++) {
            const bool is_bag = *gradient == 0;
            *gradient |= (uintptr_t)(t->sums + (bags.end - bags.begin) * padded) & -(uint64_t)is_bag;
            bags.end += is_bag;
        }
        sum_bags(t, w, bags, t->sums, 4 * padded);
        const kerni_update_job update = {
            t->work->collect.job->step, t->table,     t->chunk.table, w->rows + done,
            w->run_gradients + done,    count,        w->runs - done, done == 0,
            t->runs->cold_gradients,    t->directions};
        KERNI_BEST(update)(&update);
    }
}

static float *piece_sum(const task *t, int64_t start, bool is_first)
{
    return t->runs->pieces + (start / KERNI_PIECE * 2 + is_first) * t->table->rows.dim;
}

static void sum_piece(task *t, int64_t start, window *w)
{
    const bool is_first = !same_row(t->runs, start - 1, start);
    read_window(t, (kerni_span){start, run_end(t->runs, start, start + KERNI_PIECE)}, true, w);
    sum_bags(t, w, (kerni_span){0, 1}, piece_sum(t, start, is_first), 0);
    if (is_first)
        t->work->long_runs[atomic_fetch_add(&t->work->long_run_count, 1)] =
            (kerni_chunk){t->chunk.table, start, run_end(t->runs, start, INT64_MAX), t->chunk.entry++};
}

void kerni_apply_chunk(void *state, int64_t index, int32_t share)
{
    task t = task_of(state, &((kerni_backward_work *)state)->chunks[index], share);
    const int64_t end = next_start(t.runs, t.chunk.end);
    window w;
    for (int64_t i = next_start(t.runs, t.chunk.begin); i < end; i += w.lookups) {
        if (same_row(t.runs, i - 1, i) || same_row(t.runs, i, i + KERNI_PIECE)) {
            sum_piece(&t, i, &w);
        } else {
            read_window(&t, (kerni_span){i, kerni_min(i + KERNI_PIECE, end)}, false, &w);
            if (t.work->collect.job->step)
                optimize(&t, &w);
            else
                hand_over(&t, &w);
        }
    }
}

void kerni_apply_long_run(void *state, int64_t index, int32_t share)
{
    task t = task_of(state, &((kerni_backward_work *)state)->long_runs[index], share);
    const int64_t dim = t.table->rows.dim, row = (int64_t)row_at(t.runs, t.chunk.begin);
    float *total = piece_sum(&t, t.chunk.begin, true);
    for (int64_t start = t.chunk.begin + KERNI_PIECE; start < t.chunk.end; start += KERNI_PIECE) {
        const float *piece = piece_sum(&t, start, false);
        VECTORIZE
        for (int64_t col = 0; col < dim; col++)
            total[col] += piece[col];
    }
    const kerni_backward_job *job = t.work->collect.job;
    if (job->step) {
        const kerni_update_job update = {.step = job->step,
                                         .table = t.table,
                                         .table_number = t.chunk.table,
                                         .rows = &row,
                                         .gradients = &(uint64_t){(uintptr_t)total},
                                         .count = 1,
                                         .known = 1,
                                         .is_first = true,
                                         .directions = t.directions};
        KERNI_BEST(update)(&update);
    } else {
        memcpy(kerni_row(&job->row_gradients->values, t.chunk.entry), total, (size_t)dim * sizeof *total);
        name_entries(&t, &row, 1);
    }
}
