/* Host code that misuses the runtime, CUB or rocPRIM. */
#ifdef __HIP_PLATFORM_AMD__
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_scan.hpp>
#else
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#endif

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
    cudaStreamWaitEvent(nullptr, event, 0);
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

#ifdef __HIP_PLATFORM_AMD__
template <class... Arguments> hipError_t sort(Arguments &&...all)
{
    return rocprim::radix_sort_pairs(all...);
}
hipError_t scan(void *scratch, size_t bytes, const int *terms, int *sums, int n)
{
    return rocprim::exclusive_scan(scratch, bytes, terms, sums, 0, n);
}

/* rocPRIM sums in the type of the first sum. */
void scan_from_a_narrow_zero(bool bug)
{
    const int64_t terms[] = {int64_t{1} << 32, 0};
    int *sums = fresh_ints(4), *scratch = fresh_ints(1024);
    auto *wide = reinterpret_cast<int64_t *>(sums);
    size_t bytes = 4096;
    hipMemcpyAsync(wide, terms, sizeof terms, hipMemcpyDefault);
    expect(!(bug ? rocprim::exclusive_scan(scratch, bytes, wide, wide, 0, 2)
                 : rocprim::exclusive_scan(scratch, bytes, wide, wide, int64_t{0}, 2)));
    expect(fetch(sums + 3) == 1);
}

void attributes_of_ordinary_memory(bool bug)
{
    hipPointerAttribute_t of_hip;
    cudaPointerAttributes of_kern;
    expect(!(bug ? hipPointerGetAttributes(&of_hip, &bug) : cudaPointerGetAttributes(&of_kern, &bug)));
    expect(hipGetLastError() == hipSuccess);
}

void handle_as_a_lasting_id(bool bug)
{
    hipStream_t first = new_stream(hipStreamDefault);
    if (bug)
        hipStreamDestroy(first);
    expect(new_stream(hipStreamDefault) != first);
}
#else
template <class... Arguments> cudaError_t sort(Arguments &&...all)
{
    return cub::DeviceRadixSort::SortPairs(all...);
}
cudaError_t scan(void *scratch, size_t bytes, const int *terms, int *sums, int n)
{
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, terms, sums, n);
}
#endif

/* Sorts numbers by keys of three bits, and sums the numbers before each. */
void sort_and_scan(int bits, size_t missing_scratch)
{
    constexpr int n = 5;
    const int input[2 * n] = {5, 2, 5, 1, 2, /* values */ 0, 1, 2, 3, 4};
    int *given = fresh_ints(2 * n), *values = fresh_ints(n), *sums = fresh_ints(n);
    auto *keys = reinterpret_cast<unsigned *>(given), *sorted = reinterpret_cast<unsigned *>(fresh_ints(n));
    cudaMemcpyAsync(given, input, sizeof input, cudaMemcpyDefault);

    size_t bytes = 0;
    sort(nullptr, bytes, keys, sorted, given + n, values, n, 0, bits);
    bytes -= missing_scratch;
    int *scratch = fresh_ints(1024);
    expect(!sort(scratch, bytes, keys, sorted, given + n, values, n, 0, bits));
    expect(!scan(scratch, bytes, values, sums, n));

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
#ifdef __HIP_PLATFORM_AMD__
    in_both("scan from a narrow zero", scan_from_a_narrow_zero, wrong_result),
    in_both("attributes of ordinary memory", attributes_of_ordinary_memory,
            HIP_VERSION_MAJOR < 6 ? wrong_result : nullptr),
    in_both("a stream's handle as a lasting id", handle_as_a_lasting_id, wrong_result),
#endif
};
