/* Argument checks that the quantize family's entry points share. A check that takes a pointer to part of a
 * job also fills that part in. */
#ifndef KERNI_QUANTIZE_CHECKS_H
#define KERNI_QUANTIZE_CHECKS_H

#include "entry/arguments.h"
#include "jobs/kernels.h"

/* KERNI_REQUIRE_CODE() for a call whose twin takes FP8. The twins are apart so that a program links only the
 * kernels that it uses. */
#define KERNI_REQUIRE_INTEGER_CODES(type, twin)                                                              \
    KERNI_REQUIRE(kerni_is_code(type), "%s must be u8, i8 or i32, not %s%s", #type, kerni_dtype_name(type),  \
                  kerni_is_fp8(type) ? ", which " #twin "() takes" : "")

/* Gives `n` elements the shape of a tensor with one channel. */
static inline kern_status kerni_check_flat(int64_t n, kerni_shape *shape)
{
    KERNI_REQUIRE_LENGTH(n);
    *shape = (kerni_shape){1, 1, n};
    return KERN_OK;
}

/* Normalizes the shape: an empty tensor becomes {1, channels, 0}, and one with a single channel {1, 1, n}. */
kern_status kerni_check_shape(int64_t outer, int64_t channels, int64_t inner, kerni_shape *shape);

/* Checks the range of codes and the rounding in `params`, and replaces the range [0, 0] by all of
 * `code_type`. `owner` is the argument's name, for messages. */
KERNI_INLINE kern_status kerni_check_codes(const char *owner, kern_dtype code_type, kern_qparams *params)
{
    int32_t lowest = kerni_lowest_code(code_type), highest = kerni_highest_code(code_type);
    if (params->qmin == 0 && params->qmax == 0) {
        params->qmin = lowest;
        params->qmax = highest;
    }
    KERNI_REQUIRE(lowest <= params->qmin && params->qmin <= params->qmax && params->qmax <= highest,
                  "%s->qmin and qmax must be a range of %s, not [%d, %d]", owner, kerni_dtype_name(code_type),
                  params->qmin, params->qmax);
    KERNI_REQUIRE((unsigned)params->rounding <= KERN_DIVIDE_THEN_ROUND, "%s->rounding is unknown: %d", owner,
                  (int)params->rounding);
    return KERN_OK;
}

KERNI_INLINE kern_status kerni_check_zero_point(const char *owner, const kern_qparams *params)
{
    KERNI_REQUIRE(params->qmin <= params->zero_point && params->zero_point <= params->qmax,
                  "%s->zero_point must be in [%d, %d], not %d", owner, params->qmin, params->qmax,
                  params->zero_point);
    return KERN_OK;
}

KERNI_INLINE kern_status kerni_check_qparams(const char *owner, kern_dtype code_type, kern_qparams *params)
{
    KERNI_REQUIRE(kerni_scale_is_valid(params->scale), "%s->scale must be " KERNI_SCALE_RULE ", not %g",
                  owner, params->scale);
    KERNI_TRY(kerni_check_codes(owner, code_type, params));
    return kerni_check_zero_point(owner, params);
}

/* Checks a length and per-tensor parameters, and stores them in a job whose types are already checked. */
KERNI_INLINE kern_status kerni_check_per_tensor(int64_t n, const kern_qparams *params, kerni_map_job *job)
{
    KERNI_TRY(kerni_check_flat(n, &job->shape));
    KERNI_REQUIRE(params, "params must not be NULL");
    job->params = *params;
    return kerni_check_qparams("params", job->code_type, &job->params);
}

/* Checks a shape and per-channel parameters, and stores them in a job whose types are already checked. The
 * scales and zero points lie in the device's memory, so the device checks their values. */
kern_status kerni_check_per_channel(int64_t outer, int64_t channels, int64_t inner,
                                    const kern_channel_qparams *params, kerni_map_job *job);

/* Checks that no array of a complete job is NULL, and that its output overlaps no input. Messages call the
 * output `dst_name`. */
KERNI_INLINE kern_status kerni_check_map_arrays(const kerni_map_job *job, const char *dst_name)
{
    int64_t n = kerni_elements(job->shape);
    const kerni_array arrays[] = {
        {dst_name, job->dst, n * kerni_dtype_size(job->dst_type)},
        {"src", job->src, n * kerni_dtype_size(job->src_type)},
        kerni_optional("params->scales", job->scales, job->shape.channels * 4),
        kerni_optional("params->zero_points", job->zero_points, job->shape.channels * 4),
    };
    return kerni_check_arrays(arrays, KERNI_COUNT(arrays), 1);
}

/* kerni_check_map_arrays() for a job that has no channels. */
KERNI_INLINE kern_status kerni_check_flat_arrays(const kerni_map_job *job)
{
    const kerni_array arrays[] = {
        {"dst", job->dst, job->shape.inner * kerni_dtype_size(job->dst_type)},
        {"src", job->src, job->shape.inner * kerni_dtype_size(job->src_type)},
    };
    return kerni_check_arrays(arrays, KERNI_COUNT(arrays), 1);
}

KERNI_INLINE kern_status kerni_check_min_max(kern_dtype type, const void *x, kerni_shape shape,
                                             const float *min, const float *max)
{
    KERNI_REQUIRE_FLOAT(type);
    const kerni_array arrays[] = {
        {"min", min, shape.channels * 4},
        {"max", max, shape.channels * 4},
        {"x", x, kerni_elements(shape) * kerni_dtype_size(type)},
    };
    return kerni_check_arrays(arrays, KERNI_COUNT(arrays), 2);
}

/* Checks `options`. Fills in `choice`, and the range of codes and the rounding of `params`. */
kern_status kerni_check_choice(kern_dtype code_type, const kern_choose_options *options,
                               kern_choose_method default_method, kerni_choice *choice, kern_qparams *params);

#endif
