/* The fake runtime's streams and events. Work waits in its stream until something needs it done, so that a
 * missing synchronization shows as a stale result. */
#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>

#include "interleave.h"
#include "memory.h"
#include "report.h"
#include "runtime.h"

using namespace emulator;
using Clock = std::chrono::steady_clock;

/* The place in a stream after `position` entries. */
struct Mark {
    CUstream_st *stream;
    uint64_t position;
};

/* One of three things: work, a wait, or the recording of an event's time. */
struct Entry {
    std::function<void()> work;
    Mark awaited;
    std::shared_ptr<Clock::time_point> time;
};

struct CUstream_st {
    int device;
    bool blocking; /* takes turns with the default stream */
    bool destroyed;
    uint64_t done;
    std::deque<Entry> pending;
    uint64_t capture = 0; /* see emulator_pretend_capture() */
};

struct CUevent_st {
    int device;
    bool timed;
    Mark mark;
    std::shared_ptr<Clock::time_point> time;
};

namespace
{

/* Each device's default stream comes first. Streams are never removed, as their work outlives them. */
std::deque<CUstream_st> &all_streams()
{
    static std::deque<CUstream_st> streams;
    for (auto device = static_cast<int>(streams.size()); device < max_devices; device++)
        streams.push_back({device, true, false, 0, {}});
    return streams;
}

CUstream_st &stream_of(cudaStream_t handle)
{
    if (!handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread)
        return all_streams()[current_device];
    if (handle->destroyed)
        fail("a stream is used after it was destroyed");
    return *handle;
}

Mark end_of(CUstream_st &stream) { return {&stream, stream.done + stream.pending.size()}; }

bool is_reached(Mark mark) { return !mark.stream || mark.stream->done >= mark.position; }

void run_up_to(Mark mark) // NOLINT(misc-no-recursion): a wait is for entries that are older than itself
{
    while (!is_reached(mark)) {
        Entry entry = std::move(mark.stream->pending.front());
        mark.stream->pending.pop_front();
        mark.stream->done++;
        run_up_to(entry.awaited);
        open_device(mark.stream->device);
        if (entry.work)
            entry.work();
        if (entry.time)
            *entry.time = Clock::now();
    }
}

void wait_on_host(Mark mark)
{
    run_up_to(mark);
    open_device(-1);
}

void wait_in_stream(CUstream_st &stream, Mark mark)
{
    if (!is_reached(mark))
        stream.pending.push_back({{}, mark, {}});
}

/* The default stream waits for the device's blocking streams, and they wait for it. */
void take_turn(CUstream_st &stream)
{
    CUstream_st &default_stream = all_streams()[stream.device];
    if (&stream != &default_stream) {
        if (stream.blocking)
            wait_in_stream(stream, end_of(default_stream));
        return;
    }
    for (CUstream_st &other : all_streams()) {
        if (other.device == stream.device && other.blocking && &other != &stream)
            wait_in_stream(stream, end_of(other));
    }
}

void append(cudaStream_t handle, Entry entry)
{
    CUstream_st &stream = stream_of(handle);
    if (stream.device != current_device)
        fail("a stream of device %d is given work while device %d is current", stream.device, current_device);
    take_turn(stream);
    stream.pending.push_back(std::move(entry));
    if (shares_host_memory)
        wait_on_host(end_of(stream));
}

void refuse_wait_in_capture(const CUstream_st &stream)
{
    if (stream.capture && !stream.destroyed)
        fail("the host waits for a stream that is being captured, which invalidates the capture");
}

size_t pieces_before(Mark mark)
{
    auto begin = mark.stream->pending.begin();
    return std::count_if(begin, begin + static_cast<ptrdiff_t>(mark.position - mark.stream->done),
                         [](const Entry &entry) { return bool(entry.work); });
}

std::vector<Piece> pieces_of(const CUstream_st &stream, const CUstream_st &other)
{
    std::vector<Piece> pieces;
    size_t awaited = 0;
    for (const Entry &entry : stream.pending) {
        if (entry.work)
            pieces.push_back({entry.work, awaited});
        if (is_reached(entry.awaited) || entry.awaited.stream == &stream)
            continue;
        if (entry.awaited.stream != &other)
            fail("streams that are interleaved wait for a third");
        awaited = std::max(awaited, pieces_before(entry.awaited));
    }
    return pieces;
}

} // namespace

void emulator::enqueue(cudaStream_t handle, std::function<void()> work)
{
    append(handle, {std::move(work), {}, {}});
}

void emulator::finish_stream(cudaStream_t handle)
{
    counts.synchronizations++;
    CUstream_st &stream = stream_of(handle);
    refuse_wait_in_capture(stream);
    if (&stream == &all_streams()[stream.device])
        take_turn(stream);
    wait_on_host(end_of(stream));
}

/* The newest stream goes first, so that work which relies on an older stream without waiting for it shows. */
void emulator::finish_device(int device)
{
    counts.synchronizations++;
    for (auto stream = all_streams().rbegin(); stream != all_streams().rend(); ++stream) {
        if (stream->device != device)
            continue;
        refuse_wait_in_capture(*stream);
        wait_on_host(end_of(*stream));
    }
}

double emulator_interleave(void *first_stream, void *second_stream)
{
    std::lock_guard<std::mutex> lock(runtime_mutex);
    CUstream_st &first = stream_of(static_cast<cudaStream_t>(first_stream)),
                &second = stream_of(static_cast<cudaStream_t>(second_stream));
    if (&first == &second || first.device != second.device)
        fail("only two streams of one device can be interleaved");
    open_device(first.device);
    double interleavings = interleave({pieces_of(first, second), pieces_of(second, first)});
    for (CUstream_st *stream : {&first, &second}) {
        for (Entry &entry : stream->pending)
            entry.work = nullptr;
    }
    wait_on_host(end_of(first));
    wait_on_host(end_of(second));
    return interleavings;
}

cudaError_t cudaDeviceSynchronize()
{
    return runtime_call([] {
        finish_device(current_device);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    return runtime_call([&] {
        all_streams().push_back({current_device, !(flags & cudaStreamNonBlocking), false, 0, {}});
        *pStream = &all_streams().back();
        return cudaSuccess;
    });
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) { return cudaStreamCreateWithFlags(pStream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return runtime_call([&] {
        if (&stream_of(stream) != stream)
            return cudaErrorInvalidResourceHandle;
        stream->destroyed = true;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return runtime_call([&] {
        finish_stream(stream);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /* flags */)
{
    return runtime_call([&] {
        if (!event)
            return cudaErrorInvalidResourceHandle;
        append(stream, {{}, event->mark, {}});
        return cudaSuccess;
    });
}

void emulator_pretend_capture(void *stream, uint64_t capture)
{
    std::lock_guard<std::mutex> lock(runtime_mutex);
    stream_of(static_cast<cudaStream_t>(stream)).capture = capture;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t * /* graph_out */,
                                     const cudaGraphNode_t ** /* dependencies_out */,
                                     const cudaGraphEdgeData ** /* edgeData_out */,
                                     size_t * /* numDependencies_out */)
{
    return runtime_call([&] {
        const uint64_t capture = stream_of(stream).capture;
        *captureStatus_out = capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
        if (capture && id_out)
            *id_out = capture;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus)
{
    return cudaStreamGetCaptureInfo(stream, pCaptureStatus);
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId)
{
    return runtime_call([&] {
        *streamId = reinterpret_cast<uintptr_t>(&stream_of(hStream));
        return cudaSuccess;
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return runtime_call([&] {
        *event = new CUevent_st{current_device, !(flags & cudaEventDisableTiming), {}, {}};
        return cudaSuccess;
    });
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return runtime_call([&] {
        if (!event)
            return cudaErrorInvalidResourceHandle;
        delete event;
        return cudaSuccess;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return runtime_call([&] {
        if (!event)
            return cudaErrorInvalidResourceHandle;
        if (event->device != current_device)
            fail("an event of device %d is recorded while device %d is current", event->device,
                 current_device);
        event->time = std::make_shared<Clock::time_point>();
        append(stream, {{}, {}, event->time});
        event->mark = end_of(stream_of(stream));
        return cudaSuccess;
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return runtime_call([&] {
        if (!event)
            return cudaErrorInvalidResourceHandle;
        counts.synchronizations++;
        wait_on_host(event->mark);
        return cudaSuccess;
    });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    return runtime_call([&] {
        for (const CUevent_st *event : {start, end}) {
            if (!event || !event->timed || !event->time)
                return cudaErrorInvalidResourceHandle;
            if (!is_reached(event->mark))
                return cudaErrorNotReady;
        }
        *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
        return cudaSuccess;
    });
}
