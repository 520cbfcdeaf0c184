/* Min/max of flat arrays, and of channels that lie in long rows. */
#include "gpu/operations.cuh"
#include "gpu/quantize/extremes.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

/* Shorter rows are read by column instead. */
constexpr int SHORTEST_ROW = 64;

/* One block takes a channel of up to MOST_FOR_ONE_BLOCK bytes, in less time than a second launch would
 * need. */
constexpr int64_t MOST_FOR_ONE_BLOCK = 64 << 10;

/* How threads share a channel: `across` go along a row, and `down` such sets take different rows. Both
 * `across` and the product are a power of two below BLOCK, or a multiple of BLOCK. */
struct row_plan {
    divisor across, per_channel;
    int64_t down;
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) clear_ranges_kernel(const range_task task)
{
    for (int64_t i = thread_number(); i < task.shape.channels; i += thread_count())
        extremes::none().write(task, i);
}

/* Takes a thread's share of the row that starts at element `first`. The thread is number `place` of `across`.
 * Whole vectors go to `bits`. The elements around them, and vectors with values to skip, go to `found`. */
template <int SIZE, int IN_FLIGHT>
DEVICE void reduce_row(const range_task &task, int64_t first, int64_t place, int64_t across,
                       bit_extremes *bits, extremes *found)
{
    constexpr int ELEMENTS = VECTOR_BYTES / SIZE;
    const char *row = static_cast<const char *>(task.x) + first * SIZE;
    const int64_t inner = task.shape.inner,
                  head = is_aligned(row, SIZE) ? up_to((int)(-(uintptr_t)row % VECTOR_BYTES / SIZE), inner)
                                               : inner,
                  vectors = (int64_t)((uint64_t)(inner - head) / ELEMENTS);
    NO_UNROLL
    for (int64_t i = place; i < head; i += across)
        found->take(task, first + i);

    const int apart = (int)kerni_min(across, BLOCK), lane = (int)place & (apart - 1);
    NO_UNROLL
    for (int64_t v = (place - lane) * IN_FLIGHT + lane; v < vectors; v += across * IN_FLIGHT) {
        const char *at = row + head * SIZE + v * VECTOR_BYTES;
        const int left = (int)kerni_min(IN_FLIGHT * BLOCK, vectors - v);
        packed<VECTOR_BYTES> x[IN_FLIGHT];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) /* past the end, it does no harm to read the first again */
            x[k] = load_aligned<VECTOR_BYTES>(at +
                                              (k * apart < left ? (unsigned)(k * apart * VECTOR_BYTES) : 0));
        bit_extremes wider = *bits;
        UNROLL
        for (int i = 0; i < IN_FLIGHT * ELEMENTS; i++)
            wider.take<SIZE>(x[i / ELEMENTS], i % ELEMENTS);
        if (task.treatment == specials::KEEP || wider.are_finite(task.type)) {
            *bits = wider;
            continue;
        }
        NO_UNROLL
        for (int i = 0; i < IN_FLIGHT * ELEMENTS && i / ELEMENTS * apart < left; i++)
            found->take(task, first + head + (v + i / ELEMENTS * apart) * ELEMENTS + i % ELEMENTS);
    }

    NO_UNROLL
    for (int64_t i = head + vectors * ELEMENTS + place; i < inner; i += across)
        found->take(task, first + i);
}

/* Merges what a team of neighbouring threads has found, for the first of them. The whole block calls it. */
DEVICE extremes merge_team(const range_task &task, int team, extremes found)
{
    __shared__ extremes of_warp[BLOCK / WARP];
    const group warp(WARP);
    for (int distance = min(team, WARP) / 2; distance > 0; distance /= 2)
        found.merge({warp.across(distance, found.lowest), warp.across(distance, found.highest),
                     task.treatment == specials::COUNT ? warp.across(distance, found.skipped) : 0});
    if (team <= WARP)
        return found;
    if (warp.lane == 0)
        of_warp[threadIdx.x / WARP] = found;
    __syncthreads();
    NO_UNROLL
    for (int i = 1; (threadIdx.x & (team - 1)) == 0 && i < team / WARP; i++)
        found.merge(of_warp[threadIdx.x / WARP + i]);
    __syncthreads();
    return found;
}

/* A channel that fits in a block is written directly. Otherwise each of its blocks merges its results once.
 * The tuning's `tile` is not used. */
template <int SIZE, typename V>
__global__ void TUNED_BOUNDS(V)
    reduce_rows_kernel(const __grid_constant__ range_task task, const __grid_constant__ row_plan plan)
{
    static_assert(V::LANE_BYTES == VECTOR_BYTES);
    const kerni_shape &shape = task.shape;
    const int team = (int)kerni_min(plan.per_channel.value, BLOCK);
    for (int64_t start = int64_t{blockIdx.x} * BLOCK; start < shape.channels * plan.per_channel.value;
         start += thread_count()) {
        const int64_t channel = plan.per_channel.quotient(start + threadIdx.x),
                      member = start + threadIdx.x - channel * plan.per_channel.value;
        const bool has_channel = channel < shape.channels;
        bit_extremes bits;
        extremes found = extremes::none();
        for (int64_t row = plan.across.quotient(member); has_channel && row < shape.outer; row += plan.down)
            reduce_row<SIZE, V::IN_FLIGHT>(task, (row * shape.channels + channel) * shape.inner,
                                           plan.across.remainder(member), plan.across.value, &bits, &found);
        found.merge(task.type, bits);
        found = merge_team(task, team, found);
        if (!has_channel || (threadIdx.x & (team - 1)) != 0)
            continue;
        if (plan.per_channel.value > BLOCK)
            found.merge_into_outputs(task, channel);
        else
            found.write(task, channel);
    }
}

/* Rounds a number of threads up to a power of two below BLOCK, or to a multiple of BLOCK. */
int64_t whole_teams(int64_t threads)
{
    return threads >= BLOCK ? kerni_round_up(threads, BLOCK) : int64_t{1} << kerni_bit_width(threads - 1);
}

/* Gives a channel as many threads as have work, up to its share of the largest grid. A row has two threads at
 * least, so that each load uses whole sectors of 32 bytes. */
row_plan plan_rows(const context *ctx, const range_task &task, const tuning &t)
{
    const kerni_shape &shape = task.shape;
    const int64_t row_bytes = shape.inner * kerni_dtype_size(task.type),
                  share = int64_t{ctx->sm_count} * t.grid_blocks * BLOCK / shape.channels;
    int64_t most = share >= BLOCK ? share / BLOCK * BLOCK : whole_teams(kerni_max(share, ctx->warp));
    if (shape.outer * row_bytes <= MOST_FOR_ONE_BLOCK)
        most = kerni_min(most, BLOCK);
    const int64_t useful = kerni_divide_up(row_bytes, t.in_flight * VECTOR_BYTES),
                  across = kerni_min(whole_teams(kerni_max(useful, 2)), most),
                  per_channel = whole_teams(across * kerni_min(shape.outer, most / across));
    return {.across = divisor(across), .per_channel = divisor(per_channel), .down = per_channel / across};
}

template <int SIZE> kern_status reduce_rows(context *ctx, const range_task &task)
{
    const auto k =
        kernel_under_tuning<tuned::MIN_MAX>([](auto v) { return reduce_rows_kernel<SIZE, decltype(v)>; });
    const row_plan plan = plan_rows(ctx, task, k);
    if (plan.per_channel.value > BLOCK)
        KERNI_TRY(clear_ranges(ctx, task));
    return launch_tuned(ctx, kerni_divide_up(task.shape.channels * plan.per_channel.value, BLOCK), k, task,
                        plan);
}

} // namespace

kern_status clear_ranges(context *ctx, const range_task &task)
{
    return launch(ctx, task.shape.channels, clear_ranges_kernel, task);
}

kern_status find_ranges(context *ctx, const kerni_min_max_job &job, specials treatment, int64_t *skipped)
{
    range_task task = {job, treatment, reinterpret_cast<counter *>(skipped), ctx->faults};
    const int64_t n = kerni_elements(job.shape);
    if (n == 0)
        return clear_ranges(ctx, task);
    if (job.shape.channels == 1)
        task.shape = {1, 1, n};
    else if (job.shape.inner < SHORTEST_ROW && job.shape.outer > 1)
        return reduce_columns(ctx, task);
    return job.type == KERN_F32 ? reduce_rows<4>(ctx, task) : reduce_rows<2>(ctx, task);
}

kern_status min_max(context *ctx, const kerni_min_max_job *job)
{
    return find_ranges(ctx, *job, specials::KEEP, nullptr);
}

} // namespace kerni
