/* The ceiling of a lookup: loops that touch each line of each row, write an output of the same size, and
 * neither check nor add. For training they read the gradient and write the rows, with no state. This file is
 * compiled for the machine that it runs on, and borrows the context's threads. */
#include "jobs/embedding.h"
#include "runtime/context.h"
#include "traffic.h"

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
        default: __builtin_prefetch((char *)at, 0, 2);
        }
    }
}

/* Some bags of one table. */
typedef struct stretch {
    char *rows, *out;
    int64_t row_bytes, out_bytes, out_stride;
    kerni_span bags;
} stretch;

KERNI_INLINE void gather(const probe *shared, stretch s, int64_t lines, kern_dtype type, bool trains)
{
    const probe p = *shared;
    const bench_batch_arrays arrays = *bench_batch_of_turn(p.args);
    const int64_t last = kerni_index_at(type, arrays.offsets, s.bags.end) - 1;
    int64_t i = kerni_index_at(type, arrays.offsets, s.bags.begin), asked = i;
    for (int64_t bag = s.bags.begin; bag < s.bags.end; bag++, s.out += s.out_stride) {
        const int64_t bag_end = kerni_index_at(type, arrays.offsets, bag + 1);
        if (p.in_bursts ? asked < bag_end + p.ahead / 2 : bag == s.bags.begin)
            for (const int64_t end = kerni_min(bag_end + p.ahead, last + 1); asked < end; asked++)
                touch(s.rows + kerni_index_at(type, arrays.indices, asked) * s.row_bytes, lines, s.row_bytes,
                      PREFETCH);
        for (; i < bag_end; i++) {
            if (p.ahead > 0 && !p.in_bursts) {
                const int64_t later = kerni_index_at(type, arrays.indices, kerni_min(i + p.ahead, last));
                touch(s.rows + later * s.row_bytes, lines, s.row_bytes, PREFETCH);
            }
            touch(s.rows + kerni_index_at(type, arrays.indices, i) * s.row_bytes, lines, s.row_bytes,
                  trains ? WRITE : READ);
        }
        char *aligned = s.out - (uintptr_t)s.out % KERNI_LINE;
        for (int64_t at = 0; at + KERNI_LINE <= s.out_bytes; at += KERNI_LINE) {
            if (s.out_stride > s.out_bytes)
                __builtin_prefetch(aligned + at + 16 * s.out_stride, 0, 2);
            if (trains)
                (void)*(volatile char *)(aligned + at);
            else
                *(volatile int64_t *)(aligned + at) = 0;
        }
    }
}

KERNI_INLINE void gather_lines(const probe *p, stretch s, int64_t lines)
{
    const bench_traffic *traffic = p->args->traffic;
    if (traffic->trains)
        gather(p, s, lines, traffic->index_type, true);
    else if (traffic->index_type == KERN_I32)
        gather(p, s, lines, KERN_I32, false);
    else
        gather(p, s, lines, KERN_I64, false);
}

static void gather_share(void *work, int32_t index)
{
    const probe *p = work;
    const bench_traffic *traffic = p->args->traffic;
    const kerni_span own = kerni_share(traffic->batch, 1, index, p->shares);
    const int64_t size = bench_size_of(traffic->out_type);
    stretch s = {.out_stride = traffic->width * size};
    s.out = (char *)(traffic->trains ? traffic->gradient : traffic->out) + own.begin * s.out_stride;
    for (int64_t table = 0; table < traffic->table_count; table++, s.out += s.out_bytes) {
        const kern_rows *rows = &traffic->tables[table].rows;
        s.rows = rows->data;
        s.row_bytes = kerni_layout(rows->format, rows->dim).bytes;
        s.out_bytes = rows->dim * size;
        s.bags = (kerni_span){table * traffic->batch + own.begin, table * traffic->batch + own.end};
        const int64_t lines = kerni_divide_up(s.row_bytes, KERNI_LINE);
        switch (lines) {
        case 1: gather_lines(p, s, 1); break;
        case 2: gather_lines(p, s, 2); break;
        case 3: gather_lines(p, s, 3); break;
        case 4: gather_lines(p, s, 4); break;
        case 5: gather_lines(p, s, 5); break;
        case 6: gather_lines(p, s, 6); break;
        case 7: gather_lines(p, s, 7); break;
        case 8: gather_lines(p, s, 8); break;
        case 10: gather_lines(p, s, 10); break;
        case 11: gather_lines(p, s, 11); break;
        case 16: gather_lines(p, s, 16); break;
        default: gather_lines(p, s, lines);
        }
    }
}

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    static const int64_t distances[] = {0, 32, 96, 128, 256, 512};
    probe p = {args, distances[variant], variant >= 3,
               kerni_share_count(args->ctx, c->read_bytes + c->written_bytes)};
    kerni_run_shares(args->ctx, p.shares, gather_share, &p);
}
