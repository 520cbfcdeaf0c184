/* A running maximum of magnitudes, as f32 bits: see kerni_largest_kernel. */
#ifndef KERNI_CPU_EMBEDDING_LARGEST_H
#define KERNI_CPU_EMBEDDING_LARGEST_H

#include "cpu/vec/vec.h"

VEC_INLINE vint with_magnitudes(vint largest, vf32 x)
{
    return vint_max_unsigned(4, largest, vf32_magnitude(x));
}

VEC_INLINE uint32_t largest_lane(vint largest)
{
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            largest = vint_max_unsigned(4, largest, vint_fold(largest, 1 << log));
    return vint_first(largest);
}

#endif
