/* Which gradients an update refuses.
 *
 * An update must refuse a bad gradient before it changes its first row, and so before it has summed the
 * gradients of each row. It therefore bounds each term of those sums, so tightly that no sum or square can
 * overflow however the terms fall on the rows. A device first compares the largest magnitudes in its inputs
 * with the bound, and looks at single lookups only if that comparison fails. */
#ifndef KERNI_FORMULAS_GRADIENT_CHECK_H
#define KERNI_FORMULAS_GRADIENT_CHECK_H

#include <float.h>
#include <math.h>

#include "formulas/optimizer_step.h"

typedef struct kerni_gradient_bounds {
    float clamp; /* infinite if nothing is clamped */
    float limit; /* of the magnitude of a clamped element times its sample weight */
} kerni_gradient_bounds;

/* The bounds for rows of up to `dim` columns, whose gradients are sums of up to `terms` terms. The limit is a
 * power of two. It keeps a sum, and its product with the rate, below 2^126; and a row's sum of squares, which
 * all but SGD may form, below 2^124. */
static inline kerni_gradient_bounds kerni_bound_gradients(const kerni_step *step, float max_gradient,
                                                          int64_t terms, int64_t dim)
{
    const int rate_bits = step->rate > 1 ? ilogbf(step->rate) + 1 : 0;
    const int square_bits = step->kind == KERN_OPTIMIZER_SGD ? 126 : 62 - (kerni_bit_width(dim) + 1) / 2;
    const int sum_bits = (int)kerni_min(126 - rate_bits, square_bits);
    return (kerni_gradient_bounds){.clamp = max_gradient,
                                   .limit = ldexpf(1, sum_bits - kerni_bit_width(terms))};
}

/* Whether a term is finite and within the limit. If a term is good, so is every term of smaller magnitudes.
 */
KERNI_SHARED bool kerni_is_good_term(kerni_gradient_bounds bounds, float element, float weight)
{
    const float size = fabsf(element);
    return size <= FLT_MAX && (size < bounds.clamp ? size : bounds.clamp) * fabsf(weight) <= bounds.limit;
}

#endif
