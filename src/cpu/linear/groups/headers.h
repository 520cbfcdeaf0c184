/* Loads a group's scales and zero points, for the vector of outputs that starts at a strip's `lane`. */
#ifndef KERNI_CPU_LINEAR_GROUPS_HEADERS_H
#define KERNI_CPU_LINEAR_GROUPS_HEADERS_H

#include "cpu/vec/vec.h"
#include "jobs/weight_groups.h"

/* Returns the scales times their outputs' factors if there are any. */
VEC_INLINE vf32 load_group_scales(kern_dtype type, const char *strip, const char *scales, int64_t lane)
{
    if (__builtin_expect(type == KERN_F16, 1))
        return vf32_mul(vf32_load_as(KERN_F16, scales + 2 * lane), vf32_load_as(KERN_F32, strip + 4 * lane));
    return type == KERN_F32 ? vf32_load_as(KERN_F32, scales + 4 * lane)
                            : vf32_load_as(KERN_BF16, scales + 2 * lane);
}

/* Returns `codes` less the zero points. */
VEC_INLINE vf32 less_zero_points(vf32 codes, int32_t bits, int32_t zero_point_bits, const char *zero_points,
                                 int64_t lane)
{
    if (__builtin_expect(zero_point_bits == 8, 1))
        return vf32_fma(vf32_from_i32(vint_load_widened(KERN_U8, zero_points + lane)),
                        vf32_splat(-kerni_zero_point_unit(bits)), codes);
    if (zero_point_bits == 4)
        return vf32_sub(codes,
                        vf32_from_i32(vint_and(vint_load_fields(4, zero_points, lane), vint_splat(15))));
    return vf32_sub(codes, zero_point_bits == 0 ? vf32_splat((float)kerni_middle_code(bits))
                                                : vf32_load_as(KERN_F32, zero_points + 4 * lane));
}

#endif
