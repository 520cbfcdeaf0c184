/* On the CPU, times kern, its peers and the ceiling in turn, round after round, and takes each one's
 * median. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness.h"

enum {
    WARM_ROUNDS = 21,
    LOOKUP_ROUNDS = 15,
    COLD_ROUNDS = 5,
    SAMPLE_NS = 500000,
    FALLING_ASLEEP_NS = 2000000
};

typedef struct contender {
    bench_fn *run; /* NULL for the ceiling */
    bench_fn *before;
    bench_args args;
    int variant;
    bool leaves_threads_awake; /* perhaps, if it is a peer on OpenMP */
    int64_t calls;             /* in one sample */
    double samples[WARM_ROUNDS];
} contender;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_calls(const bench_case *c, contender *who, int64_t calls)
{
    static int64_t turn = 1;
    who->args.turn = turn;
    turn += calls;
    if (who->before) {
        who->before(&who->args);
        bench_check(kern_synchronize(who->args.ctx));
    }
    double start = now_ns();
    for (; who->args.turn < turn; who->args.turn++) {
        if (who->run)
            who->run(&who->args);
        else
            (c->ceiling ? c->ceiling : bench_ceiling)(c, &who->args, who->variant);
    }
    bench_check(kern_synchronize(who->args.ctx));
    return (now_ns() - start) / (double)calls;
}

/* Starts from caches that hold nothing of the case, or all that this contender leaves in them. Lookups need
 * no flush, since each turn has its own indices. */
static double sample(const bench_case *c, contender *who)
{
    if (bench_is_long(c) && !c->provide) {
        bench_flush(c->args.src, c->src_bytes);
        bench_flush(c->args.dst, c->dst_bytes);
    }
    if (bench_is_long(c))
        return time_calls(c, who, 1);
    double warming = time_calls(c, who, who->calls / 4 + 2);
    if (c->operations && warming > SAMPLE_NS) /* so long a product hardly feels a cold start */
        return warming;
    who->calls = bench_cap((int64_t)((c->provide ? SAMPLE_NS / 2 : SAMPLE_NS) / warming) + 1, 1);
    return time_calls(c, who, who->calls);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double bench_median(double *samples, int count)
{
    qsort(samples, (size_t)count, sizeof *samples, by_value);
    return samples[(count - 1) / 2];
}

static int fastest_ceiling(const bench_case *c)
{
    int best = 0;
    double best_ns = 0;
    for (int variant = 0; variant < BENCH_CEILING_VARIANTS; variant++) {
        contender probe = {.before = c->before, .args = c->args, .variant = variant};
        int trials = (int)bench_cap(bench_is_long(c) ? 2 : 5, 1);
        for (int i = 0; i < trials; i++)
            probe.samples[i] = sample(c, &probe);
        double ns = bench_median(probe.samples, trials);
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
    if (who->before)
        who->before(&who->args);
    who->run(&who->args);
    bench_check(kern_copy(c->args.ctx, c->args.dst, copy, c->dst_bytes));
    bench_check(kern_synchronize(c->args.ctx));
    return copy;
}

static int64_t bytes_beyond_tolerance(const bench_case *c, const unsigned char *ours,
                                      const unsigned char *theirs)
{
    const int64_t size = bench_size_of(c->args.dst_type);
    int64_t bytes = 0;
    for (int64_t at = 0; at < c->dst_bytes; at += size) {
        float x, y;
        if (memcmp(ours + at, theirs + at, (size_t)size) == 0)
            continue;
        bench_check(kern_convert(NULL, c->args.dst_type, ours + at, KERN_F32, &x, 1));
        bench_check(kern_convert(NULL, c->args.dst_type, theirs + at, KERN_F32, &y, 1));
        bytes += fabsf(x - y) <= c->tolerance * (1 + fabsf(x)) ? 0 : size;
    }
    return bytes;
}

static void compare_outputs(const bench_case *c, const contender *kern, const contender *peer,
                            const bench_peer *about)
{
    unsigned char *ours = output_of(c, kern), *theirs = output_of(c, peer);
    int64_t differing = 0;
    if (c->tolerance > 0)
        differing = bytes_beyond_tolerance(c, ours, theirs);
    else if (memcmp(ours, theirs, (size_t)c->dst_bytes) != 0)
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
    enum { ONE_THREAD = BENCH_PEERS - 1, KERN, CEILING, CONTENDERS };
    bench_result result = {.c = *c, .level = bench_level_of(c)};
    bench_peer *peers = result.c.peers;
    kern_context *one_thread = NULL; /* unlike NULL itself, it keeps its scratch */
    if (threads > 1) {
        bench_check(kern_cpu_context_create(
            &(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 1}, &one_thread));
        peers[ONE_THREAD] =
            (bench_peer){.name = "one_thread", .run = c->kern, .before = c->before, .is_kern = true};
        for (int i = 0; i < ONE_THREAD; i++) /* the others of kern's own choose their threads themselves */
            peers[i].run = peers[i].is_kern ? NULL : peers[i].run;
    }
    contender all[CONTENDERS] = {
        [KERN] = {.run = c->kern, .before = c->before, .args = c->args},
        [CEILING] = {.before = c->before, .args = c->args, .variant = fastest_ceiling(c)}};
    for (int i = 0; i < BENCH_PEERS; i++) {
        all[i] = (contender){.run = peers[i].run, .before = peers[i].before, .args = c->args};
        all[i].args.ctx = i == ONE_THREAD ? one_thread : threads > 1 ? c->args.ctx : NULL;
        all[i].args.threads = threads;
        all[i].args.run_shares = bench_run_shares;
        all[i].leaves_threads_awake = threads > 1 && i != ONE_THREAD;
        if (peers[i].run)
            compare_outputs(c, &all[KERN], &all[i], &peers[i]);
    }

    int rounds = (int)bench_cap(c->provide && !c->slow ? LOOKUP_ROUNDS
                                : bench_is_long(c)     ? COLD_ROUNDS
                                                       : WARM_ROUNDS,
                                1);
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < CONTENDERS; i++)
            if (all[i].run || i == CEILING) {
                all[i].samples[round] = sample(c, &all[i]);
                if (all[i].leaves_threads_awake)
                    nanosleep(&(struct timespec){.tv_nsec = FALLING_ASLEEP_NS}, NULL);
            }
    result.ns = bench_median(all[KERN].samples, rounds);
    result.spread = (all[KERN].samples[rounds * 3 / 4] - all[KERN].samples[rounds / 4]) / result.ns;
    result.ceiling_ns = bench_median(all[CEILING].samples, rounds);
    for (int i = 0; i < BENCH_PEERS; i++)
        result.peer_ns[i] = bench_median(all[i].samples, rounds);
    kern_context_destroy(one_thread);
    return result;
}
