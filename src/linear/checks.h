/* The checks that packing weights and applying them share. */
#ifndef KERNI_LINEAR_CHECKS_H
#define KERNI_LINEAR_CHECKS_H

#include "jobs/linear.h"
#include "quantize/checks.h"

#define KERNI_REQUIRE_CPU(ctx)                                                                               \
    do {                                                                                                     \
        if (!kerni_on_cpu(ctx))                                                                              \
            return KERNI_FAIL(KERN_UNSUPPORTED,                                                              \
                              "packed weights are for the CPU; on a GPU, use kern_gemm()");                  \
    } while (0)

static inline bool kerni_is_code_of(kern_dtype type, int32_t code)
{
    return code >= kerni_lowest_code(type) && code <= kerni_highest_code(type);
}

/* Checks the `qparams` of U8 or I8 codes, which need the default rounding, and copies them to `codes`.
 * `name` is that of the argument. */
KERNI_INLINE kern_status kerni_read_byte_qparams(const char *name, kern_dtype type,
                                                 const kern_qparams *qparams, kern_qparams *codes)
{
    *codes = *qparams;
    KERNI_TRY(kerni_check_qparams(name, type, codes));
    if (codes->rounding != KERN_ROUND_THEN_ADD)
        return KERNI_FAIL(KERN_UNSUPPORTED, "%s->rounding must be the default", name);
    return KERN_OK;
}

/* Checks that a layer can give `dst_type` from a `src_type` of F32, U8 or I8. */
KERNI_INLINE kern_status kerni_check_dst_type(kern_dtype src_type, kern_dtype dst_type)
{
    KERNI_REQUIRE(
        dst_type == KERN_F32 || kerni_is_byte(dst_type) || (dst_type == KERN_I32 && kerni_is_byte(src_type)),
        "dst_type must be f32, u8%s, not %s",
        kerni_is_byte(src_type) ? ", i8 or i32" : " or i8 for a src of f32", kerni_dtype_name(dst_type));
    return KERN_OK;
}

/* Checks the scaling of `n` rows of `type`. Messages start with a field's name, so that the caller can prefix
 * the argument's name. */
KERNI_INLINE kern_status kerni_check_scaling(kern_dtype type, int64_t n, const kern_scaling *s)
{
    if (!kerni_is_byte(type)) {
        KERNI_REQUIRE(s->scale == 0 && s->zero_point == 0 && !s->scales && !s->zero_points,
                      "scale and the rest must be 0 for %s, which has no codes", kerni_dtype_name(type));
        return KERN_OK;
    }
    KERNI_REQUIRE(s->scale == 0 || kerni_scale_is_valid(s->scale),
                  "scale must be " KERNI_SCALE_RULE ", not %g", s->scale);
    KERNI_REQUIRE(kerni_is_code_of(type, s->zero_point), "zero_point must be a code of %s, not %d",
                  kerni_dtype_name(type), s->zero_point);
    for (int64_t i = 0; s->scales && i < n; i++)
        if (!kerni_scale_is_valid(s->scales[i]))
            return KERNI_FAIL(KERN_OUT_OF_RANGE, "scales[%" PRId64 "] must be " KERNI_SCALE_RULE ", not %g",
                              i, s->scales[i]);
    for (int64_t i = 0; s->zero_points && i < n; i++)
        if (!kerni_is_code_of(type, s->zero_points[i]))
            return KERNI_FAIL(KERN_OUT_OF_RANGE, "zero_points[%" PRId64 "] must be a code of %s, not %d", i,
                              kerni_dtype_name(type), s->zero_points[i]);
    return KERN_OK;
}

#endif
