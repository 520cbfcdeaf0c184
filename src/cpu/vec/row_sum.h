/* A sum over the columns of a row, in the order that KERNI_PARTIAL_SUMS describes. */
#ifndef KERNI_CPU_VEC_ROW_SUM_H
#define KERNI_CPU_VEC_ROW_SUM_H

#include "cpu/vec/formulas.h"

enum { SUM_VECTORS = KERNI_PARTIAL_SUMS / VEC_LANES };

#define EACH_SUM_VECTOR(k)                                                                                   \
    UNROLL                                                                                                   \
    for (int64_t k = 0; (k) < SUM_VECTORS; (k)++)

/* Brings the partial sums of the next columns to the front. total_of() gives the same total after any number
 * of rotations, since it adds halves. */
VEC_INLINE void rotate(vf32 partial[SUM_VECTORS])
{
    const vf32 first = partial[0];
    EACH_SUM_VECTOR (k)
        partial[k] = k + 1 < SUM_VECTORS ? partial[k + 1] : first;
}

/* Adds up the partial sums, which it overwrites. */
VEC_INLINE float total_of(vf32 partial[SUM_VECTORS])
{
    UNROLL
    for (int half = SUM_VECTORS / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++)
            partial[k] = vf32_add(partial[k], partial[k + half]);
    vf32 x = partial[0];
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            x = vf32_add(x, vf32_from_bits(vint_fold(vf32_bits(x), 1 << log)));
    return kerni_f32_from_bits(vint_first(vf32_bits(x)));
}

#endif
