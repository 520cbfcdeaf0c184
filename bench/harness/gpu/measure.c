/* Times kern, and the copies that give its ceiling, with events on the context's stream. */
#include <math.h>

#include "gpu.h"

/* A flush overwrites several times the L2 of any card. */
enum { ROUNDS = 21, WARM_CALLS = 20, FLUSH_BYTES = 256 << 20, COPY_BYTES = 1 << 30, SMOKE_BYTES = 4096 };

double bench_copy_bandwidth(kern_context *ctx, const bench_gpu *gpu)
{
    const int64_t bytes = bench_cap(COPY_BYTES, SMOKE_BYTES);
    const int rounds = (int)bench_cap(ROUNDS, 1);
    void *src, *dst;
    bench_check(kern_alloc(ctx, bytes, &src));
    bench_check(kern_alloc(ctx, bytes, &dst));
    bench_fill(ctx, &(bench_array){.data = src, .bytes = bytes}, KERN_U8, bytes);
    double samples[ROUNDS];
    for (int round = 0; round < rounds; round++) {
        gpu->copy(src, dst, bytes); /* so that the card does not wait for the host once the clock runs */
        gpu->start_clock();
        gpu->copy(src, dst, bytes);
        samples[round] = gpu->stop_clock();
    }
    kern_free(ctx, src);
    kern_free(ctx, dst);
    return 2 * (double)bytes / fmax(bench_median(samples, rounds), 1);
}

/* Calls in a row, so this is the slower of the host and the card. */
static double time_warm(const bench_gpu *gpu, bench_fn *call, bench_args *args)
{
    const int64_t calls = bench_cap(WARM_CALLS, 1);
    gpu->start_clock();
    for (int64_t i = 0; i < calls; i++, args->turn++)
        call(args);
    return gpu->stop_clock() / (double)calls;
}

/* The time of `call`, if there is one, and of a flush after it. */
static double time_between_flushes(const bench_gpu *gpu, bench_fn *call, const bench_args *args)
{
    static bench_array filler;
    bench_reserve(args->ctx, &filler, bench_cap(FLUSH_BYTES, SMOKE_BYTES), kern_alloc);
    gpu->clear(filler.data, filler.bytes);
    gpu->start_clock();
    if (call)
        call(args);
    gpu->clear(filler.data, filler.bytes);
    return gpu->stop_clock();
}

/* What one call adds to the time of a flush. So it finds nothing of its own in L2, and pays for writing back
 * all that it leaves there, but not for what the flush before it left. */
static double time_cold(const bench_gpu *gpu, bench_fn *before, bench_fn *call, bench_args *args)
{
    if (before)
        before(args);
    const double with_call = time_between_flushes(gpu, call, args);
    args->turn++;
    return with_call - time_between_flushes(gpu, NULL, args);
}

static double median_time(const bench_gpu *gpu, const bench_case *c, bench_fn *before, bench_fn *call)
{
    const int rounds = (int)bench_cap(ROUNDS, 1);
    const bool cold = bench_is_long(c) && !c->back_to_back;
    bench_args args = c->args;
    double samples[ROUNDS];
    for (int round = 0; round < rounds; round++)
        samples[round] = cold ? time_cold(gpu, before, call, &args) : time_warm(gpu, call, &args);
    bench_check(kern_synchronize(args.ctx));
    return fmax(bench_median(samples, rounds), 1); /* a smoke run's is mere noise */
}

bench_result bench_measure_on_gpu(const bench_case *c, const bench_setup *setup)
{
    bench_result result = {.c = *c,
                           .level = bench_level_of(c),
                           .ns = median_time(setup->gpu, c, c->before, c->kern),
                           .ceiling_ns = (double)(c->read_bytes + c->written_bytes) / setup->copy_bandwidth};
    for (int i = 0; i < BENCH_PEERS; i++)
        if (c->peers[i].run)
            result.peer_ns[i] = median_time(setup->gpu, c, c->peers[i].before, c->peers[i].run);
    return result;
}
