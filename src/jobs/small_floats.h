/* The jobs of quantization to small floats. */
#ifndef KERNI_JOBS_SMALL_FLOATS_H
#define KERNI_JOBS_SMALL_FLOATS_H

#include "runtime/dtype.h"

/* A float type of at most a byte: a sign, an exponent and a mantissa, with subnormals. */
typedef struct kerni_small_float {
    int32_t mantissa_bits, exponent_bias;
    kern_dtype
        standard; /* the FP8 type whose infinities and NaNs it has, or 0 if all its codes are numbers */
} kerni_small_float;

/* What a map between float types of any size does, besides scaling. Such a job calls any type of one byte
 * KERN_U8. */
typedef struct kerni_float_map {
    kerni_small_float from, to; /* for the sides that are KERN_U8 */
    bool divides;               /* by the scale; or else multiplies */
    bool ties_away;             /* from zero; or else to even */
    /* Larger magnitudes become this one before they are rounded. It may lie past the numbers of `dst_type`,
     * and so round to its infinity or its NaN. */
    float limit;
} kerni_float_map;

/* Never empty. Each row is padded to whole groups. */
typedef struct kerni_mx4_job {
    kern_dtype type; /* of the values */
    const void *src;
    void *dst;
    int64_t rows, cols, group_size;
    /* For quantizing: this is added to the bits of a group's largest magnitude, whose exponent then sets the
     * scale. */
    int32_t exponent_rounding;
    bool ties_away;
} kerni_mx4_job;

/* A group is its codes, two to a byte, and then the byte of its scale. */
KERNI_SHARED int64_t kerni_mx4_group_bytes(int64_t group_size) { return group_size / 2 + 1; }

enum { KERNI_MX4_LARGEST_GROUP = 1024 };

#endif
