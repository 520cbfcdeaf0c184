/* Plain definitions of FP8, HFP8 and MX4, which find a code by comparing values. */
#ifndef TESTS_REFERENCE_SMALL_FLOATS_H
#define TESTS_REFERENCE_SMALL_FLOATS_H

#include "reference.h"

/* The bytes of one code. */
int64_t ref_code_size(kern_dtype code_type);

/* Stores code `i` for a value that is already scaled, and gives the unscaled value of code `i`. */
void ref_store_small_float(kern_dtype code_type, const kern_float_qparams *p, void *codes, int64_t i,
                           float x);
float ref_load_small_float(kern_dtype code_type, const kern_float_qparams *p, const void *codes, int64_t i);

/* These take a `group_size` that is spelled out. */
int64_t ref_mx4_row_bytes(int64_t cols, int64_t group_size);
void ref_mx4_quantize(kern_dtype type, const void *x, unsigned char *bytes, int64_t rows, int64_t cols,
                      const kern_mx4_options *o);
void ref_mx4_dequantize(const unsigned char *bytes, kern_dtype type, void *x, int64_t rows, int64_t cols,
                        const kern_mx4_options *o);

#endif
