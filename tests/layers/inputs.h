/* Inputs that the suites for the dense layers share. They live in guarded memory. */
#ifndef TESTS_LAYERS_INPUTS_H
#define TESTS_LAYERS_INPUTS_H

#include "tests/embedding/batches.h"
#include "tests/reference/layers.h"

/* Writable f32 rows in [-1, 1]. If `is_odd`, a few values are zeros, tiny, infinite or NaN. */
kern_rows random_matrix(int64_t count, int64_t dim, bool is_odd);

/* A read-only vector of the values that random_matrix() has. */
float *random_vector(int64_t n, bool is_odd);

/* Logits of every size, and labels that are mostly 0 or 1. */
float *random_logits(int64_t n);
float *random_labels(int64_t n);

#endif
