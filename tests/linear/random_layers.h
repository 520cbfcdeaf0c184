/* Random arguments that the suites of linear layers, convolutions and pooling share. Arrays are guarded. */
#ifndef TESTS_LINEAR_RANDOM_LAYERS_H
#define TESTS_LINEAR_RANDOM_LAYERS_H

#include "tests/support/support.h"

/* Uses the context kind `number` / 2. An odd number also takes the tier's dot-product instructions away. */
kern_context *use_variant(int number);

bool one_in(int n);

/* A code of U8 or I8, which is often the lowest or the highest. */
int32_t random_code(kern_dtype type);

/* The bytes from a matrix's first element to the end of its last. */
int64_t extent_of(kern_dtype type, int64_t rows, int64_t cols, int64_t stride);

/* A read-only matrix of codes, or of floats within (-2, 2). */
void *random_elements(kern_dtype type, int64_t rows, int64_t cols, int64_t stride);

float *random_floats(int64_t n, double least, double most);

/* For `n` rows or outputs. The scales are from 0.001 to 0.02. */
kern_scaling random_scaling(kern_dtype type, int64_t n);

/* Some entries are so large that the sums wrap. */
int32_t *random_integer_bias(int64_t outputs);

#endif
