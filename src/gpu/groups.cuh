/* Sharing work among threads: groups within a warp, and division by a number that the host knows. */
#ifndef KERNI_GPU_GROUPS_CUH
#define KERNI_GPU_GROUPS_CUH

#include "gpu/launch.cuh"

namespace kerni
{

/* The smallest group size, from 8 to 32, that gives each of `items` a lane of its own. */
inline __host__ __device__ int group_size_for(int64_t items)
{
    return items <= 8 ? 8 : items <= 16 ? 16 : 32;
}

/* Neighbouring lanes, a power of two of them, that work on one item. The groups of a warp may diverge, but
 * all lanes of a group must make each of its calls. */
struct group {
    int size, lane;
    lane_mask mask;

    __device__ explicit group(int lanes)
        : size(lanes), lane((int)threadIdx.x & (lanes - 1)),
          mask(lane_range(threadIdx.x % WARP - lane, lanes))
    {
    }

    /* The group's number in the grid, and the grid's count of groups. */
    __device__ int64_t number() const { return int64_t{blockIdx.x} * (BLOCK / size) + threadIdx.x / size; }
    __device__ int64_t count() const { return int64_t{gridDim.x} * (BLOCK / size); }

    /* The `x` of lane `source`. */
    template <typename T> __device__ T from(int source, T x) const
    {
        return __shfl_sync(mask, x, source, size);
    }
    __device__ const char *from(int source, const char *p) const
    {
        return reinterpret_cast<const char *>(from(source, (uint64_t)p)); // NOLINT(performance-no-int-to-ptr)
    }
    /* The `x` of the lane whose number differs in the bit `distance`. */
    template <typename T> __device__ T across(int distance, T x) const
    {
        return __shfl_xor_sync(mask, x, distance, size);
    }
    /* Adds the upper half of the lanes to the lower, until one lane is left. Every lane gets the sum. */
    __device__ float sum(float x) const
    {
        for (int distance = size / 2; distance > 0; distance /= 2)
            x = __fadd_rn(x, across(distance, x));
        return x;
    }
    /* The votes of the group's lanes, as bits from the lowest. */
    __device__ unsigned ballot(bool vote) const
    {
        return (unsigned)((__ballot_sync(mask, vote) & mask) >> (threadIdx.x % WARP - lane));
    }
    __device__ void sync() const { __syncwarp(mask); }
};

struct block_sum {
    int before, total; /* of the earlier threads' terms, and of all */
};

/* A prefix sum. All THREADS of a block must call it, and a barrier must come between two calls. */
template <int THREADS> DEVICE block_sum sum_over_block(int term)
{
    __shared__ int of_warp[THREADS / WARP];
    const int lane = (int)threadIdx.x % WARP, warp = (int)threadIdx.x / WARP;
    int through_own = term;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, through_own, distance);
        through_own += lane >= distance ? earlier : 0;
    }
    if (lane == WARP - 1)
        of_warp[warp] = through_own;
    __syncthreads();
    block_sum sum = {through_own - term, 0};
    UNROLL
    for (int w = 0; w < THREADS / WARP; w++) {
        sum.before += w < warp ? of_warp[w] : 0;
        sum.total += of_warp[w];
    }
    return sum;
}

/* Divides by multiplying, with a factor that the host has computed. */
struct divisor : kerni_divisor {
    divisor() = default;
    explicit divisor(int64_t d) : kerni_divisor(kerni_divisor_of(d)) {}

    __device__ int64_t quotient(int64_t n) const { return kerni_quotient(this, n); }
    __device__ int64_t remainder(int64_t n) const { return kerni_remainder(this, n); }
};

/* A binary search of keys that never fall. Gives the last i in [1, count) with key(i) <= goal, or else 0. It
 * never evaluates key(0). */
template <typename Key> DEVICE int64_t last_at_most(int64_t count, int64_t goal, Key key)
{
    int64_t i = 0;
    for (; count > 1; count -= count / 2)
        i += key(i + count / 2) <= goal ? count / 2 : 0;
    return i;
}

} // namespace kerni

#endif
