/* Plain, slow definitions of what kern computes. They share no code with src/. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include <stdbool.h>

#include "kern/kern.h"

/* The bytes of one element. */
int64_t ref_size(kern_dtype type);

/* Element i of an array of any type but i64, at any alignment. Storing a float rounds to nearest even. */
double ref_load(kern_dtype type, const void *array, int64_t i);
void ref_store(kern_dtype type, void *array, int64_t i, double value);

/* Like ref_load() and ref_store(), for i32 and i64, without rounding to double. */
int64_t ref_load_integer(kern_dtype type, const void *array, int64_t i);
void ref_store_integer(kern_dtype type, void *array, int64_t i, int64_t value);

/* The nearest value of a float type. */
double ref_round(kern_dtype type, double x);

/* Widens [*min, *max], which starts as [+inf, -inf], to hold x. */
void ref_widen(float x, float *min, float *max);

/* Spells the range of codes out: a qmin and qmax of 0 become the type's whole range. */
kern_qparams ref_spell_out(kern_dtype code_type, kern_qparams params);

/* These three take parameters from ref_spell_out(). */
double ref_unsaturated_code(float x, const kern_qparams *params);
double ref_saturate(double code, const kern_qparams *params);
float ref_dequantize(double code, const kern_qparams *params);

double ref_requantize(int32_t sum, int64_t row, int64_t col, kern_dtype code_type,
                      const kern_requantize_params *params);

/* kern_choose_qparams(), for ranges that overflow nowhere in f32. */
kern_qparams ref_choose(float min, float max, kern_dtype code_type, const kern_choose_options *options);

/* One row of any format. Packing is for rows that the format can hold. */
int64_t ref_row_bytes(kern_row_format format, int64_t dim);
void ref_pack_row(kern_row_format format, const float *x, int64_t dim, unsigned char *row);
void ref_unpack_row(kern_row_format format, const unsigned char *row, int64_t dim, float *x);

/* A row as codes that stand for code * scale + bias. A float or FP8 row is its values, with 1 and 0. */
void ref_split_row(kern_row_format format, const unsigned char *row, int64_t dim, float *codes, float *scale,
                   float *bias);

unsigned char *row_of(const kern_rows *table, int64_t row);

/* Moves a row's codes between the plain and the TBE layout of one bit width. */
void ref_move_row(kern_row_format from, const unsigned char *src, kern_row_format to, unsigned char *dst,
                  int64_t dim);

/* PyTorch's histogram observer, for ranges that overflow nowhere in f32. Start `min` at +inf and `max` at
 * -inf. */
enum { REF_MAX_BINS = 4096 };
typedef struct ref_histogram {
    int bins;
    float min, max;
    double counts[REF_MAX_BINS];
} ref_histogram;

void ref_histogram_observe(ref_histogram *h, const float *x, int64_t n);
void ref_histogram_l2(const ref_histogram *h, float *min, float *max);

/* ---- Embeddings. Outputs and their gradients are dense. ---- */

/* What one position of a batch means. Without pooling, each is a bag of one. */
typedef struct ref_lookup {
    int64_t feature, table, row; /* `row` is -1 if the position names none */
    bool is_bad;
    int64_t place, length; /* its place in its bag, and the bag's length; both 0 outside the bags */
    int64_t out;           /* the element of the output at which its bag starts */
    float weight, scale;   /* its sample weight; and 1 / length for a mean, or else 1 */
} ref_lookup;

typedef struct ref_batch {
    kern_table *tables;
    int64_t table_count;
    kern_bags bags;

    ref_lookup *lookups; /* room for one for each position */
    int64_t out_count, out_dim, widest, bad_indices;
} ref_batch;

/* Fills in `lookups` and the fields after it, from the tables and the bags. The offsets must be valid. */
void ref_resolve(ref_batch *b);
int64_t ref_feature_count(const ref_batch *b);
int64_t ref_batch_of(const ref_batch *b, int64_t feature);
int64_t ref_bag_count(const ref_batch *b);
int64_t ref_table_of(const ref_batch *b, int64_t feature);
int64_t ref_offset_of(const ref_batch *b, int64_t bag);

/* Bags and rows' gradients are summed in pieces of this many lookups. */
enum { REF_PIECE = 512, REF_MAX_DIM = 2200 };

/* The forward's output in f32, summed in the documented order. */
void ref_forward(const ref_batch *b, float *out);

/* The forward's output in double, with a bound on the error of any order of f32 operations. */
void ref_forward_in_double(const ref_batch *b, double *out, double *error);

/* The gradient of every row of one table in f32, in the documented order, and how often the batch names it.
 * The output's gradient is clamped to +-`limit`. */
void ref_row_gradients(const ref_batch *b, const float *gradient, float limit, int64_t table, float *sums,
                       int64_t *uses);

/* The gradient of one position's sample weight in double, with a bound on its error in f32. */
double ref_weight_gradient(const ref_batch *b, const float *gradient, float limit, int64_t position,
                           double *error);

/* How many values of momentum, and of variance, an optimizer keeps for a row. */
int64_t ref_momentum_dim(kern_optimizer_kind kind, int64_t dim);
int64_t ref_variance_dim(kern_optimizer_kind kind, int64_t dim);

/* Updates one row's weights `w`, momentum `m` and variance `v`, in double. */
void ref_optimize(kern_optimizer optimizer, double rate, const float *gradient, int64_t dim, double *w,
                  double *m, double *v);

#endif
