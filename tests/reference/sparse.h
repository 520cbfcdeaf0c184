/* The operators of kern/sparse.h, for good arguments and data. */
#ifndef TESTS_REFERENCE_SPARSE_H
#define TESTS_REFERENCE_SPARSE_H

#include "reference.h"

/* ref_store() for any type. */
void ref_store_number(kern_dtype type, void *array, int64_t i, double value);

/* What a kern_jagged's fields mean. */
int64_t ref_dim(const kern_jagged *j);
int64_t ref_segments(const kern_jagged *j);
int64_t ref_bound_count(const kern_jagged *j);

/* The segments + 1 offsets of an input in any form. The caller frees them. */
int64_t *ref_offsets(const kern_jagged *j);
void ref_write_bounds(const kern_jagged *j, const int64_t *offsets);

void ref_lengths_to_offsets(kern_dtype type, const void *lengths, int64_t n, void *offsets);
void ref_offsets_to_lengths(kern_dtype type, const void *offsets, int64_t n, void *lengths);

/* These return the number of values in `dst`. */
int64_t ref_jagged_concat(const kern_jagged *srcs, int64_t src_count, int64_t padded_batch,
                          const kern_jagged *dst);
int64_t ref_jagged_permute(const kern_jagged *src, kern_dtype permutation_type, const void *permutation,
                           const kern_jagged *dst);
int64_t ref_jagged_bucketize(const kern_jagged *src, int64_t ranks, const int64_t *block_sizes,
                             const kern_jagged *dst, void *destinations, void *positions);
int64_t ref_jagged_select(const kern_jagged *src, kern_dtype index_type, const void *indices,
                          const kern_jagged *dst);

void ref_permutation_invert(kern_dtype type, const void *permutation, int64_t n, void *inverse);
void ref_jagged_ranges(const kern_jagged *j, const void *firsts, const void *picks);
void ref_jagged_sum(const kern_jagged *j, void *sums);

void ref_jagged_to_dense(const kern_jagged *j, const int64_t *widths, double padding, void *dense);
void ref_dense_to_jagged(const void *dense, const int64_t *widths, const kern_jagged *j);

/* The product and its gradients in f32, summed in the documented order. */
void ref_jagged_product(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width, void *out);
void ref_jagged_product_backward(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width,
                                 const void *gradient, void *vector_gradient, void *value_gradient);

/* Element i of the product in double, with a bound on the error of any order of f32 operations. */
double ref_product_in_double(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width,
                             int64_t i, double *error);

void ref_columns_concat(const kern_rows *srcs, int64_t src_count, const kern_rows *dst);
void ref_columns_permute(const kern_rows *src, const int64_t *widths, const int64_t *permutation,
                         int64_t blocks, kern_permute_direction direction, const kern_rows *dst);

#endif
