/* Streams of batches, as the keys of the rows that they name. */
#ifndef BENCH_EMBEDDING_HIT_RATES_WORKLOADS_H
#define BENCH_EMBEDDING_HIT_RATES_WORKLOADS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct batch {
    int64_t *keys, count;
} batch;

typedef struct workload {
    char name[80];
    int64_t rows; /* of all its tables */
    batch *batches;
    int64_t count;
} workload;

/* 400 batches for 4 tables of 100,000 rows, each with 512 bags of 20. A rank past the last row is drawn again
 * or, if `folded`, taken modulo the rows as in kern-bench. */
workload zipf_workload(double exponent, bool folded);

/* A click log as docs/examples.md describes it, 250 lines to a batch. Each token of a column is a row. */
workload log_workload(const char *path);

void free_workload(workload *w);

#endif
