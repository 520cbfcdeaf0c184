/* Intrinsics with known answers. This also builds with nvcc and hipcc, so that a GPU can confirm what the
 * emulator does, and what kern's platform header supplies. Exits with 77 if there is no GPU. */
#include <cstdio>

#include "tests/support/device/runtime_names.h"

namespace kerni
{
namespace
{

constexpr int block_threads = 128, max_lines = 256;
constexpr lane_mask all = ALL_LANES;

enum Verdict : unsigned { not_checked, passed, failed };

/* Values that the compiler cannot fold come from the host. */
struct Inputs {
    float nan, one;
};

/* A line fails if it does for any thread. */
#define CHECK(condition) atomicMax(&verdicts[__LINE__], (condition) ? passed : failed)

__device__ void check_shuffles(unsigned *verdicts)
{
    int thread = static_cast<int>(threadIdx.x), lane = thread % WARP, first = thread - lane;
    CHECK(__shfl_sync(all, thread, 5) == first + 5);
    CHECK(__shfl_sync(all, thread, WARP + 5) == first + 5);
    CHECK(__shfl_sync(all, thread, WARP - 1 - lane) == first + WARP - 1 - lane);
    CHECK(__shfl_sync(all, lane, 11, 8) == lane / 8 * 8 + 3);
    CHECK(__shfl_sync(all, lane, -1, 16) == lane / 16 * 16 + 15);
    CHECK(__shfl_xor_sync(all, lane, 21) == (lane ^ 21));
    CHECK(__shfl_xor_sync(all, lane, WARP / 2) == (lane ^ WARP / 2));
    CHECK(__shfl_xor_sync(all, lane, 8, 8) == (lane & ~8)); /* a group reaches earlier ones, not later ones */
    CHECK(__shfl_up_sync(all, lane, 3) == (lane < 3 ? lane : lane - 3));
    CHECK(__shfl_up_sync(all, lane, WARP / 2) == lane % (WARP / 2));
    CHECK(__shfl_xor_sync(all, 0.5f * __int2float_rn(lane), 1) == 0.5f * __int2float_rn(lane ^ 1));
    CHECK(__shfl_xor_sync(all, -0x100000001LL * lane, 2) == -0x100000001LL * (lane ^ 2));
    CHECK(__ballot_sync(all, lane % 4 == 1) == all / 15 * 2);
    CHECK(count_lanes(all) == WARP && count_lanes(lanes_below(lane)) == lane);
    CHECK(__any_sync(all, lane == WARP - 1) && !__all_sync(all, lane != WARP - 1));
}

/* Each group of a warp takes a different number of turns. */
__device__ void check_groups(unsigned *verdicts, int width)
{
    int lane = static_cast<int>(threadIdx.x % WARP), group = lane / width;
    const lane_mask mask = lane_range(group * width, width);
    for (int turn = 0; turn <= group; turn++) {
        int sum = lane % width + turn;
        for (int flip = width / 2; flip > 0; flip /= 2)
            sum += __shfl_xor_sync(mask, sum, flip, width);
        CHECK(sum == width * (width - 1) / 2 + width * turn);
        CHECK(__shfl_sync(mask, lane, turn, width) == group * width + turn);
        CHECK((__ballot_sync(mask, lane % 2) & mask) == (all / 3 * 2 & mask));
        CHECK(__all_sync(mask, 1) && !__any_sync(mask, group % 2) == (group % 2 == 0));
    }
}

__device__ void check_atomics(unsigned *verdicts)
{
    __shared__ int least, lowered, raised;
    __shared__ unsigned long long sum, most;
    if (threadIdx.x == 0) {
        least = lowered = raised = 0;
        sum = most = 0;
    }
    __syncthreads();
    atomicMin(&least, 9 - static_cast<int>(threadIdx.x));
    atomicMax(&most, 1ull << threadIdx.x / 2);
    lower_atomically(&lowered, 9 - static_cast<int>(threadIdx.x));
    raise_atomically(&raised, static_cast<int>(threadIdx.x) - 9);
    CHECK(atomicAdd(&sum, 1ull << 40) < 128ull << 40);
    __syncthreads();
    CHECK(least == -118 && most == 1ull << 63 && sum == 128ull << 40);
    CHECK(lowered == -118 && raised == 118);
}

__device__ void check_arithmetic(unsigned *verdicts, float nan, float one)
{
    float above_one = one + 0x1p-23f;
    CHECK(__float2int_rn(2.5f * one) == 2 && __float2int_rn(-3.5f * one) == -4);
    CHECK(__float2int_rz(-2.75f * one) == -2);
    CHECK(__float2int_rn(nan) == 0 && __float2int_rz(nan) == 0);
    CHECK(__float2int_rn(3e9f * one) == 2147483647 && __float2int_rz(-3e9f * one) == -2147483647 - 1);
    CHECK(__int2float_rn(16777219 * __float2int_rn(one)) == 16777220.0f);
    CHECK(__fmaf_rn(above_one, above_one, -__fmul_rn(above_one, above_one)) == 0x1p-46f);
    CHECK(__fsub_rn(__fmul_rn(above_one, above_one), one) == 0x1p-22f);
    CHECK(__float_as_uint(__fdiv_rn(one, 3.0f)) == 0x3eaaaaabu);
    CHECK(__float_as_uint(rounded_sqrt(one + one)) == 0x3fb504f3u);
    CHECK(__float_as_uint(__fmul_rn(0x1p-126f, 0.5f * one)) == 0x00400000u);
    CHECK(fminf(nan, one) == one && fmaxf(one, nan) == one);
    CHECK(__umul64hi(~0ull, 3ull * __float2int_rn(one)) == 2);
    CHECK(__half_as_ushort(__float2half_rn(2049.0f * one)) == 0x6800);
    CHECK(__half_as_ushort(__float2half_rn(65520.0f * one)) == 0x7c00);
    CHECK((__half_as_ushort(__float2half_rn(nan)) & 0x7fff) > 0x7c00);
    CHECK(two_f16(one, -2049.0f * one) == 0xe8003c00u && two_bf16(one, -259.0f * one) == 0xc3823f80u);
    CHECK(__byte_perm(0x33221100u * __float2int_rn(one), 0x77665544u, 0x5172) == 0x55117722u);
    CHECK(__half2float(__ushort_as_half(static_cast<unsigned short>(one))) == 0x1p-24f);
}

__global__ void __launch_bounds__(block_threads, 1)
    check_kernel(unsigned *verdicts, const __grid_constant__ Inputs in)
{
    check_shuffles(verdicts);
    check_atomics(verdicts);
    check_arithmetic(verdicts, in.nan, in.one);
    for (int width = WARP; width >= 8; width /= 2)
        check_groups(verdicts, width);
    if (threadIdx.x % 16 < 8) /* the other groups exit */
        check_groups(verdicts, 8);
}

static_assert(__LINE__ < max_lines);

cudaError_t run_checks(unsigned (&verdicts)[max_lines])
{
    unsigned *on_device;
    int devices;
    cudaError_t error = cudaGetDeviceCount(&devices);
    if (!error)
        error = cudaMalloc(&on_device, sizeof verdicts);
    if (!error)
        error = cudaMemsetAsync(on_device, not_checked, sizeof verdicts);
    if (!error)
        error =
            start_kernel(check_kernel, 2, block_threads, nullptr, on_device, Inputs{__builtin_nanf(""), 1});
    return error ? error : cudaMemcpyAsync(verdicts, on_device, sizeof verdicts, cudaMemcpyDefault);
}

} // namespace
} // namespace kerni

int main()
{
    using namespace kerni;
    unsigned verdicts[max_lines];
    if (cudaError_t error = run_checks(verdicts)) {
        printf("%s\n", cudaGetErrorString(error));
        return error == cudaErrorInsufficientDriver || error == cudaErrorNoDevice ? 77 : 1;
    }
    int totals[failed + 1] = {};
    for (int line = 0; line < max_lines; line++) {
        totals[verdicts[line]]++;
        if (verdicts[line] == failed)
            printf("%s:%d: wrong answer\n", __FILE__, line);
    }
    printf("%d passed, %d failed\n", totals[passed], totals[failed]);
    return totals[failed] > 0 || totals[passed] == 0;
}
