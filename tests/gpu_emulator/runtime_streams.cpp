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

/* The structs behind the runtime's handles. */
#ifdef __HIP_PLATFORM_AMD__
#define Stream ihipStream_t
#define Event ihipEvent_t
#else
#define Stream CUstream_st
#define Event CUevent_st
#endif

/* The place in a stream after `position` entries. */
struct Mark {
    Stream *stream;
    uint64_t position;
};

/* One of three things: work, a wait, or the recording of an event's time. */
struct Entry {
    std::function<void()> work;
    Mark awaited;
    std::shared_ptr<Clock::time_point> time;
};

struct Stream {
    int device;
    bool blocking; /* takes turns with the default stream */
    bool destroyed;
    uint64_t done;
    std::deque<Entry> pending;
    uint64_t capture = 0; /* see emulator_pretend_capture() */
};

struct Event {
    int device;
    bool timed;
    Mark mark;
    std::shared_ptr<Clock::time_point> time;
};

namespace
{

/* Each device's default stream comes first. Streams are never removed, as their work outlives them. */
std::deque<Stream> &all_streams()
{
    static std::deque<Stream> streams;
    for (auto device = static_cast<int>(streams.size()); device < max_devices; device++)
        streams.push_back({device, true, false, 0, {}});
    return streams;
}

Stream &stream_of(cudaStream_t handle)
{
    if (reinterpret_cast<uintptr_t>(handle) <= 2) /* null, or cudaStreamLegacy, or cudaStreamPerThread */
        return all_streams()[current_device];
    if (handle->destroyed)
        fail("a stream is used after it was destroyed");
    return *handle;
}

Mark end_of(Stream &stream) { return {&stream, stream.done + stream.pending.size()}; }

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

void wait_in_stream(Stream &stream, Mark mark)
{
    if (!is_reached(mark))
        stream.pending.push_back({{}, mark, {}});
}

/* The default stream waits for the device's blocking streams, and they wait for it. */
void take_turn(Stream &stream)
{
    Stream &default_stream = all_streams()[stream.device];
    if (&stream != &default_stream) {
        if (stream.blocking)
            wait_in_stream(stream, end_of(default_stream));
        return;
    }
    for (Stream &other : all_streams()) {
        if (other.device == stream.device && other.blocking && &other != &stream)
            wait_in_stream(stream, end_of(other));
    }
}

void append(cudaStream_t handle, Entry entry)
{
    Stream &stream = stream_of(handle);
    if (stream.device != current_device)
        fail("a stream of device %d is given work while device %d is current", stream.device, current_device);
    take_turn(stream);
    stream.pending.push_back(std::move(entry));
    if (shares_host_memory)
        wait_on_host(end_of(stream));
}

void refuse_wait_in_capture(const Stream &stream)
{
    if (stream.capture && !stream.destroyed)
        fail("the host waits for a stream that is being captured, which invalidates the capture");
}

/* A HIP stream has no id but its handle, which a later stream may get once the first has done its work. */
Stream *take_destroyed_stream()
{
    for (Stream &stream : all_streams()) {
        if (stream.destroyed) {
            wait_on_host(end_of(stream));
            return &stream;
        }
    }
    return nullptr;
}

size_t pieces_before(Mark mark)
{
    auto begin = mark.stream->pending.begin();
    return std::count_if(begin, begin + static_cast<ptrdiff_t>(mark.position - mark.stream->done),
                         [](const Entry &entry) { return bool(entry.work); });
}

std::vector<Piece> pieces_of(const Stream &stream, const Stream &other)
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
    Stream &stream = stream_of(handle);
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
    Stream &first = stream_of(static_cast<cudaStream_t>(first_stream)),
           &second = stream_of(static_cast<cudaStream_t>(second_stream));
    if (&first == &second || first.device != second.device)
        fail("only two streams of one device can be interleaved");
    open_device(first.device);
    double interleavings = interleave({pieces_of(first, second), pieces_of(second, first)});
    for (Stream *stream : {&first, &second}) {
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
        Stream *stream = is_hip ? take_destroyed_stream() : nullptr;
        if (!stream)
            stream = &all_streams().emplace_back();
        *stream = {current_device, !(flags & cudaStreamNonBlocking), false, stream->done, {}};
        *pStream = stream;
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

cudaError_t emulator::get_capture(cudaStream_t handle, cudaStreamCaptureStatus *status,
                                  unsigned long long *id)
{
    return runtime_call([&] {
        const uint64_t capture = stream_of(handle).capture;
        *status = capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
        if (capture && id)
            *id = capture;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus)
{
    return get_capture(stream, pCaptureStatus, nullptr);
}

const void *emulator::stream_address(cudaStream_t handle) { return &stream_of(handle); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return runtime_call([&] {
        *event = new Event{current_device, !(flags & cudaEventDisableTiming), {}, {}};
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
        for (const Event *event : {start, end}) {
            if (!event || !event->timed || !event->time)
                return cudaErrorInvalidResourceHandle;
            if (!is_reached(event->mark))
                return cudaErrorNotReady;
        }
        *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
        return cudaSuccess;
    });
}
