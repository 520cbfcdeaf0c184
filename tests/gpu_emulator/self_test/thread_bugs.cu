/* Kernels whose threads work together wrongly. */
#include "planted.cuh"

namespace
{

using kerni::ALL_LANES, kerni::lane_mask, kerni::WARP;

constexpr unsigned block_threads = 2 * WARP, blocks = 3;

/* Every kernel here gets zeroed memory and a switch. */
template <void (*kernel)(int *, bool)> void run(bool bug)
{
    launch(kernel, blocks, block_threads, zeroed_ints(blocks * block_threads + 2), bug);
}

__device__ int &own(int *memory) { return memory[blockIdx.x * block_threads + threadIdx.x]; }
__device__ lane_mask mask_of_eight() { return kerni::lane_range(threadIdx.x & (WARP - 8), 8); }

__global__ void mask_with_exited_lanes(int *memory, bool bug)
{
    if (threadIdx.x % WARP < 8)
        own(memory) = __shfl_xor_sync(bug ? ALL_LANES : 0xffu, 1, 4, 8);
}

__global__ void mask_without_caller(int *memory, bool bug)
{
    own(memory) = __shfl_sync(bug ? 0xffu : mask_of_eight(), 1, 0, 8);
}

__global__ void mask_without_source(int *memory, bool bug)
{
    own(memory) = __shfl_sync(mask_of_eight(), 1, 0, bug ? WARP : 8);
}

__global__ void masks_that_differ(int * /* memory */, bool bug)
{
    __syncwarp(bug && threadIdx.x == 3 ? 0xffu : ALL_LANES);
}

__global__ void operations_that_differ(int *memory, bool bug)
{
    own(memory) = bug && threadIdx.x == 3 ? __any_sync(ALL_LANES, 1) : __shfl_sync(ALL_LANES, 1, 0);
}

__global__ void shuffle_in_each_branch(int *memory, bool bug)
{
    if (bug && threadIdx.x % 2)
        own(memory) = __shfl_xor_sync(ALL_LANES, 1, 1);
    else
        own(memory) -= __shfl_xor_sync(ALL_LANES, 2, 1);
}

/* Both branches reach the same line, and the same instruction. */
__device__ __attribute__((noinline)) int from_neighbour(int x) { return __shfl_xor_sync(ALL_LANES, x, 1); }

__global__ void helper_in_each_branch(int *memory, bool bug)
{
    if (bug && threadIdx.x % 2)
        own(memory) = from_neighbour(1);
    else
        own(memory) -= from_neighbour(2);
}

__global__ void mask_of_32_bits(int *memory, bool bug)
{
    own(memory) = __any_sync(bug ? 0xffffffffu : ALL_LANES, 1);
}

__global__ void count_votes_kernel(int *count, bool bug)
{
    const lane_mask votes = __ballot_sync(ALL_LANES, 1);
    if (threadIdx.x == 0)
        *count = bug ? __popc(static_cast<unsigned>(votes)) : kerni::count_lanes(votes);
}

void ballot_of_32_bits(bool bug)
{
    int *count = fresh_ints(1);
    launch(count_votes_kernel, 1, WARP, count, bug);
    expect(fetch(count) == WARP);
}

__global__ void barrier_in_branch(int * /* memory */, bool bug)
{
    if (!bug || threadIdx.x < WARP)
        __syncthreads();
}

__global__ void barrier_in_each_branch(int * /* memory */, bool bug)
{
    if (!bug || threadIdx.x < WARP) // NOLINT(bugprone-branch-clone)
        __syncthreads();
    else
        __syncthreads();
}

enum class Missing { barrier_before_read, barrier_before_reuse, warp_barrier };

/* Passes a value to a neighbour, in the same group of eight, after one to a thread of another warp. */
template <Missing missing> __global__ void exchange(int *memory, bool bug)
{
    __shared__ int slots[block_threads];
    slots[threadIdx.x] = 0;
    __syncthreads();
    slots[threadIdx.x] = 1;
    if (!bug || missing != Missing::barrier_before_read)
        __syncthreads();
    own(memory) = slots[threadIdx.x ^ WARP];
    if (!bug || missing != Missing::barrier_before_reuse)
        __syncthreads();
    slots[threadIdx.x] = 2;
    if (!bug || missing != Missing::warp_barrier)
        __syncwarp(mask_of_eight());
    else
        __ballot_sync(mask_of_eight(), 1);
    own(memory) += slots[threadIdx.x ^ 1];
}

__global__ void warp_barrier_too_narrow(int *memory, bool bug)
{
    own(memory) = 1;
    __syncwarp(bug ? mask_of_eight() : ALL_LANES);
    if (threadIdx.x == 0)
        own(memory) = (&own(memory))[8];
}

__global__ void sum_without_atomic(int *memory, bool bug)
{
    if (threadIdx.x == 0 && bug)
        *memory += 1;
    else if (threadIdx.x == 0)
        atomicAdd(memory, 1);
}

__global__ void read_during_atomics(int *memory, bool bug)
{
    __shared__ int total;
    if (threadIdx.x == 0)
        total = 0;
    __syncthreads();
    atomicAdd(&total, 1);
    own(memory) = *static_cast<volatile int *>(&total);
    if (!bug)
        __syncthreads();
    own(memory) += total;
}

/* Neighbouring bytes are no race, but a whole word across them is. */
__global__ void word_over_bytes(int *memory, bool bug)
{
    reinterpret_cast<char *>(memory)[blockIdx.x * block_threads + threadIdx.x] = 1;
    if (bug && threadIdx.x == 0)
        memory[blockIdx.x * block_threads / 4] = 2;
}

enum class Skip { first_barrier, first_fence, second_fence };

/* The last block to finish adds up what all have written. */
template <Skip skip> __global__ void hand_over(int *memory, bool bug)
{
    int *finished = memory + blocks * block_threads, *total = finished + 1;
    __shared__ bool is_last;
    own(memory) = 1;
    if (!bug || skip != Skip::first_barrier)
        __syncthreads();
    if (threadIdx.x == 0) {
        if (!bug || skip != Skip::first_fence)
            __threadfence();
        is_last = atomicAdd(finished, 1) == blocks - 1;
        if (!bug || skip != Skip::second_fence)
            __threadfence();
    }
    __syncthreads();
    for (unsigned block = 0; is_last && block < blocks; block++)
        atomicAdd(total, memory[block * block_threads + threadIdx.x]);
}

constexpr const char *half_arrive = WARP == 64 ? "only 64 of 128" : "only 32 of 64";

/* CUDA allows lanes to meet in different calls, and a mask of 32 bits is whole if a warp has 32 lanes. */
constexpr const char *different_calls = emulator::is_hip ? "different calls" : nullptr;
constexpr const char *with_64_lanes(const char *report) { return WARP == 64 ? report : nullptr; }

constexpr const char *shared_race = "race on shared memory", *global_race = "race on global memory";

} // namespace

const std::vector<PlantedBug> thread_bugs = {
    {"mask with exited lanes", run<mask_with_exited_lanes>, "has exited", "has exited"},
    {"mask without the caller", run<mask_without_caller>, "the calling lane", "the calling lane"},
    {"mask without the source", run<mask_without_source>, "the shuffle reads", "the shuffle reads"},
    {"masks that differ", run<masks_that_differ>, "another mask", "another mask"},
    {"operations that differ", run<operations_that_differ>, "different operations", "different operations"},
    {"shuffle in each branch", run<shuffle_in_each_branch>, different_calls, different_calls},
    {"helper that shuffles in each branch", run<helper_in_each_branch>, different_calls, different_calls},
    {"mask of 32 bits", run<mask_of_32_bits>, with_64_lanes("the calling lane"),
     with_64_lanes("the calling lane")},
    {"ballot of 32 bits", ballot_of_32_bits, with_64_lanes(wrong_result), with_64_lanes(wrong_result)},
    {"barrier in a branch", run<barrier_in_branch>, half_arrive, half_arrive},
    {"barrier in each branch", run<barrier_in_each_branch>, "different barriers", "different barriers"},
    {"no barrier before a read", run<exchange<Missing::barrier_before_read>>, nullptr, shared_race},
    {"no barrier before reuse", run<exchange<Missing::barrier_before_reuse>>, nullptr, shared_race},
    {"vote in place of a warp barrier", run<exchange<Missing::warp_barrier>>, nullptr, shared_race},
    {"warp barrier too narrow", run<warp_barrier_too_narrow>, nullptr, global_race},
    {"sum without an atomic", run<sum_without_atomic>, nullptr, global_race},
    {"plain read during atomics", run<read_during_atomics>, nullptr, shared_race},
    {"word over others' bytes", run<word_over_bytes>, nullptr, global_race},
    {"hand-over without a barrier", run<hand_over<Skip::first_barrier>>, nullptr, global_race},
    {"hand-over without the first fence", run<hand_over<Skip::first_fence>>, nullptr, global_race},
    {"hand-over without the second fence", run<hand_over<Skip::second_fence>>, nullptr, global_race},
};
