/* Work on two streams that lacks an order. */
#include "../control.h"
#include "planted.cuh"

namespace
{

__global__ void store_kernel(int *to, int value) { *to = value; }
__global__ void copy_kernel(int *to, const int *from) { *to = *from; }
__global__ void add_kernel(int *to, int value) { atomicAdd(to, value); }
__global__ void plain_add_kernel(int *to, int value) { *to += value; }
__global__ void take_turns_kernel(int *turns, int *taken) { turns[threadIdx.x] = atomicAdd(taken, 1); }

/* Device memory whose zeroing is done. */
int *settled_ints(int count)
{
    int *ints = zeroed_ints(count);
    cudaDeviceSynchronize();
    return ints;
}

void order(cudaStream_t earlier, cudaStream_t later)
{
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event, 0);
    cudaEventDestroy(event);
}

/* Of the 20 interleavings of three pieces with three, 4 put the reader's second before the writer's first. */
void no_wait_for_writer(bool bug)
{
    int *x = settled_ints(4);
    cudaStream_t reader = new_stream(cudaStreamNonBlocking);
    launch(store_kernel, 1, 1, x, 1);
    launch_on(reader, store_kernel, 1, 1, x + 3, 2);
    if (!bug)
        order(nullptr, reader);
    launch_on(reader, copy_kernel, 1, 1, x + 1, x);
    launch_on(reader, store_kernel, 1, 1, x + 3, 3);
    launch(store_kernel, 1, 1, x + 2, 4);
    launch(store_kernel, 1, 1, x + 2, 5);
    expect(emulator_interleave(nullptr, reader) == 16);
    expect(fetch(x + 1) == 1 && fetch(x + 2) == 5 && fetch(x + 3) == 3);
}

void no_wait_for_reader_of_pinned_memory(bool bug)
{
    int *x = settled_ints(1), *pinned;
    expect(cudaHostAlloc(&pinned, 2 * sizeof(int), 0) == cudaSuccess);
    pinned[0] = 1;
    cudaStream_t reader = new_stream(cudaStreamNonBlocking);
    launch_on(reader, copy_kernel, 1, 1, pinned + 1, pinned);
    if (!bug)
        order(reader, nullptr);
    cudaMemcpyAsync(pinned, x, sizeof *x, cudaMemcpyDefault);
    expect(emulator_interleave(nullptr, reader) == 1);
    expect(pinned[0] == 0 && pinned[1] == 1);
}

/* Either order gives the same sum, but both at once may not. */
void plain_sum_from_two_streams(bool bug)
{
    int *sum = settled_ints(1);
    cudaStream_t other = new_stream(cudaStreamNonBlocking);
    launch(add_kernel, 1, 1, sum, 1);
    launch_on(other, bug ? plain_add_kernel : add_kernel, 1, 1, sum, 2);
    expect(emulator_interleave(nullptr, other) == 2 && fetch(sum) == 3);
}

/* Atomics may overlap, but these tell their order. A shuffled schedule must not be taken for that. */
void turns_from_one_counter(bool bug)
{
    int *taken = settled_ints(2), *turns = fresh_ints(128);
    cudaStream_t other = new_stream(cudaStreamNonBlocking);
    launch(take_turns_kernel, 1, 64, turns, taken);
    launch_on(other, take_turns_kernel, 1, 64, turns + 64, taken + !bug);
    expect(emulator_interleave(nullptr, other) == 2 && fetch(taken) == 64);
}

constexpr const char *order_matters = "the order of piece", *race = "race between streams";

} // namespace

const std::vector<PlantedBug> stream_bugs = {
    {"no wait for a writer", no_wait_for_writer, order_matters, race},
    {"no wait for a reader of pinned memory", no_wait_for_reader_of_pinned_memory, order_matters, race},
    {"plain sum from two streams", plain_sum_from_two_streams, nullptr, race},
    {"turns from one counter", turns_from_one_counter, order_matters, order_matters},
};
