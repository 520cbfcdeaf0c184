/* The job of kern_transpose(). */
#ifndef KERNI_JOBS_TRANSPOSE_H
#define KERNI_JOBS_TRANSPOSE_H

#include "runtime/base.h"

/* Never empty. */
typedef struct kerni_transpose_job {
    int64_t element_size, rows, cols;
    const char *src;
    char *dst;
    int64_t src_stride_bytes, dst_stride_bytes;
} kerni_transpose_job;

#endif
