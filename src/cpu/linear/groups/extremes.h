/* The largest of a group's values. */
#ifndef KERNI_CPU_LINEAR_GROUPS_EXTREMES_H
#define KERNI_CPU_LINEAR_GROUPS_EXTREMES_H

#include "cpu/vec/vec.h"

/* Lanes compare as unsigned integers. */
VEC_INLINE uint32_t largest_lane(vint v)
{
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            v = vint_max_unsigned(4, v, vint_fold(v, 1 << log));
    return vint_first(v);
}

/* Returns the bits of the largest magnitude among `count` f32, and those after them in the last vector. A NaN
 * is the largest. */
VEC_INLINE uint32_t largest_magnitude(const char *values, int64_t count)
{
    vint largest = vint_splat(0);
    for (int64_t i = 0; i < count; i += VEC_LANES)
        largest = vint_max_unsigned(4, largest, vf32_magnitude(vf32_load_as(KERN_F32, values + 4 * i)));
    return largest_lane(largest);
}

#endif
