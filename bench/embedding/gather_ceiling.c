/* The ceiling of a lookup: loops that touch each line of each row, write an output of the same size, and
 * neither check nor add. For training they read the gradient and write the rows, with no state. They give
 * each of a table's bags as many lookups, so that no branch is mispredicted. This file is compiled for the
 * machine that it runs on, and borrows the context's threads. */
#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "jobs/embedding.h"
#include "runtime/context.h"
#include "traffic.h"

/* How a probe gets its rows and its output. */
typedef struct tactic {
    int64_t ahead; /* how many lookups early each row is asked for, between the others; or 0 */
    int64_t burst; /* how many lookups make a window, before which a burst asks for later rows; or 0 */
    bool prefetches_output, streams_output;
} tactic;

static const tactic tactics[] = {{0},
                                 {.ahead = 128, .prefetches_output = true},
                                 {.burst = 128, .prefetches_output = true},
                                 {.burst = 128},
                                 {.burst = 128, .streams_output = true},
                                 {.burst = 2048}};

typedef struct probe {
    const bench_args *args;
    tactic tactic;
    int32_t shares;
} probe;

/* One share's bags of one table. */
typedef struct stretch {
    char *rows, *out;
    int64_t row_bytes, out_bytes, out_stride, bags;
    kerni_span positions;
    int64_t lines;  /* the most that a row lies in */
    bool is_reused; /* whether the lookups outnumber the rows of a small table, which then need no prefetch */
} stretch;

enum { FEW_BAGS = 8 };

typedef enum action { READ, WRITE, PREFETCH } action;

KERNI_INLINE void touch(const stretch *s, int64_t row, int64_t lines, action how)
{
    UNROLL
    for (int64_t k = 0; k < lines; k++) {
        volatile char *at =
            s->rows + row * s->row_bytes + (k + 1 < lines ? k * KERNI_LINE : s->row_bytes - 1);
        switch (how) {
        case READ: (void)*at; break;
        case WRITE: *at = *at; break;
        default: __builtin_prefetch((char *)at, 0, 2);
        }
    }
}

KERNI_INLINE void stream_line(char *line)
{
#if defined(__AVX512F__)
    _mm512_stream_si512((void *)line, _mm512_setzero_si512());
#elif defined(__SSE2__)
    UNROLL
    for (int k = 0; k < KERNI_LINE / 16; k++)
        _mm_stream_si128((__m128i *)(void *)line + k, _mm_setzero_si128());
#else
    memset(line, 0, KERNI_LINE);
#endif
}

KERNI_INLINE void touch_output(const stretch *s, char *out, tactic how, bool trains)
{
    char *line = out - (uintptr_t)out % KERNI_LINE, *end = line + (s->out_bytes & -KERNI_LINE);
    for (char *at = line; how.prefetches_output && at < end; at += KERNI_LINE)
        __builtin_prefetch(at + 16 * s->out_stride, 0, 2);
    if (trains)
        for (; line < end; line += KERNI_LINE)
            (void)*(volatile char *)line;
    else if (how.streams_output)
        for (; line < end; line += KERNI_LINE)
            stream_line(line);
    else
        for (; line < end; line += KERNI_LINE)
            *(volatile int64_t *)line = 0;
}

/* Some of a stretch's bags, and as large a share of its positions. With no bags it is a burst. */
typedef struct window {
    const void *indices;
    kerni_span bags, positions;
    tactic tactic;
} window;

KERNI_INLINE void gather(const stretch s, const window w, int64_t lines, kern_dtype type, bool trains)
{
    int64_t i = w.positions.begin;
    if (w.bags.begin == w.bags.end) {
        for (; i < w.positions.end; i++)
            touch(&s, kerni_index_at(type, w.indices, i), lines, PREFETCH);
        return;
    }
    const uint32_t lookups = (uint32_t)(w.positions.end - i), bags = (uint32_t)(w.bags.end - w.bags.begin);
    /* A few bags' lookups are one run, which spares a division and the ends of their loops. */
    const int64_t length = bags > FEW_BAGS ? lookups / bags : 0,
                  prefetch_end = w.tactic.ahead && !s.is_reused ? s.positions.end - w.tactic.ahead : 0;
    char *out = s.out + w.bags.begin * s.out_stride;
    for (int64_t bag = w.bags.begin; bag < w.bags.end; bag++, out += s.out_stride) {
        for (const int64_t end = bag + 1 < w.bags.end ? i + length : w.positions.end; i < end; i++) {
            if (i < prefetch_end)
                touch(&s, kerni_index_at(type, w.indices, i + w.tactic.ahead), lines, PREFETCH);
            touch(&s, kerni_index_at(type, w.indices, i), lines, trains ? WRITE : READ);
        }
        touch_output(&s, out, w.tactic, trains);
    }
}

KERNI_INLINE void gather_lines(const bench_traffic *traffic, const stretch *s, const window *w, int64_t lines)
{
    if (traffic->trains)
        gather(*s, *w, lines, traffic->index_type, true);
    else if (traffic->index_type == KERN_I32)
        gather(*s, *w, lines, KERN_I32, false);
    else
        gather(*s, *w, lines, KERN_I64, false);
}

static void gather_window(const bench_traffic *traffic, const stretch *s, const window *w)
{
    switch (s->lines) {
    case 1: gather_lines(traffic, s, w, 1); break;
    case 2: gather_lines(traffic, s, w, 2); break;
    case 3: gather_lines(traffic, s, w, 3); break;
    case 4: gather_lines(traffic, s, w, 4); break;
    case 5: gather_lines(traffic, s, w, 5); break;
    case 6: gather_lines(traffic, s, w, 6); break;
    case 7: gather_lines(traffic, s, w, 7); break;
    case 8: gather_lines(traffic, s, w, 8); break;
    case 10: gather_lines(traffic, s, w, 10); break;
    case 12: gather_lines(traffic, s, w, 12); break;
    case 16: gather_lines(traffic, s, w, 16); break;
    default: gather_lines(traffic, s, w, s->lines);
    }
}

static void find_stretches(const probe *p, int32_t share, stretch *stretches)
{
    const bench_traffic *traffic = p->args->traffic;
    const void *offsets = bench_batch_of_turn(p->args)->offsets;
    const int64_t size = bench_size_of(traffic->out_type);
    const bool has_blocks = traffic->varies_batch || traffic->pooling == KERN_POOL_NONE;
    char *out = (char *)(traffic->trains ? traffic->gradient : traffic->out);
    for (int64_t t = 0, first_bag = 0; t < traffic->table_count; first_bag += traffic->feature_batches[t++]) {
        const kern_rows *rows = &traffic->tables[t].rows;
        const kerni_span own = kerni_share(traffic->feature_batches[t], 1, share, p->shares);
        stretch *s = &stretches[t];
        s->rows = rows->data;
        s->row_bytes = kerni_layout(rows->format, rows->dim).bytes;
        s->out_bytes = rows->dim * size;
        s->out_stride = has_blocks ? s->out_bytes : traffic->width * size;
        s->out = out + own.begin * s->out_stride;
        s->bags = own.end - own.begin;
        s->positions = (kerni_span){kerni_index_at(traffic->index_type, offsets, first_bag + own.begin),
                                    kerni_index_at(traffic->index_type, offsets, first_bag + own.end)};
        const int64_t places = (int64_t)((uintptr_t)s->rows % KERNI_LINE) | s->row_bytes | KERNI_LINE;
        s->lines = (2 * KERNI_LINE - 1 - (places & -places) + s->row_bytes) / KERNI_LINE;
        s->is_reused =
            rows->count <= s->positions.end - s->positions.begin && rows->count * s->row_bytes <= 512 << 10;
        out += has_blocks ? traffic->feature_batches[t] * s->out_bytes : s->out_bytes;
    }
}

/* The first lookup that no burst has passed. Bursts run on from one table into the next. */
typedef struct cursor {
    const stretch *at, *end;
    int64_t done; /* of this stretch's lookups */
} cursor;

static void burst(const bench_args *args, cursor *c, int64_t lookups)
{
    while (lookups > 0 && c->at < c->end) {
        const int64_t first = c->at->positions.begin + c->done,
                      count = kerni_min(lookups, c->at->positions.end - first);
        if (!c->at->is_reused)
            gather_window(args->traffic, c->at,
                          &(window){.indices = bench_batch_of_turn(args)->indices,
                                    .positions = {first, first + count}});
        lookups -= count;
        c->done += count;
        if (first + count == c->at->positions.end)
            *c = (cursor){.at = c->at + 1, .end = c->end};
    }
}

static void gather_share(void *work, int32_t share)
{
    const probe *p = work;
    const bench_traffic *traffic = p->args->traffic;
    const tactic how = p->tactic;
    stretch stretches[BENCH_MOST_TABLES];
    find_stretches(p, share, stretches);
    cursor next = {.at = stretches, .end = stretches + traffic->table_count};
    burst(p->args, &next, how.burst);
    for (const stretch *s = stretches; s < next.end; s++) {
        const int64_t lookups = s->positions.end - s->positions.begin;
        const int64_t length = how.burst && lookups > how.burst ? lookups / s->bags : 0,
                      step = length ? kerni_divide_up(how.burst, length) : s->bags;
        if (how.ahead)
            burst(p->args, &(cursor){.at = s, .end = s + 1}, how.ahead);
        window w = {.indices = bench_batch_of_turn(p->args)->indices,
                    .positions.end = s->positions.begin,
                    .tactic = how};
        while (w.bags.end < s->bags) {
            w.bags = (kerni_span){w.bags.end, kerni_min(w.bags.end + step, s->bags)};
            w.positions = (kerni_span){
                w.positions.end, w.bags.end < s->bags ? s->positions.begin + lookups * w.bags.end / s->bags
                                                      : s->positions.end};
            if (how.burst && next.at < next.end)
                burst(p->args, &next, w.positions.end - w.positions.begin);
            gather_window(traffic, s, &w);
        }
    }
}

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    probe p = {args, tactics[variant], kerni_share_count(args->ctx, c->read_bytes + c->written_bytes)};
    kerni_run_shares(args->ctx, p.shares, gather_share, &p);
}
