/* The backward's driver and its first kernels, which collect the lookups, sort them by row, and describe each
 * row's run. runs.cuh explains the scheme. */
#include "gpu/embedding/cache/view.cuh"
#include "gpu/embedding/gradients.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

DEVICE int64_t first_key_of(const batch &b, int64_t table)
{
    return static_cast<const int64_t *>(b.extras)[table];
}
DEVICE int64_t no_row_key(const batch &b) { return first_key_of(b, b.table_count); }

/* `key` must not be no_row_key(). Of several tables that start at the same key, only the last has rows. */
DEVICE int64_t table_of_key(const batch &b, int64_t key)
{
    return last_at_most(b.table_count, key, [&](int64_t t) { return first_key_of(b, t); });
}

struct bag_divisors {
    divisor by_batch, by_mean_length;
};

struct found_bag {
    int64_t number, length;
};

/* Finds the bag of a position, which must be in one. Bags are often equally long, so a guess comes before the
 * search. With bad offsets the bag is wrong, but it exists. */
DEVICE found_bag bag_at(const batch &b, const bag_divisors &d, int64_t position)
{
    int64_t bag = kerni_min(d.by_mean_length.quotient(position), b.bag_count - 1);
    if (const int64_t start = offset_of(b, bag), end = offset_of(b, bag + 1);
        start <= position && position < end)
        return {bag, (int64_t)((uint64_t)end - (uint64_t)start)};
    bag = last_at_most(b.bag_count, position, [&](int64_t n) { return offset_of(b, n); });
    return {bag, (int64_t)((uint64_t)offset_of(b, bag + 1) - (uint64_t)offset_of(b, bag))};
}

/* The table of a lookup, and where its gradient starts in the matrix. */
struct placed_lookup {
    int64_t table, row, column;
};

/* kerni_place_of_gradient(), without a division. */
template <bool HAS_BLOCKS>
DEVICE placed_lookup place_lookup(const batch &b, const bag_divisors &d, int64_t bag, int64_t position)
{
    const bool is_pooled = b.bags.pooling != KERN_POOL_NONE;
    if (HAS_BLOCKS) {
        const int64_t feature = kerni_feature_of_bag(&b, bag);
        const kerni_place at = kerni_place_of(&b, feature, is_pooled ? bag : position);
        return {.table = b.features[feature].table, .row = at.row, .column = at.column};
    }
    const kerni_feature feature = b.features[d.by_batch.quotient(bag)];
    return {.table = feature.table,
            .row = is_pooled ? d.by_batch.remainder(bag) : position,
            .column = feature.column};
}

/* Gives the source of a lookup's gradient, and returns the lookup's key. The position must be in a bag. */
template <bool HAS_BLOCKS, bool CACHED>
DEVICE int64_t describe_lookup(const batch &b, const cache_view &cache, const bag_divisors &d,
                               int64_t position, source *from)
{
    const found_bag bag = bag_at(b, d, position);
    const placed_lookup at = place_lookup<HAS_BLOCKS>(b, d, bag.number, position);
    const found_row row = find_row<CACHED>(b, cache, &b.tables[at.table], position, true);
    *from = {.values =
                 kerni_row(&b.matrix, at.row) + at.column * kerni_dtype_size(kern_dtype(b.matrix.format)),
             .scale = b.bags.pooling == KERN_POOL_MEAN ? __fdiv_rn(1, (float)bag.length) : 1,
             .weight = b.bags.sample_weights ? b.bags.sample_weights[position] : 1};
    return row.address ? first_key_of(b, at.table) + row.number : no_row_key(b);
}

/* The key of a position. The sort overwrites it, so only kernels that run before the sort, or without the
 * sort, may ask. */
DEVICE int64_t key_at(const backward_task &task, int64_t position)
{
    return task.sort.sorted.key_in(task.sort.unsorted()[position]);
}

/* Notes the first lookup with a bad gradient, among those that this thread has collected. */
DEVICE void check_gradients(const backward_task &task)
{
    const batch &b = task.b;
    for (int64_t position = thread_number(); position < b.bags.index_count; position += thread_count()) {
        const int64_t key = key_at(task, position);
        const source from = task.by_position[position];
        int64_t left = key == no_row_key(b) ? 0 : b.tables[table_of_key(b, key)].rows.dim;
        NO_UNROLL
        while (left > 0 && kerni_is_good_term(bounds_of(task),
                                              load_float(kern_dtype(b.matrix.format), from.values, left - 1),
                                              from.weight))
            left--;
        if (left > 0) {
            note_bad(b.faults, BAD_INDEX, b.bags.index_count + position);
            return;
        }
    }
}

struct backward_diagnosis {
    const backward_task &task;

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        const batch &b = task.b;
        const int64_t position = where - b.bags.index_count;
        if (kind == BAD_OFFSET || position < 0)
            return batch_diagnosis{b}(kind, where);
        const int64_t bag = last_at_most(b.bag_count, position, [&](int64_t n) { return offset_of(b, n); });
        return kerni_lookup_gradient_fault(&b, bounds_of(task), bag, position);
    }
};

/* Writes each position's key and source. It also checks the offsets, the indices, and a gradient that
 * screen_gradient() suspects. */
template <bool HAS_BLOCKS, bool CACHED>
__global__ void LAUNCH_BOUNDS(BLOCK, 6)
    collect_kernel(const __grid_constant__ backward_task task, const __grid_constant__ bag_divisors divisors,
                   const __grid_constant__ cache_view cache)
{
    const batch &b = task.b;
    const bool is_suspect = b.faults->first_suspect != NOWHERE;
    if (thread_number() == 0)
        *task.counts = {};
    for (int64_t position = thread_number(); position < b.bags.index_count; position += thread_count()) {
        source from = {};
        int64_t key = no_row_key(b);
        if (is_in_a_bag(b, position))
            key = describe_lookup<HAS_BLOCKS, CACHED>(b, cache, divisors, position, &from);
        else if (CACHED && cache.places[position].home) /* its bag has changed since the prefetch */
            note_bad(b.faults, BAD_INDEX, position);
        task.sort.unsorted()[position] = task.sort.sorted.word_for(key, position);
        task.by_position[position] = from;
    }
    check_offsets(b);
    if (is_suspect)
        check_gradients(task);
}

/* The gradient of each sample weight: the dot product of its row and its bag's gradient. A group takes a
 * position, and each lane keeps one of the CPU's partial sums. */
template <bool CACHED>
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    weight_gradient_kernel(const __grid_constant__ backward_task task, float *found,
                           const __grid_constant__ cache_view cache)
{
    const batch &b = task.b;
    const group g(KERNI_PARTIAL_SUMS);
    for (int64_t position = g.number(); position < b.bags.index_count; position += g.count()) {
        float sum = 0;
        if (const int64_t key = key_at(task, position); key != no_row_key(b)) {
            const int64_t t = table_of_key(b, key);
            const kern_rows &rows = b.tables[t].rows;
            const char *weights =
                CACHED ? cache.places[position].address : kerni_row(&rows, key - first_key_of(b, t));
            const source from = task.by_position[position];
            for (int64_t col = g.lane; col < rows.dim; col += g.size) {
                const float gradient = load_float(kern_dtype(b.matrix.format), from.values, col);
                sum =
                    __fmaf_rn(load_float(kern_dtype(rows.format), weights, col),
                              __fmul_rn(from.scale, kerni_clamp_gradient(gradient, task.max_gradient)), sum);
            }
        }
        sum = g.sum(sum);
        if (g.lane == 0)
            found[position] = __fadd_rn(sum, 0);
    }
}

/* The lookups, in an order that keeps the lookups of each row together. */
struct run_order {
    sorted_lookups sorted;
    bool is_from_fetch;         /* if so, its keys are the cache's names */
    const int64_t *runs_before; /* see run_numbering; NULL if runs may be listed in any order */
};

/* Cuts a long run into pieces, and returns the number of the first. Runs claim their numbers in any order,
 * which changes where the pieces' sums lie but not their values. */
DEVICE int32_t list_pieces(const backward_task &task, int64_t dim, int32_t start, int32_t length)
{
    const auto pieces = (int32_t)kerni_divide_up(length, KERNI_PIECE);
    const int32_t first = atomicAdd(&task.counts->pieces, pieces);
    for (int32_t k = 0; k < pieces; k++)
        task.pieces[first + k] = {.dim = dim,
                                  .start = start + k * KERNI_PIECE,
                                  .length = up_to(KERNI_PIECE, length - k * KERNI_PIECE)};
    return first;
}

template <bool CACHED>
DEVICE row_run describe_run(const backward_task &task, const cache_view &cache, const sorted_lookups &sorted,
                            int32_t start, int64_t key)
{
    row_run r;
    r.length = sorted.run_length(start);
    r.table = (int32_t)table_of_key(task.b, key);
    r.row = key - first_key_of(task.b, r.table);
    const kern_rows &rows = task.b.tables[r.table].rows;
    r.dim = (int32_t)kerni_min(rows.dim, INT32_MAX);
    r.first = r.length <= LONGEST_SHORT_RUN ? start : list_pieces(task, rows.dim, start, r.length);
    if (CACHED) {
        const row_place place = cache.places[sorted.position(start)];
        r.weights = place.address;
        mark_updated(cache, place);
    } else {
        r.weights = kerni_row(&rows, r.row);
    }
    return r;
}

/* Lists a run for each row, and puts the sources in sorted order. It also concludes the checks of
 * collect_kernel(), which spares a launch. */
template <bool CACHED>
__global__ void LAUNCH_BOUNDS(BLOCK, 5)
    describe_runs_kernel(const __grid_constant__ backward_task task, const __grid_constant__ run_order order,
                         const __grid_constant__ cache_view cache)
{
    __shared__ int32_t first_run;
    const sorted_lookups &sorted = order.sorted;
    for (int64_t i = thread_number(); i - threadIdx.x < sorted.n; i += thread_count()) {
        bool is_listed = false;
        row_run r = {};
        if (i < sorted.n) {
            const source from = task.by_position[sorted.position(i)];
            const int64_t key =
                CACHED && order.is_from_fetch ? key_at(task, sorted.position(i)) : sorted.key(i);
            is_listed = key != no_row_key(task.b) && sorted.starts_run(i);
            if (is_listed)
                r = describe_run<CACHED>(task, cache, sorted, (int32_t)i, key);
            task.sorted[i] = {from.values, from.scale, from.weight}; /* hipcc would copy it through scratch */
        }
        const block_sum listed = sum_over_block<BLOCK>(is_listed);
        if (threadIdx.x == 0) {
            const int32_t next_free = atomicAdd(&task.counts->runs, listed.total);
            first_run = order.runs_before ? (int32_t)order.runs_before[i / BLOCK] : next_free;
        }
        __syncthreads();
        if (is_listed)
            task.runs[first_run + listed.before] = r;
    }
    if (thread_number() != 0)
        return;
    const bool has_bad_data = conclude_batch_here(task.b, backward_diagnosis{task});
    if (task.updates)
        settle_update(task, has_bad_data);
}

void take_scratch(const context *ctx, const backward_job &job, kerni_arena *a, backward_task *task,
                  run_numbering *numbering)
{
    const int64_t n = job.lookup.bags.index_count;
    take(a, n, &task->sort.sorted.words);
    take_for_lookup_sort(a, &task->sort);
    take(a, n, &task->by_position);
    take(a, n, &task->sorted);
    take(a, n, &task->runs);
    take(a, most_pieces(n), &task->pieces);
    take(a, 1, &task->counts);
    take(a, kerni_capped_product(most_pieces(n), task->widest), &task->piece_sums);
    if (job.step)
        take_directions(ctx, job, a, task);
    if (job.row_gradients)
        take_for_run_numbering(a, n, numbering);
}

/* Sizes the task, gives it its scratch, and describes its batch. */
kern_status prepare(context *ctx, const backward_job &job, backward_task *task, run_numbering *numbering)
{
    const kerni_lookup_job &lookup = job.lookup;
    task->widest = kerni_round_up(job.tables.widest_feature, 4);
    task->max_gradient = job.max_gradient;
    if (job.step)
        KERNI_TRY(plan_step(ctx, *job.step, kerni_bound_batch(&job), task));
    KERNI_TRY(plan_lookup_sort(ctx, lookup.bags.index_count, job.tables.row_count, &task->sort));
    if (job.row_gradients)
        KERNI_TRY(plan_run_numbering(ctx, lookup.bags.index_count, numbering));
    kerni_feature_block *blocks;
    KERNI_TRY(lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take_scratch(ctx, job, a, task, numbering);
        take(a, block_count(lookup), &blocks);
    }));
    const auto write_first_keys = [&](int64_t *keys) {
        for (int64_t t = 0; t < lookup.table_count; t++)
            keys[t + 1] = keys[t] + lookup.tables[t].rows.count;
    };
    return describe_with_keys(ctx, described_for::BACKWARD, lookup, blocks, lookup.table_count + 1,
                              write_first_keys, &task->b);
}

template <bool CACHED> kern_status run_backward(context *ctx, const void *whole_job, const cache_view &view)
{
    const backward_job job(*static_cast<const kerni_backward_job *>(whole_job));
    const kern_bags &bags = job.lookup.bags;
    const int64_t n = bags.index_count;
    cache_view cache = view;
    cache.dirty = job.step ? cache.dirty : nullptr;
    backward_task task = {};
    run_numbering numbering = {};
    KERNI_TRY(prepare(ctx, job, &task, &numbering));

    if (job.step)
        KERNI_TRY(screen_gradient(ctx, job.lookup.matrix, bags.sample_weights, n,
                                  {task.max_gradient, task.term_limit}));
    const bag_divisors divisors = {.by_batch = divisor(bags.batch),
                                   .by_mean_length = divisor(n / kerni_max(job.lookup.bag_count, 1))};
    KERNI_TRY(launch(ctx, kerni_max(kerni_max(n, offset_count(job.lookup)), 1),
                     job.lookup.blocks ? collect_kernel<true, CACHED> : collect_kernel<false, CACHED>, task,
                     divisors, cache));
    if (job.sample_weight_gradient)
        KERNI_TRY(launch(ctx, n * KERNI_PARTIAL_SUMS, weight_gradient_kernel<CACHED>, task,
                         job.sample_weight_gradient, cache));
    if (!job.step && !job.row_gradients)
        return conclude_batch(ctx, task.b, false);

    /* An update takes its rows in any order, so it can reuse the fetch's sort. */
    const bool is_from_fetch = job.step && cache.sorted.words;
    const run_order order = {.sorted = is_from_fetch ? cache.sorted : task.sort.sorted,
                             .is_from_fetch = is_from_fetch,
                             .runs_before = numbering.runs_before};
    if (!is_from_fetch)
        KERNI_TRY(sort_lookups(ctx, task.sort));
    if (job.row_gradients)
        KERNI_TRY(number_runs(ctx, order.sorted, numbering));
    KERNI_TRY(launch(ctx, kerni_max(n, 1), describe_runs_kernel<CACHED>, task, order, cache));
    KERNI_TRY(sum_pieces(ctx, task, job));
    return job.step ? update_rows(ctx, task, job) : store_row_gradients(ctx, task, job);
}

} // namespace

/* A dense block starts after whole rows of other features, so it too is aligned if all their widths are. */
backward_job::backward_job(const kerni_backward_job &job)
    : kerni_backward_job(job), tables(kerni_summary_of(&lookup)),
      has_aligned_gradient(has_aligned_quads(lookup.matrix) && tables.feature_dims % 4 == 0)
{
}

kern_status plan_step(context *ctx, const kerni_step &step, kerni_gradient_bounds bounds, backward_task *task)
{
    task->max_gradient = bounds.clamp;
    task->term_limit = bounds.limit;
    task->updates = true;
    task->is_captured = is_captured(ctx->stream);
    if (task->is_captured && kerni_is_like_adam(step.kind))
        return KERNI_FAIL(
            KERN_UNSUPPORTED,
            "a graph would replay one step's bias correction, so an update by the Adams or LAMBs "
            "cannot be captured: make it outside the graph, or use another optimizer");
    return KERN_OK;
}

kern_status embedding_backward(context *ctx, const kerni_backward_job *job)
{
    return through_cache(ctx, job->lookup, false,
                         job->lookup.cache ? run_backward<true> : run_backward<false>, job);
}

} // namespace kerni
