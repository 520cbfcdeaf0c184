/* All of kern-bench's calls to the CUDA runtime. */
#include <cuda_runtime_api.h>

#include "gpu.h"

static cudaStream_t stream, second_stream;
static kern_context *second_context;
static cudaEvent_t started, stopped;

static void check(cudaError_t error)
{
    if (error != cudaSuccess)
        bench_die("CUDA: %s", cudaGetErrorString(error));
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
    check(cudaMemcpyAsync(dst, src, (size_t)bytes, cudaMemcpyDeviceToDevice, stream));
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

const bench_gpu *bench_open_gpu(kern_context *ctx, int index)
{
    static struct cudaDeviceProp card;
    static const bench_gpu gpu = {card.name, start_clock, stop_clock, copy, clear, close_gpu};
    check(cudaSetDevice(index));
    check(cudaGetDeviceProperties(&card, index));
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&started));
    check(cudaEventCreate(&stopped));
    bench_check(kern_context_set_stream(ctx, stream));
    check(cudaStreamCreateWithFlags(&second_stream, cudaStreamNonBlocking));
    bench_check(kern_cuda_context_create(index, second_stream, &second_context));
    return &gpu;
}
