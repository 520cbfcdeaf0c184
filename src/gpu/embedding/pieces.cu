/* Sums the pieces of long runs. A column must be summed in the order of the lookups, which leaves work for
 * only one thread a column. So the whole block loads the gradients, through shared memory, and loads the next
 * round of them while the current round is summed. */
#include "gpu/embedding/gradients.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

template <int IN_FLIGHT> struct piece_stage {
    source sources[KERNI_PIECE];
    alignas(16) quad gradients[IN_FLIGHT * BLOCK]; /* clamped and scaled, one lookup after another */
};

/* Gives each of the first `columns` threads the sum of a column, from `first_column` on. */
template <bool ALIGNED, int IN_FLIGHT>
DEVICE float sum_columns(const backward_task &task, piece_stage<IN_FLIGHT> &stage, int length,
                         int64_t first_column, int columns)
{
    const auto type = kern_dtype(task.b.matrix.format);
    const int lanes = (columns + 3) / 4, at_once = BLOCK / lanes, per_round = IN_FLIGHT * at_once;
    const int own_lookup = (int)threadIdx.x / lanes, lane = (int)threadIdx.x - own_lookup * lanes;
    const int end = own_lookup < at_once ? length : 0; /* a thread that is left over loads nothing */
    packed<16> stored[IN_FLIGHT] = {};
    const auto start_loads = [&](int first) {
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (const int lookup = first + own_lookup + k * at_once; lookup < end)
                stored[k] = load_quad<ALIGNED>(type, stage.sources[lookup].values, first_column + 4 * lane,
                                               min(4, columns - 4 * lane));
    };

    float sum = 0;
    start_loads(0);
    for (int first = 0; first < length; first += per_round) {
        quad x[IN_FLIGHT];
        with_float_type(type, [&](kern_dtype known) {
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++)
                x[k] = widen_quad(known, stored[k]);
        });
        clamp_gradients(task, x);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) {
            if (const int lookup = own_lookup + k * at_once; first + lookup < end) {
                const float scale = stage.sources[first + lookup].scale;
                stage.gradients[lookup * lanes + lane] = {
                    {__fmul_rn(scale, x[k].at[0]), __fmul_rn(scale, x[k].at[1]), __fmul_rn(scale, x[k].at[2]),
                     __fmul_rn(scale, x[k].at[3])}};
            }
        }
        start_loads(first + per_round);
        __syncthreads();
        const int count = (int)threadIdx.x < columns ? min(per_round, length - first) : 0;
#pragma unroll 8
        for (int i = 0; i < count; i++)
            sum = __fmaf_rn(stage.sources[first + i].weight,
                            stage.gradients[i * lanes + threadIdx.x / 4].at[threadIdx.x % 4], sum);
        __syncthreads();
    }
    return sum;
}

template <typename Variant, bool ALIGNED>
__global__ void TUNED_BOUNDS(Variant) sum_pieces_kernel(const __grid_constant__ backward_task task)
{
    __shared__ piece_stage<Variant::IN_FLIGHT> stage;
    const int32_t count = is_held_back(task) ? 0 : task.counts->pieces;
    for (auto number = (int32_t)blockIdx.x; number < count; number += (int32_t)gridDim.x) {
        const piece p = task.pieces[number];
        for (int i = (int)threadIdx.x; i < p.length; i += BLOCK)
            stage.sources[i] = task.sorted[p.start + i];
        __syncthreads();
        for (int64_t first = 0; first < p.dim; first += BLOCK) {
            const float sum = sum_columns<ALIGNED>(task, stage, p.length, first, up_to(BLOCK, p.dim - first));
            if (first + threadIdx.x < p.dim)
                task.piece_sums[number * task.widest + first + threadIdx.x] = sum;
        }
    }
}

} // namespace

kern_status sum_pieces(context *ctx, const backward_task &task, const backward_job &job)
{
    const int64_t pieces = most_pieces(job.lookup.bags.index_count);
    if (!job.has_aligned_gradient)
        return launch(ctx, pieces * BLOCK, sum_pieces_kernel<variant<2, 16, 3>, false>, task);
    const auto pick = [](auto v) { return sum_pieces_kernel<decltype(v), true>; };
    return launch_tuned(ctx, pieces, kernel_under_tuning<tuned::SUM_PIECES>(pick), task);
}

} // namespace kerni
