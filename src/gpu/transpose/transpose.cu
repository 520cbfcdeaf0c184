/* Transposes through tiles in shared memory, so that a warp both reads and writes along a row. */
#include "gpu/access.cuh"
#include "gpu/groups.cuh"
#include "gpu/operations.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

/* The order of a matrix's tiles: down each column of a band, and then to the next column. Blocks that run
 * together thus cover long stretches of both matrices. The last band may reach past the matrix. */
struct tile_order {
    divisor band_height, tile_cols;
    int64_t count;

    tile_order(const kerni_transpose_job &job, int rows, int cols, int64_t height)
        : band_height(kerni_min(height, kerni_divide_up(job.rows, rows))),
          tile_cols(kerni_divide_up(job.cols, cols)),
          count(kerni_round_up(kerni_divide_up(job.rows, rows), band_height.value) * tile_cols.value)
    {
    }

    __device__ int64_t row(int64_t number) const
    {
        return tile_cols.quotient(band_height.quotient(number)) * band_height.value +
               band_height.remainder(number);
    }
    __device__ int64_t col(int64_t number) const { return tile_cols.remainder(band_height.quotient(number)); }
};

/* ---- Matrices of whole, aligned vectors ---- */

/* A thread transposes a vector from each of STACK rows in its registers. */
constexpr int STACK = 4;

/* LINE vectors span the banks of shared memory, and a line of the cache. */
constexpr int LINE = 8;

/* A tile holds LOADS vectors for each thread, and is as nearly square as whole lines allow. */
struct tile_shape {
    int loads, vectors_across, rows, cols;

    constexpr __host__ __device__ tile_shape(int size, int in_flight)
        : loads(in_flight < STACK ? STACK : in_flight), vectors_across(size * loads >= 16 ? 2 * LINE : LINE),
          rows(BLOCK / vectors_across * loads), cols(vectors_across * VECTOR_BYTES / size)
    {
    }
};

/* Gives column `j` of STACK rows. */
template <int SIZE> DEVICE packed<STACK * SIZE> column_of(const packed<VECTOR_BYTES> *rows, int j)
{
    const auto word = [&](int row) { return rows[row].words[j * SIZE / 4]; };
    packed<STACK * SIZE> column;
    if constexpr (SIZE == 1) { /* two columns share the first two permutations */
        const unsigned interleave = j % 4 < 2 ? INTERLEAVE_LOW_BYTES : INTERLEAVE_HIGH_BYTES;
        column.words[0] =
            __byte_perm(__byte_perm(word(0), word(1), interleave), __byte_perm(word(2), word(3), interleave),
                        j % 2 == 0 ? LOW_HALVES : HIGH_HALVES);
    } else {
        UNROLL
        for (int i = 0; i < column.WORDS; i++) {
            if constexpr (SIZE == 2)
                column.words[i] =
                    __byte_perm(word(2 * i), word(2 * i + 1), j % 2 == 0 ? LOW_HALVES : HIGH_HALVES);
            else
                column.words[i] = rows[i * 4 / SIZE].words[j * SIZE / 4 + i % (SIZE / 4)];
        }
    }
    return column;
}

/* Shared memory holds the tile as the output's rows. Neighbouring lanes write to rows that start in the same
 * bank, so each such row has the vectors of its lines in another order: then neither writing nor reading has
 * a conflict.
 *
 * The tuning's `tile` is the height of a band, in tiles. An `in_flight` below STACK counts as STACK. */
template <int SIZE, typename V>
__global__ void TUNED_BOUNDS(V) transpose_vectors_kernel(const __grid_constant__ kerni_transpose_job job,
                                                         const __grid_constant__ tile_order order)
{
    constexpr tile_shape SHAPE(SIZE, V::IN_FLIGHT);
    constexpr int LOADS = SHAPE.loads, ROWS = SHAPE.rows, COLS = SHAPE.cols, ELEMENTS = VECTOR_BYTES / SIZE,
                  STACKS_DOWN = BLOCK / SHAPE.vectors_across, OUT_VECTORS = ROWS / ELEMENTS,
                  OUT_ROWS = BLOCK / OUT_VECTORS;
    static_assert(V::LANE_BYTES == VECTOR_BYTES && LOADS % STACK == 0 && LOADS <= 8);
    using piece = aligned_unit<SIZE == 8 ? VECTOR_BYTES : STACK * SIZE>;
    __shared__ uint4 tile[COLS][OUT_VECTORS];
    const auto vector_at = [&](unsigned col, unsigned v) { return &tile[col][v ^ col / ELEMENTS % LINE]; };

    const unsigned in_col = (threadIdx.x % LINE + threadIdx.x / (LINE * STACKS_DOWN) * LINE) * ELEMENTS,
                   in_row = threadIdx.x / LINE % STACKS_DOWN * STACK;
    const unsigned out_vector = threadIdx.x % OUT_VECTORS, out_row = threadIdx.x / OUT_VECTORS;
    NO_UNROLL
    for (int64_t number = blockIdx.x; number < order.count; number += gridDim.x) {
        const int64_t row = order.row(number) * ROWS, col = order.col(number) * COLS;
        const unsigned rows = up_to(ROWS, job.rows - row), cols = up_to(COLS, job.cols - col);
        if (rows == 0)
            continue;

        /* Past an edge, a thread reads the tile's first rows or columns again, which spares it a branch. */
        const auto row_of = [&](int k) { return in_row + k / STACK * STACKS_DOWN * STACK + k % STACK; };
        const char *from = job.src + row * job.src_stride_bytes + (col + (in_col < cols ? in_col : 0)) * SIZE;
        packed<VECTOR_BYTES> x[LOADS];
        UNROLL
        for (int k = 0; k < LOADS; k++)
            x[k] =
                load_aligned<VECTOR_BYTES>(from + (row_of(k) < rows ? row_of(k) : 0) * job.src_stride_bytes);
        UNROLL
        for (int i = 0; i < LOADS / STACK * ELEMENTS; i++) {
            const int k = i / ELEMENTS * STACK, j = i % ELEMENTS;
            const auto column = column_of<SIZE>(x + k, j);
            UNROLL
            for (unsigned done = 0; done < sizeof column; done += sizeof(piece)) {
                const unsigned byte = row_of(k) * SIZE + done;
                piece *to = reinterpret_cast<piece *>(vector_at(in_col + j, byte / VECTOR_BYTES)) +
                            byte % VECTOR_BYTES / sizeof(piece);
                if constexpr (SIZE == 1)
                    *to = column.words[0];
                else
                    *to = join<piece>(column.words + done / 4);
            }
        }
        __syncthreads();

        char *to = job.dst + (col + out_row) * job.dst_stride_bytes + row * SIZE + out_vector * VECTOR_BYTES;
        UNROLL
        for (int k = 0; k < LOADS; k++)
            split(*vector_at(out_row + k * OUT_ROWS, out_vector), x[k].words);
        UNROLL
        for (int k = 0; k < LOADS; k++)
            if (out_row + k * OUT_ROWS < cols && out_vector * ELEMENTS < rows)
                store_aligned(to + k * OUT_ROWS * job.dst_stride_bytes, x[k]);
        __syncthreads();
    }
}

template <int SIZE> kern_status transpose_vectors(context *ctx, const kerni_transpose_job &job)
{
    const auto k = kernel_under_tuning<tuned::TRANSPOSE>(
        [](auto v) { return transpose_vectors_kernel<SIZE, decltype(v)>; });
    const tile_shape shape(SIZE, k.in_flight);
    const tile_order order(job, shape.rows, shape.cols, k.tile);
    return launch_tuned(ctx, order.count, k, job, order);
}

/* ---- Any matrix, an element at a time ---- */

constexpr int SMALL_SIDE = 32, LARGE_SIDE = 64;

/* A tile is SIDE elements square. If they are ALIGNED, a thread has all its loads in flight together. */
template <int SIZE, int SIDE, bool ALIGNED>
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    transpose_elements_kernel(const __grid_constant__ kerni_transpose_job job,
                              const __grid_constant__ tile_order order)
{
    constexpr int ROWS_AT_ONCE = BLOCK / SIDE, LOADS = SIDE / ROWS_AT_ONCE, WORDS = packed<SIZE>::WORDS;
    __shared__ uint32_t tile[WORDS][SIDE][SIDE + 1]; /* the spare column spreads a column over the banks */
    const int x = (int)(threadIdx.x % SIDE), y = (int)(threadIdx.x / SIDE);
    NO_UNROLL
    for (int64_t number = blockIdx.x; number < order.count; number += gridDim.x) {
        const int64_t row = order.row(number) * SIDE, col = order.col(number) * SIDE;
        const int rows = up_to(SIDE, job.rows - row), cols = up_to(SIDE, job.cols - col);
        const int rows_to_read = x < cols ? rows - y : 0, rows_to_write = x < rows ? cols - y : 0;

        packed<SIZE> elements[LOADS] = {};
        int64_t at = (row + y) * job.src_stride_bytes + (col + x) * SIZE;
        UNROLL
        for (int k = 0; k < LOADS; k++, at += ROWS_AT_ONCE * job.src_stride_bytes)
            if (k * ROWS_AT_ONCE < rows_to_read)
                elements[k] = ALIGNED ? load_aligned<SIZE>(job.src + at) : load<SIZE>(job.src + at);
        UNROLL
        for (int i = 0; i < LOADS * WORDS; i++)
            tile[i % WORDS][y + i / WORDS * ROWS_AT_ONCE][x] = elements[i / WORDS].words[i % WORDS];
        __syncthreads();

        UNROLL
        for (int i = 0; i < LOADS * WORDS; i++)
            elements[i / WORDS].words[i % WORDS] = tile[i % WORDS][x][y + i / WORDS * ROWS_AT_ONCE];
        at = (col + y) * job.dst_stride_bytes + (row + x) * SIZE;
        UNROLL
        for (int k = 0; k < LOADS; k++, at += ROWS_AT_ONCE * job.dst_stride_bytes)
            if (k * ROWS_AT_ONCE < rows_to_write)
                ALIGNED ? store_aligned(job.dst + at, elements[k]) : store(job.dst + at, elements[k]);
        __syncthreads();
    }
}

bool has_aligned_rows(const kerni_transpose_job &job, int bytes)
{
    return ((uintptr_t)job.src | (uintptr_t)job.dst | job.src_stride_bytes | job.dst_stride_bytes) % bytes ==
           0;
}

/* The grid is shaped as for vectors. A narrow matrix would leave most of a large tile empty. */
template <int SIZE> kern_status transpose_elements(context *ctx, const kerni_transpose_job &job)
{
    constexpr tuning TUNING = TUNINGS[static_cast<int>(tuned::TRANSPOSE)];
    constexpr int WIDEST = SIZE == 8 ? SMALL_SIDE : LARGE_SIDE;
    if (job.rows == 0 || job.cols == 0)
        return KERN_OK;
    const bool is_whole = has_aligned_rows(job, SIZE);
    const int side = is_whole && kerni_min(job.rows, job.cols) > SMALL_SIDE ? WIDEST : SMALL_SIDE;
    const auto kernel = !is_whole        ? transpose_elements_kernel<SIZE, SMALL_SIDE, SIZE == 1>
                        : side == WIDEST ? transpose_elements_kernel<SIZE, WIDEST, true>
                                         : transpose_elements_kernel<SIZE, SMALL_SIDE, true>;
    const tile_order order(job, side, side, TUNING.tile);
    return launch_tuned(ctx, order.count, tuned_kernel<std::remove_const_t<decltype(kernel)>>{TUNING, kernel},
                        job, order);
}

/* The job for `rows` by `cols` elements of the source, from (`row`, `col`) on. */
kerni_transpose_job part_of(kerni_transpose_job job, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    if (rows > 0 && cols > 0) {
        job.src += row * job.src_stride_bytes + col * job.element_size;
        job.dst += col * job.dst_stride_bytes + row * job.element_size;
    }
    job.rows = rows;
    job.cols = cols;
    return job;
}

/* Only a matrix with gaps between its aligned rows can have edges that are narrower than a vector. */
template <int SIZE> kern_status transpose_sized(context *ctx, const kerni_transpose_job &job)
{
    constexpr int ELEMENTS = VECTOR_BYTES / SIZE;
    const int64_t rows = job.rows - job.rows % ELEMENTS, cols = job.cols - job.cols % ELEMENTS;
    if (rows == 0 || cols == 0 || !has_aligned_rows(job, VECTOR_BYTES))
        return transpose_elements<SIZE>(ctx, job);
    KERNI_TRY(transpose_vectors<SIZE>(ctx, part_of(job, 0, 0, rows, cols)));
    KERNI_TRY(transpose_elements<SIZE>(ctx, part_of(job, 0, cols, rows, job.cols - cols)));
    return transpose_elements<SIZE>(ctx, part_of(job, rows, 0, job.rows - rows, job.cols));
}

} // namespace

kern_status transpose(context *ctx, const kerni_transpose_job *job)
{
    return job->element_size == 1   ? transpose_sized<1>(ctx, *job)
           : job->element_size == 2 ? transpose_sized<2>(ctx, *job)
           : job->element_size == 4 ? transpose_sized<4>(ctx, *job)
                                    : transpose_sized<8>(ctx, *job);
}

} // namespace kerni
