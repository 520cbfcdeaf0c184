/* Creating and destroying GPU contexts, and the table through which entry points reach the device. Only this
 * file leads the linker to the rest of src/gpu. */
#include "gpu/context.cuh"

#include <stdlib.h>

#include "gpu/faults.cuh"
#include "gpu/memory.cuh"
#include "gpu/missing.h"
#include "gpu/operations.cuh"
#include "gpu/streams.cuh"

namespace kerni
{

kern_status check(cudaError_t error, const char *doing)
{
    if (error == cudaSuccess)
        return KERN_OK;
    (void)cudaGetLastError(); /* or the host's next check would find it too */
    return KERNI_FAIL(error == cudaErrorMemoryAllocation ? KERN_OUT_OF_MEMORY : KERN_DEVICE_ERROR,
                      KERNI_GPU_NAME " failed while %s: %s", doing, cudaGetErrorString(error));
}

void ignore(cudaError_t error)
{
    if (error != cudaSuccess)
        (void)cudaGetLastError();
}

/* Asking about the default stream fails while a blocking stream is being captured. Work on it would then
 * break the capture, so it counts as captured too. */
bool is_captured(cudaStream_t stream)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(stream, &status);
    ignore(error);
    return status != cudaStreamCaptureStatusNone || error == cudaErrorStreamCaptureImplicit;
}

namespace
{

/* Calls `operation` with the context's device current, and then restores the caller's. */
template <auto operation, typename... Arguments>
kern_status on_device(kern_context *base, Arguments... arguments)
{
    auto *ctx = static_cast<context *>(base);
    const int device = ctx->device;
    int callers_device;
    KERNI_TRY(check(cudaGetDevice(&callers_device), "asking for the current device"));
    if (callers_device != device)
        KERNI_TRY(check(cudaSetDevice(device), "choosing the device"));
    ctx->call_depth++;
    const kern_status status = operation(ctx, arguments...);
    if (--ctx->call_depth == 0)
        return_lent_scratch(ctx);
    if (callers_device != device)
        ignore(cudaSetDevice(callers_device));
    return status;
}

template <auto operation, typename... Arguments> kern_status compute(context *ctx, Arguments... arguments)
{
    if (ctx->call_depth == 1) {
        KERNI_TRY_AS(take_fault_of_any_stream(ctx),
                     "this call did nothing, since an earlier one met bad data: ");
        KERNI_TRY(keep_scratch_if_captured(ctx));
    }
    return operation(ctx, arguments...);
}

/* on_device() for an operation that computes, and so first reports earlier bad data. The other operations
 * copy, release or wait, which a fault must not prevent. */
template <auto operation, typename... Arguments>
kern_status computing(kern_context *base, Arguments... arguments)
{
    return on_device<compute<operation, Arguments...>>(base, arguments...);
}

kern_status start(context *ctx)
{
    KERNI_TRY(check(cudaDeviceGetAttribute(&ctx->sm_count, cudaDevAttrMultiProcessorCount, ctx->device),
                    "counting SMs"));
    KERNI_TRY(
        check(cudaDeviceGetAttribute(&ctx->warp, cudaDevAttrWarpSize, ctx->device), "measuring a warp"));
    KERNI_TRY(
        check(cudaDeviceGetAttribute(&ctx->reads_pageable, cudaDevAttrPageableMemoryAccess, ctx->device),
              "asking about host memory"));
    if (check_kernels_load() != KERN_OK) {
        kerni_prefix_error("cannot use %s device %d, for which kern may need another %s_ARCH: ",
                           KERNI_GPU_NAME, ctx->device, KERNI_GPU_NAME);
        return KERN_UNSUPPORTED;
    }
    return open_streams(ctx);
}

kern_status stop(context *ctx)
{
    ignore(wait_for_all_streams(ctx));
    close_streams(ctx);
    free_kept_blocks(ctx);
    return KERN_OK;
}

void destroy(kern_context *ctx)
{
    on_device<stop>(ctx);
    free(static_cast<context *>(ctx));
}

void free_memory(kern_context *ctx, void *memory) { on_device<deallocate>(ctx, memory); }

const kerni_kernels kernels = {
    .memory = {.allocate = on_device<allocate>,
               .allocate_host = on_device<allocate_host>,
               .deallocate = free_memory,
               .grow_lent_scratch = on_device<grow_lent_scratch>},
    .destroy = destroy,
    .copy = on_device<copy_bytes>,
    .wait = on_device<wait_for_stream>,
    .synchronize = on_device<synchronize>,
    .set_stream = on_device<set_stream>,
    .switch_stream = on_device<switch_stream>,
    .min_max = computing<min_max>,
    .choose_qparams = computing<choose_qparams>,
    .quantize = computing<quantize>,
    .dequantize = computing<dequantize>,
    .quantize_dynamic = computing<quantize_dynamic>,
    .fake_quantize = computing<fake_quantize>,
    .fake_quantize_backward = computing<fake_quantize_backward>,
    .requantize = computing<requantize>,
    .convert = computing<convert>,
    .map_floats = computing<map_floats>,
    .mx4_quantize = computing<mx4_quantize>,
    .mx4_dequantize = computing<mx4_dequantize>,
    .observe = computing<observe>,
    .rows_convert = computing<rows_convert>,
    .transpose = computing<transpose>,
    .embedding_forward = computing<embedding_forward>,
    .embedding_backward = computing<embedding_backward>,
    .jagged_concat = computing<jagged_concat>,
    .jagged_permute = computing<jagged_permute>,
    .jagged_bucketize = computing<jagged_bucketize>,
    .jagged_dense = computing<jagged_dense>,
    .jagged_product = computing<jagged_product>,
    .jagged_unique = computing<jagged_unique>,
    .slots_find = computing<slots_find>,
    .slots_insert = computing<slots_insert>,
    .columns = computing<columns>,
    .permutation_invert = computing<permutation_invert>,
    .jagged_ranges = computing<jagged_ranges>,
    .jagged_sum = computing<jagged_sum>,
    .jagged_select = computing<jagged_select>,
    .jagged_select_backward = computing<jagged_select_backward>,
    .rows_select = computing<rows_select>,
    .rows_select_backward = computing<rows_select_backward>,
    .columns_sum = computing<columns_sum>,
    .auc = computing<auc>,
    .zipf = computing<zipf>,
    .gemm = computing<gemm>,
    .activate = computing<activate>,
    .activate_backward = computing<activate_backward>,
    .interact = computing<interact>,
    .interact_backward = computing<interact_backward>,
    .logistic_loss = computing<logistic_loss>,
    .dense_update = computing<dense_update>,
    .cache_create = on_device<cache_create>,
    .cache_destroy = on_device<cache_destroy>,
    .cache_prefetch = computing<cache_prefetch>,
    .cache_release = on_device<cache_release>,
    .cache_flush = on_device<cache_flush>,
    .cache_invalidate = on_device<cache_invalidate>,
    .cache_describe = on_device<cache_describe>,
};

kern_status create(int device, void *stream, kern_context **ctx)
{
    KERNI_REQUIRE(ctx, "ctx must not be NULL");
    KERNI_REQUIRE(device >= 0, "device must not be negative: %d", device);
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use " KERNI_GPU_NAME " device %d: %s (%s)", device,
                          error == cudaErrorNoDevice ? "there is no device" : "there is no usable driver",
                          cudaGetErrorString(error));
    }
    if (device >= count)
        return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use " KERNI_GPU_NAME " device %d: there are %d devices",
                          device, count);
    auto *made = static_cast<context *>(calloc(1, sizeof(context)));
    if (!made)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a context");
    made->kernels = &kernels;
    made->device = device;
    made->stream = static_cast<cudaStream_t>(stream);
    const kern_status status = on_device<start>(made);
    if (status == KERN_OK)
        *ctx = made;
    else
        destroy(made);
    return status;
}

} // namespace
} // namespace kerni

kern_status kern_cuda_context_create(int device, void *stream, kern_context **ctx)
{
    return KERNI_GPU_IS_HIP ? kerni_refuse_missing_back_end("CUDA", device, ctx)
                            : kerni::create(device, stream, ctx);
}

kern_status kern_hip_context_create(int device, void *stream, kern_context **ctx)
{
    return KERNI_GPU_IS_HIP ? kerni::create(device, stream, ctx)
                            : kerni_refuse_missing_back_end("HIP", device, ctx);
}
