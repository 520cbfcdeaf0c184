/* Which gradients an update refuses.
 *
 * An update must know before it changes its first row, and so before it has the rows' sums. It therefore
 * bounds each term of those sums, so tightly that no sum or square can overflow however the terms fall on the
 * rows. A device first compares the largest magnitudes in its inputs with the bound, and looks at single
 * lookups only if that fails. */
#ifndef KERNI_FORMULAS_GRADIENT_CHECK_H
#define KERNI_FORMULAS_GRADIENT_CHECK_H

#include <float.h>
#include <math.h>

#include "formulas/floats.h"
#include "jobs/embedding.h"

typedef struct kerni_gradient_bounds {
    float clamp; /* infinite if nothing is clamped */
    float limit; /* of the magnitude of a clamped element times its sample weight */
} kerni_gradient_bounds;

/* For rows of up to `dim` columns, whose gradients are sums of up to `terms` terms. The limit is a power of
 * two. It keeps a sum, and its product with the rate, below 2^126; and a row's sum of squares, which all but
 * SGD may form, below 2^124. */
static inline kerni_gradient_bounds kerni_bound_gradients(const kerni_step *step, float max_gradient,
                                                          int64_t terms, int64_t dim)
{
    const int rate_bits = step->rate > 1 ? ilogbf(step->rate) + 1 : 0;
    const int square_bits = step->kind == KERN_OPTIMIZER_SGD ? 126 : 62 - (kerni_bit_width(dim) + 1) / 2;
    const int sum_bits = (int)kerni_min(126 - rate_bits, square_bits);
    return (kerni_gradient_bounds){max_gradient, ldexpf(1, sum_bits - kerni_bit_width(terms))};
}

static inline kerni_gradient_bounds kerni_bound_batch(const kerni_backward_job *job)
{
    int64_t widest = 0;
    for (int64_t t = 0; t < job->lookup.table_count; t++)
        widest = kerni_max(widest, job->lookup.tables[t].rows.dim);
    return kerni_bound_gradients(job->step, job->max_gradient, job->lookup.bags.index_count, widest);
}

/* If it holds, it also does for all smaller magnitudes. */
KERNI_SHARED bool kerni_is_good_term(kerni_gradient_bounds bounds, float element, float weight)
{
    const float size = fabsf(element);
    return size <= FLT_MAX && (size < bounds.clamp ? size : bounds.clamp) * fabsf(weight) <= bounds.limit;
}

/* Where the gradient of a lookup lies in the matrix. */
typedef struct kerni_gradient_place {
    int64_t row, column, dim;
} kerni_gradient_place;

KERNI_SHARED float kerni_gradient_at(const kern_rows *matrix, int64_t row, int64_t column)
{
    return kerni_float_at((kern_dtype)matrix->format, kerni_row(matrix, row), column);
}

/* For a place that has a bad term. A dense update has -1 for the feature and the position. */
KERNI_SHARED kerni_fault kerni_gradient_fault(const kern_rows *matrix, kerni_gradient_place at, float weight,
                                              kerni_gradient_bounds bounds, int64_t feature, int64_t position)
{
    int64_t column = at.column;
    while (column + 1 < at.column + at.dim &&
           kerni_is_good_term(bounds, kerni_gradient_at(matrix, at.row, column), weight))
        column++;
    return (kerni_fault){.kind = KERNI_FAULT_GRADIENT,
                         .gradient = {.feature = feature,
                                      .position = position,
                                      .row = at.row,
                                      .column = column,
                                      .limit = bounds.limit,
                                      .value = kerni_gradient_at(matrix, at.row, column),
                                      .sample_weight = weight}};
}

/* For a position of bag number `bag`. */
KERNI_SHARED kerni_gradient_place kerni_place_of_gradient(const kerni_lookup_job *job, int64_t bag,
                                                          int64_t position)
{
    const int64_t feature = bag / job->bags.batch;
    return (kerni_gradient_place){job->bags.pooling == KERN_POOL_NONE ? position : bag % job->bags.batch,
                                  job->features[feature].column, kerni_table_of(job, feature)->rows.dim};
}

KERNI_SHARED float kerni_sample_weight(const kern_bags *bags, int64_t position)
{
    return bags->sample_weights ? bags->sample_weights[position] : 1;
}

KERNI_SHARED kerni_fault kerni_lookup_gradient_fault(const kerni_lookup_job *job,
                                                     kerni_gradient_bounds bounds, int64_t bag,
                                                     int64_t position)
{
    return kerni_gradient_fault(&job->matrix, kerni_place_of_gradient(job, bag, position),
                                kerni_sample_weight(&job->bags, position), bounds, bag / job->bags.batch,
                                position);
}

#endif
