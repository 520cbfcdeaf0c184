/* Reading the output's gradient and summing it over a run, four columns at a time: a quad. */
#ifndef KERNI_GPU_EMBEDDING_GRADIENTS_CUH
#define KERNI_GPU_EMBEDDING_GRADIENTS_CUH

#include "gpu/embedding/runs.cuh"

namespace kerni
{

using quad = chunk<float, 4>;

/* The lanes that share a row. Each takes several quads, so that a warp works on several rows at once. */
constexpr int ROW_LANES = 8;

/* The columns from one of a lane's quads to its next. */
constexpr int QUAD_STRIDE = 4 * ROW_LANES;

/* Whether whole quads of these float rows lie at multiples of their size. */
inline bool has_aligned_quads(const kern_rows &rows)
{
    const uintptr_t starts = (uintptr_t)rows.data | (uintptr_t)rows.stride_bytes;
    return rows.dim % 4 == 0 && starts % (4 * kerni_dtype_size(kern_dtype(rows.format))) == 0;
}

/* Loads the first `count` of four elements as they are stored. If ALIGNED, any positive `count` loads all
 * four. */
template <bool ALIGNED, access_kind KIND = READ_ONLY>
DEVICE packed<16> load_quad(kern_dtype type, const void *array, int64_t first, int count)
{
    const char *at = static_cast<const char *>(array) + first * (type == KERN_F32 ? 4 : 2);
    packed<16> stored = {};
    if (count > 0 && type == KERN_F32) {
        stored = ALIGNED ? load_aligned<16, KIND>(at) : load<16>(at, 4 * count);
    } else if (count > 0) {
        const packed<8> halves = ALIGNED ? load_aligned<8, KIND>(at) : load<8>(at, 2 * count);
        stored = {{halves.words[0], halves.words[1]}};
    }
    return stored;
}

DEVICE quad widen_quad(kern_dtype type, const packed<16> &stored)
{
    quad x;
    UNROLL
    for (int i = 0; i < 4; i++)
        x.at[i] = widen(type, type == KERN_F32 ? stored.words[i] : stored.field(16, i));
    return x;
}

/* Calls `work(type)` with the type as a constant, so that one branch serves all that `work` does. */
template <typename Work> DEVICE void with_float_type(kern_dtype type, Work work)
{
    if (type == KERN_F32)
        work(KERN_F32);
    else if (type == KERN_F16)
        work(KERN_F16);
    else
        work(KERN_BF16);
}

template <int N> DEVICE void clamp_gradients(const backward_task &task, quad (&x)[N])
{
    if (task.max_gradient == INFINITY)
        return;
    UNROLL
    for (int i = 0; i < 4 * N; i++)
        x[i / 4].at[i % 4] = kerni_clamp_gradient(x[i / 4].at[i % 4], task.max_gradient);
}

/* A lane's N quads of a row: they start at `column`, QUAD_STRIDE apart, and the row has `left` columns from
 * there on. */
template <int N> struct lane_quads {
    int64_t column;
    int left;

    __device__ lane_quads(int64_t first, int64_t dim)
        : column(first), left(up_to(N * QUAD_STRIDE, dim - first))
    {
    }

    __device__ lane_quads(int32_t first, int32_t dim) : column(first), left(dim - first) {}

    __device__ int64_t start(int q) const { return column + q * QUAD_STRIDE; }
    __device__ bool has(int q) const { return left > q * QUAD_STRIDE; }
    __device__ int count(int q) const
    {
        return min(4, left - q * QUAD_STRIDE);
    } /* not positive past the end */

    template <bool ALIGNED, access_kind KIND = READ_ONLY>
    __device__ void load_all(kern_dtype type, const void *row, packed<16> (&stored)[N]) const
    {
        UNROLL
        for (int q = 0; q < N; q++)
            stored[q] = load_quad<ALIGNED, KIND>(type, row, start(q), count(q));
    }
};

/* A run, with the source of its first lookup if it is short. */
struct started_run : row_run {
    source first_source;
};

DEVICE started_run start_run(const backward_task &task, int64_t number)
{
    const row_run r = task.runs[number];
    return {r, r.length <= LONGEST_SHORT_RUN ? task.sorted[r.first] : source{}};
}

/* Gives a lane's quads of a run's gradient. Columns past the end of the row may get any value. */
template <bool ALIGNED, int N>
DEVICE void sum_run(const backward_task &task, const started_run &r, const lane_quads<N> &own,
                    quad (&total)[N])
{
    const bool is_short = r.length <= LONGEST_SHORT_RUN;
    UNROLL
    for (int q = 0; q < N; q++)
        total[q] = {};
    if (!is_short) {
        const float *sums = task.piece_sums + r.first * task.widest;
        for (int left = r.length; left > 0; left -= KERNI_PIECE, sums += task.widest) {
            packed<16> stored[N];
            own.template load_all<ALIGNED>(KERN_F32, sums, stored);
            UNROLL
            for (int i = 0; i < 4 * N; i++)
                total[i / 4].at[i % 4] =
                    __fadd_rn(total[i / 4].at[i % 4], __uint_as_float(stored[i / 4].words[i % 4]));
        }
        return;
    }
    source next = r.first_source;
    NO_UNROLL
    for (int k = 1; k <= r.length; k++) {
        const source from = next;
        if (k < r.length)
            next = task.sorted[r.first + k];
        quad x[N];
        with_float_type(kern_dtype(task.b.matrix.format), [&](kern_dtype type) {
            packed<16> stored[N];
            own.template load_all<ALIGNED>(type, from.values, stored);
            UNROLL
            for (int q = 0; q < N; q++)
                x[q] = widen_quad(type, stored[q]);
        });
        clamp_gradients(task, x);
        UNROLL
        for (int i = 0; i < 4 * N; i++)
            total[i / 4].at[i % 4] =
                __fmaf_rn(from.weight, __fmul_rn(from.scale, x[i / 4].at[i % 4]), total[i / 4].at[i % 4]);
    }
}

} // namespace kerni

#endif
