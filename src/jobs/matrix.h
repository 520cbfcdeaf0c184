/* The jobs of kern_transpose() and of kern_gemm(), which each device hands to a library. */
#ifndef KERNI_JOBS_MATRIX_H
#define KERNI_JOBS_MATRIX_H

#include "kern/core.h"
#include "runtime/base.h"

/* Never empty. */
typedef struct kerni_transpose_job {
    int64_t element_size, rows, cols;
    const char *src;
    char *dst;
    int64_t src_stride_bytes, dst_stride_bytes;
} kerni_transpose_job;

/* A row-major matrix in BLAS's terms. */
typedef struct kerni_operand {
    kern_dtype type;
    void *data;
    int32_t stride; /* in elements */
    bool is_transposed;
} kerni_operand;

/* `c` is m x n, and is never empty. `k` may be 0. */
typedef struct kerni_gemm_job {
    int32_t m, n, k;
    float alpha, beta;
    kerni_operand a, b, c;
} kerni_gemm_job;

#endif
