/* Both directions of the interaction are a small matrix product for each sample. A block takes a square of
 * the result, and brings squares of the factors through shared memory. */
#include "gpu/access.cuh"
#include "gpu/groups.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

constexpr int SIDE = 32, ROWS_AT_ONCE = BLOCK / SIDE;

/* Element `k` of a sample's feature, or 0 if either is out of range. */
DEVICE float element_of(const kerni_interact_job &job, int64_t sample, int64_t feature, int64_t k)
{
    return feature < job.features && k < job.dim
               ? load_float(KERN_F32, kerni_row(&job.src, sample), feature * job.dim + k)
               : 0;
}

/* Where the product of two features lies in a row of `dst`. */
DEVICE int64_t column_of_pair(const kerni_interact_job &job, int64_t earlier, int64_t later)
{
    return job.dim + (job.order == KERN_PAIRS_UPPER ? kerni_upper_pair(job.features, earlier, later)
                                                    : kerni_pairs_before(later) + earlier);
}

/* Whether (row, col) is on the side of the diagonal that the forward computes. That is the side on which the
 * pairs of a row lie together in `dst`, so that a warp's stores do. */
DEVICE bool is_computed(const kerni_interact_job &job, int64_t row, int64_t col)
{
    return job.order == KERN_PAIRS_UPPER ? col > row : col < row;
}

/* The gradient of the product of features `i` and `j`, or 0 if there is no such pair. */
DEVICE float pair_gradient(const kerni_interact_job &job, int64_t sample, int64_t i, int64_t j)
{
    const int64_t later = kerni_max(i, j), at = column_of_pair(job, kerni_min(i, j), later);
    return i != j && later < job.features ? load_float(KERN_F32, kerni_row(&job.dst, sample), at) : 0;
}

DEVICE void store_float(char *row, int64_t at, float x) { store_floats<1>(KERN_F32, row, at, {{x}}); }

template <bool BACKWARD>
DEVICE void store_result(const kerni_interact_job &job, int64_t sample, int64_t i, int64_t col, float sum)
{
    if (!BACKWARD && kerni_max(i, col) < job.features && is_computed(job, i, col))
        store_float(kerni_row(&job.dst, sample), column_of_pair(job, kerni_min(i, col), kerni_max(i, col)),
                    sum);
    if (BACKWARD && i < job.features && col < job.dim)
        store_float(kerni_row(&job.src_gradient, sample), i * job.dim + col,
                    i > 0 ? sum : __fadd_rn(sum, load_float(KERN_F32, kerni_row(&job.dst, sample), col)));
}

template <bool BACKWARD>
__global__ void LAUNCH_BOUNDS(BLOCK, 3)
    interact_kernel(const __grid_constant__ kerni_interact_job job, const divisor by_rows,
                    const divisor by_cols, int64_t squares)
{
    __shared__ float left[SIDE][SIDE];
    __shared__ float right[SIDE][SIDE + 1]; /* the spare column spreads a column over the banks */
    const int x = (int)threadIdx.x % SIDE, y = (int)threadIdx.x / SIDE;
    const int64_t depth = BACKWARD ? job.features : job.dim;
    for (int64_t number = blockIdx.x; number < squares; number += gridDim.x) {
        const int64_t strip = by_cols.quotient(number), sample = by_rows.quotient(strip),
                      row = by_rows.remainder(strip) * SIDE, col = by_cols.remainder(number) * SIDE;
        if (!BACKWARD && col != row && !is_computed(job, row, col))
            continue;
        for (int64_t k = threadIdx.x; !BACKWARD && row == 0 && col == 0 && k < job.dim; k += BLOCK)
            store_float(kerni_row(&job.dst, sample), k, element_of(job, sample, 0, k));
        float sums[SIDE / ROWS_AT_ONCE] = {};
        for (int64_t first_k = 0; first_k < depth; first_k += SIDE) {
            for (int i = y; i < SIDE; i += ROWS_AT_ONCE) {
                if (BACKWARD) {
                    left[i][x] = pair_gradient(job, sample, row + i, first_k + x);
                    right[i][x] = element_of(job, sample, first_k + i, col + x);
                } else {
                    left[i][x] = element_of(job, sample, row + i, first_k + x);
                    right[x][i] = element_of(job, sample, col + i, first_k + x);
                }
            }
            __syncthreads();
            for (int k = 0; k < up_to(SIDE, depth - first_k); k++) {
                UNROLL
                for (int i = 0; i < SIDE / ROWS_AT_ONCE; i++)
                    sums[i] = __fmaf_rn(left[y + i * ROWS_AT_ONCE][k], right[k][x], sums[i]);
            }
            __syncthreads();
        }
        UNROLL
        for (int i = 0; i < SIDE / ROWS_AT_ONCE; i++)
            store_result<BACKWARD>(job, sample, row + y + i * ROWS_AT_ONCE, col + x, sums[i]);
    }
}

template <bool BACKWARD> kern_status multiply(context *ctx, const kerni_interact_job &job)
{
    const int64_t rows = kerni_divide_up(job.features, SIDE),
                  cols = BACKWARD ? kerni_divide_up(job.dim, SIDE) : rows,
                  squares = job.src.count * rows * cols;
    return launch(ctx, squares * BLOCK, interact_kernel<BACKWARD>, job, divisor(rows), divisor(cols),
                  squares);
}

} // namespace

kern_status interact(context *ctx, const kerni_interact_job *job) { return multiply<false>(ctx, *job); }
kern_status interact_backward(context *ctx, const kerni_interact_job *job)
{
    return multiply<true>(ctx, *job);
}

} // namespace kerni
