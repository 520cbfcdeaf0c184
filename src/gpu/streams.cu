#include "gpu/streams.cuh"

#include <stdlib.h>

#include "gpu/descriptors.cuh"
#include "gpu/faults.cuh"
#include "gpu/memory.cuh"
#include "gpu/operations.cuh"

namespace kerni
{

/* Names a stream even after its handle was reused. A stream that is being captured has a new name for each
 * graph. */
struct stream_name {
    unsigned long long id; /* the runtime's, of the stream or of the capture */
    cudaStream_t captured; /* NULL outside a capture */

    bool operator==(const stream_name &other) const { return id == other.id && captured == other.captured; }
};

/* What calls on two streams cannot share. Graphs go on using a state, so it lasts as long as the
 * context. */
struct stream_state {
    stream_name owner;
    int64_t last_switch; /* the count of `switches` when it was last used */
    fault_record *faults;
    descriptor_page *descriptors; /* out of date while the state is current: see the context's */
    void *blas;                   /* likewise; it has no use if KERNI_STREAMS_SHARE_BLAS */
};

struct stream_states {
    static constexpr int MOST = 64;

    stream_state all[MOST], *current;
    int count;
    int64_t switches;

    stream_state *begin() { return all; }
    stream_state *end() { return all + count; }
};

namespace
{

/* The id of a stream that may be gone, and so cannot be asked for its own. */
constexpr unsigned long long UNKNOWN_STREAM = ~0ULL;

kern_status wait_for_device() { return check(cudaDeviceSynchronize(), "waiting for the device"); }

/* Gives the context a new fault record and a new page of descriptors. After a failure it may have either. */
kern_status open_state(context *ctx)
{
    ctx->faults = nullptr;
    ctx->descriptors = nullptr;
    KERNI_TRY(open_fault_record(ctx, &ctx->mailboxes[ctx->streams ? ctx->streams->count : 0]));
    return open_descriptors(ctx);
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
    if (!KERNI_STREAMS_SHARE_BLAS)
        ctx->blas = state->blas;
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

/* A capture can neither allocate nor wait, so it takes over the state that was used last, which has the
 * descriptors of the calls that warmed the capture up. The stream that loses the state gets another at its
 * next call. If that state has no BLAS handle, the capture takes another stream's in the same way. */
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
    for (stream_state &state : states) {
        if (!(*taken)->blas && !state.owner.captured) {
            (*taken)->blas = state.blas;
            state.blas = nullptr;
        }
    }
    return KERN_OK;
}

/* Makes a state for the context's stream, which is not being captured. If there are MOST already, it takes
 * over the least recently used. */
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
        status = wait_for_stream(ctx);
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
    states.current->blas = ctx->blas;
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

/* Starts the list with the context's only state. The current stream may be gone, so it stays the state's
 * owner only if it is also `next`. */
kern_status start_switching(context *ctx, cudaStream_t next)
{
    stream_name owner = {.id = UNKNOWN_STREAM};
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

} // namespace

kern_status open_streams(context *ctx)
{
    KERNI_TRY(check(cudaEventCreateWithFlags(&ctx->handover, cudaEventDisableTiming), "creating an event"));
    KERNI_TRY(open_mailboxes(ctx, stream_states::MOST));
    return open_state(ctx);
}

void close_streams(context *ctx)
{
    if (ctx->mailboxes)
        deallocate(ctx, ctx->mailboxes);
    close_state(ctx);
    close_blas(ctx);
    if (ctx->streams) {
        const stream_state *closed = ctx->streams->current;
        for (stream_state &state : *ctx->streams) {
            if (&state == closed)
                continue;
            use_state(ctx, &state);
            close_state(ctx);
            close_blas(ctx);
        }
        free(ctx->streams);
        ctx->streams = nullptr;
    }
    if (ctx->handover)
        ignore(cudaEventDestroy(ctx->handover));
}

kern_status switch_stream(context *ctx, void *next)
{
    auto *stream = static_cast<cudaStream_t>(next);
    if (!ctx->streams)
        KERNI_TRY(start_switching(ctx, stream));
    KERNI_TRY(enter_stream(ctx, stream));
    ctx->streams->current->last_switch = ++ctx->streams->switches;
    return KERN_OK;
}

kern_status set_stream(context *ctx, void *next)
{
    auto *stream = static_cast<cudaStream_t>(next);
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

bool is_known_to_capture(const context *ctx)
{
    return ctx->streams ? ctx->streams->current->owner.captured != nullptr : is_captured(ctx->stream);
}

kern_status wait_for_stream(context *ctx)
{
    return check(cudaStreamSynchronize(ctx->stream), "waiting for the stream");
}

cudaError_t wait_for_all_streams(const context *ctx)
{
    return ctx->streams ? cudaDeviceSynchronize() : cudaStreamSynchronize(ctx->stream);
}

kern_status take_fault_of_any_stream(context *ctx)
{
    return take_fault(ctx, ctx->streams ? ctx->streams->count : 1);
}

kern_status synchronize(context *ctx)
{
    KERNI_TRY(ctx->streams ? wait_for_device() : wait_for_stream(ctx));
    free_postponed_blocks(ctx);
    return take_fault_of_any_stream(ctx);
}

} // namespace kerni
