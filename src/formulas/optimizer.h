/* The optimizers' formulas. A lane is a column.
 *
 * A step takes three stages. Each column finds a direction. Two sums of squares, of the weights and of a
 * measure of the gradient, give the row a factor. Each column then moves by the factor times its direction.
 * If kerni_rescales_directions(), a further pass after the first stage finishes the directions.
 * `kind` is an argument so that a kernel can make it a constant. */
#ifndef KERNI_FORMULAS_OPTIMIZER_H
#define KERNI_FORMULAS_OPTIMIZER_H

#include <float.h>
#include <math.h>

#include "formulas/optimizer_step.h"

/* A sum over a row sends column c to partial sum c % 16. Then the upper half of the partial sums is added to
 * the lower half, until one sum is left. */
enum { KERNI_PARTIAL_SUMS = 16 };

typedef struct kerni_weight {
    vf32 value, momentum, variance;
} kerni_weight;

VEC_INLINE vf32 kerni_times(float factor, vf32 x) { return vf32_mul(vf32_splat(factor), x); }

VEC_INLINE vf32 kerni_plus_times(vf32 sum, float factor, vf32 x)
{
    return vf32_fma(vf32_splat(factor), x, sum);
}

/* With no decay an infinite weight must not turn x into NaN. */
VEC_INLINE vf32 kerni_with_decay(vf32 x, float decay, vf32 weight)
{
    return decay != 0 ? kerni_plus_times(x, decay, weight) : x;
}

/* x / (sqrt(variance) + epsilon) */
VEC_INLINE vf32 kerni_over_deviation(const kerni_step *s, vf32 x, vf32 variance)
{
    return vf32_div(x, vf32_add(vf32_sqrt(variance), vf32_splat(s->epsilon)));
}

/* Stage 1. Returns the direction, and sets `*measure` to what stage 2 sums the squares of. Updates the state,
 * except for a velocity, which has to wait for the factor. */
VEC_INLINE vf32 kerni_direction(kern_optimizer_kind kind, const kerni_step *s, vf32 gradient, kerni_weight *w,
                                vf32 *measure)
{
    const vf32 g = kerni_with_decay(gradient, s->gradient_decay, w->value);
    vf32 direction = g;
    *measure = kind == KERN_OPTIMIZER_LARS ? gradient : g;
    if (kind == KERN_OPTIMIZER_ADAGRAD) {
        w->variance = vf32_fma(g, g, w->variance);
        direction = kerni_over_deviation(s, g, w->variance);
    }
    if (kerni_is_like_adam(kind)) {
        w->momentum = kerni_plus_times(kerni_times(s->beta1, w->momentum), s->rest1, g);
        direction = kerni_times(s->correction1, w->momentum);
    }
    if (kind == KERN_OPTIMIZER_ADAM || kind == KERN_OPTIMIZER_LAMB) {
        w->variance = kerni_plus_times(kerni_times(s->beta2, w->variance), s->rest2, vf32_mul(g, g));
        direction = kerni_over_deviation(s, direction, kerni_times(s->correction2, w->variance));
    }
    if (kind == KERN_OPTIMIZER_LAMB)
        *measure = direction = kerni_with_decay(direction, s->direction_decay, w->value);
    return direction;
}

/* Updates the row's variance, and returns the deviation that its step is divided by. */
VEC_INLINE float kerni_row_deviation(kern_optimizer_kind kind, const kerni_step *s, float gradient_squares,
                                     int64_t dim, float *variance)
{
    const bool is_adagrad = kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    const float mean = gradient_squares / (float)dim;
    *variance = is_adagrad ? *variance + mean : s->beta2 * *variance + s->rest2 * mean;
    return sqrtf(is_adagrad ? *variance : s->correction2 * *variance) + s->epsilon;
}

/* The pass of kerni_rescales_directions(). `scale` is 1 / kerni_row_deviation(). Stage 2 then takes the
 * squares of the results for `gradient_squares`. */
VEC_INLINE vf32 kerni_rescale_direction(const kerni_step *s, float scale, vf32 direction, vf32 weight)
{
    return kerni_with_decay(kerni_times(scale, direction), s->direction_decay, weight);
}

/* Stage 2. Returns the row's factor, given its sums of squares. Updates `*variance`, for the kinds that keep
 * a variance for each row and have not rescaled their directions. */
VEC_INLINE float kerni_row_factor(kern_optimizer_kind kind, const kerni_step *s, float gradient_squares,
                                  float weight_squares, int64_t dim, float *variance)
{
    if (kerni_has_trust_ratio(kind)) {
        const bool is_lars = kind == KERN_OPTIMIZER_LARS;
        const float norm = sqrtf(weight_squares), above = is_lars ? s->trust * norm : norm;
        const float below = sqrtf(gradient_squares) + (is_lars ? s->gradient_decay * norm : 0);
        return s->rate * (norm > 0 && below > 0 ? above / below : 1);
    }
    if (!kerni_has_row_variance(kind))
        return s->rate;
    const float factor = s->rate / kerni_row_deviation(kind, s, gradient_squares, dim, variance);
    return factor > FLT_MAX ? FLT_MAX : factor; /* so that a zero gradient moves nothing */
}

/* Stage 3. */
VEC_INLINE void kerni_move(kern_optimizer_kind kind, const kerni_step *s, float factor, vf32 direction,
                           kerni_weight *w)
{
    const vf32 kept = kerni_times(s->weight_kept, w->value);
    if (kerni_has_velocity(kind)) {
        w->momentum = kerni_plus_times(kerni_times(s->beta1, w->momentum), factor, direction);
        w->value = vf32_sub(kept, w->momentum);
    } else {
        w->value = kerni_plus_times(kept, -factor, direction);
    }
}

/* Clamps to [-limit, limit]. NaNs and infinities stay as they are: they tell of an overflow, which a clamp
 * would hide. */
VEC_INLINE vf32 kerni_clamp_gradient(vf32 x, float limit)
{
    const vint magnitude = vf32_magnitude(x), most = vf32_bits(vf32_splat(limit));
    const vf32 size = vf32_from_bits(magnitude);
    const vint if_finite = vint_where_le(size, vf32_splat(FLT_MAX), vint_xor(magnitude, most));
    return vf32_from_bits(vint_xor(vf32_bits(x), vint_where_le(vf32_splat(limit), size, if_finite)));
}

/* ---- Stochastic rounding ---- */

VEC_INLINE vint kerni_fold_high_half(vint x)
{
    return vint_xor(x, vint_and(vint_shift_right(x, 16), vint_splat(0xffff)));
}

/* Random bits for some columns of a row. `row_key` comes from kerni_row_noise_key(). The `exact` new weights
 * join the key, so that tables which are trained in separate calls, with one seed, still round independently.
 */
VEC_INLINE vint kerni_noise(uint64_t row_key, vint columns, vf32 exact)
{
    vint x =
        vint_xor(vint_add(columns, vint_splat((int32_t)row_key)), kerni_fold_high_half(vf32_bits(exact)));
    x = vint_mul(x, vint_splat(0x2c1b3c6d));
    x = vint_xor(kerni_fold_high_half(x), vint_splat((int32_t)(row_key >> 32)));
    return kerni_fold_high_half(vint_mul(x, vint_splat(0x297a2d39)));
}

/* Returns a value that f16 or bf16 holds, or that overflows it: noise is added to the bits that the type
 * lacks, and those bits are cleared. A subnormal of f16 first has the least normal added, so that it lacks as
 * many bits as a normal does. */
VEC_INLINE vf32 kerni_round_stochastically(kern_dtype type, vf32 x, vint noise)
{
    const int32_t lacking = type == KERN_F16 ? 0x1fff : 0xffff;
    const vint magnitude = vf32_magnitude(x), sign = vint_xor(vf32_bits(x), magnitude);
    const vf32 size = vf32_from_bits(magnitude), least_normal = vf32_splat(type == KERN_F16 ? 0x1p-14F : 0);
    const vf32 raise = vf32_from_bits(vint_where_le(size, least_normal, vf32_bits(least_normal)));
    const vint unless_nan = vint_where_le(x, x, vint_and(noise, vint_splat(lacking)));
    const vint rounded =
        vint_and(vint_add(vf32_bits(vf32_add(size, raise)), unless_nan), vint_splat(~lacking));
    return vf32_from_bits(vint_or(sign, vf32_bits(vf32_sub(vf32_from_bits(rounded), raise))));
}

#endif
