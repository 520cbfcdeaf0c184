/* Min/max of channels that lie in short stretches, as when they come last. The tensor is taken as rows of
 * channels x inner columns, and a thread stays in its columns. */
#include <numeric>

#include "gpu/quantize/extremes.cuh"
#include "gpu/tuning.cuh"

namespace kerni
{
namespace
{

/* A block reads a strip of STRIP vectors, in DEPTH rows at once. */
constexpr int STRIP = 16, DEPTH = BLOCK / STRIP;

/* A thread gets at least LEAST_ROWS rows if the tensor has them, since merging its results costs as much as
 * reading several. */
constexpr int LEAST_ROWS = 16;

/* One of the kernel's rows joins as many of the tensor's rows as make whole strips. `slices` blocks share a
 * strip. */
struct strip_plan {
    divisor strips, by_inner, by_channels;
    int64_t slices;
};

/* Reads every `stride`th element of [first, end), one at a time. */
DEVICE extremes reduce_column(const range_task &task, int64_t first, int64_t stride, int64_t end)
{
    extremes found = extremes::none();
    NO_UNROLL
    for (int64_t i = first; i < end; i += stride)
        found.take(task, i);
    return found;
}

/* The tensor must lie at a multiple of VECTOR_BYTES. A block merges its columns in shared memory, where each
 * channel of the strip has a slot, and then merges each slot into the outputs. */
template <int SIZE, typename V>
__global__ void TUNED_BOUNDS(V)
    reduce_strips_kernel(const __grid_constant__ range_task task, const __grid_constant__ strip_plan plan)
{
    constexpr int ELEMENTS = VECTOR_BYTES / SIZE, COLUMNS = STRIP * ELEMENTS;
    __shared__ extremes slots[COLUMNS];
    const int64_t n = kerni_elements(task.shape), whole = n - n % ELEMENTS,
                  row_length = plan.strips.value * COLUMNS, stride = plan.slices * DEPTH * row_length;
    for (int64_t item = blockIdx.x; item < plan.strips.value * plan.slices; item += gridDim.x) {
        const int64_t strip_start = plan.strips.remainder(item) * COLUMNS,
                      column = strip_start + threadIdx.x % STRIP * ELEMENTS,
                      first =
                          (plan.strips.quotient(item) * DEPTH + threadIdx.x / STRIP) * row_length + column;
        bit_extremes bits[ELEMENTS];
        NO_UNROLL
        for (int64_t at = first; at < whole; at += V::IN_FLIGHT * stride) {
            packed<VECTOR_BYTES> x[V::IN_FLIGHT];
            UNROLL
            for (int k = 0; k < V::IN_FLIGHT; k++) /* past the end, it does no harm to read the first again */
                x[k] = load_aligned<VECTOR_BYTES>(static_cast<const char *>(task.x) +
                                                  (at + k * stride < whole ? at + k * stride : at) * SIZE);
            UNROLL
            for (int i = 0; i < V::IN_FLIGHT * ELEMENTS; i++)
                bits[i % ELEMENTS].template take<SIZE>(x[i / ELEMENTS], i % ELEMENTS);
        }

        if (threadIdx.x < COLUMNS)
            slots[threadIdx.x] = extremes::none();
        __syncthreads();
        const int64_t first_stretch = plan.by_inner.quotient(strip_start);
        NO_UNROLL
        for (int i = 0; i < ELEMENTS; i++) {
            extremes found = extremes::none();
            if (task.treatment == specials::KEEP || bits[0].are_finite(task.type))
                found.merge(task.type, bits[0]);
            else
                found = reduce_column(task, first + i, stride, whole);
            UNROLL
            for (int j = 1; j < ELEMENTS; j++) /* an index that varies would put `bits` in local memory */
                bits[j - 1] = bits[j];
            extremes &slot =
                slots[plan.by_channels.remainder(plan.by_inner.quotient(column + i) - first_stretch)];
            atomicMin(&slot.lowest, found.lowest);
            atomicMax(&slot.highest, found.highest);
            if (found.skipped > 0)
                atomicAdd(&slot.skipped, found.skipped);
        }
        __syncthreads();
        const int64_t stretches = plan.by_inner.quotient(strip_start + COLUMNS - 1) - first_stretch + 1;
        if (threadIdx.x < kerni_min(stretches, task.shape.channels))
            slots[threadIdx.x].merge_into_outputs(task,
                                                  plan.by_channels.remainder(first_stretch + threadIdx.x));
    }
    if (const int64_t i = whole + thread_number(); i < n)
        reduce_column(task, i, 1, i + 1)
            .merge_into_outputs(task, plan.by_channels.remainder(plan.by_inner.quotient(i)));
}

template <int SIZE> kern_status reduce_strips(context *ctx, const range_task &task)
{
    constexpr int64_t COLUMNS = STRIP * VECTOR_BYTES / SIZE;
    const auto k =
        kernel_from_table<tuned::MIN_MAX>([](auto v) { return reduce_strips_kernel<SIZE, decltype(v)>; });
    const int64_t n = kerni_elements(task.shape), columns = task.shape.channels * task.shape.inner,
                  strips = kerni_max(
                      1, kerni_min(columns / std::gcd(columns, COLUMNS), kerni_divide_up(n, COLUMNS))),
                  slices = kerni_max(1, kerni_min(n / (strips * COLUMNS * DEPTH * LEAST_ROWS),
                                                  int64_t{ctx->sm_count} * k.grid_blocks / strips));
    return launch_tuned(ctx, strips * slices, k, task,
                        strip_plan{.strips = divisor(strips),
                                   .by_inner = divisor(task.shape.inner),
                                   .by_channels = divisor(task.shape.channels),
                                   .slices = slices});
}

/* The tensor may have any alignment. A thread takes every `slices`th row of one column. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    reduce_columns_kernel(const __grid_constant__ range_task task, const divisor by_columns,
                          const divisor by_inner, int64_t slices)
{
    const int64_t stride = slices * by_columns.value;
    for (int64_t first = thread_number(); first < stride; first += thread_count())
        reduce_column(task, first, stride, kerni_elements(task.shape))
            .merge_into_outputs(task, by_inner.quotient(by_columns.remainder(first)));
}

} // namespace

kern_status reduce_columns(context *ctx, const range_task &task)
{
    KERNI_TRY(clear_ranges(ctx, task));
    if ((uintptr_t)task.x % VECTOR_BYTES == 0)
        return task.type == KERN_F32 ? reduce_strips<4>(ctx, task) : reduce_strips<2>(ctx, task);
    const int64_t columns = task.shape.channels * task.shape.inner,
                  slices =
                      kerni_max(1, kerni_min(task.shape.outer / LEAST_ROWS, most_threads(ctx) / columns));
    return launch(ctx, slices * columns, reduce_columns_kernel, task, divisor(columns),
                  divisor(task.shape.inner), slices);
}

} // namespace kerni
