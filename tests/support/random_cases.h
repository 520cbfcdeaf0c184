/* Random cases: the inputs of a call, with the outputs that the references give. Every array is in guarded
 * memory. */
#ifndef TESTS_SUPPORT_RANDOM_CASES_H
#define TESTS_SUPPORT_RANDOM_CASES_H

#include "support.h"

/* A read-only tensor. Each channel has values of one sign or of both, and a few have a zero, a subnormal, an
 * infinity or a NaN. */
void *random_tensor(kern_dtype type, shape s);

typedef struct ranges {
    float *min, *max; /* of each channel */
} ranges;

ranges ranges_of(kern_dtype type, const void *x, shape s);

/* One end of a range to choose parameters for. */
float random_bound(void);

/* For quantize, dequantize, and fake quantization with its gradient. */
typedef struct quantize_case {
    kern_dtype type, code_type;
    shape s;
    bool per_tensor;
    kern_qparams params;
    kern_channel_qparams channel_params;
    void *x, *gradient, *codes, *values, *passed_gradient;
} quantize_case;

/* `params` are the first channel's. The other channels share its range of codes and its rounding. */
quantize_case random_quantize_case(kern_dtype type, kern_dtype code_type, shape s, kern_qparams params);

typedef struct dynamic_case {
    kern_dtype type, code_type;
    shape s;
    kern_choose_options options;
    void *x, *codes;
    float *scales;
    int32_t *zero_points;
} dynamic_case;

dynamic_case random_dynamic_case(kern_dtype type, kern_dtype code_type, shape s);

typedef struct requantize_case {
    kern_dtype code_type;
    int64_t rows, cols;
    kern_requantize_params params;
    void *sums, *codes;
} requantize_case;

enum { WITH_MULTIPLIERS = 1, WITH_BIAS = 2, WITH_FLOAT_BIAS = 4, WITH_ROW_SUMS = 8 };

/* `terms` is any set of the WITH_ flags. */
requantize_case random_requantize_case(kern_dtype code_type, int64_t rows, int64_t cols, int64_t terms);

/* `src` and `dst` each run from the matrix's first element to its last, with UNTOUCHED between the rows. */
typedef struct transpose_case {
    void *src, *dst;
    int64_t src_bytes, dst_bytes;
} transpose_case;

transpose_case random_transpose_case(int64_t size, int64_t rows, int64_t cols, int64_t src_stride,
                                     int64_t dst_stride);
int64_t random_stride(int64_t length);

/* The dense rows that converting `src` gives. */
unsigned char *expected_rows(const kern_rows *src, kern_row_format to);

#endif
