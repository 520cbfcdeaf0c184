/* A CUDA context, and how an operation launches kernels and records bad data. */
#ifndef KERNI_GPU_CONTEXT_CUH
#define KERNI_GPU_CONTEXT_CUH

#include <float.h>
#include <math.h>
#include <string.h>
#include <type_traits>

#include <cuda_runtime.h>

extern "C" {
#include "jobs/kernels.h"
#include "runtime/arena.h"
#include "runtime/status.h"
}

#define DEVICE static __device__ __forceinline__

/* Goes before a loop whose copies would only cost registers. */
#ifdef __CUDA_ARCH__
#define NO_UNROLL _Pragma("unroll 1")
#else
#define NO_UNROLL
#endif

namespace kerni
{

/* A port to wider warps changes these two. */
constexpr int WARP = 32;
using lane_mask = unsigned;
constexpr lane_mask ALL_LANES = ~lane_mask{0};

/* An SM holds 1, 2, 3, 4 or 6 blocks of most kernels at once, so a full grid ends in a full wave. */
constexpr int BLOCK = 256, BLOCKS_PER_SM = 12;

/* Goes before a kernel's name: an SM must have registers for so many blocks of it. Some cards hold fewer
 * threads than that, and asking them for more is an error. */
#define LAUNCH_BOUNDS(threads, blocks)                                                                       \
    __launch_bounds__(threads,                                                                               \
                      (threads) * (blocks) <= KERNI_SM_THREADS ? (blocks) : KERNI_SM_THREADS / (threads))
#if __CUDA_ARCH__ == 750
#define KERNI_SM_THREADS 1024
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define KERNI_SM_THREADS 2048
#else
#define KERNI_SM_THREADS 1536
#endif

using counter = unsigned long long; /* the 64-bit type of CUDA's atomics */
constexpr counter NOWHERE = ~0ULL;

/* In host memory that the device writes, so that the host learns of a fault without a wait. A fault that
 * finds it full is dropped: the host has yet to empty it, and so will still fail a call. */
struct alignas(128) mailbox {
    kerni_fault fault;
    volatile int is_full;
};

/* On the device. A call's kernels note where its data is bad, and conclude() turns that into a fault. */
struct fault_record {
    counter first_bad[2];  /* of two kinds, of which the first takes precedence */
    counter first_suspect; /* row of an update's gradient: see gradient_check.cuh */
    counter skipped;
    counter replayed_updates; /* by graphs, ever */
    mailbox *reports;
};

struct context : kern_context {
    cudaStream_t stream;
    cudaEvent_t handover; /* orders a new stream after the old */
    int sm_count;
    int reads_pageable; /* whether the device can reach ordinary host memory */
    fault_record *faults;
    mailbox *mailboxes; /* one for each fault record that the context may come to have */
    struct graph_scratch *graph_scratches;
    void *blas;                          /* cuBLAS's handle, from the first gemm() on */
    struct descriptor_page *descriptors; /* see descriptors.cuh */
    kerni_block draft;
    struct stream_states
        *streams;   /* from the first switch_stream() on, which swaps `faults` and `descriptors` */
    int call_depth; /* members of kerni_kernels call one another */
};

/* The members of kerni_kernels. They run with the context's device current. */
kern_status min_max(context *ctx, const kerni_min_max_job *job);
kern_status choose_qparams(context *ctx, const kerni_choose_job *job);
kern_status quantize(context *ctx, const kerni_map_job *job);
kern_status dequantize(context *ctx, const kerni_map_job *job);
kern_status quantize_dynamic(context *ctx, const kerni_dynamic_job *job);
kern_status fake_quantize(context *ctx, const kerni_map_job *job);
kern_status fake_quantize_backward(context *ctx, const kerni_map_job *job);
kern_status requantize(context *ctx, const kerni_map_job *job);
kern_status convert(context *ctx, const kerni_map_job *job);
kern_status observe(context *ctx, const kerni_observe_job *job);
kern_status rows_convert(context *ctx, const kerni_rows_job *job);
kern_status transpose(context *ctx, const kerni_transpose_job *job);
kern_status embedding_forward(context *ctx, const kerni_lookup_job *job);
kern_status embedding_backward(context *ctx, const kerni_backward_job *job);
kern_status jagged_concat(context *ctx, const kerni_concat_job *job);
kern_status jagged_permute(context *ctx, const kerni_permute_job *job);
kern_status jagged_bucketize(context *ctx, const kerni_bucketize_job *job);
kern_status jagged_dense(context *ctx, const kerni_dense_job *job);
kern_status jagged_product(context *ctx, const kerni_product_job *job);
kern_status columns(context *ctx, const kerni_columns_job *job);
kern_status auc(context *ctx, const kerni_auc_job *job);
kern_status zipf(context *ctx, const kerni_zipf_job *job);
kern_status gemm(context *ctx, const kerni_gemm_job *job);
kern_status activate(context *ctx, const kerni_activate_job *job);
kern_status activate_backward(context *ctx, const kerni_activate_backward_job *job);
kern_status interact(context *ctx, const kerni_interact_job *job);
kern_status interact_backward(context *ctx, const kerni_interact_job *job);
kern_status logistic_loss(context *ctx, const kerni_loss_job *job);
kern_status dense_update(context *ctx, const kerni_dense_update_job *job);
kern_status cache_create(context *ctx, const kern_cache *draft, const kern_cache_options *options,
                         kern_cache **made);
kern_status cache_destroy(context *ctx, kern_cache *base);
kern_status cache_prefetch(context *ctx, const kerni_lookup_job *job, int64_t *ticket);
kern_status cache_release(context *ctx, kern_cache *base, int64_t ticket);
kern_status cache_flush(context *ctx, kern_cache *base);
kern_status cache_invalidate(context *ctx, kern_cache *base);
kern_status cache_describe(context *ctx, kern_cache *base, kern_cache_info *info);

/* Destroys the context's handle, if it has one. */
void close_blas(context *ctx);

/* Turns the runtime's error into a status and a message. */
kern_status check(cudaError_t error, const char *doing);

/* For a step between note_bad() and conclude(), after whose failure the next call would find this one's
 * notes. */
kern_status forget_notes_unless(context *ctx, kern_status status);

/* For a failure that the caller could do nothing about. */
void ignore(cudaError_t error);

bool is_captured(cudaStream_t stream);

/* Follows a copy, and waits if its source is host memory that the caller may take to be read by now. */
kern_status let_source_be_reused(context *ctx, const void *src);

kern_status fill_bytes(context *ctx, void *memory, int value, int64_t bytes);

template <typename T> void take(kerni_arena *a, int64_t count, T **array)
{
    *array = static_cast<T *>(kerni_take(a, count, sizeof(T)));
}

/* Calls `take_all(arena)` to measure, and again with the block's memory. */
template <typename Take> kern_status lay_out(context *ctx, kerni_block *block, Take take_all)
{
    kerni_arena needed = {};
    take_all(&needed);
    void *memory;
    KERNI_TRY(kerni_borrow(ctx, block, needed.used, &memory));
    kerni_arena arena = {static_cast<char *>(memory), 0};
    take_all(&arena);
    return KERN_OK;
}

/* The most threads that a grid has. Kernels stride over larger work. */
inline int64_t most_threads(const context *ctx) { return int64_t{ctx->sm_count} * BLOCKS_PER_SM * BLOCK; }

struct grid {
    int64_t blocks;
    int block_threads;
};

/* Every kernel starts here. A grid of no blocks launches nothing. */
template <typename... Parameters, typename... Arguments>
kern_status launch_grid(context *ctx, grid g, void (*kernel)(Parameters...), const Arguments &...arguments)
{
    if (g.blocks == 0)
        return KERN_OK;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)g.blocks);
    config.blockDim = dim3((unsigned)g.block_threads);
    config.stream = ctx->stream;
    static_assert((sizeof(Parameters) + ...) <= 4096); // NOLINT(bugprone-sizeof-expression)
    return forget_notes_unless(
        ctx, check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel"));
}

constexpr int64_t ONE_THREAD = -1;

/* Runs a kernel on enough blocks for so many `threads`, up to most_threads(); or on ONE_THREAD. */
template <typename... Parameters, typename... Arguments>
kern_status launch(context *ctx, int64_t threads, void (*kernel)(Parameters...),
                   const Arguments &...arguments)
{
    const grid g = threads == ONE_THREAD
                       ? grid{1, 1}
                       : grid{kerni_divide_up(kerni_min(threads, most_threads(ctx)), BLOCK), BLOCK};
    return launch_grid(ctx, g, kernel, arguments...);
}

DEVICE int64_t thread_number() { return int64_t{blockIdx.x} * BLOCK + threadIdx.x; }
DEVICE int64_t thread_count() { return int64_t{gridDim.x} * BLOCK; }

DEVICE void note_bad(fault_record *faults, int kind, int64_t where)
{
    atomicMin(&faults->first_bad[kind], (counter)where);
}

/* For one thread of a kernel. */
DEVICE void record(fault_record *faults, const kerni_fault &fault)
{
    mailbox *reports = faults->reports;
    if (reports->is_full)
        return;
    reports->fault = fault;
    __threadfence_system();
    reports->is_full = 1;
}

/* conclude(), for one thread of a kernel whose other threads leave the fault record alone. Returns whether
 * the call's data was bad. */
template <typename Diagnosis>
DEVICE bool conclude_here(fault_record *faults, const Diagnosis &diagnosis, int64_t *skipped)
{
    const int kind = faults->first_bad[0] == NOWHERE;
    const bool is_bad = faults->first_bad[kind] != NOWHERE;
    if (is_bad)
        record(faults, diagnosis(kind, (int64_t)faults->first_bad[kind]));
    if (skipped)
        *skipped = (int64_t)faults->skipped;
    faults->first_bad[0] = faults->first_bad[1] = faults->first_suspect = NOWHERE;
    faults->skipped = 0;
    return is_bad;
}

template <typename Diagnosis>
__global__ void __launch_bounds__(1, 1)
    conclude_kernel(fault_record *faults, const __grid_constant__ Diagnosis diagnosis)
{
    conclude_here(faults, diagnosis, nullptr);
}

/* Follows the kernels that may note_bad(). `diagnosis(kind, where)` describes what they found. */
template <typename Diagnosis> kern_status conclude(context *ctx, const Diagnosis &diagnosis)
{
    return launch(ctx, ONE_THREAD, conclude_kernel<Diagnosis>, ctx->faults, diagnosis);
}

} // namespace kerni

#endif
