/* Tables, batches and checks that the suites for embeddings share. Every array is in guarded memory. */
#ifndef TESTS_EMBEDDING_BATCHES_H
#define TESTS_EMBEDDING_BATCHES_H

#include "tests/support/support.h"

enum {
    FORMATS = KERN_ROW_TBE_FP8,
    FLOAT_FORMATS = KERN_ROW_BF16,
    POOLINGS = 3,
    OPTIMIZERS = 8,
    DECAYS = 3 /* the values of kern_decay, and none: see set_decay() */
};

/* ---- Random batches ---- */

/* What a plan leaves open is drawn at random: the integer types, remappings, empty tables, sample weights,
 * padding, bad indices to skip, whether there are offsets, and positions before and after the bags. */
typedef struct batch_plan {
    int64_t tables, features;      /* if `features` is not 0, each reads any table */
    const int32_t *feature_tables; /* if not NULL, the `features` read these tables */
    int64_t rows;                  /* the most in a table, which has at least half as many or none */
    int64_t dim;                   /* 0 lets each table have its own */
    int64_t batch, shortest, longest;
    kern_row_format format; /* 0 lets each table have its own */
    kern_pooling pooling;
    kern_optimizer_kind kind;
    bool hot;       /* half of the lookups name one row */
    bool plain;     /* there are offsets, and every position names a row without a remapping */
    bool trainable; /* the tables are writable floats, with the state for `kind` */
    /* Each feature has up to `batch` bags, and often none. Pooled, their blocks may be in any order. */
    bool has_feature_batches;
} batch_plan;

/* A few small tables, features and bags, of any pooling. */
batch_plan small_plan(bool trainable);

/* The batch's indices, offsets, remappings and sample weights are read-only. */
ref_batch random_batch(batch_plan plan);

/* Gives the same tables another batch. */
void draw_bags(ref_batch *b, batch_plan plan);

/* An index that is bad for a table or remapping of `count` entries, and may look good if truncated. */
int64_t random_bad_index(kern_dtype type, int64_t count);

kern_row_format random_float_format(void);
kern_pooling random_pooling(void);

/* The output that the forward should give, as a dense array. */
float *expected_sums(const ref_batch *b);

/* Checks the last call's count of bad indices, and spoils it for the next. */
void check_skipped(const ref_batch *b);

/* A read-only gradient for the batch's output, of any float type. */
kern_rows random_gradient(const ref_batch *b);

/* ---- Written-out batches ---- */

/* 3 rows of 4 that hold 0 to 11. */
kern_table counting_table(kern_row_format format);

/* bags_of() makes bags that are summed, with i64 indices and offsets. I64S() gives it an array and its
 * length. */
#define I64S(...) (const int64_t[]){__VA_ARGS__}, COUNT(((const int64_t[]){__VA_ARGS__}))
kern_bags bags_of(int64_t features, const int64_t *indices, int64_t index_count, const int64_t *offsets,
                  int64_t offset_count);

/* ---- Training ---- */

enum { WEIGHTS, MOMENTUM, VARIANCE, PARTS };

/* What training changes in a table. A state that `kind` lacks has no rows. */
kern_rows part_of(const kern_table *table, kern_optimizer_kind kind, int part);

void add_state(kern_table *table, kern_optimizer_kind kind);

/* `choice` is a kern_decay, or DECAYS - 1 for no decay. */
void set_decay(kern_optimizer *o, int64_t choice, double weight_decay);
kern_optimizer random_optimizer(kern_optimizer_kind kind);

/* The same batch on a copy of the tables and their state, at other addresses and strides. */
ref_batch copy_tables(const ref_batch *b, kern_optimizer_kind kind);
void assert_same_tables(const ref_batch *actual, const ref_batch *expected, kern_optimizer_kind kind);

kern_row_gradients room_for_gradients(const ref_batch *b, int64_t entries);

/* The row gradients that the backward should give. `values.count` is the number of entries, but the arrays
 * have room for one entry for each index. */
kern_row_gradients expected_gradients(const ref_batch *b, const float *upstream, float limit);
void assert_weight_gradients(const ref_batch *b, const float *gradient, float limit, const float *actual);

/* Makes one of the three calls, and discards its outputs. The tables need the state for ANY_CALL_KIND. */
enum { FORWARD, UPDATE, BACKWARD, CALLS };
#define ANY_CALL_KIND KERN_OPTIMIZER_ADAM
kern_status any_call(kern_context *ctx, int call, const ref_batch *b);

#endif
