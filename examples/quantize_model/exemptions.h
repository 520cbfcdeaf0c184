/* Telling weights from the float matrices that quantizing would ruin. */
#ifndef EXAMPLES_QUANTIZE_MODEL_EXEMPTIONS_H
#define EXAMPLES_QUANTIZE_MODEL_EXEMPTIONS_H

#include "checkpoint.h"
#include "matrix.h"

/* The names of the checkpoint's quantized matrices and of their layers, as the keys of a new object. */
json_t *find_quantized_layers(const checkpoint *in);

/* Why the matrix must be copied, as the end of a sentence; or NULL. */
const char *exemption(kern_context *ctx, const json_t *quantized_layers, const matrix *m);

#endif
