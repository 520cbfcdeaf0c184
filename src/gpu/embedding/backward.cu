/* The backward up to the optimizer: collects the lookups, sorts them into runs, and sums the long runs'
 * pieces. */
#include "gpu/cache/view.cuh"
#include "gpu/embedding/runs.cuh"

namespace kerni
{
namespace
{

DEVICE int64_t no_row_key(const batch &b) { return b.extras[b.table_count]; }

/* For any other key. Of tables that start at one key, only the last has rows. */
DEVICE int64_t table_of_key(const batch &b, int64_t key)
{
    return last_at_most(b.table_count, key, [&](int64_t t) { return b.extras[t]; });
}

/* Returns the key of a position that is in a bag. */
template <bool CACHED>
DEVICE int64_t describe_lookup(const batch &b, const cache_view &cache, const divisor &by_batch,
                               int64_t position, source *from)
{
    const int64_t bag =
        last_at_most(b.bags.features * b.bags.batch, position, [&](int64_t n) { return offset_of(b, n); });
    const kerni_feature feature = b.features[by_batch.quotient(bag)];
    const found_row row = find_row<CACHED>(b, cache, &b.tables[feature.table], position, true);
    const int64_t matrix_row = b.bags.pooling == KERN_POOL_NONE ? position : by_batch.remainder(bag);
    *from = {
        kerni_row(&b.matrix, matrix_row) + feature.column * kerni_dtype_size(kern_dtype(b.matrix.format)),
        b.bags.pooling == KERN_POOL_MEAN ? __fdiv_rn(1, (float)(offset_of(b, bag + 1) - offset_of(b, bag)))
                                         : 1,
        b.bags.sample_weights ? b.bags.sample_weights[position] : 1};
    return row.address ? b.extras[feature.table] + row.number : no_row_key(b);
}

template <bool CACHED>
__global__ void __launch_bounds__(BLOCK, 4)
    collect_kernel(const __grid_constant__ backward_task task, const divisor by_batch,
                   const __grid_constant__ cache_view cache)
{
    const batch &b = task.b;
    if (thread_number() == 0)
        *task.piece_count = 0;
    for (int64_t position = thread_number(); position < b.bags.index_count; position += thread_count()) {
        source from = {};
        const bool counts = !has_bad_offsets(b) && is_in_a_bag(b, position);
        task.groups.keys[position] =
            (uint64_t)(counts ? describe_lookup<CACHED>(b, cache, by_batch, position, &from) : no_row_key(b));
        task.by_position[position] = from;
        task.groups.values[position] = (int32_t)position;
    }
}

/* A lane is one of the CPU's partial sums. */
template <bool CACHED>
__global__ void __launch_bounds__(BLOCK, 4)
    weight_gradient_kernel(const __grid_constant__ backward_task task, float *found,
                           const __grid_constant__ cache_view cache)
{
    const batch &b = task.b;
    const group g(KERNI_PARTIAL_SUMS);
    for (int64_t position = g.number(); position < b.bags.index_count; position += g.count()) {
        float sum = 0;
        if (const auto key = (int64_t)task.groups.keys[position]; key != no_row_key(b)) {
            const int64_t t = table_of_key(b, key);
            const kern_rows &rows = b.tables[t].rows;
            const char *weights =
                CACHED ? cache.places[position].address : kerni_row(&rows, key - b.extras[t]);
            const source from = task.by_position[position];
            for (int64_t col = g.lane; col < rows.dim; col += g.size)
                sum = __fmaf_rn(
                    load_float(kern_dtype(rows.format), weights, col),
                    scaled_gradient(task, from, load_float(kern_dtype(b.matrix.format), from.values, col)),
                    sum);
        }
        sum = g.sum(sum);
        if (g.lane == 0)
            found[position] = __fadd_rn(sum, 0);
    }
}

/* Pieces get their numbers in any order, which changes where their sums lie and not what they are. */
template <bool CACHED>
__global__ void __launch_bounds__(BLOCK, 4)
    describe_runs_kernel(const __grid_constant__ backward_task task, const __grid_constant__ cache_view cache)
{
    const grouping &groups = task.groups;
    for (int64_t i = thread_number(); i < groups.n; i += thread_count()) {
        task.sorted[i] = task.by_position[groups.sorted_values[i]];
        if (i >= *groups.run_count)
            continue;
        const auto key = (int64_t)groups.keys[i];
        const int32_t table = key == no_row_key(task.b) ? -1 : (int32_t)table_of_key(task.b, key);
        row_run r = {table < 0 ? 0 : key - task.b.extras[table],
                     nullptr,
                     table,
                     groups.run_starts[i],
                     groups.run_lengths[i],
                     0};
        if (table >= 0 && CACHED) {
            const row_place place = cache.places[groups.sorted_values[r.start]];
            r.weights = place.address;
            mark_updated(cache, place);
        } else if (table >= 0) {
            r.weights = kerni_row(&task.b.tables[table].rows, r.row);
        }
        if (table >= 0 && r.length > LONGEST_SHORT_RUN) {
            const auto pieces = (int32_t)kerni_divide_up(r.length, KERNI_PIECE);
            r.first_piece = atomicAdd(task.piece_count, pieces);
            for (int32_t k = 0; k < pieces; k++)
                task.pieces[r.first_piece + k] = {table, r.start + k * KERNI_PIECE,
                                                  up_to(KERNI_PIECE, r.length - k * KERNI_PIECE)};
        }
        task.runs[i] = r;
    }
}

/* A thread takes a column, so that its sum runs in the order of the lookups. */
__global__ void __launch_bounds__(BLOCK, 4) sum_pieces_kernel(const __grid_constant__ backward_task task)
{
    constexpr int IN_FLIGHT = 8;
    __shared__ source sources[KERNI_PIECE];
    for (int32_t number = (int32_t)blockIdx.x; number < *task.piece_count; number += (int32_t)gridDim.x) {
        const piece p = task.pieces[number];
        for (int i = (int)threadIdx.x; i < p.length; i += BLOCK)
            sources[i] = task.sorted[p.start + i];
        __syncthreads();
        for (int64_t col = threadIdx.x; col < task.b.tables[p.table].rows.dim; col += BLOCK) {
            float sum = 0;
            for (int first = 0; first < p.length; first += IN_FLIGHT) {
                float values[IN_FLIGHT];
                UNROLL
                for (int k = 0; k < IN_FLIGHT; k++)
                    values[k] = load_float(kern_dtype(task.b.matrix.format),
                                           sources[up_to(p.length - 1, first + k)].values, col);
                UNROLL
                for (int k = 0; k < IN_FLIGHT; k++)
                    if (first + k < p.length)
                        sum = __fmaf_rn(sources[first + k].weight,
                                        scaled_gradient(task, sources[first + k], values[k]), sum);
            }
            task.piece_sums[number * task.widest + col] = sum;
        }
        __syncthreads();
    }
}

/* Each run that is not short has one piece that may not be full. */
int64_t most_pieces(int64_t lookups) { return lookups / (LONGEST_SHORT_RUN + 1) + lookups / KERNI_PIECE; }

/* Returns the room for the batch's descriptors. */
void *take_scratch(const context *ctx, const kerni_lookup_job &job, kerni_arena *a, backward_task *task)
{
    const int64_t n = job.bags.index_count;
    take_for_grouping(a, &task->groups);
    take(a, n, &task->groups.keys);
    take(a, 1, &task->groups.run_count);
    take(a, n, &task->by_position);
    take(a, n, &task->sorted);
    take(a, n, &task->runs);
    take(a, most_pieces(n), &task->pieces);
    take(a, 1, &task->piece_count);
    take(a, kerni_capped_product(most_pieces(n), task->widest), &task->piece_sums);
    take_directions(ctx, a, task);
    return kerni_take(a, batch_sender::bytes_for(job, job.table_count + 1), 1);
}

/* Sizes the task, gives it its scratch, and sends its batch. */
kern_status prepare(context *ctx, const kerni_lookup_job &job, backward_task *task)
{
    int64_t rows = 0;
    for (int64_t t = 0; t < job.table_count; t++)
        rows = kerni_min(rows + job.tables[t].rows.count, KERNI_MAX_LENGTH);
    if (job.bags.index_count >= INT32_MAX || rows == KERNI_MAX_LENGTH)
        return KERNI_FAIL(
            KERN_UNSUPPORTED,
            "training on CUDA takes under 2^31 - 1 indices and 2^56 rows, but bags->index_count is %" PRId64
            " and the tables have %" PRId64 " rows",
            job.bags.index_count, rows);
    for (int64_t f = 0; f < job.bags.features; f++)
        task->widest = kerni_max(task->widest, kerni_round_up(kerni_table_of(&job, f)->rows.dim, 4));
    KERNI_TRY(plan_grouping(ctx, job.bags.index_count, rows, &task->groups));
    void *descriptors;
    KERNI_TRY(
        lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) { descriptors = take_scratch(ctx, job, a, task); }));

    batch_sender sender(ctx, job, descriptors);
    for (int64_t t = 0, key = 0; t < job.table_count; key += job.tables[t++].rows.count)
        sender.add_extra(key);
    sender.add_extra(rows);
    return sender.finish(&task->b);
}

template <bool CACHED> kern_status run_backward(context *ctx, const void *whole_job, const cache_view &view)
{
    const auto *job = static_cast<const kerni_backward_job *>(whole_job);
    cache_view cache = view;
    cache.dirty = job->step ? cache.dirty : nullptr;
    const int64_t n = job->lookup.bags.index_count;
    backward_task task = {};
    task.max_gradient = job->max_gradient;
    KERNI_TRY(prepare(ctx, job->lookup, &task));
    KERNI_TRY(launch(ctx, n, collect_kernel<CACHED>, task, divisor(job->lookup.bags.batch), cache));
    KERNI_TRY(conclude_batch(ctx, task.b));
    if (job->sample_weight_gradient)
        KERNI_TRY(launch(ctx, n * KERNI_PARTIAL_SUMS, weight_gradient_kernel<CACHED>, task,
                         job->sample_weight_gradient, cache));
    if (!job->step && !job->row_gradients)
        return KERN_OK;
    if (n > 0)
        KERNI_TRY(group_by_key(ctx, task.groups));
    KERNI_TRY(launch(ctx, n, describe_runs_kernel<CACHED>, task, cache));
    KERNI_TRY(launch(ctx, most_pieces(n) * BLOCK, sum_pieces_kernel, task));
    return apply_runs(ctx, task, *job);
}

} // namespace

kern_status embedding_backward(context *ctx, const kerni_backward_job *job)
{
    return through_cache(ctx, job->lookup, false,
                         job->lookup.cache ? run_backward<true> : run_backward<false>, job);
}

} // namespace kerni
