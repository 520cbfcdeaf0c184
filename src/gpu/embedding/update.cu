/* The end of the backward: ROW_LANES lanes finish a row's gradient, and apply the optimizer. The rows of a
 * warp advance together, so they share the cost of work that is done once for a row, such as a square
 * root. */
#include "gpu/embedding/gradients.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

constexpr int ROWS_PER_WARP = WARP / ROW_LANES, ROWS_PER_BLOCK = BLOCK / ROW_LANES;

/* The most floats that an update spends on `directions`, unless one block needs more. */
constexpr int64_t DIRECTION_FLOATS = 1 << 24;

/* Stands for the type in the general kernel, whose tables may differ in type, and lie at any address. */
constexpr auto ANY_TABLE = kern_dtype(0);

/* A sum of squares along a row, in the order that KERNI_PARTIAL_SUMS describes. The lower four lanes of a row
 * hold its partial sums, and take the columns of the upper four after their own. */
struct row_squares {
    static_assert(4 * ROW_LANES == 2 * KERNI_PARTIAL_SUMS);
    quad partial = {};

    __device__ void add(const quad &x)
    {
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float later = __shfl_xor_sync(ALL_LANES, x.at[i], ROW_LANES / 2);
            partial.at[i] = __fmaf_rn(later, later, __fmaf_rn(x.at[i], x.at[i], partial.at[i]));
        }
    }

    /* Only the row's first lane gets the right total. */
    __device__ float total() const
    {
        quad sums = partial;
        UNROLL
        for (int i = 0; i < 4; i++) {
            sums.at[i] = __fadd_rn(sums.at[i], __shfl_xor_sync(ALL_LANES, sums.at[i], 2));
            sums.at[i] = __fadd_rn(sums.at[i], __shfl_xor_sync(ALL_LANES, sums.at[i], 1));
        }
        return __fadd_rn(__fadd_rn(sums.at[0], sums.at[2]), __fadd_rn(sums.at[1], sums.at[3]));
    }
};

/* A row that is being updated, in passes of QUADS quads for each lane. */
template <kern_optimizer_kind KIND, kern_dtype TYPE, int QUADS> struct row_update {
    static constexpr bool ALIGNED = TYPE != ANY_TABLE;
    using own_quads = lane_quads<QUADS>;

    const backward_task &task;
    const kerni_step &step;
    const kern_table &table;
    const started_run &r;
    int64_t dim;

    /* The lane's quads in the current pass. The weights stay in their stored type until they are needed. If
     * the arrays were members, hipcc would copy `task` and `step` to scratch memory. */
    packed<16> (&weights)[QUADS];
    quad (&directions)[QUADS];

    __device__ kern_dtype type() const { return ALIGNED ? TYPE : kern_dtype(table.rows.format); }

    __device__ void store_quad(kern_dtype as, void *row, const own_quads &own, int q, const quad &x) const
    {
        if (!ALIGNED) {
            store_floats(as, row, own.start(q), x, own.count(q));
        } else if (as == KERN_F32) {
            store_aligned<16>(static_cast<float *>(row) + own.start(q),
                              {{__float_as_uint(x.at[0]), __float_as_uint(x.at[1]), __float_as_uint(x.at[2]),
                                __float_as_uint(x.at[3])}});
        } else {
            store_aligned<8>(static_cast<uint16_t *>(row) + own.start(q),
                             {{narrow(as, x.at[0]) | narrow(as, x.at[1]) << 16,
                               narrow(as, x.at[2]) | narrow(as, x.at[3]) << 16}});
        }
    }

    __device__ float *row_variance() const { return as_global(table.variance) + r.row; }

    __device__ void load_weights(const own_quads &own)
    {
        own.template load_all<ALIGNED, WRITABLE>(type(), r.weights, weights);
    }

    __device__ void load_state(const float *state, const own_quads &own, packed<16> (&stored)[QUADS]) const
    {
        own.template load_all<ALIGNED, WRITABLE>(KERN_F32, state + r.row * dim, stored);
    }

    /* The first stage: sums the gradient, updates the moments, and leaves the weights' `directions`. With few
     * QUADS there are registers to load the weights and state while the gradient is summed. `warp_left` is
     * the most columns that any row of the warp has, from this pass on. */
    __device__ void find_directions(const own_quads &own, int64_t warp_left, row_squares *of_gradient,
                                    row_squares *of_weights)
    {
        packed<16> momenta[QUADS] = {}, variances[QUADS] = {};
        if (QUADS > 2)
            sum_run<ALIGNED>(task, r, own, directions);
        load_weights(own);
        if (kerni_is_like_adam(KIND))
            load_state(table.momentum, own, momenta);
        if (kerni_has_weight_variance(KIND))
            load_state(table.variance, own, variances);
        if (QUADS <= 2)
            sum_run<ALIGNED>(task, r, own, directions);
        UNROLL
        for (int q = 0; q < QUADS; q++) {
            if (q > 0 && warp_left <= q * QUAD_STRIDE)
                break;
            const quad values = widen_quad(type(), weights[q]);
            quad momentum = widen_quad(KERN_F32, momenta[q]), variance = widen_quad(KERN_F32, variances[q]),
                 measures;
            UNROLL
            for (int i = 0; i < 4; i++) {
                const bool is_column = ALIGNED ? own.has(q) : i < own.count(q);
                kerni_weight w = {values.at[i], momentum.at[i], variance.at[i]};
                float &x = directions[q].at[i];
                x = kerni_direction(KIND, &step, is_column ? __fadd_rn(x, 0) : 0, &w, &measures.at[i]);
                momentum.at[i] = w.momentum;
                variance.at[i] = w.variance;
            }
            if (kerni_is_like_adam(KIND) && own.has(q))
                store_quad(KERN_F32, table.momentum + r.row * dim, own, q, momentum);
            if (kerni_has_weight_variance(KIND) && own.has(q))
                store_quad(KERN_F32, table.variance + r.row * dim, own, q, variance);
            if (kerni_needs_row_sums(KIND))
                of_gradient->add(measures);
            if (kerni_has_trust_ratio(KIND))
                of_weights->add(values);
        }
    }

    /* The second stage: moves the weights along their directions, and stores them. */
    __device__ void move(const own_quads &own, float factor) const
    {
        packed<16> velocities[QUADS] = {};
        if (kerni_has_velocity(KIND))
            load_state(table.momentum, own, velocities);
        const bool is_stochastic = type() != KERN_F32 && step.stochastic;
        const uint64_t key =
            is_stochastic ? kerni_row_noise_key(step.noise_key + task.counts->noise_offset, r.table, r.row)
                          : 0;
        UNROLL
        for (int q = 0; q < QUADS; q++) {
            if (!own.has(q))
                break;
            quad values = widen_quad(type(), weights[q]), velocity = widen_quad(KERN_F32, velocities[q]);
            UNROLL
            for (int i = 0; i < 4; i++) {
                kerni_weight w = {values.at[i], velocity.at[i], 0};
                kerni_move(KIND, &step, factor, directions[q].at[i], &w);
                velocity.at[i] = w.momentum;
                values.at[i] = w.value;
            }
            if (kerni_has_velocity(KIND))
                store_quad(KERN_F32, table.momentum + r.row * dim, own, q, velocity);
            if (is_stochastic) {
                UNROLL
                for (int i = 0; i < 4; i++)
                    values.at[i] = kerni_round_stochastically(
                        type(), values.at[i], kerni_noise(key, (uint32_t)(own.start(q) + i), values.at[i]));
            }
            store_quad(type(), r.weights, own, q, values);
        }
    }

    /* A row that needs its factor before it can move keeps all passes but the last in `kept`. */
    __device__ void keep_pass(const own_quads &own, float *kept) const
    {
        UNROLL
        for (int q = 0; q < QUADS; q++)
            if (own.has(q))
                store_quad(KERN_F32, kept, own, q, directions[q]);
    }

    __device__ void restore_pass(const own_quads &own, const float *kept)
    {
        packed<16> stored[QUADS];
        load_weights(own);
        own.template load_all<ALIGNED, WRITABLE>(KERN_F32, kept, stored);
        UNROLL
        for (int q = 0; q < QUADS; q++)
            directions[q] = widen_quad(KERN_F32, stored[q]);
    }

    /* The pass of kerni_rescales_directions(), over all the row's passes. It starts and ends with the last
     * pass in registers. Returns the sum of the directions' squares to the row's first lane. */
    __device__ float rescale(float scale, int32_t lane, int64_t last_pass, float *kept)
    {
        row_squares squares;
        if (last_pass > 0)
            keep_pass(own_quads(last_pass + 4 * lane, dim), kept);
        for (int64_t pass = 0; pass <= last_pass; pass += QUADS * QUAD_STRIDE) {
            const own_quads own(pass + 4 * lane, dim);
            if (last_pass > 0)
                restore_pass(own, kept);
            UNROLL
            for (int q = 0; q < QUADS; q++) {
                const quad values = widen_quad(type(), weights[q]);
                UNROLL
                for (int i = 0; i < 4; i++) {
                    float &x = directions[q].at[i];
                    const bool is_column = ALIGNED ? own.has(q) : i < own.count(q);
                    x = is_column ? kerni_rescale_direction(&step, scale, x, values.at[i]) : 0;
                }
                squares.add(directions[q]);
            }
            if (pass < last_pass)
                keep_pass(own, kept);
        }
        return squares.total();
    }

    /* Updates the row. All lanes of a warp call it, and lanes without a row pass a row of no columns. */
    __device__ void apply()
    {
        using column = std::conditional_t<ALIGNED, int32_t, int64_t>;
        constexpr int PASS = QUADS * QUAD_STRIDE;
        const int lane = (int)(threadIdx.x % ROW_LANES);
        auto warp_dim = (column)dim;
        UNROLL
        for (int distance = ROW_LANES; distance < WARP; distance *= 2)
            warp_dim = max(warp_dim, __shfl_xor_sync(ALL_LANES, warp_dim, distance));

        const bool keeps_variance = kerni_has_row_variance(KIND) && lane == 0 && dim > 0;
        float variance = keeps_variance ? *row_variance() : 0;
        const auto kept = [&] { return task.directions + thread_number() / ROW_LANES * task.widest; };
        row_squares of_gradient, of_weights;
        column pass = 0;
        for (;; pass += PASS) {
            const own_quads own(pass + 4 * lane, (column)dim);
            find_directions(own, warp_dim - pass, &of_gradient, &of_weights);
            if (!kerni_needs_row_sums(KIND))
                move(own, step.rate);
            if (pass + PASS >= warp_dim)
                break;
            if (kerni_needs_row_sums(KIND))
                keep_pass(own, kept());
        }
        if (!kerni_needs_row_sums(KIND))
            return;

        float gradient_total = of_gradient.total();
        const float weight_total = kerni_has_trust_ratio(KIND) ? of_weights.total() : 0;
        if (kerni_rescales_directions(KIND)) {
            const float own_scale =
                keeps_variance ? 1 / kerni_row_deviation(KIND, &step, gradient_total, dim, &variance) : 0;
            gradient_total = rescale(__shfl_sync(ALL_LANES, own_scale, 0, ROW_LANES), lane, pass, kept());
        }
        const float own_factor = lane == 0 && dim > 0 ? kerni_row_factor(KIND, &step, gradient_total,
                                                                         weight_total, (column)dim, &variance)
                                                      : 0;
        const float factor = __shfl_sync(ALL_LANES, own_factor, 0, ROW_LANES);
        if (keeps_variance)
            *row_variance() = variance;
        for (;; pass -= PASS) {
            move(own_quads(pass + 4 * lane, (column)dim), factor);
            if (pass == 0)
                break;
            restore_pass(own_quads(pass - PASS + 4 * lane, (column)dim), kept());
        }
    }
};

/* A tuning with fewer `lane_bytes` turns the prefetch off. */
constexpr int LEAST_PREFETCH_BYTES = 32;

/* Prefetches into L2 the start of a row that the same lanes will update next. Each lane covers BYTES. */
template <kern_dtype TYPE, int BYTES> DEVICE void prefetch_row(const started_run &r)
{
    const int at = (int)threadIdx.x % ROW_LANES * BYTES;
    if (at / (TYPE == KERN_F32 ? 4 : 2) < r.dim)
        prefetch(r.weights + at);
}

/* A warp stages `at_once` runs, a lane each, so that it waits for their descriptions only once. */
template <kern_optimizer_kind KIND, kern_dtype TYPE, typename Variant>
__global__ void TUNED_BOUNDS(Variant) update_kernel(const __grid_constant__ backward_task task,
                                                    const __grid_constant__ kerni_step step, int at_once)
{
    __shared__ started_run staged[BLOCK];
    const int32_t count = is_held_back(task) ? 0 : task.counts->runs;
    const int lane = (int)(threadIdx.x % WARP);
    const started_run *of_warp = staged + threadIdx.x - lane;
    for (int64_t first = thread_number() / WARP * at_once; first < count;
         first += thread_count() / WARP * at_once) {
        const int taken = min(at_once, count - (int32_t)first);
        staged[threadIdx.x] = lane < taken ? start_run(task, first + lane) : started_run{};
        __syncwarp();
        NO_UNROLL
        for (int i = 0; i < taken; i += ROWS_PER_WARP) {
            const started_run &r = of_warp[i + lane / ROW_LANES];
            if (Variant::LANE_BYTES >= LEAST_PREFETCH_BYTES && i == 0)
                prefetch_row<TYPE, Variant::LANE_BYTES>(r);
            if (Variant::LANE_BYTES >= LEAST_PREFETCH_BYTES && i + ROWS_PER_WARP < taken)
                prefetch_row<TYPE, Variant::LANE_BYTES>((&r)[ROWS_PER_WARP]);
            const kern_table &table = task.b.tables[r.table];
            const int64_t dim = TYPE == ANY_TABLE && r.dim == INT32_MAX ? table.rows.dim : r.dim;
            packed<16> weights[Variant::IN_FLIGHT] = {};
            quad directions[Variant::IN_FLIGHT] = {};
            row_update<KIND, TYPE, Variant::IN_FLIGHT>{task, step, table, r, dim, weights, directions}
                .apply();
        }
        __syncwarp();
    }
}

using update_choice = tuned_kernel<void (*)(backward_task, kerni_step, int)>;

/* The tuning's `in_flight` is the quads that a lane takes in one pass. Its `lane_bytes` is how much of the
 * next row a lane prefetches. */
template <kern_optimizer_kind KIND, kern_dtype TYPE> update_choice choose_aligned_kernel()
{
    constexpr bool IS_LIGHT = KIND == KERN_OPTIMIZER_SGD || KIND == KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    constexpr tuned ROW = !IS_LIGHT          ? tuned::UPDATE_WITH_STATE
                          : TYPE == KERN_F32 ? tuned::UPDATE_F32
                                             : tuned::UPDATE_F16;
    const auto pick = [](auto v) { return update_kernel<KIND, TYPE, decltype(v)>; };
    if constexpr ((KIND == KERN_OPTIMIZER_ROWWISE_ADAGRAD && TYPE != KERN_BF16) ||
                  (KIND == KERN_OPTIMIZER_ADAM && TYPE == KERN_F32))
        return kernel_under_tuning<ROW>(pick);
    else
        return kernel_from_table<ROW>(pick);
}

template <kern_optimizer_kind KIND> update_choice choose_kernel(kern_dtype type)
{
    if (type != ANY_TABLE)
        return type == KERN_F32   ? choose_aligned_kernel<KIND, KERN_F32>()
               : type == KERN_F16 ? choose_aligned_kernel<KIND, KERN_F16>()
                                  : choose_aligned_kernel<KIND, KERN_BF16>();
    using general = variant<1, 16, 2>;
    update_choice choice = {TUNINGS[int(tuned::UPDATE_WITH_STATE)], update_kernel<KIND, ANY_TABLE, general>};
    choice.in_flight = general::IN_FLIGHT;
    return choice;
}

/* The type that all tables share, if their quads, their state's and the gradient's are aligned; or else
 * ANY_TABLE. Kernels for a known type count columns in 32 bits. */
kern_dtype common_type(const backward_job &job)
{
    const kerni_table_summary &tables = job.tables;
    const auto type = kern_dtype(job.lookup.tables[0].rows.format);
    const kern_optimizer_kind kind = job.step->kind;
    const uint64_t states = (kerni_has_momentum(kind) ? tables.momentum_starts : 0) |
                            (kerni_has_weight_variance(kind) ? tables.variance_starts : 0);
    const bool are_aligned = job.has_aligned_gradient && tables.table_dims % 4 == 0 &&
                             tables.row_starts % (4 * kerni_dtype_size(type)) == 0 && states % 16 == 0;
    return tables.formats == 1U << type && are_aligned && tables.widest_table < 1 << 30 ? type : ANY_TABLE;
}

struct update_plan {
    update_choice choice;
    int64_t blocks;
    int runs_at_once; /* for each warp */
    bool keeps_directions;
};

/* The tuning's `tile` is the most rows that a row's lanes update for each staging of runs. */
update_plan plan_update(const context *ctx, const backward_job &job, int64_t widest)
{
    update_plan plan = {};
    const kern_dtype type = common_type(job);
#define CHOOSE(KIND)                                                                                         \
    case KIND: plan.choice = choose_kernel<KIND>(type); break;
    switch (job.step->kind) {
        KERNI_EACH_OPTIMIZER(CHOOSE)
    }
#undef CHOOSE
    const int64_t n = job.lookup.bags.index_count,
                  resident_rows = int64_t{ctx->sm_count} * plan.choice.resident_blocks * ROWS_PER_BLOCK;
    const int64_t turns =
        kerni_max(1, kerni_min(kerni_min(plan.choice.tile, ROW_LANES), n / resident_rows / 2));
    plan.runs_at_once = (int)turns * (ctx->warp / ROW_LANES);
    plan.blocks = kerni_min(kerni_divide_up(n, turns * ROWS_PER_BLOCK),
                            int64_t{ctx->sm_count} * plan.choice.grid_blocks);
    plan.keeps_directions =
        kerni_needs_row_sums(job.step->kind) && widest > plan.choice.in_flight * QUAD_STRIDE;
    if (plan.keeps_directions)
        plan.blocks = kerni_min(plan.blocks, kerni_max(DIRECTION_FLOATS / ROWS_PER_BLOCK / widest, 1));
    return plan;
}

} // namespace

void take_directions(const context *ctx, const backward_job &job, kerni_arena *a, backward_task *task)
{
    const update_plan plan = plan_update(ctx, job, task->widest);
    take(a, plan.keeps_directions ? kerni_capped_product(plan.blocks * ROWS_PER_BLOCK, task->widest) : 0,
         &task->directions);
}

kern_status update_rows(context *ctx, const backward_task &task, const backward_job &job)
{
    const update_plan plan = plan_update(ctx, job, task.widest);
    return launch_tuned(ctx, plan.blocks, plan.choice, task, *job.step, plan.runs_at_once);
}

} // namespace kerni
