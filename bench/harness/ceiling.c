/* The ceiling: loops that read and write as many bytes as a case, aligned, and compute next to nothing. This
 * file is compiled for the machine that it runs on, and borrows the context's threads. */
#include "harness.h"
#include "runtime/context.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { WIDTH = 64 };
#define STREAM(p, v) _mm512_stream_si512((__m512i *)(p), (__m512i)(v))
#elif defined(__AVX__)
enum { WIDTH = 32 };
#define STREAM(p, v) _mm256_stream_si256((__m256i *)(p), (__m256i)(v))
#else
enum { WIDTH = 16 };
#define STREAM(p, v) (*(p) = (v))
#endif

typedef int64_t __attribute__((vector_size(WIDTH), may_alias)) vector;

enum { PER_LINE = KERNI_LINE / WIDTH };

/* A step reads `reads` lines and writes `writes`. */
typedef struct probe {
    const vector *src;
    vector *dst;
    int64_t steps, reads, writes;
    int variant;
    int32_t shares;
} probe;

/* With `parts` above 1 it works through that many distant parts at once, which keeps more loads in flight. */
KERNI_INLINE void move(const probe *p, kerni_span own, int64_t reads, int64_t writes, bool stream,
                       bool prefetch, int64_t parts)
{
    const vector *src = p->src;
    vector *dst = p->dst;
    int64_t part = (own.end - own.begin) / parts;
    for (int64_t first = own.begin; first < own.begin + part; first++) {
        UNROLL
        for (int64_t k = 0; k < parts; k++) {
            int64_t step = first + k * part;
            vector last = {0};
            UNROLL
            for (int64_t i = 0; i < reads * PER_LINE; i++) {
                if (prefetch && i % PER_LINE == 0)
                    __builtin_prefetch((const char *)&src[step * reads * PER_LINE + i] + 4096);
                last = *(const volatile vector *)&src[step * reads * PER_LINE + i];
            }
            UNROLL
            for (int64_t i = 0; i < writes * PER_LINE; i++) {
                if (stream)
                    STREAM(&dst[step * writes * PER_LINE + i], last);
                else
                    *(volatile vector *)&dst[step * writes * PER_LINE + i] = last;
            }
        }
    }
    if (stream)
        __sync_synchronize();
}

KERNI_INLINE void move_as_variant(const probe *p, kerni_span own, int64_t reads, int64_t writes)
{
    switch (p->variant) {
    case 0: move(p, own, reads, writes, false, false, 1); break;
    case 1: move(p, own, reads, writes, false, false, 2); break;
    case 2: move(p, own, reads, writes, true, false, 1); break;
    case 3: move(p, own, reads, writes, true, true, 1); break;
    case 4: move(p, own, reads, writes, true, false, 2); break;
    default: move(p, own, reads, writes, true, false, 4); break;
    }
}

static void move_share(void *work, int32_t index)
{
    const probe *p = work;
    kerni_span own = kerni_share(p->steps, 4, index, p->shares);
    switch (p->reads * 100 + p->writes) {
    case 400: move_as_variant(p, own, 4, 0); break;
    case 1601: move_as_variant(p, own, 16, 1); break;
    case 801: move_as_variant(p, own, 8, 1); break;
    case 401: move_as_variant(p, own, 4, 1); break;
    case 402: move_as_variant(p, own, 4, 2); break;
    case 404: move_as_variant(p, own, 4, 4); break;
    case 204: move_as_variant(p, own, 2, 4); break;
    case 104: move_as_variant(p, own, 1, 4); break;
    case 108: move_as_variant(p, own, 1, 8); break;
    default: move_as_variant(p, own, 1, 16); break;
    }
}

/* The lines of a step for a side that moves `bytes`, when the other side moves `other`. Their ratio is
 * rounded up to a power of two, so the smaller side may move less than the case does, but never more. */
static int64_t lines(int64_t bytes, int64_t other)
{
    if (bytes < other)
        return other > 2 * bytes ? 1 : 2;
    return bytes > 8 * other ? 16 : bytes > 4 * other ? 8 : 4;
}

void bench_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    const char *src = (const char *)args->src - (uintptr_t)args->src % KERNI_LINE;
    char *dst = (char *)args->dst - (uintptr_t)args->dst % KERNI_LINE;
    probe p = {.src = (const vector *)src,
               .dst = (vector *)dst,
               .reads = 4,
               .variant = variant,
               .shares = kerni_share_count(args->ctx, c->read_bytes + c->written_bytes)};
    if (!c->reduces) {
        p.reads = lines(c->read_bytes, c->written_bytes);
        p.writes = lines(c->written_bytes, c->read_bytes);
    }
    p.steps = kerni_max(c->read_bytes, c->written_bytes) / KERNI_LINE >>
              __builtin_ctzll((uint64_t)kerni_max(p.reads, p.writes));
    kerni_run_shares(args->ctx, p.shares, move_share, &p);
}

void bench_flush(const void *data, int64_t bytes)
{
    for (const char *line = data; line < (const char *)data + bytes; line += KERNI_LINE) {
#if defined(__CLFLUSHOPT__)
        _mm_clflushopt((void *)line);
#elif defined(__x86_64__)
        _mm_clflush(line);
#elif defined(__aarch64__)
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
#endif
    }
#if defined(__x86_64__)
    _mm_mfence();
#elif defined(__aarch64__)
    __asm__ volatile("dsb ish" : : : "memory");
#endif
}

typedef struct shared_task {
    bench_share_task *task;
    void *work;
    int32_t shares;
} shared_task;

static void run_share(void *state, int32_t share)
{
    const shared_task *shared = state;
    shared->task(shared->work, share, shared->shares);
}

void bench_run_shares(const bench_args *args, int64_t bytes, bench_share_task *task, void *work)
{
    shared_task shared = {.task = task, .work = work, .shares = kerni_share_count(args->ctx, bytes)};
    kerni_run_shares(args->ctx, shared.shares, run_share, &shared);
}
