/* The arrays of the sparse cases. A case's inputs lie one after another in `src`, and its outputs in
 * `dst`. */
#ifndef BENCH_SPARSE_SPARSE_H
#define BENCH_SPARSE_SPARSE_H

#include "bench/harness/bench.h"

/* What an array is for. fbgemm_gpu returns its outputs in this order. */
typedef enum bench_role {
    BENCH_BOUNDS,
    BENCH_VECTORS,
    BENCH_VALUES,
    BENCH_WEIGHTS,
    BENCH_POSITIONS,
    BENCH_DESTINATIONS,
    BENCH_ORDER,
    BENCH_GRADIENT,
    BENCH_PREDICTIONS,
    BENCH_LABELS,
    BENCH_ROLES
} bench_role;

/* A case lacks those with no `count`. */
typedef struct bench_part {
    kern_dtype type;
    int64_t count, first_byte;
} bench_part;

enum { BENCH_MOST_FEATURES = 32, BENCH_ID_ROWS = 10000000 };

/* peers/pytorch_sparse.py has a copy of this. */
typedef struct bench_sparse {
    const char *operation;
    int64_t features, batch;
    int64_t length; /* the mean of the segments, which have from none to twice as many values */
    int64_t dim;
    int64_t ways; /* ranks or heads */
    int64_t padded_batch;
    kern_bounds_form form; /* starts count from their own feature's first value */
    kern_dtype bounds_type, type;
    bool weighted, zipf;

    /* These follow from the above. */
    bench_part in[BENCH_ROLES], out[BENCH_ROLES];
    int64_t width, widths[BENCH_MOST_FEATURES]; /* of a padded segment, or a block of columns or of rows */
    int64_t order[BENCH_MOST_FEATURES];         /* of the blocks of columns */
} bench_sparse;

/* Places the parts, and gives the case its name, its bytes and its data. `s` must outlast the run. */
void bench_describe_sparse(bench_case *c, bench_sparse *s);

/* NULL if the case lacks it. */
static inline void *bench_part_of(const void *all, bench_part part)
{
    return part.count ? (char *)all + part.first_byte : NULL;
}

#endif
