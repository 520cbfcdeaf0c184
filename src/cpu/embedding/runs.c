/* Sums the gradient of each run, and hands it to the optimizer or to the caller. */
#include "cpu/embedding/runs.h"

/* How many lookups early a sum asks for a cold gradient. */
enum { GRADIENTS_AHEAD = 32 };

/* A chunk, as one share sees it. */
typedef struct task {
    kerni_backward_work *work;
    const kern_table *table;
    const kerni_runs *runs;
    kerni_chunk chunk;
    float *sums, *directions;
} task;

/* Up to KERNI_PIECE lookups, which make whole runs or one piece, as the general kernels take them. Most runs
 * are one lookup, whose gradient the optimizer reads where it lies. Only the other runs are summed. */
typedef struct run_list {
    int64_t lookups, runs, summed_runs, summed_lookups;
    int64_t rows[KERNI_PIECE];
    uint64_t run_gradients[KERNI_PIECE]; /* the address of each run's gradient, or 0 until that is summed */

    /* The lookups of the runs that are summed, and where each of those runs ends. */
    int64_t bags[KERNI_PIECE];
    float weights[KERNI_PIECE];
    int32_t ends[KERNI_PIECE];
} run_list;

static task task_of(void *state, const kerni_chunk *chunk, int32_t share)
{
    kerni_backward_work *work = state;
    float *group = work->groups + 2 * share * work->group_size;
    return (task){.work = work,
                  .table = &work->collect.job->lookup.tables[chunk->table],
                  .runs = &work->tables[chunk->table],
                  .chunk = *chunk,
                  .sums = group,
                  .directions = group + work->group_size};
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

/* Lists the runs that end within the span. If the span `is_piece`, all of it counts as one run. The loop has
 * no branch that skewed indices would make hard to predict. */
KERNI_INLINE void list_runs_as(const task *t, kerni_span span, bool is_piece, bool is_weighted,
                               run_list *list)
{
    const kerni_runs runs = *t->runs;
    const float *weights = t->work->collect.job->lookup.bags.sample_weights;
    const int64_t *bag_of_position = t->work->collect.bag_of_position, row_bits = kerni_row_bits(t->table);
    const bool skips_singles = !is_weighted && !is_piece && t->work->collect.job->step;
    const uint64_t after = is_piece || span.end == runs.count ? UINT64_MAX : row_at(&runs, span.end);
    int64_t run = 0, summed_run = 0, listed = 0, taken = span.begin;
    bool may_be_single = skips_singles;
    for (int64_t i = span.begin; i < span.end; i++) {
        const uint64_t row = row_at(&runs, i), above = runs.words[i] >> row_bits;
        const int64_t bag = is_weighted ? bag_of_position[above] : (int64_t)above;
        const uint64_t gradient = (uintptr_t)(runs.gradients + bag * runs.gradient_stride_bytes);
        const bool is_last = row != (i + 1 < span.end ? row_at(&runs, i + 1) : after),
                   is_single = may_be_single & is_last;
        list->bags[listed] = bag;
        if (is_weighted)
            list->weights[listed] = weights[above];
        listed += !is_single;
        list->ends[summed_run] = (int32_t)listed;
        summed_run += is_last & !is_single;
        list->rows[run] = (int64_t)row;
        list->run_gradients[run] = gradient & -(uint64_t)is_single;
        run += is_last;
        taken = is_last ? i + 1 : taken;
        may_be_single = is_last & skips_singles;
    }
    list->lookups = taken - span.begin;
    list->runs = run;
    list->summed_runs = summed_run;
    list->summed_lookups = listed;
}

static void list_runs(const task *t, kerni_span span, bool is_piece, run_list *list)
{
    if (t->work->collect.bag_of_position)
        list_runs_as(t, span, is_piece, true, list);
    else
        list_runs_as(t, span, is_piece, false, list);
}

static void sum_runs(const task *t, const run_list *list, kerni_span summed, void *sums, int64_t stride_bytes)
{
    if (summed.begin == summed.end)
        return;
    const kern_rows gradients = {.format = KERN_ROW_F32,
                                 .data = (void *)t->runs->gradients,
                                 .count = t->runs->bags,
                                 .dim = t->table->rows.dim,
                                 .stride_bytes = t->runs->gradient_stride_bytes};
    const kerni_sum_job job = {.rows = &gradients,
                               .indices = list->bags,
                               .weights = t->work->collect.bag_of_position ? list->weights : NULL,
                               .index_type = KERN_I64,
                               .end_type = KERN_I32,
                               .ends = list->ends + summed.begin,
                               .first_position = summed.begin > 0 ? list->ends[summed.begin - 1] : 0,
                               .bags = summed.end - summed.begin,
                               .sums = sums,
                               .sums_stride_bytes = stride_bytes,
                               .ahead = t->runs->cold_gradients ? GRADIENTS_AHEAD : 0,
                               .end_position = list->summed_lookups};
    KERNI_BEST(sum)(&job);
}

/* Completes the chunk's next row gradients, whose sums are already stored, with their rows and padding. */
static void name_entries(const task *t, const int64_t *rows, int64_t count)
{
    const kern_row_gradients *found = t->work->collect.job->row_gradients;
    kerni_clear_rows(&found->values, t->chunk.entry, count, t->table->rows.dim);
    memcpy(found->rows + t->chunk.entry, rows, (size_t)count * sizeof *rows);
}

static void hand_over(task *t, const run_list *list)
{
    const kern_rows *values = &t->work->collect.job->row_gradients->values;
    sum_runs(t, list, (kerni_span){0, list->summed_runs}, kerni_row(values, t->chunk.entry),
             values->stride_bytes);
    name_entries(t, list->rows, list->runs);
    t->chunk.entry += list->runs;
}

/* Sums a group of rows at a time, so that the optimizer finds them in L1. */
static void optimize(const task *t, run_list *list)
{
    const int64_t padded = kerni_padded(t->table->rows.dim);
    const int64_t group = kerni_min(KERNI_GROUP_ROWS, t->work->group_size / padded);
    kerni_span summed = {0, 0};
    for (int64_t done = 0; done < list->runs; done += group) {
        const int64_t count = kerni_min(group, list->runs - done);
        summed.begin = summed.end;
        for (uint64_t *gradient = list->run_gradients + done; gradient < list->run_gradients + done + count;
             gradient++) {
            const bool needs_sum = *gradient == 0;
            *gradient |= (uintptr_t)(t->sums + (summed.end - summed.begin) * padded) & -(uint64_t)needs_sum;
            summed.end += needs_sum;
        }
        sum_runs(t, list, summed, t->sums, 4 * padded);
        const kerni_update_job update = {.step = t->work->collect.job->step,
                                         .table = t->table,
                                         .table_number = t->chunk.table,
                                         .rows = list->rows + done,
                                         .gradients = list->run_gradients + done,
                                         .count = count,
                                         .known = list->runs - done,
                                         .is_first = done == 0,
                                         .cold_gradients = t->runs->cold_gradients,
                                         .directions = t->directions};
        KERNI_BEST(update)(&update);
    }
}

/* Where the first long run starts within a span of whole runs and pieces, or else the span's end. The search
 * probes lookups that are half a piece apart, so a long run holds two neighbouring probes. */
static int64_t first_long_run(const kerni_runs *runs, kerni_span span)
{
    for (int64_t i = span.begin; i < span.end + KERNI_PIECE / 2; i += KERNI_PIECE / 2) {
        if (!same_row(runs, i, i + KERNI_PIECE / 2))
            continue;
        const int64_t start = kerni_find_row(runs, (kerni_span){span.begin, i}, row_at(runs, i));
        if (same_row(runs, start, start + KERNI_PIECE))
            return kerni_min(start, span.end);
    }
    return span.end;
}

/* Updates the rows of the runs from the start of `span` on, up to its end or to the first long run. Returns
 * how many lookups they have. */
static int64_t update_fused(const task *t, kerni_span span)
{
    enum { MOST = KERNI_CHUNK + KERNI_PIECE }; /* a chunk's last run may end in the next chunk */
    const kerni_runs runs = *t->runs;
    const uint64_t *words = runs.words + span.begin;
    const int64_t lookups = first_long_run(&runs, span) - span.begin;
    int64_t rows[MOST], last = 0;
    int32_t ends[MOST];
    uint64_t row = words[0] & runs.row_mask;
    for (int64_t i = 1; i < lookups; i++) { /* without a branch, which skewed indices would defeat */
        const uint64_t next = words[i] & runs.row_mask;
        rows[last] = (int64_t)row;
        ends[last] = (int32_t)i;
        last += next != row;
        row = next;
    }
    rows[last] = (int64_t)row;
    ends[last] = (int32_t)lookups;
    const kerni_fused_job job = {.step = t->work->collect.job->step,
                                 .table = t->table,
                                 .words = words,
                                 .last_word = runs.count - 1 - span.begin,
                                 .row_bits = kerni_row_bits(t->table),
                                 .gradients = runs.gradients,
                                 .gradient_stride_bytes = runs.gradient_stride_bytes,
                                 .cold_gradients = runs.cold_gradients,
                                 .rows = rows,
                                 .ends = ends,
                                 .runs = last + 1};
    KERNI_BEST(fused_update)(&job);
    return lookups;
}

static float *piece_sum(const task *t, int64_t start, bool is_first)
{
    return t->runs->pieces + (start / KERNI_PIECE * 2 + is_first) * t->table->rows.dim;
}

/* Sums one piece of a long run into its slot. The first piece also lists the run for the last pass. */
static void sum_piece(task *t, int64_t start, run_list *list)
{
    const bool is_first = !same_row(t->runs, start - 1, start);
    list_runs(t, (kerni_span){start, run_end(t->runs, start, start + KERNI_PIECE)}, true, list);
    sum_runs(t, list, (kerni_span){0, 1}, piece_sum(t, start, is_first), 0);
    if (is_first)
        t->work->long_runs[atomic_fetch_add(&t->work->long_run_count, 1)] =
            (kerni_chunk){.table = t->chunk.table,
                          .begin = start,
                          .end = run_end(t->runs, start, INT64_MAX),
                          .entry = t->chunk.entry++};
}

void kerni_apply_chunk(void *state, int64_t index, int32_t share)
{
    task t = task_of(state, &((kerni_backward_work *)state)->chunks[index], share);
    const int64_t end = next_start(t.runs, t.chunk.end);
    const kerni_step *step = t.work->collect.job->step;
    const bool is_fused = step && !t.work->collect.bag_of_position && kerni_can_fuse(step, &t.table->rows);
    run_list list;
    for (int64_t i = next_start(t.runs, t.chunk.begin); i < end;) {
        if (same_row(t.runs, i - 1, i) || same_row(t.runs, i, i + KERNI_PIECE)) {
            sum_piece(&t, i, &list);
            i += list.lookups;
        } else if (is_fused) {
            i += update_fused(&t, (kerni_span){i, end});
        } else {
            list_runs(&t, (kerni_span){i, kerni_min(i + KERNI_PIECE, end)}, false, &list);
            if (step)
                optimize(&t, &list);
            else
                hand_over(&t, &list);
            i += list.lookups;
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
