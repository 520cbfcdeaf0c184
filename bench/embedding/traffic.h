/* What an embedding case looks up: its tables, and a ring of batches that the calls take in turn. */
#ifndef BENCH_EMBEDDING_TRAFFIC_H
#define BENCH_EMBEDDING_TRAFFIC_H

#include "bench/harness/bench.h"

enum { BENCH_MOST_TABLES = 128 };

typedef enum bench_ids {
    BENCH_UNIFORM,
    BENCH_ZIPF,      /* with the hot rows first */
    BENCH_LOPSIDED,  /* the first table takes over half of the lookups, and one row half of those */
    BENCH_SCATTERED, /* ranks are log-uniform, and a hash scatters the hot rows */
    BENCH_REPLAYED   /* from the columns of a click log */
} bench_ids;

typedef struct bench_table_shape {
    int64_t rows, dim;
    int64_t length; /* of its bags, or their mean */
} bench_table_shape;

typedef struct bench_batch_arrays {
    const void *indices, *offsets;
    int64_t index_count;
} bench_batch_arrays;

typedef struct bench_traffic {
    const char *name; /* NULL if the tables are all alike, and their shape is the name */
    int64_t table_count;
    bench_table_shape shapes[BENCH_MOST_TABLES];
    kern_row_format format;
    bool on_small_pages;
    bool uses_set; /* kern is called on a set of the tables, as a server would */

    int64_t batch;
    bool varies_batch; /* every other feature has an eighth of the bags, as if it described users and not
                          items */
    bench_ids ids;
    const struct log_column *log_columns[BENCH_MOST_TABLES]; /* for BENCH_REPLAYED, with their `log_rows` */
    int64_t log_rows;
    bool is_ragged; /* a mean length above 1 stands for lengths from 0 to twice that, drawn for each batch */
    bool is_weighted;
    kern_dtype index_type, out_type;
    kern_pooling pooling;

    bool trains;
    kern_optimizer_kind optimizer;
    double cache_share; /* 0 is no cache */
    kern_cache_policy cache_policy;

    /* bench_lookup_case() fills in these. */
    int64_t feature_batches[BENCH_MOST_TABLES];
    int64_t values;  /* in a pooled output */
    int64_t width;   /* of all tables' rows together */
    int64_t lookups; /* in a batch, or their mean */
    int64_t batches; /* in the ring: a power of two */

    /* bench_provide_traffic() fills in these. The tables lie one after another from the arguments' `src` on.
     */
    const kern_table *tables;
    const kern_table_set *set;
    const bench_batch_arrays *ring;
    const float *sample_weights, *gradient;
    void *out;
} bench_traffic;

static inline const bench_batch_arrays *bench_batch_of_turn(const bench_args *a)
{
    return &a->traffic->ring[a->turn & (a->traffic->batches - 1)];
}

#ifndef __cplusplus
bench_traffic bench_equal_tables(kern_row_format format, int64_t tables, bench_table_shape shape);

/* The default of FBGEMM's own benchmark. */
bench_traffic bench_default_shape(kern_row_format format, int64_t tables, bool is_zipf);

/* A case on a copy of the traffic, named and sized, which still lacks its family and its calls. */
bench_case bench_lookup_case(const bench_traffic *traffic, const char *group, const char *prefix);

/* A case's `provide`. */
void bench_provide_traffic(bench_case *c);

/* Fills in the traffic's ring, on the context's device. Returns the most indices that a batch has. */
int64_t bench_draw_batches(kern_context *ctx, bench_traffic *traffic);

/* Memory for kern_free(NULL, ...). */
void *bench_host_memory(int64_t bytes);

/* The batch of this turn. */
kern_bags bench_bags(const bench_args *a);

/* kern's calls: on some tables of the case's shapes, and on the traffic's own. Traffic that uses a set calls
 * on that instead. */
void bench_forward(const bench_args *a, const kern_table *tables, int64_t ticket);
void bench_update(const bench_args *a, const kern_table *tables, int64_t ticket);
bench_fn bench_plain_forward, bench_plain_update;

/* These add a case, with its peers. */
void bench_add_forward(const bench_traffic *traffic, const char *group, const char *prefix);
void bench_add_backward(bench_traffic traffic, const char *group, kern_optimizer_kind optimizer);

/* Gives a forward case FBGEMM's kernels as peers, at both prefetch distances. */
void bench_fbgemm_bags(bench_case *c);
void bench_pytorch_trainers(const bench_args *args, bench_peer peers[BENCH_PEERS]);

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant);
#endif

#endif
