/* Quantizing one matrix of a model. */
#ifndef EXAMPLES_QUANTIZE_MODEL_MATRIX_H
#define EXAMPLES_QUANTIZE_MODEL_MATRIX_H

#include <kern/kern.h>

#include "../safetensors/safetensors.h"

typedef struct matrix {
    const tensor *tensor;
    kern_dtype type;
    int64_t rows, cols;
    kern_row_format format; /* of a table; 0 for int8 codes with their scales apart */
    kern_row_range range;
} matrix;

/* Declares the tensors and the metadata that matrix_quantize() will write. */
void matrix_declare(const matrix *m, writer *out);

/* Writes the matrix and prints a line under MATRIX_HEADING. Returns the seconds that quantizing took. */
double matrix_quantize(kern_context *ctx, const matrix *m, writer *out);

#define MATRIX_HEADING "    rows    cols format  max error  rms error   GB/s  tensor"

#endif
