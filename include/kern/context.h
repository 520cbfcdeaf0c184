/** @file
 *  Contexts, and memory on their devices.
 *
 *  One thread at a time may use a context. Any number may pass NULL at once.
 */
#ifndef KERN_CONTEXT_H
#define KERN_CONTEXT_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** One share of a call's work. */
typedef void kern_task(void *work, int32_t index);

typedef struct kern_cpu_options {
    size_t size;

    /** The most threads that a call uses, the caller's included: at most 1024. 0 is one for each CPU that
     *  this process may use. Small inputs stay on the calling thread whatever the number.
     *
     *  Those CPUs are the creating thread's affinity, but no more than the whole CPUs of a container's
     *  quota (cgroup v1 or v2). kern's threads inherit the affinity. So a host that pins its threads, as
     *  OMP_PROC_BIND does, should give a number and lend its pool. */
    int32_t threads;

    /** The host's thread pool. With one, kern starts no threads. It must call `task(work, i)` once for
     *  each i in [0, count), in any order and on any threads, and return when all those calls have.
     *  Tasks never wait for each other, and `count` is at most `threads`. Contexts that share a pool
     *  may call it at once. If the pool's own workers call kern, the function must run tasks while it
     *  waits, or all the workers could wait for each other. */
    void (*parallel_for)(void *pool, int32_t count, kern_task *task, void *work);
    void *pool; /**< Passed to `parallel_for`. */

    /** The host's allocator, for all that the context allocates: give both functions or neither. They are
     *  called on the thread that calls kern. `allocate` returns NULL on failure; `bytes` is a positive
     *  multiple of `alignment`, a power of two. */
    void *(*allocate)(void *allocator, size_t bytes, size_t alignment);
    void (*deallocate)(void *allocator, void *memory);
    void *allocator; /**< Passed to `allocate` and `deallocate`. */
} kern_cpu_options;

/** Creates a CPU context and, unless the host lends its own, starts its threads.
 *
 *  The context keeps its scratch memory between calls, so a steady loop allocates nothing. It frees a scratch
 *  of over 1 MiB once 64 calls in a row have used at most half of it. If it needs as much again within 16384
 *  calls, it learns to wait longer, so a loop of large and small calls stops allocating too.
 *
 *  Its threads block all signals but faults, so the host's own threads get them.
 *  After a call its threads poll for about 0.1 ms, then sleep. In the child of a fork() they are gone: the
 *  context then works on the calling thread, and can be destroyed.
 *
 *  @param options NULL for the defaults.
 *  @param ctx     Receives the context; untouched on failure.
 */
KERN_API kern_status kern_cpu_context_create(const kern_cpu_options *options, kern_context **ctx);

/** Creates a context on a CUDA device. A program that calls this also links the CUDA runtime: see
 *  docs/gpu.md.
 *
 *  Calls on it check their arguments, enqueue their work on its stream, and return. They leave the thread's
 *  current device as it was, and give the CPU's results.
 *
 *  Bad data in an array, which on the CPU is KERN_OUT_OF_RANGE at once, is reported late. The call that has
 *  it returns KERN_OK, and if it is an update it changes nothing; no other call is held back. Once the device
 *  has met it, the context's next call that computes does nothing and returns KERN_OUT_OF_RANGE, without a
 *  wait, and may then be made again. kern_synchronize() waits and reports it, so call that before results
 *  are kept. One report stands for all bad data since the last.
 *
 *  With no driver, no usable device, or a build without CUDA, it returns KERN_UNSUPPORTED.
 *
 *  @param stream A cudaStream_t of that device, or NULL for its default stream. It must exist until the
 *                context is destroyed or moves to another.
 *  @param ctx    Receives the context; untouched on failure.
 */
KERN_API kern_status kern_cuda_context_create(int device, void *stream, kern_context **ctx);

/** kern_cuda_context_create() for an AMD GPU, in a library that was built with HIP=1. A program that calls
 *  this also links the HIP runtime: see docs/gpu.md.
 *
 *  The context takes the same calls as a CUDA context, and gives the same results. What these headers say of
 *  CUDA's contexts, streams and graphs holds for HIP's.
 *
 *  @param stream A hipStream_t of that device, or NULL for its default stream.
 */
KERN_API kern_status kern_hip_context_create(int device, void *stream, kern_context **ctx);

/** Moves a CUDA context to another stream. They share its scratch memory, so the new stream first waits, on
 *  the device, for what is on the old one, which must still exist. If either is being captured in a graph,
 *  that order is left to the caller. A CPU context has no stream, and gets KERN_UNSUPPORTED.
 *
 *  After any kern_context_switch_stream() the context's work may lie on streams that are gone. This call then
 *  waits, on the host, for the whole device, unless the new stream is being captured. */
KERN_API kern_status kern_context_set_stream(kern_context *ctx, void *stream);

/** A host's allocator of device memory that works in stream order, as cudaMallocAsync() and PyTorch's do.
 *  Both functions are called on the thread that calls kern, with the context's device current, and must not
 *  call kern with that context. */
typedef struct kern_stream_allocator {
    size_t size;

    /** Gives memory, aligned to 64 bytes, for work that is enqueued on `stream` from now on; or NULL on
     *  failure. `bytes` is positive, and `stream` is a cudaStream_t. */
    void *(*allocate)(void *allocator, size_t bytes, void *stream);

    /** Takes the memory back, although work that is already on `stream` may still use it. */
    void (*deallocate)(void *allocator, void *memory, void *stream);
    void *allocator; /**< Passed to `allocate` and `deallocate`. */
} kern_stream_allocator;

/** Makes a CUDA context take its scratch memory from the host, and frees the scratch that it had, unless a
 *  graph uses that.
 *
 *  A call then holds one block at a time, and gives it back before it returns. So the context keeps no
 *  scratch, and never waits for one to grow. If the allocator lets a CUDA graph keep what was allocated
 *  during its capture, replays stay valid whatever calls follow. kern_alloc(), observers and caches do not
 *  use the allocator. A CPU context gets KERN_UNSUPPORTED: see kern_cpu_options.
 *
 *  @param allocator NULL returns the context to a scratch of its own.
 */
KERN_API kern_status kern_context_set_allocator(kern_context *ctx, const kern_stream_allocator *allocator);

/** Moves a CUDA context that has the host's allocator to another stream, and orders nothing. So its calls on
 *  different streams can overlap, and the old stream may already have been destroyed. The caller orders the
 *  calls that share an array or an observer.
 *
 *  - The context keeps about 256 KiB on the device for each stream, which the first switch to it allocates.
 *    Beyond 64 streams, a new one waits for the device and takes over from the least recently used.
 *  - Bad data from any stream is reported on all. kern_synchronize() waits for the whole device.
 *  - A stream that is being captured in a graph allocates nothing: it takes over from the most recently used
 *    one. So a capture that forks needs earlier calls on as many streams, or gets KERN_UNSUPPORTED. Graphs
 *    that are captured with no other call between them must not be replayed at the same time.
 */
KERN_API kern_status kern_context_switch_stream(kern_context *ctx, void *stream);

/** Stops the context's threads, or waits for its device, and frees it. Free its kern_alloc() memory first.
 *  NULL is ignored. */
KERN_API void kern_context_destroy(kern_context *ctx);

/** The instruction set of the CPU kernels: "scalar", "neon", "avx2" or "avx512".
 *
 *  It is the last of these that the CPU has, and is chosen once per process. The environment variable
 *  KERN_ISA, if it holds one of the names, rules out those after it. With "-nodot" after the name, it also
 *  rules out VNNI and NEON's dot products and i8mm, and with "-noi8mm" only i8mm.
 */
KERN_API const char *kern_cpu_isa(void);

/** Allocates memory on the context's device, aligned to 64 bytes. 0 bytes give NULL. */
KERN_API kern_status kern_alloc(kern_context *ctx, int64_t bytes, void **memory);

/** kern_alloc() for a table or its optimizer state, which lookups read at random. From 2 MiB on it asks
 *  Linux for transparent huge pages, and is ordinary memory where those are off or used up. The size is
 *  rounded up to whole huge pages only if that adds at most a 32nd; otherwise what does not fill one lies on
 *  small pages. On CUDA it is kern_alloc(). */
KERN_API kern_status kern_alloc_table(kern_context *ctx, int64_t bytes, void **memory);

/** Allocates host memory that the context's device can also read and write, at the same address: for tables
 *  that do not fit the device. On CUDA it is pinned and mapped; on the CPU it is kern_alloc_table(). */
KERN_API kern_status kern_alloc_host(kern_context *ctx, int64_t bytes, void **memory);

/** Frees what any of the three gave for a context with this device and allocator. NULL is ignored.
 *  While a CUDA context's stream is being captured, the memory is freed only after the capture. */
KERN_API void kern_free(kern_context *ctx, void *memory);

/** Copies bytes, in order with the context's other calls. Each side may be on the host or on the context's
 *  device. A copy to the host is complete after kern_synchronize(). A `src` on the host may be reused at
 *  once, unless it is pinned or managed, or the copy is captured in a graph, whose replays read it again. */
KERN_API kern_status kern_copy(kern_context *ctx, const void *src, void *dst, int64_t bytes);

/** Waits for the context's calls to finish. On the CPU they have finished when they return. On CUDA, it
 *  returns KERN_OUT_OF_RANGE, with the CPU's message, for the first bad data that no call has reported. */
KERN_API kern_status kern_synchronize(kern_context *ctx);

#ifdef __cplusplus
}
#endif

#endif
