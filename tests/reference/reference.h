/* Plain, slow definitions of what kern computes. They share no code with it. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include <stdbool.h>

#include "kern/kern.h"

int64_t ref_size(kern_dtype type);

/* Element i of an array of any type but i64, at any alignment. Storing a float rounds to nearest even. */
double ref_load(kern_dtype type, const void *array, int64_t i);
void ref_store(kern_dtype type, void *array, int64_t i, double value);

/* Widens [*min, *max], which starts as [+inf, -inf], to hold x. */
void ref_widen(float x, float *min, float *max);

/* Replaces a range of [0, 0] by that of the type. */
kern_qparams ref_spell_out(kern_dtype code_type, kern_qparams params);

/* These take parameters that are spelled out. */
double ref_unsaturated_code(float x, const kern_qparams *params);
double ref_saturate(double code, const kern_qparams *params);
float ref_dequantize(double code, const kern_qparams *params);

double ref_requantize(int32_t sum, int64_t row, int64_t col, kern_dtype code_type,
                      const kern_requantize_params *params);

/* For ranges that overflow nowhere in f32. */
kern_qparams ref_choose(float min, float max, kern_dtype code_type, const kern_choose_options *options);

/* One row of any format. Packing is for rows that the format can hold. */
int64_t ref_row_bytes(kern_row_format format, int64_t dim);
void ref_pack_row(kern_row_format format, const float *x, int64_t dim, unsigned char *row);
void ref_unpack_row(kern_row_format format, const unsigned char *row, int64_t dim, float *x);

/* Between the two layouts of one width. */
void ref_move_row(kern_row_format from, const unsigned char *src, kern_row_format to, unsigned char *dst,
                  int64_t dim);

/* PyTorch's histogram observer, for ranges that overflow nowhere in f32. It starts at [+inf, -inf]. */
enum { REF_MAX_BINS = 4096 };
typedef struct ref_histogram {
    int bins;
    float min, max;
    double counts[REF_MAX_BINS];
} ref_histogram;

void ref_histogram_observe(ref_histogram *h, const float *x, int64_t n);
void ref_histogram_l2(const ref_histogram *h, float *min, float *max);

#endif
