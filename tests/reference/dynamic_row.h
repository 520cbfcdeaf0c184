/* What a linear layer makes of a row of f32 before it multiplies that by codes, as docs/linear.md tells it.
 */
#ifndef TESTS_REFERENCE_DYNAMIC_ROW_H
#define TESTS_REFERENCE_DYNAMIC_ROW_H

#include "reference.h"

/* The row is about unit * (scale * steps + offset + its outliers). */
typedef struct ref_dynamic_row {
    float unit, scale, offset;
    int32_t *steps; /* the codes less their zero point */
    int64_t outliers, *outlier_inputs;
    float *outlier_values;
} ref_dynamic_row;

ref_dynamic_row ref_quantize_dynamic_row(const void *src, int64_t n);

/* Only lists the outliers of finite values, and leaves zeros in their places. If the rest are all below
 * `least_coded`, they join the list. */
ref_dynamic_row ref_find_outliers(float *x, int64_t n, float least_coded);

void ref_free_dynamic_row(ref_dynamic_row *row);

#endif
