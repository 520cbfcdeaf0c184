/* Host code that misuses the runtime or CUB. */
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "../control.h"
#include "planted.cuh"

namespace
{

__global__ void store_kernel(int *to, int value) { *to = value; }

void host_reads_device(bool bug)
{
    int *value = zeroed_ints(1);
    cudaDeviceSynchronize();
    expect((bug ? *value : fetch(value)) == 0);
}

void no_synchronization(bool bug)
{
    int *pinned;
    expect(cudaHostAlloc(&pinned, sizeof(int), 0) == cudaSuccess);
    cudaMemcpyAsync(pinned, zeroed_ints(1), sizeof(int), cudaMemcpyDefault);
    if (!bug)
        cudaStreamSynchronize(nullptr);
    expect(*pinned == 0);
}

/* Pageable memory may be reused as soon as the call returns, but pinned memory may not. */
void source_reused(bool bug)
{
    int pageable, *source = &pageable, *value = fresh_ints(1);
    if (bug)
        expect(cudaHostAlloc(&source, sizeof(int), 0) == cudaSuccess);
    *source = 1;
    cudaMemcpyAsync(value, source, sizeof(int), cudaMemcpyDefault);
    *source = 2;
    expect(fetch(value) == 1);
}

void unordered_stream(bool bug)
{
    int *value = fresh_ints(1);
    launch_on(new_stream(bug ? cudaStreamNonBlocking : cudaStreamDefault), store_kernel, 1, 1, value, 1);
    expect(fetch(value) == 1);
}

void event_recorded_early(bool bug)
{
    int *value = fresh_ints(1);
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaEventRecord(event, stream);
    launch_on(stream, store_kernel, 1, 1, value, 1);
    if (!bug)
        cudaEventRecord(event, stream);
    cudaStreamWaitEvent(nullptr, event);
    cudaEventDestroy(event);
    expect(fetch(value) == 1);
}

void destroyed_stream(bool bug)
{
    cudaStream_t stream = new_stream(cudaStreamDefault);
    cudaStreamDestroy(stream);
    cudaStreamSynchronize(bug ? stream : nullptr);
}

void other_devices_stream(bool bug)
{
    cudaStream_t stream = new_stream(cudaStreamDefault);
    cudaSetDevice(bug);
    launch_on(stream, store_kernel, 1, 1, fresh_ints(1), 1);
}

void other_devices_memory(bool bug)
{
    int *value = fresh_ints(1);
    cudaSetDevice(bug);
    launch(store_kernel, 1, 1, value, 1);
}

void empty_grid(bool bug) { launch(store_kernel, !bug, 1, fresh_ints(1), 1); }

void failed_allocation(bool bug)
{
    emulator_fail_allocation(bug ? 2 : 3);
    fresh_ints(1);
    fresh_ints(1);
}

/* Sorts numbers by keys of three bits, and sums the numbers before each. */
void sort_and_scan(int bits, size_t missing_scratch)
{
    constexpr int n = 5;
    const int input[2 * n] = {5, 2, 5, 1, 2, /* values */ 0, 1, 2, 3, 4};
    int *given = fresh_ints(2 * n), *values = fresh_ints(n), *sums = fresh_ints(n);
    auto *keys = reinterpret_cast<unsigned *>(given), *sorted = reinterpret_cast<unsigned *>(fresh_ints(n));
    cudaMemcpyAsync(given, input, sizeof input, cudaMemcpyDefault);

    size_t bytes = 0;
    cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, sorted, given + n, values, n, 0, bits);
    bytes -= missing_scratch;
    int *scratch = fresh_ints(1024);
    expect(!cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted, given + n, values, n, 0, bits));
    expect(!cub::DeviceScan::ExclusiveSum(scratch, bytes, values, sums, n));

    const int order[n] = {3, 1, 4, 0, 2};
    for (int i = 0; i < n; i++)
        expect(fetch(values + i) == order[i]);
    expect(fetch(sums) == 0 && fetch(sums + 2) == 4 && fetch(sums + 4) == 8);
}

void sort_of_too_few_bits(bool bug) { sort_and_scan(3 - bug, 0); }
void sort_with_too_little_scratch(bool bug) { sort_and_scan(3, bug); }

PlantedBug in_both(const char *name, void (*run)(bool), const char *report)
{
    return {name, run, report, report};
}

} // namespace

const std::vector<PlantedBug> host_bugs = {
    in_both("host reads device memory", host_reads_device, "host code touches device memory"),
    in_both("no synchronization", no_synchronization, wrong_result),
    in_both("source of a copy reused", source_reused, wrong_result),
    in_both("unordered stream", unordered_stream, wrong_result),
    in_both("event recorded too early", event_recorded_early, wrong_result),
    in_both("destroyed stream", destroyed_stream, "after it was destroyed"),
    in_both("another device's stream", other_devices_stream, "while device 1 is current"),
    in_both("another device's memory", other_devices_memory, "uses the memory of device 0"),
    in_both("empty grid", empty_grid, wrong_result),
    in_both("failed allocation", failed_allocation, wrong_result),
    in_both("sort of too few bits", sort_of_too_few_bits, wrong_result),
    in_both("sort with too little scratch", sort_with_too_little_scratch, wrong_result),
};
