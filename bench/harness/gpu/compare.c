/* Checks a GPU's outputs against the CPU's, which they must equal bit for bit. Data is seeded, so the same
 * cases in the same order see the same inputs on either, and only a digest of each output needs comparing.
 *
 * A process holds the data of one device at a time. So a child works through the cases on the CPU, and sends
 * their digests down a pipe while the GPU is checked and timed. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"

enum { LOWEST_PRIORITY = 19 };

static pid_t reference;
static int from_reference;

/* Each step is a bijection, so a change to one word always shows. */
static uint64_t digest(kern_context *ctx, uint64_t state, const char *data, int64_t bytes)
{
    enum { CHUNK = 1 << 20 };
    static uint64_t words[CHUNK / 8];
    for (int64_t at = 0; at < bytes; at += CHUNK) {
        const int64_t length = bytes - at < CHUNK ? bytes - at : CHUNK, count = (length + 7) / 8;
        words[count - 1] = 0;
        bench_check(kern_copy(ctx, data + at, words, length));
        bench_check(kern_synchronize(ctx));
        for (int64_t i = 0; i < count; i++)
            state = (state ^ state >> 32 ^ words[i]) * 0x9e3779b97f4a7c15U;
    }
    return state;
}

static uint64_t digest_output(kern_context *ctx, bench_case c)
{
    bench_provide_data(ctx, &c);
    bench_zero(ctx, c.args.dst, c.dst_bytes);
    c.kern(&c.args);
    if (c.finish) /* a cache writes its rows back */
        c.finish(&c.args);
    uint64_t result = digest(ctx, 1, c.args.dst, c.dst_bytes);
    if (c.changes_src)
        result = digest(ctx, result, c.args.src, c.src_bytes);
    return result;
}

static void send_digests(int to, const bench_case *cases, int count)
{
    (void)setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY); /* the thread that feeds the GPU must not wait */
    kern_context *cpu = NULL;
    bench_check(kern_cpu_context_create(NULL, &cpu));
    for (int i = 0; i < count; i++) {
        const uint64_t expected = digest_output(cpu, cases[i]);
        if (write(to, &expected, sizeof expected) != sizeof expected)
            bench_die("cannot send a digest: %s", strerror(errno));
    }
}

void bench_start_reference(const bench_case *cases, int count)
{
    int ends[2];
    if (fflush(NULL) != 0 || pipe(ends) != 0)
        bench_die("cannot prepare the CPU's process: %s", strerror(errno));
    reference = fork();
    if (reference < 0)
        bench_die("cannot start the CPU's process: %s", strerror(errno));
    if (reference == 0) {
        close(ends[0]);
        send_digests(ends[1], cases, count);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    from_reference = ends[0];
}

bool bench_equals_reference(kern_context *ctx, const bench_case *c)
{
    const uint64_t found = digest_output(ctx, *c);
    uint64_t expected;
    if (read(from_reference, &expected, sizeof expected) != sizeof expected)
        bench_die("the CPU's process ended before %s/%s", c->family, c->name);
    if (found != expected)
        fprintf(stderr, "kern-bench: %s/%s differs from the CPU's\n", c->family, c->name);
    return found == expected;
}

void bench_end_reference(void)
{
    close(from_reference);
    waitpid(reference, NULL, 0);
}
