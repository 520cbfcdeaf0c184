/* Applying the bounds of formulas/gradient_check.h to an update's job, and describing a gradient that breaks
 * them. */
#ifndef KERNI_JOBS_GRADIENT_CHECK_H
#define KERNI_JOBS_GRADIENT_CHECK_H

#include "formulas/gradient_check.h"
#include "jobs/embedding.h"

static inline kerni_gradient_bounds kerni_bound_batch(const kerni_backward_job *job)
{
    return kerni_bound_gradients(job->step, job->max_gradient, job->lookup.bags.index_count,
                                 kerni_widest_table(&job->lookup));
}

KERNI_SHARED float kerni_gradient_at(const kern_rows *matrix, int64_t row, int64_t column)
{
    return kerni_float_at((kern_dtype)matrix->format, kerni_row(matrix, row), column);
}

/* The fault of the first bad term in a place that has one. A dense update has -1 for the feature and the
 * position. */
KERNI_SHARED kerni_fault kerni_gradient_fault(const kern_rows *matrix, kerni_place at, float weight,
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

/* The place for the lookup at `position`, which is in bag number `bag`. */
KERNI_SHARED kerni_place kerni_place_of_gradient(const kerni_lookup_job *job, int64_t bag, int64_t position)
{
    return kerni_place_of(job, kerni_feature_of_bag(job, bag),
                          job->bags.pooling == KERN_POOL_NONE ? position : bag);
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
                                kerni_sample_weight(&job->bags, position), bounds,
                                kerni_feature_of_bag(job, bag), position);
}

#endif
