/* All of kern-bench's calls to the GPU's runtime, by CUDA's names for them. */
#include "gpu.h"
#include "tests/support/device/runtime_names.h"

static cudaStream_t stream, second_stream;
static kern_context *second_context;
static cudaEvent_t started, stopped;

static void check(cudaError_t error)
{
    if (error != cudaSuccess)
        bench_die("the GPU failed: %s", cudaGetErrorString(error));
}

static void start_clock(void) { check(cudaEventRecord(started, stream)); }

static double stop_clock(void)
{
    float ms;
    check(cudaEventRecord(stopped, stream));
    check(cudaEventSynchronize(stopped));
    check(cudaEventElapsedTime(&ms, started, stopped));
    return 1e6 * ms;
}

static void copy(const void *src, void *dst, int64_t bytes)
{
    check(cudaMemcpyAsync(dst, src, (size_t)bytes, cudaMemcpyDefault, stream));
}

static void clear(void *memory, int64_t bytes) { check(cudaMemsetAsync(memory, 0, (size_t)bytes, stream)); }

static void close_gpu(void)
{
    check(cudaEventDestroy(started));
    check(cudaEventDestroy(stopped));
    check(cudaStreamDestroy(stream));
    kern_context_destroy(second_context);
    check(cudaStreamDestroy(second_stream));
}

kern_context *bench_second_context(void) { return second_context; }

const bench_gpu *bench_open_gpu(kern_context *ctx, bench_card card)
{
    static struct cudaDeviceProp properties;
    static const bench_gpu gpu = {properties.name, start_clock, stop_clock, copy, clear, close_gpu};
    check(cudaSetDevice(card.index));
    check(cudaGetDeviceProperties(&properties, card.index));
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&started));
    check(cudaEventCreate(&stopped));
    bench_check(kern_context_set_stream(ctx, stream));
    check(cudaStreamCreateWithFlags(&second_stream, cudaStreamNonBlocking));
    bench_check(card.create_context(card.index, second_stream, &second_context));
    return &gpu;
}
