/* What kern-bench does differently on a GPU. */
#ifndef BENCH_HARNESS_GPU_GPU_H
#define BENCH_HARNESS_GPU_GPU_H

#include "bench/harness/harness.h"

/* ---- runtime.c, or no_runtime.c ---- */

typedef kern_status bench_context_creator(int device, void *stream, kern_context **ctx);

/* What --device names: a vendor, by its way to create a context, and one of that vendor's cards. */
typedef struct bench_card {
    bench_context_creator *create_context;
    int index;
} bench_card;

/* The card of a context. Its functions enqueue on the context's stream, and end the program on failure. */
typedef struct bench_gpu {
    const char *name;
    void (*start_clock)(void);
    double (*stop_clock)(void); /* waits, and gives the nanoseconds since the start */
    void (*copy)(const void *src, void *dst, int64_t bytes);
    void (*clear)(void *memory, int64_t bytes);
    void (*close)(void); /* after the context is destroyed */
} bench_gpu;

/* Moves a context of `card` to a stream of its own. There is one GPU at a time. */
const bench_gpu *bench_open_gpu(kern_context *ctx, bench_card card);

/* Another context on that GPU, whose stream has no order with the first's. It lasts until `close`. */
kern_context *bench_second_context(void);

/* ---- measure.c ---- */

/* In GB/s, counting the bytes read and the bytes written. */
double bench_copy_bandwidth(kern_context *ctx, const bench_gpu *gpu);

bench_result bench_measure_on_gpu(const bench_case *c, const bench_setup *setup);

/* ---- compare.c ---- */

/* Starts a process that computes the outputs of these cases on the CPU. Call it before the GPU's runtime has
 * started, and before any case has data. */
void bench_start_reference(const bench_case *cases, int count);

/* Whether the case's output on `ctx` is the CPU's; if not, it says so. Call it once for each case, in order.
 */
bool bench_equals_reference(kern_context *ctx, const bench_case *c);

void bench_end_reference(void);

#endif
