/* Loads a group's scales and zero points, for the vector of outputs that starts at a strip's `lane`. */
#ifndef KERNI_CPU_LINEAR_GROUPS_HEADERS_H
#define KERNI_CPU_LINEAR_GROUPS_HEADERS_H

#include "cpu/vec/vec.h"
#include "jobs/weight_groups.h"

/* Returns the scales times their outputs' factors. */
VEC_INLINE vf32 load_group_scales(kern_dtype type, const char *strip, const char *scales, int64_t lane)
{
    const vf32 stored = type == KERN_F16   ? vf32_load_as(KERN_F16, scales + 2 * lane)
                        : type == KERN_F32 ? vf32_load_as(KERN_F32, scales + 4 * lane)
                                           : vf32_load_as(KERN_BF16, scales + 2 * lane);
    return vf32_mul(stored, vf32_load_as(KERN_F32, strip + 4 * lane));
}

/* Returns the middle code less the zero points. */
VEC_INLINE vf32 load_group_shifts(int32_t bits, int32_t zero_point_bits, const char *zero_points,
                                  int64_t lane)
{
    const vf32 middle = vf32_splat((float)kerni_middle_code(bits));
    if (zero_point_bits == 8)
        return vf32_fma(vf32_from_i32(vint_load_widened(KERN_U8, zero_points + lane)),
                        vf32_splat(-kerni_zero_point_unit(bits)), middle);
    if (zero_point_bits == 4)
        return vf32_sub(middle,
                        vf32_from_i32(vint_and(vint_load_fields(4, zero_points, lane), vint_splat(15))));
    return zero_point_bits == 32 ? vf32_sub(middle, vf32_load_as(KERN_F32, zero_points + 4 * lane))
                                 : vf32_splat(0);
}

#endif
