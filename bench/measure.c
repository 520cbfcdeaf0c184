/* Times kern, its peers and the ceiling in turn, round after round, and takes each one's median. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness.h"

enum { WARM_ROUNDS = 21, COLD_ROUNDS = 5, SAMPLE_NS = 500000, COLD_BYTES = 64 << 20 };

typedef struct contender {
    bench_fn *run; /* NULL for the ceiling */
    bench_args args;
    int variant;
    int64_t calls; /* in one sample */
    double samples[WARM_ROUNDS];
} contender;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool is_cold(const bench_case *c) { return c->read_bytes + c->written_bytes >= COLD_BYTES; }

static const char *level_of(const bench_case *c)
{
    int64_t bytes = c->read_bytes + c->written_bytes;
    return bytes <= 256 ? "call" : bytes <= 1 << 20 ? "L1/L2" : is_cold(c) ? "DRAM" : "L3";
}

static double time_calls(const bench_case *c, const contender *who, int64_t calls)
{
    double start = now_ns();
    for (int64_t i = 0; i < calls; i++) {
        if (who->run)
            who->run(&who->args);
        else
            bench_ceiling(c, who->variant);
    }
    bench_check(kern_synchronize(who->args.ctx));
    return (now_ns() - start) / (double)calls;
}

/* Starts from caches that hold nothing of the case, or all that this contender leaves in them. */
static double sample(const bench_case *c, contender *who)
{
    if (is_cold(c)) {
        bench_flush(c->args.src, c->src_bytes);
        bench_flush(c->args.dst, c->dst_bytes);
        return time_calls(c, who, 1);
    }
    double warming = time_calls(c, who, who->calls / 4 + 2);
    who->calls = (int64_t)(SAMPLE_NS / warming) + 1;
    return time_calls(c, who, who->calls);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples, int count)
{
    qsort(samples, (size_t)count, sizeof *samples, by_value);
    return samples[(count - 1) / 2];
}

static int fastest_ceiling(const bench_case *c)
{
    int best = 0;
    double best_ns = 0;
    for (int variant = 0; variant < BENCH_CEILING_VARIANTS; variant++) {
        contender probe = {.args = c->args, .variant = variant};
        int trials = is_cold(c) ? 2 : 5;
        for (int i = 0; i < trials; i++)
            probe.samples[i] = sample(c, &probe);
        double ns = median(probe.samples, trials);
        if (variant == 0 || ns < best_ns) {
            best = variant;
            best_ns = ns;
        }
    }
    return best;
}

/* Runs on a blank output, and returns a copy of it. */
static unsigned char *output_of(const bench_case *c, const contender *who)
{
    unsigned char *copy = calloc((size_t)c->dst_bytes, 1);
    if (!copy)
        bench_die("out of memory");
    bench_check(kern_copy(c->args.ctx, copy, c->args.dst, c->dst_bytes));
    who->run(&who->args);
    bench_check(kern_copy(c->args.ctx, c->args.dst, copy, c->dst_bytes));
    bench_check(kern_synchronize(c->args.ctx));
    return copy;
}

static void compare_outputs(const bench_case *c, const contender *kern, const contender *peer,
                            const bench_peer *about)
{
    unsigned char *ours = output_of(c, kern), *theirs = output_of(c, peer);
    int64_t differing = 0;
    if (memcmp(ours, theirs, (size_t)c->dst_bytes) != 0)
        for (int64_t i = 0; i < c->dst_bytes; i++)
            differing += ours[i] != theirs[i];
    if ((double)differing > about->may_differ * (double)c->dst_bytes)
        bench_die("%s/%s: %lld bytes differ from those of %s", c->family, c->name, (long long)differing,
                  about->name);
    free(ours);
    free(theirs);
}

bench_result bench_measure(const bench_case *c, int32_t threads)
{
    enum { KERN = BENCH_PEERS, CEILING, CONTENDERS };
    bench_result result = {.c = *c, .level = level_of(c)};
    bench_peer *peers = result.c.peers;
    if (threads > 1) {
        memset(peers, 0, sizeof result.c.peers);
        peers[0] = (bench_peer){"one_thread", c->kern, 0};
    }
    contender all[CONTENDERS] = {[KERN] = {.run = c->kern, .args = c->args},
                                 [CEILING] = {.args = c->args, .variant = fastest_ceiling(c)}};
    for (int i = 0; i < BENCH_PEERS; i++) {
        all[i] = (contender){.run = peers[i].run, .args = c->args};
        all[i].args.ctx = NULL;
        if (peers[i].run)
            compare_outputs(c, &all[KERN], &all[i], &peers[i]);
    }

    int rounds = is_cold(c) ? COLD_ROUNDS : WARM_ROUNDS;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < CONTENDERS; i++)
            if (all[i].run || i == CEILING)
                all[i].samples[round] = sample(c, &all[i]);
    result.ns = median(all[KERN].samples, rounds);
    result.ceiling_ns = median(all[CEILING].samples, rounds);
    for (int i = 0; i < BENCH_PEERS; i++)
        result.peer_ns[i] = median(all[i].samples, rounds);
    return result;
}
