/* The tables and indices of the embedding cases. A case's `outer` tables each have `channels` rows of `inner`
 * columns in `src_format`, one after another from `src` on. */
#ifndef BENCH_EMBEDDING_LOOKUPS_H
#define BENCH_EMBEDDING_LOOKUPS_H

#include "bench/harness/bench.h"

enum { BENCH_MOST_TABLES = 128 };

static inline int64_t bench_lookups_per_table(const bench_args *a) { return a->bags.batch * a->bags.length; }

/* The indices of this turn, for `table` and those after it. */
static inline const void *bench_indices(const bench_args *a, int64_t table)
{
    const int64_t first = ((a->turn & (a->bags.batches - 1)) * a->outer + table) * bench_lookups_per_table(a);
    return (const char *)a->bags.indices + first * (a->bags.index_type == KERN_I32 ? 4 : 8);
}

static inline char *bench_table(const bench_args *a, int64_t table)
{
    return (char *)a->src + table * a->channels * a->src_stride;
}

#ifndef __cplusplus
/* Cases that still lack their calls. The second is the default of FBGEMM's own benchmark. */
bench_case bench_lookup_model(const char *group, kern_row_format format, int64_t tables, int64_t rows,
                              int64_t dim, int64_t length);
bench_case bench_default_shape(const char *group, kern_row_format format, int64_t tables, bool zipf);

/* Names the case, and sizes all that follows from its shape. */
void bench_describe_lookups(bench_case *c, const char *prefix);

/* The case's `provide`. */
void bench_provide_lookups(bench_case *c);

/* The arguments of kern's calls on this turn. */
const kern_table *bench_tables(void);
kern_bags bench_batch(const bench_args *a);

/* The calls themselves: on some tables of the case's shape, and on bench_tables(). */
void bench_forward(const bench_args *a, const kern_table *tables, int64_t ticket);
void bench_update(const bench_args *a, const kern_table *tables, int64_t ticket);
bench_fn bench_plain_forward, bench_plain_update;

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant);
#endif

#endif
