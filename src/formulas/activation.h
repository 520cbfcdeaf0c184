/* The formulas of the activations, and of ReLU's gradient. A lane is a column.
 *
 * GELU and SiLU are x * P(x), for a distribution function with P(-x) = 1 - P(x). So each is
 *
 *     max(x, 0) - |x| * tail, with tail = P(-|x|)
 *
 * which cancels nothing, since the tail is at most a half. Each tail falls as some exp(-z). */
#ifndef KERNI_FORMULAS_ACTIVATION_H
#define KERNI_FORMULAS_ACTIVATION_H

#include "kern/layers.h"

/* `x`, or +0 where `gate` is 0 or less. A NaN gate lets `x` through. */
VEC_INLINE vf32 kerni_rectify(vf32 gate, vf32 x)
{
    return vf32_from_bits(vint_xor(vf32_bits(x), vint_where_le(gate, vf32_splat(0), vf32_bits(x))));
}

/* One step of Horner's rule. */
VEC_INLINE vf32 kerni_horner(vf32 so_far, vf32 x, float coefficient)
{
    return vf32_fma(so_far, x, vf32_splat(coefficient));
}

/* exp(-z), for a finite z >= 0, as 2^k exp(r) with |r| <= log(2) / 2. Past z = 80 the result is 0, so that no
 * subnormal follows from it, which some CPUs are slow to make. */
VEC_INLINE vf32 kerni_exp_of_minus(vf32 z)
{
    const vf32 limit = vf32_splat(80), rounder = vf32_splat(0x1.8p23F); /* adding it leaves no fraction */
    const vf32 minus_z = vf32_sub(vf32_splat(0), vf32_at_most(z, limit));
    const vf32 shifted = vf32_fma(minus_z, vf32_splat(1.442695F), rounder), k = vf32_sub(shifted, rounder);
    /* log(2) comes in two parts, of which the first is short enough that k times it is exact. */
    const vf32 r = vf32_fma(k, vf32_splat(-1.4286068e-6F), vf32_fma(k, vf32_splat(-0x1.62e4p-1F), minus_z));
    /* This polynomial has the least greatest relative error for its degree: 2e-9. */
    vf32 sum = kerni_horner(vf32_splat(0.0013843628F), r, 0.008374187F);
    sum = kerni_horner(kerni_horner(sum, r, 0.041668005F), r, 0.1666643F);
    sum = kerni_horner(kerni_horner(kerni_horner(sum, r, 0.49999994F), r, 1), r, 1);
    const vint scaled = vint_add(vf32_bits(sum), vint_shift_left(vf32_bits(shifted), 23));
    return vf32_from_bits(vint_where_le(z, limit, scaled));
}

/* 1 / (1 + exp(z)), for a finite z >= 0. */
VEC_INLINE vf32 kerni_logistic_tail(vf32 z)
{
    const vf32 odds = kerni_exp_of_minus(z);
    return vf32_div(odds, vf32_add(odds, vf32_splat(1)));
}

/* The chance that a standard normal variable exceeds `a`, which is from 0 to 100. It is exp(-a^2 / 2) times a
 * ratio of polynomials, whose relative error is 5e-9 up to where the exponential becomes 0. */
VEC_INLINE vf32 kerni_normal_tail(vf32 a)
{
    vf32 above = kerni_horner(kerni_horner(vf32_splat(0.003939114F), a, 0.039446294F), a, 0.17972219F);
    above = kerni_horner(kerni_horner(above, a, 0.43356314F), a, 0.5F);
    vf32 below = kerni_horner(kerni_horner(vf32_splat(0.009873733F), a, 0.09888529F), a, 0.4601932F);
    below = kerni_horner(kerni_horner(kerni_horner(below, a, 1.187928F), a, 1.665011F), a, 1);
    /* The exponential would magnify the rounding of z up to 80 times, so what the rounding added is put back
     * as a factor of 1 + excess. */
    const vf32 z = vf32_mul(vf32_mul(a, vf32_splat(0.5F)), a);
    const vf32 excess = vf32_fma(vf32_mul(a, vf32_splat(-0.5F)), a, z), bell = kerni_exp_of_minus(z);
    return vf32_mul(bell, vf32_div(vf32_fma(above, excess, above), below));
}

/* Applies any activation. layers.h states the errors. */
VEC_INLINE vf32 kerni_activation_of(kern_activation activation, vf32 x)
{
    if (activation == KERN_ACTIVATION_NONE)
        return x;
    const vf32 rectified = kerni_rectify(x, x);
    if (activation == KERN_ACTIVATION_RELU)
        return rectified;
    /* Every tail is 0 at this limit, which keeps an infinity out of the products. */
    const vf32 a = vf32_at_most(vf32_from_bits(vf32_magnitude(x)), vf32_splat(100));
    vf32 tail;
    if (activation == KERN_ACTIVATION_GELU) {
        tail = kerni_normal_tail(a);
    } else if (activation == KERN_ACTIVATION_GELU_TANH) {
        /* (1 - tanh(u)) / 2 is the logistic tail of 2 u, which is sqrt(8 / pi) (a + 0.044715 a^3). */
        tail = kerni_logistic_tail(
            vf32_mul(a, kerni_horner(vf32_splat(0.071354816F), vf32_mul(a, a), 1.5957692F)));
    } else {
        tail = kerni_logistic_tail(a);
    }
    return vf32_fma(vf32_sub(vf32_splat(0), a), tail, rectified);
}

#endif
