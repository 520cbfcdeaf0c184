/* Weights in groups: their values, their product, and the arrays in which other libraries keep them. */
#ifndef TESTS_REFERENCE_WEIGHT_GROUPS_H
#define TESTS_REFERENCE_WEIGHT_GROUPS_H

#include "reference.h"

typedef struct ref_groups {
    int64_t outputs, inputs;
    int32_t bits, group_size;
    uint8_t *codes;              /* [outputs][inputs] */
    float *scales, *zero_points; /* [outputs][groups] */
    int32_t *input_groups;       /* or NULL */
} ref_groups;

int64_t ref_group_count(const ref_groups *g);
float ref_group_weight(const ref_groups *g, int64_t output, int64_t input);

/* Multiplies a row with the roundings of docs/linear.md. */
void ref_group_product(const ref_groups *g, const float *row, float *sums);

/* Gives `to` the shape and the arrays of `g`. The caller has set its size, format and types, and `allocate`
 * gives memory that the arrays fill exactly. What no weight covers stays as `allocate` left it. */
void ref_export_groups(const ref_groups *g, bool with_zero_points, void *(*allocate)(int64_t bytes),
                       kern_grouped_codes *to);

#endif
