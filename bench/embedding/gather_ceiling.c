/* The ceiling of a lookup: loops that touch each line of each row, write an output of the same size, and
 * neither check nor add. For training they read the gradient and write the rows, with no state. This file is
 * compiled for the machine that it runs on, and borrows the context's threads. */
#include "jobs/embedding.h"
#include "lookups.h"
#include "runtime/context.h"

typedef struct probe {
    const bench_args *args;
    int64_t ahead;
    bool in_bursts;
    int32_t shares;
} probe;

typedef enum action { READ, WRITE, PREFETCH } action;

/* A row lies in so many `lines` from its start on, and perhaps in one more. */
KERNI_INLINE void touch(char *row, int64_t lines, int64_t bytes, action how)
{
    UNROLL
    for (int64_t k = 0; k <= lines; k++) {
        volatile char *at = row + (k < lines ? k * KERNI_LINE : bytes - 1);
        if (k == lines && bytes % KERNI_LINE == 0)
            break;
        switch (how) {
        case READ: (void)*at; break;
        case WRITE: *at = *at; break;
        default: __builtin_prefetch((char *)at);
        }
    }
}

KERNI_INLINE void gather(const probe *shared, int64_t table, kerni_span bags, int64_t lines, kern_dtype type,
                         bool trains)
{
    const probe p = *shared;
    const bench_args *a = p.args;
    const int64_t length = a->bags.length, bytes = a->src_stride, last = bags.end * length - 1;
    const int64_t out_bytes = a->inner * bench_size_of(a->dst_type), out_stride = a->outer * out_bytes;
    const void *indices = bench_indices(a, table);
    char *rows = bench_table(a, table);
    char *out =
        (char *)(trains ? a->bags.gradient : a->bags.out) + bags.begin * out_stride + table * out_bytes;
    for (int64_t i = bags.begin * length, asked = i; i <= last; out += out_stride) {
        if (p.in_bursts ? asked < i + length : asked == i)
            for (const int64_t end = kerni_min(i + p.ahead, last + 1); asked < end; asked++)
                touch(rows + kerni_index_at(type, indices, asked) * bytes, lines, bytes, PREFETCH);
        asked = p.in_bursts ? asked : -1;
        for (const int64_t end = i + length; i < end; i++) {
            if (p.ahead > 0 && !p.in_bursts) {
                char *later = rows + kerni_index_at(type, indices, kerni_min(i + p.ahead, last)) * bytes;
                touch(later, lines, bytes, PREFETCH);
            }
            touch(rows + kerni_index_at(type, indices, i) * bytes, lines, bytes, trains ? WRITE : READ);
        }
        char *aligned = out - (uintptr_t)out % KERNI_LINE;
        for (int64_t at = 0; at + KERNI_LINE <= out_bytes; at += KERNI_LINE) {
            if (trains)
                (void)*(volatile char *)(aligned + at);
            else
                *(volatile int64_t *)(aligned + at) = 0;
        }
    }
}

KERNI_INLINE void gather_lines(const probe *p, int64_t table, kerni_span bags, int64_t lines)
{
    if (p->args->bags.trains)
        gather(p, table, bags, lines, p->args->bags.index_type, true);
    else if (p->args->bags.index_type == KERN_I32)
        gather(p, table, bags, lines, KERN_I32, false);
    else
        gather(p, table, bags, lines, KERN_I64, false);
}

static void gather_share(void *work, int32_t index)
{
    const probe *p = work;
    const int64_t lines = kerni_divide_up(p->args->src_stride, KERNI_LINE);
    const kerni_span bags = kerni_share(p->args->bags.batch, 1, index, p->shares);
    for (int64_t table = 0; table < p->args->outer; table++) {
        switch (lines) {
        case 1: gather_lines(p, table, bags, 1); break;
        case 2: gather_lines(p, table, bags, 2); break;
        case 3: gather_lines(p, table, bags, 3); break;
        case 4: gather_lines(p, table, bags, 4); break;
        case 5: gather_lines(p, table, bags, 5); break;
        case 6: gather_lines(p, table, bags, 6); break;
        case 7: gather_lines(p, table, bags, 7); break;
        case 8: gather_lines(p, table, bags, 8); break;
        case 11: gather_lines(p, table, bags, 11); break;
        case 16: gather_lines(p, table, bags, 16); break;
        default: gather_lines(p, table, bags, lines);
        }
    }
}

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    static const int64_t distances[] = {0, 16, 32, 64, 200, 512};
    probe p = {args, distances[variant], variant >= 4,
               kerni_share_count(args->ctx, c->read_bytes + c->written_bytes)};
    kerni_run_shares(args->ctx, p.shares, gather_share, &p);
}
