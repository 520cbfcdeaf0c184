/* The end of the backward: a group finishes a row's gradient, and hands it to the optimizer or to the caller.
 * Each lane takes four columns at a time. */
#include "gpu/embedding/runs.cuh"

namespace kerni
{
namespace
{
using quad = run<float, 4>;

/* The most that apply_runs() spends on `directions`, unless one block needs more. */
constexpr int64_t DIRECTION_FLOATS = 1 << 24;

/* A PLAIN call has only f32, in whole quads at multiples of 16 bytes. Its loads need no branch, so several
 * can be in flight together. */
template <bool PLAIN> DEVICE quad load_quad(kern_dtype type, const void *array, int64_t first, int count)
{
    if (!PLAIN)
        return load_floats<4>(type, array, first, count);
    assume_global(array);
    const float4 x =
        count > 0 ? *reinterpret_cast<const float4 *>(static_cast<const float *>(array) + first) : float4{};
    return {{x.x, x.y, x.z, x.w}};
}

template <bool PLAIN>
DEVICE quad gradient_of(const backward_task &task, const row_run &r, int64_t col, int count)
{
    if (r.length > LONGEST_SHORT_RUN) {
        const float *sums = task.piece_sums + r.first_piece * task.widest;
        quad total = load_quad<PLAIN>(KERN_F32, sums, col, count);
        for (int64_t k = 1; k * KERNI_PIECE < r.length; k++) {
            const quad x = load_quad<PLAIN>(KERN_F32, sums + k * task.widest, col, count);
            UNROLL
            for (int i = 0; i < 4; i++)
                total.at[i] = __fadd_rn(total.at[i], x.at[i]);
        }
        return total;
    }
    quad total = {};
    for (int k = 0; k < r.length; k++) {
        const source from = task.sorted[r.start + k];
        const quad x = load_quad<PLAIN>(kern_dtype(task.b.matrix.format), from.values, col, count);
        UNROLL
        for (int i = 0; i < 4; i++)
            total.at[i] = __fmaf_rn(from.weight, scaled_gradient(task, from, x.at[i]), total.at[i]);
    }
    return total;
}

/* A sum of squares along a row, in the order that KERNI_PARTIAL_SUMS describes. Lanes swap their columns
 * through shared memory, and every eight of them hold all the partial sums. */
struct row_squares {
    float low = 0, high = 0;

    /* `board` has a quad for each thread of the block. */
    __device__ void add(const group &g, quad *board, const quad &x)
    {
        board[threadIdx.x] = x;
        g.sync();
        const quad *own = board + threadIdx.x - g.lane + g.lane % 8 / 4;
        for (int first = 0; first < g.size; first += KERNI_PARTIAL_SUMS / 4) {
            const float a = own[first].at[g.lane % 4], b = own[first + 2].at[g.lane % 4];
            low = __fmaf_rn(a, a, low);
            high = __fmaf_rn(b, b, high);
        }
        g.sync();
    }

    __device__ float total(const group &g) const
    {
        float sum = __fadd_rn(low, high);
        for (int distance = 4; distance > 0; distance /= 2)
            sum = __fadd_rn(sum, g.across(distance, sum));
        return sum;
    }
};

/* A row that is being updated. */
template <kern_optimizer_kind KIND, bool PLAIN> struct row_update {
    const kerni_step &step;
    const kern_table &table;
    int64_t row;
    char *address;

    __device__ kern_dtype type() const { return PLAIN ? KERN_F32 : kern_dtype(table.rows.format); }
    __device__ int count_at(int64_t col) const { return up_to(4, table.rows.dim - col); }
    __device__ quad weights(int64_t col) const
    {
        return load_quad<PLAIN>(type(), address, col, count_at(col));
    }

    __device__ quad load_state(bool is_kept, const float *state, int64_t col) const
    {
        return is_kept ? load_quad<PLAIN>(KERN_F32, state, row * table.rows.dim + col, count_at(col))
                       : quad{};
    }

    __device__ void store_state(bool is_kept, float *state, int64_t col, const quad &x) const
    {
        if (is_kept)
            store_floats(KERN_F32, state, row * table.rows.dim + col, x, count_at(col));
    }

    /* The first stage. The loads come first, so that they are in flight while the gradient is summed. */
    __device__ quad direct(const backward_task &task, const row_run &r, int64_t col, const quad &values,
                           quad *measures) const
    {
        quad momentum = load_state(kerni_is_like_adam(KIND), table.momentum, col);
        quad variance = load_state(kerni_has_weight_variance(KIND), table.variance, col);
        quad x = gradient_of<PLAIN>(task, r, col, count_at(col));
        UNROLL
        for (int i = 0; i < 4; i++) {
            kerni_weight w = {values.at[i], momentum.at[i], variance.at[i]};
            x.at[i] = kerni_direction(KIND, &step, i < count_at(col) ? __fadd_rn(x.at[i], 0) : 0, &w,
                                      &measures->at[i]);
            momentum.at[i] = w.momentum;
            variance.at[i] = w.variance;
        }
        store_state(kerni_is_like_adam(KIND), table.momentum, col, momentum);
        store_state(kerni_has_weight_variance(KIND), table.variance, col, variance);
        return x;
    }

    __device__ void move(int64_t col, float factor, const quad &direction, quad values) const
    {
        quad momentum = load_state(kerni_has_velocity(KIND), table.momentum, col);
        UNROLL
        for (int i = 0; i < 4; i++) {
            kerni_weight w = {values.at[i], momentum.at[i], 0};
            kerni_move(KIND, &step, factor, direction.at[i], &w);
            momentum.at[i] = w.momentum;
            values.at[i] = w.value;
        }
        store_state(kerni_has_velocity(KIND), table.momentum, col, momentum);
        if (type() != KERN_F32 && step.stochastic) {
            const uint64_t key = kerni_random(step.noise_key, (uint64_t)row);
            UNROLL
            for (int i = 0; i < 4; i++)
                values.at[i] =
                    kerni_round_stochastically(type(), values.at[i], kerni_noise(key, (uint32_t)(col + i)));
        }
        store_floats(type(), address, col, values, count_at(col));
    }
};

template <kern_optimizer_kind KIND, bool PLAIN>
__global__ void __launch_bounds__(BLOCK, KIND >= KERN_OPTIMIZER_ADAM ? 2
                                         : PLAIN                     ? 4
                                                                     : 3)
    update_kernel(const __grid_constant__ backward_task task, const __grid_constant__ kerni_step step,
                  int group_size)
{
    __shared__ quad board[BLOCK];
    const group g(group_size);
    if (task.b.faults->fault.kind != KERNI_NO_FAULT)
        return;
    for (int64_t number = g.number(); number < *task.groups.run_count; number += g.count()) {
        const row_run r = task.runs[number];
        if (r.table < 0)
            continue;
        const row_update<KIND, PLAIN> row = {step, task.b.tables[r.table], r.row, r.weights};
        const int64_t dim = row.table.rows.dim, last = (dim - 1) & -int64_t{4 * g.size};
        float *directions = task.directions + g.number() * task.widest;
        const bool keeps_variance = kerni_has_row_variance(KIND) && g.lane == 0;
        float variance = keeps_variance ? row.table.variance[r.row] : 0;
        row_squares gradient_squares, weight_squares;
        quad values = {}, direction = {};
        for (int64_t pass = 0; pass <= last; pass += 4 * g.size) {
            const int64_t col = pass + 4 * g.lane;
            quad measures;
            values = row.weights(col);
            direction = row.direct(task, r, col, values, &measures);
            if (!kerni_needs_row_sums(KIND)) {
                row.move(col, step.rate, direction, values);
                continue;
            }
            gradient_squares.add(g, board, measures);
            if (kerni_has_trust_ratio(KIND))
                weight_squares.add(g, board, values);
            if (pass < last) /* the last pass stays in registers */
                store_floats(KERN_F32, directions, col, direction);
        }
        if (!kerni_needs_row_sums(KIND))
            continue;
        const float gradient_total = gradient_squares.total(g),
                    weight_total = kerni_has_trust_ratio(KIND) ? weight_squares.total(g) : 0;

        const float factor =
            g.from(0, kerni_row_factor(KIND, &step, gradient_total, weight_total, dim, &variance));
        if (keeps_variance)
            row.table.variance[r.row] = variance;
        for (int64_t col = last + 4 * g.lane; col >= 0; col -= 4 * g.size) {
            if (col < last) {
                direction = load_quad<PLAIN>(KERN_F32, directions, col, 4);
                values = row.weights(col);
            }
            row.move(col, factor, direction, values);
        }
    }
}

/* Run i is entry i, since only the last run can name no row. */
__global__ void __launch_bounds__(BLOCK, 3)
    store_gradients_kernel(const __grid_constant__ backward_task task,
                           const __grid_constant__ kern_row_gradients found, int group_size)
{
    const int64_t runs = task.groups.n > 0 ? *task.groups.run_count : 0;
    for (int64_t t = thread_number(); t <= task.b.table_count; t += thread_count()) {
        const int64_t entries = last_at_most(runs + 1, task.b.extras[t] - 1,
                                             [&](int64_t i) { return (int64_t)task.groups.keys[i - 1]; });
        found.offsets[t] = entries;
        if (t == task.b.table_count && entries > found.values.count)
            record(task.b.faults, {KERNI_FAULT_ROOM, {found.values.count, entries}, {}});
    }
    const group g(group_size);
    for (int64_t entry = g.number(); entry < kerni_min(runs, found.values.count); entry += g.count()) {
        const row_run r = task.runs[entry];
        if (r.table < 0)
            continue;
        if (g.lane == 0)
            found.rows[entry] = r.row;
        for (int64_t col = 4 * g.lane; col < found.values.dim; col += 4 * g.size) {
            const int count = up_to(4, task.b.tables[r.table].rows.dim - col);
            quad x = gradient_of<false>(task, r, col, count);
            UNROLL
            for (int i = 0; i < 4; i++)
                x.at[i] = i < count ? x.at[i] : 0;
            store_floats(KERN_F32, kerni_row(&found.values, entry), col, x, up_to(4, found.values.dim - col));
        }
    }
}

template <bool PLAIN> auto kernel_for(kern_optimizer_kind kind)
{
    void (*kernel)(backward_task, kerni_step, int) = nullptr;
#define CHOOSE(KIND)                                                                                         \
    case KIND: kernel = update_kernel<KIND, PLAIN>; break;
    switch (kind) {
        KERNI_EACH_OPTIMIZER(CHOOSE)
    }
#undef CHOOSE
    return kernel;
}

bool is_plain(const kern_rows &rows)
{
    return rows.format == KERN_ROW_F32 &&
           ((uintptr_t)rows.data | (uintptr_t)(rows.stride_bytes | 4 * rows.dim)) % 16 == 0;
}

bool is_plain(const kerni_backward_job &job)
{
    bool all = is_plain(job.lookup.matrix);
    for (int64_t t = 0; t < job.lookup.table_count; t++) {
        const kern_table &table = job.lookup.tables[t];
        const uintptr_t variance = kerni_has_weight_variance(job.step->kind) ? (uintptr_t)table.variance : 0;
        all &= is_plain(table.rows) && ((uintptr_t)table.momentum | variance) % 16 == 0;
    }
    return all;
}

int apply_group_size(int64_t widest) { return group_size_for(widest / 4); }

/* How many groups apply_runs() launches. */
int64_t apply_groups(const context *ctx, int64_t runs, int64_t widest)
{
    const int size = apply_group_size(widest), per_block = BLOCK / size;
    const int64_t groups =
        kerni_min(kerni_min(runs, most_threads(ctx) / size), kerni_max(DIRECTION_FLOATS / widest, 1));
    return kerni_round_up(groups, per_block);
}

} // namespace

void take_directions(const context *ctx, kerni_arena *a, backward_task *task)
{
    const bool takes_passes = task->widest > 4 * apply_group_size(task->widest);
    take(a,
         takes_passes ? kerni_capped_product(apply_groups(ctx, task->groups.n, task->widest), task->widest)
                      : 0,
         &task->directions);
}

kern_status apply_runs(context *ctx, const backward_task &task, const kerni_backward_job &job)
{
    const int size = apply_group_size(task.widest);
    const int64_t threads = apply_groups(ctx, task.groups.n, task.widest) * size;
    if (job.step)
        return launch(ctx, threads,
                      is_plain(job) ? kernel_for<true>(job.step->kind) : kernel_for<false>(job.step->kind),
                      task, *job.step, size);
    return launch(ctx, kerni_max(threads, BLOCK), store_gradients_kernel, task, *job.row_gradients, size);
}

} // namespace kerni
