/* Creating CUDA contexts, and their memory and streams. Only this file leads the linker to the others. */
#include "gpu/context.cuh"

#include <stdlib.h>

#include "gpu/descriptors.cuh"

namespace kerni
{

/* Names a stream even after its handle was reused. A stream that is being captured has a new name for each
 * graph. */
struct stream_name {
    unsigned long long id; /* CUDA's, of the stream or of the capture */
    cudaStream_t captured; /* NULL outside a capture */

    bool operator==(const stream_name &other) const { return id == other.id && captured == other.captured; }
};

/* What calls on two streams cannot share. Graphs go on using it, so it lasts as long as the context. */
struct stream_state {
    stream_name owner;
    int64_t last_switch;
    fault_record *faults;
    descriptor_page *descriptors; /* out of date while the context has them */
};

struct stream_states {
    static constexpr int MOST = 64;

    stream_state all[MOST], *current;
    int count;
    int64_t switches;

    stream_state *begin() { return all; }
    stream_state *end() { return all + count; }
};

/* A block of the context's own scratch that a graph uses. It outlives the call that outgrows it. */
struct graph_scratch {
    graph_scratch *earlier;
    void *memory;
};

kern_status check(cudaError_t error, const char *doing)
{
    if (error == cudaSuccess)
        return KERN_OK;
    (void)cudaGetLastError(); /* or the host's next check would find it too */
    return KERNI_FAIL(error == cudaErrorMemoryAllocation ? KERN_OUT_OF_MEMORY : KERN_DEVICE_ERROR,
                      "CUDA failed while %s: %s", doing, cudaGetErrorString(error));
}

kern_status forget_notes_unless(context *ctx, kern_status status)
{
    if (status != KERN_OK) {
        (void)cudaMemsetAsync(ctx->faults->first_bad, 0xff, sizeof ctx->faults->first_bad, ctx->stream);
        (void)cudaMemsetAsync(&ctx->faults->first_suspect, 0xff, sizeof(counter), ctx->stream);
        (void)cudaMemsetAsync(&ctx->faults->skipped, 0, sizeof ctx->faults->skipped, ctx->stream);
    }
    return status;
}

void ignore(cudaError_t error)
{
    if (error != cudaSuccess)
        (void)cudaGetLastError();
}

/* The default stream cannot even be asked while a stream that it waits for is being captured. */
bool is_captured(cudaStream_t stream)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(stream, &status);
    ignore(error);
    return status != cudaStreamCaptureStatusNone || error == cudaErrorStreamCaptureImplicit;
}

/* The driver takes a pageable source at once, unless the device can read it later by itself. */
kern_status let_source_be_reused(context *ctx, const void *src)
{
    if (!ctx->reads_pageable || is_captured(ctx->stream))
        return KERN_OK;
    cudaPointerAttributes source;
    KERNI_TRY(check(cudaPointerGetAttributes(&source, src), "looking at the source of a copy"));
    return source.type == cudaMemoryTypeUnregistered ? ctx->kernels->wait(ctx) : KERN_OK;
}

kern_status fill_bytes(context *ctx, void *memory, int value, int64_t bytes)
{
    return bytes ? check(cudaMemsetAsync(memory, value, (size_t)bytes, ctx->stream), "filling memory")
                 : KERN_OK;
}

namespace
{

__global__ void __launch_bounds__(1, 1) clear_kernel(fault_record *faults, mailbox *reports)
{
    *faults = {{NOWHERE, NOWHERE}, NOWHERE, 0, 0, reports};
}

void return_lent_scratch(context *ctx)
{
    const kern_stream_allocator &host = ctx->scratch_allocator;
    if (!host.deallocate || !ctx->scratch.data)
        return;
    host.deallocate(host.allocator, ctx->scratch.data, ctx->stream);
    ctx->scratch = {};
}

kern_status grow_lent_scratch(context *ctx, int64_t bytes)
{
    const kern_stream_allocator &host = ctx->scratch_allocator;
    return_lent_scratch(ctx);
    void *block = host.allocate(host.allocator, (size_t)bytes, ctx->stream);
    if (!block)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes of scratch", bytes);
    ctx->scratch = {block, bytes};
    return KERN_OK;
}

/* Calls `operation` with the context's device current, and then restores the caller's. */
template <auto operation, typename... Arguments>
kern_status on_device(kern_context *base, Arguments... arguments)
{
    auto *ctx = static_cast<context *>(base);
    const int device = ctx->device;
    int theirs;
    KERNI_TRY(check(cudaGetDevice(&theirs), "asking for the current device"));
    if (theirs != device)
        KERNI_TRY(check(cudaSetDevice(device), "choosing the device"));
    ctx->call_depth++;
    const kern_status status = operation(ctx, arguments...);
    if (--ctx->call_depth == 0)
        return_lent_scratch(ctx);
    if (theirs != device)
        ignore(cudaSetDevice(theirs));
    return status;
}

/* Empties every mailbox, and reports the fault in the first that was full. */
kern_status take_fault(context *ctx)
{
    kerni_fault first = {};
    for (int i = 0; i < (ctx->streams ? ctx->streams->count : 1); i++) {
        mailbox &reports = ctx->mailboxes[i];
        if (!__atomic_load_n(&reports.is_full, __ATOMIC_ACQUIRE))
            continue;
        if (first.kind == KERNI_NO_FAULT)
            first = reports.fault;
        __atomic_store_n(&reports.is_full, 0, __ATOMIC_RELEASE);
    }
    return first.kind == KERNI_NO_FAULT ? KERN_OK : kerni_report(first);
}

bool is_graph_scratch(const context *ctx, const void *memory)
{
    const graph_scratch *kept = ctx->graph_scratches;
    while (kept && kept->memory != memory)
        kept = kept->earlier;
    return kept;
}

/* The context's own scratch cannot grow during a capture, so a captured call uses the block that is there. */
kern_status keep_scratch_if_captured(context *ctx)
{
    if (!ctx->scratch.data || is_graph_scratch(ctx, ctx->scratch.data) || !is_captured(ctx->stream))
        return KERN_OK;
    auto *kept = static_cast<graph_scratch *>(malloc(sizeof(graph_scratch)));
    if (!kept)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a note of a graph's scratch");
    *kept = {ctx->graph_scratches, ctx->scratch.data};
    ctx->graph_scratches = kept;
    return KERN_OK;
}

template <auto operation, typename... Arguments> kern_status compute(context *ctx, Arguments... arguments)
{
    if (ctx->call_depth == 1) {
        KERNI_TRY_AS(take_fault(ctx), "this call did nothing, since an earlier one met bad data: ");
        KERNI_TRY(keep_scratch_if_captured(ctx));
    }
    return operation(ctx, arguments...);
}

/* on_device() for an operation that computes. The others move, release or wait, and a fault must not stop
 * that. */
template <auto operation, typename... Arguments>
kern_status computing(kern_context *base, Arguments... arguments)
{
    return on_device<compute<operation, Arguments...>>(base, arguments...);
}

enum side { ON_DEVICE, ON_HOST };

template <side SIDE> kern_status allocate(context *ctx, int64_t bytes, void **memory)
{
    if (is_captured(ctx->stream))
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "cannot allocate %" PRId64
                          " bytes while a graph is being captured: make the call once before",
                          bytes);
    void *block;
    const cudaError_t error =
        SIDE == ON_HOST ? cudaHostAlloc(&block, (size_t)bytes, cudaHostAllocMapped | cudaHostAllocPortable)
                        : cudaMalloc(&block, (size_t)bytes);
    KERNI_TRY_AS(check(error, "allocating"), "could not allocate %" PRId64 " bytes: ", bytes);
    *memory = block;
    return KERN_OK;
}

/* Work on the context's streams may still use the memory. */
kern_status deallocate(context *ctx, void *memory)
{
    if (is_graph_scratch(ctx, memory)) /* stop() frees it */
        return KERN_OK;
    ignore(ctx->streams ? cudaDeviceSynchronize() : cudaStreamSynchronize(ctx->stream));
    cudaPointerAttributes found = {};
    ignore(cudaPointerGetAttributes(&found, memory));
    ignore(found.type == cudaMemoryTypeHost ? cudaFreeHost(memory) : cudaFree(memory));
    return KERN_OK;
}

kern_status wait(context *ctx) { return check(cudaStreamSynchronize(ctx->stream), "waiting for the stream"); }

kern_status copy(context *ctx, const void *src, void *dst, int64_t bytes)
{
    KERNI_TRY(check(cudaMemcpyAsync(dst, src, (size_t)bytes, cudaMemcpyDefault, ctx->stream), "copying"));
    return let_source_be_reused(ctx, src);
}

kern_status wait_for_device() { return check(cudaDeviceSynchronize(), "waiting for the device"); }

kern_status synchronize(context *ctx)
{
    KERNI_TRY(ctx->streams ? wait_for_device() : wait(ctx));
    return take_fault(ctx);
}

/* Gives the context a new fault record and a new page of descriptors. After a failure it may have either. */
kern_status open_state(context *ctx)
{
    ctx->faults = nullptr;
    ctx->descriptors = nullptr;
    void *faults;
    KERNI_TRY(allocate<ON_DEVICE>(ctx, sizeof(fault_record), &faults));
    ctx->faults = static_cast<fault_record *>(faults);
    KERNI_TRY(open_descriptors(ctx));
    return launch(ctx, ONE_THREAD, clear_kernel, ctx->faults,
                  &ctx->mailboxes[ctx->streams ? ctx->streams->count : 0]);
}

void close_state(context *ctx)
{
    if (ctx->faults)
        deallocate(ctx, ctx->faults);
    close_descriptors(ctx);
    ctx->draft = {};
}

void use_state(context *ctx, stream_state *state)
{
    ctx->streams->current = state;
    ctx->faults = state->faults;
    ctx->descriptors = state->descriptors;
}

kern_status name_stream(cudaStream_t stream, stream_name *name)
{
    cudaStreamCaptureStatus status;
    KERNI_TRY(check(cudaStreamGetCaptureInfo(stream, &status, &name->id), "asking about a capture"));
    if (status == cudaStreamCaptureStatusInvalidated)
        return check(cudaErrorStreamCaptureInvalidated, "joining a capture");
    name->captured = status == cudaStreamCaptureStatusActive ? stream : nullptr;
    return name->captured ? KERN_OK : check(cudaStreamGetId(stream, &name->id), "naming a stream");
}

/* A capture can neither allocate nor wait. The state that was used last has the descriptors of the calls that
 * warmed the capture up, and the stream that loses it gets another at its next call. */
kern_status take_state_for_capture(stream_states &states, const stream_name &name, stream_state **taken)
{
    *taken = nullptr;
    for (stream_state &state : states) {
        const bool is_in_this_capture = state.owner.captured && state.owner.id == name.id;
        if (!is_in_this_capture && (!*taken || state.last_switch > (*taken)->last_switch))
            *taken = &state;
    }
    if (!*taken)
        return KERNI_FAIL(KERN_UNSUPPORTED, "cannot prepare for one more stream while a graph is being "
                                            "captured: make a call on each of its streams once before");
    return KERN_OK;
}

/* For the context's stream, which is not being captured. */
kern_status provide_state(context *ctx, stream_state **provided)
{
    stream_states &states = *ctx->streams;
    if (states.count == stream_states::MOST) {
        *provided = states.begin();
        for (stream_state &state : states)
            if (state.last_switch < (*provided)->last_switch)
                *provided = &state;
        return wait_for_device();
    }
    kern_status status = open_state(ctx);
    if (status == KERN_OK) /* a graph may take the state over, and run on any stream */
        status = wait(ctx);
    if (status == KERN_OK) {
        *provided = &states.all[states.count++];
        **provided = {.faults = ctx->faults, .descriptors = ctx->descriptors};
    } else {
        close_state(ctx);
    }
    use_state(ctx, states.current);
    return status;
}

/* Moves the context to `stream` and to its state. After a failure the context is where it was. */
kern_status enter_stream(context *ctx, cudaStream_t stream)
{
    stream_states &states = *ctx->streams;
    stream_name name;
    KERNI_TRY(name_stream(stream, &name));
    states.current->descriptors = ctx->descriptors;
    stream_state *found = states.begin();
    while (found != states.end() && !(found->owner == name))
        found++;
    cudaStream_t old = ctx->stream;
    ctx->stream = stream;
    if (found == states.end()) {
        const kern_status status =
            name.captured ? take_state_for_capture(states, name, &found) : provide_state(ctx, &found);
        if (status != KERN_OK) {
            ctx->stream = old;
            return status;
        }
        found->owner = name;
    }
    use_state(ctx, found);
    return KERN_OK;
}

/* The stream that the context is on may be gone, so its state is kept for it only if that is `next`. */
kern_status start_switching(context *ctx, cudaStream_t next)
{
    stream_name owner = {.id = NOWHERE};
    if (next == ctx->stream)
        KERNI_TRY(name_stream(next, &owner));
    auto *states = static_cast<stream_states *>(calloc(1, sizeof(stream_states)));
    if (!states)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a list of streams");
    states->all[states->count++] = {.owner = owner, .faults = ctx->faults, .descriptors = ctx->descriptors};
    states->current = states->begin();
    ctx->streams = states;
    return KERN_OK;
}

kern_status switch_stream(context *ctx, void *theirs)
{
    auto *stream = static_cast<cudaStream_t>(theirs);
    if (!ctx->streams)
        KERNI_TRY(start_switching(ctx, stream));
    KERNI_TRY(enter_stream(ctx, stream));
    ctx->streams->current->last_switch = ++ctx->streams->switches;
    return KERN_OK;
}

kern_status set_stream(context *ctx, void *theirs)
{
    auto *stream = static_cast<cudaStream_t>(theirs);
    if (ctx->streams) {
        if (!is_captured(stream))
            KERNI_TRY(wait_for_device());
        return enter_stream(ctx, stream);
    }
    if (stream != ctx->stream && !is_captured(stream) && !is_captured(ctx->stream)) {
        KERNI_TRY(check(cudaEventRecord(ctx->handover, ctx->stream), "marking the old stream"));
        KERNI_TRY(check(cudaStreamWaitEvent(stream, ctx->handover, 0), "ordering the new stream"));
    }
    ctx->stream = stream;
    return KERN_OK;
}

kern_status start(context *ctx)
{
    KERNI_TRY(check(cudaDeviceGetAttribute(&ctx->sm_count, cudaDevAttrMultiProcessorCount, ctx->device),
                    "counting SMs"));
    KERNI_TRY(
        check(cudaDeviceGetAttribute(&ctx->reads_pageable, cudaDevAttrPageableMemoryAccess, ctx->device),
              "asking about host memory"));
    cudaFuncAttributes attributes;
    if (check(cudaFuncGetAttributes(&attributes, clear_kernel), "loading kern's kernels") != KERN_OK) {
        kerni_prefix_error("cannot use CUDA device %d, for which kern may need another CUDA_ARCH: ",
                           ctx->device);
        return KERN_UNSUPPORTED;
    }
    KERNI_TRY(check(cudaEventCreateWithFlags(&ctx->handover, cudaEventDisableTiming), "creating an event"));
    void *mailboxes;
    KERNI_TRY(allocate<ON_HOST>(ctx, stream_states::MOST * sizeof(mailbox), &mailboxes));
    ctx->mailboxes = static_cast<mailbox *>(memset(mailboxes, 0, stream_states::MOST * sizeof(mailbox)));
    return open_state(ctx);
}

kern_status stop(context *ctx)
{
    while (graph_scratch *kept = ctx->graph_scratches) {
        ctx->graph_scratches = kept->earlier;
        deallocate(ctx, kept->memory);
        free(kept);
    }
    if (ctx->mailboxes)
        deallocate(ctx, ctx->mailboxes);
    close_state(ctx);
    if (ctx->streams) {
        const stream_state *closed = ctx->streams->current;
        for (stream_state &state : *ctx->streams) {
            if (&state == closed)
                continue;
            use_state(ctx, &state);
            close_state(ctx);
        }
        free(ctx->streams);
    }
    close_blas(ctx);
    if (ctx->handover)
        ignore(cudaEventDestroy(ctx->handover));
    return KERN_OK;
}

void destroy(kern_context *ctx)
{
    on_device<stop>(ctx);
    free(static_cast<context *>(ctx));
}

void free_memory(kern_context *ctx, void *memory) { on_device<deallocate>(ctx, memory); }

const kerni_kernels kernels = {
    .memory = {.allocate = on_device<allocate<ON_DEVICE>>,
               .allocate_host = on_device<allocate<ON_HOST>>,
               .deallocate = free_memory,
               .grow_lent_scratch = on_device<grow_lent_scratch>},
    .destroy = destroy,
    .copy = on_device<copy>,
    .wait = on_device<wait>,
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
    .columns = computing<columns>,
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

} // namespace
} // namespace kerni

kern_status kern_cuda_context_create(int device, void *stream, kern_context **ctx)
{
    KERNI_REQUIRE(ctx, "ctx must not be NULL");
    KERNI_REQUIRE(device >= 0, "device must not be negative: %d", device);
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use CUDA device %d: %s (%s)", device,
                          error == cudaErrorNoDevice ? "there is no device" : "there is no usable driver",
                          cudaGetErrorString(error));
    }
    if (device >= count)
        return KERNI_FAIL(KERN_UNSUPPORTED, "cannot use CUDA device %d: there are %d devices", device, count);
    auto *made = static_cast<kerni::context *>(calloc(1, sizeof(kerni::context)));
    if (!made)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a context");
    made->kernels = &kerni::kernels;
    made->device = device;
    made->stream = static_cast<cudaStream_t>(stream);
    const kern_status status = kerni::on_device<kerni::start>(made);
    if (status == KERN_OK)
        *ctx = made;
    else
        kerni::destroy(made);
    return status;
}
